"""Matching and losses. They need no other part of the trainer, so any PyTorch loop can use them."""
