"""Long-tailed statistics, subsets and scores for segmentation datasets. Nothing here needs torch."""

import lazy_loader

# The names of __init__.pyi are imported on first use, so that importing the package costs nothing.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
