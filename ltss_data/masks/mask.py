"""A decoded mask, and the codes that name its stored values.

Whether a value is read as a number or as a colour depends on the class table, which may change after a scan.
So a code keeps all that the file says of it:

    bits 0 to 31   the pixel      bits 40 to 47  255 − alpha
    bits 32 to 39  the Kind       bit 48         whether the file calls it no-data
"""

from collections.abc import Callable
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ltss_data.masks.runs import MAX_VALUES, count_pairs, count_values, relabel
from ltss_data.support.errors import InputError

MAX_PIXELS = 400_000_000
MISSING = -(2**31)  # stands for NaN and for other no-data that 32 bits cannot hold
KIND_AT, TRANSPARENCY_AT, NO_DATA_AT = 32, 40, 48
SEVERAL_FRAMES = "it has several frames; save one image per file"


class Kind(IntEnum):
    GREY_8 = 0
    GREY_16 = 1
    GREY_32 = 2
    PALETTE = 3  # index << 24 | colour
    COLOUR = 4  # alpha << 24 | colour, where a colour is R + 256·G + 65536·B
    FEW_GREYS = 5  # of 1, 2 or 4 bits: value << 24 | the colour that shows it
    TRAIN_IDS = 6  # of an image that was added to a dataset, and not of any file


class UnreadableError(InputError):
    """One file is damaged or unusable. The message is the cause; whoever catches it names the file."""


def require_size(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise UnreadableError(f"{width}×{height} is over the limit of {MAX_PIXELS:,} pixels; cut it into tiles")
    if min(height, width) < 1:
        raise UnreadableError(f"its size is {width}×{height}")


class Mask(NamedTuple):
    pixels: np.ndarray  # contiguous and little-endian: (H, W) integers, or (H, W, 3 or 4) uint8
    kind: Kind
    palette: np.ndarray | None = None  # (256,) the code of each index
    no_data: int | None = None  # the pixel that the file calls so
    slices: int = 0  # of a volume, which lie one under the other

    def histogram(self) -> tuple[np.ndarray, np.ndarray]:
        """The codes that occur, and the pixels of each."""
        values, pixels = self._count()
        return self._codes(values), pixels

    def relabel(self, label_of_codes: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """(H, W) labels, or (D, H, W) of a volume."""
        values, (height, width) = np.sort(self._count()[0]), self.pixels.shape[:2]
        labels = relabel(*self._bytes(), values, label_of_codes(self._codes(values)))
        return labels.reshape((self.slices, -1, width) if self.slices else (height, width))

    def holding(self, label_of_codes: Callable[[np.ndarray], np.ndarray], kind: Kind) -> "Mask":
        """The same mask with other values, of 16 bits."""
        values = self.relabel(label_of_codes).astype(np.uint16)
        return Mask(values.reshape(self.pixels.shape[:2]), kind, slices=self.slices)

    def joint_histogram(self, other: "Mask") -> np.ndarray:
        """(K, 3): the pairs of codes that this mask and another of its size hold at one pixel, and how often."""
        pairs = count_pairs(*self._bytes(), *other._bytes())
        for column, mask in enumerate((self, other)):
            pairs[:, column] = mask._codes(pairs[:, column])
        return pairs

    def _bytes(self) -> tuple[np.ndarray, int]:
        data = self.pixels.reshape(-1).view(np.uint8)
        return data, len(data) // (self.pixels.shape[0] * self.pixels.shape[1])

    def _count(self) -> tuple[np.ndarray, np.ndarray]:
        values, pixels = count_values(*self._bytes())
        if not len(values):
            raise UnreadableError(f"it has over {MAX_VALUES:,} distinct values, so it is a photo and not a mask")
        return values, pixels

    def _codes(self, values: np.ndarray) -> np.ndarray:
        if self.palette is not None:
            codes = self.palette[values]
        else:
            codes = values if self.kind == Kind.GREY_8 else values | (self.kind << KIND_AT)
        if self.pixels.shape[2:] == (4,):
            transparency = 255 - (values >> 24)
            codes = codes | (transparency << TRANSPARENCY_AT)
        if self.no_data is not None:
            pixels = values & 0xFFFFFF if self.kind is Kind.COLOUR else values.astype(np.int32)
            codes = np.where(pixels == self.no_data, codes | (1 << NO_DATA_AT), codes)
        return codes


def grey_mask(numbers: np.ndarray, no_data: int | None = None) -> Mask:
    """Of (H, W) integers that fit 32 bits."""
    numbers = np.ascontiguousarray(numbers, None if numbers.dtype in (np.uint8, np.uint16) else np.int32)
    return Mask(numbers, Kind(numbers.itemsize // 2), no_data=no_data)


def pack_colours(channels: np.ndarray) -> np.ndarray:
    """(..., 3 or more) uint8 → (...) colours."""
    return channels[..., :3].astype(np.int32) @ np.array([1, 1 << 8, 1 << 16], np.int32)


def unpack_colours(colours: np.ndarray) -> np.ndarray:
    return (colours[..., None] >> np.array([0, 8, 16])) & 255


@lru_cache(maxsize=64)
def palette_codes(rgb: bytes, alpha: bytes = b"", kind: Kind = Kind.PALETTE) -> np.ndarray:
    colours = pack_colours(np.frombuffer(rgb[:768].ljust(768, b"\0"), np.uint8).reshape(256, 3))
    transparency = 255 - np.frombuffer(alpha[:256].ljust(256, b"\xff"), np.uint8).astype(np.int64)
    indices = np.arange(256, dtype=np.int64)
    return (transparency << TRANSPARENCY_AT) | (kind << KIND_AT) | (indices << 24) | colours
