"""Mask2Former checkpoints to and from `transformers`, which is never imported."""
