"""Decoding masks and pictures, and scanning them."""
