"""Finding the masks, pictures and classes of a dataset as it lies on disk."""
