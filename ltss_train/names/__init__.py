"""Class names as a prior: what an image-text model says of each region, and how far to trust it."""
