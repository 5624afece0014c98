"""A decoded mask, and the codes that name its stored values.

Whether a value is read as a number or as a colour depends on the class table, which may change after a scan.
So a code keeps both readings: the kind of mask in its upper half and the pixel in its lower half.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ltss_data.errors import InputError
from ltss_data.masks.runs import MAX_VALUES, count_pairs, count_values, relabel

MAX_PIXELS = 400_000_000


class Kind(IntEnum):
    GREY_8 = 0
    GREY_16 = 1
    GREY_32 = 2
    PALETTE = 3  # index << 24 | colour
    COLOUR = 4  # alpha << 24 | colour, where a colour is R + 256·G + 65536·B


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

    def histogram(self) -> tuple[np.ndarray, np.ndarray]:
        """The codes that occur, and the pixels of each."""
        values, pixels = self._count()
        return self._codes(values), pixels

    def relabel(self, label_of_codes: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """(H, W) labels."""
        values = np.sort(self._count()[0])
        return relabel(*self._bytes(), values, label_of_codes(self._codes(values))).reshape(self.pixels.shape[:2])

    def joint_histogram(self, other: "Mask") -> np.ndarray:
        """(K, 3): the pairs of codes that this mask and another of its size hold at one pixel, and how often."""
        pairs = count_pairs(*self._bytes(), *other._bytes())
        for column, mask in enumerate((self, other)):
            if mask.kind:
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
            return self.palette[values]
        return values | self.kind << 32 if self.kind else values


def grey_mask(numbers: np.ndarray) -> Mask:
    """Of (H, W) integers that fit 32 bits."""
    numbers = np.ascontiguousarray(numbers, np.int32 if numbers.itemsize > 4 else None)
    return Mask(numbers, Kind(numbers.itemsize // 2))


def pack_colours(channels: np.ndarray) -> np.ndarray:
    """(..., 3 or more) uint8 → (...) colours."""
    return channels[..., :3].astype(np.int32) @ np.array([1, 1 << 8, 1 << 16], np.int32)


def unpack_colours(colours: np.ndarray) -> np.ndarray:
    return colours[..., None] >> np.array([0, 8, 16]) & 255


@lru_cache(maxsize=64)
def palette_codes(rgb: bytes) -> np.ndarray:
    colours = pack_colours(np.frombuffer(rgb[:768].ljust(768, b"\0"), np.uint8).reshape(256, 3))
    return Kind.PALETTE << 32 | np.arange(256, dtype=np.int64) << 24 | colours


@dataclass(frozen=True)
class Readings:
    """What codes mean as numbers and as colours."""

    kinds: np.ndarray
    numbers: np.ndarray  # NO_READING for a colour that is not grey
    colours: np.ndarray  # NO_READING for a number that no 8-bit grey shows

    NO_READING = -(2**40)

    @classmethod
    def of(cls, codes: np.ndarray, palette_colours: bool = False) -> "Readings":
        kinds, stored, rgb = codes >> 32, codes.astype(np.int32).astype(np.int64), codes & 0xFFFFFF
        if palette_colours:
            kinds = np.where(kinds == Kind.PALETTE, Kind.COLOUR, kinds)
        grey_level = np.where(rgb == (rgb & 255) * 0x010101, rgb & 255, cls.NO_READING)
        numbers = np.select([kinds == Kind.PALETTE, kinds == Kind.COLOUR], [codes >> 24 & 255, grey_level], stored)
        colours = np.select([kinds >= Kind.PALETTE, kinds == Kind.GREY_8], [rgb, stored * 0x010101], cls.NO_READING)
        return cls(kinds, numbers, colours)
