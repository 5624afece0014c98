"""What an image file stores, before it is taken as a mask or as a picture."""

from typing import NamedTuple

import numpy as np


class Raster(NamedTuple):
    samples: np.ndarray  # (H, W, bands) numbers, neither rescaled nor inverted
    has_alpha: bool = False  # as the last band
    palette: bytes | None = None  # R, G and B of each index
    palette_alpha: bytes = b""  # of the first indices; the others are opaque
    bits: int = 8  # that a uint8 sample uses
    no_data: float | None = None
    white_is_zero: bool = False
    exif: bytes = b""

    @property
    def colours(self) -> np.ndarray:
        """(H, W, bands) without alpha."""
        return self.samples[..., :-1] if self.has_alpha else self.samples

    def band(self, index: int) -> "Raster":
        return self._replace(samples=self.samples[..., index, None], has_alpha=False)

    def missing(self) -> np.ndarray:
        """(H, W, bands) whether a sample is the file's no-data value, NaN, infinite or a stand-in for infinity."""
        colours = self.colours
        if colours.dtype.kind != "f":
            return np.zeros(colours.shape, bool) if self.no_data is None else colours == self.no_data
        missing = ~(np.abs(colours) < np.float32(1e30))
        if self.no_data is not None and abs(self.no_data) < 1e30:
            missing |= colours == self.no_data
        return missing
