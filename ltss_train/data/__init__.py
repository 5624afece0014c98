"""From a split to batches: sampling, augmentation and loading."""
