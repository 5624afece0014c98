"""Turning mask files into stored values."""
