"""Choosing the unlabelled photos that add most to the tail."""
