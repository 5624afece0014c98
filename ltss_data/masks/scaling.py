"""Bringing pictures that are deeper than 8 bits, such as scans, radar and reflectance, down to 8."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from ltss_data.masks.intensities import Rule
from ltss_data.masks.raster import Raster


class Bands(msgspec.Struct, frozen=True, omit_defaults=True):
    """For pictures whose bands are not those of a photo, and may each have a unit of its own."""

    chosen: tuple[int, ...]  # counted from 1
    total: int  # in a file
    ranges: tuple[tuple[float, float] | None, ...]  # of each chosen one; None is each picture's own
    volume_rules: tuple[Rule, ...] = ()  # of each channel in a file


# The values that become 0 and 255; or each picture's own range; or its type's, which runs of format 1 were trained on.
Scaling = tuple[float, float] | Literal["own", "type"] | Bands

_FILLS = (-9999, -32767, -32768, -99999, -(2**31), 32767, 65535, 2**31 - 1, 2**32 - 1)  # undeclared no-data, or glare
_SPECK_ROOM = 0.25  # of the range, on either side


class Extremes(NamedTuple):
    lowest: float
    highest: float
    lowest_patch: float  # reached by a whole 2×2 block, which a dead or hot pixel is not
    highest_patch: float


def extremes_of(raster: Raster) -> Extremes | None:
    """None for a picture that is all no-data."""
    values = _brightness(raster)
    with np.errstate(over="ignore"):  # half floats cannot hold them all
        for fill in _FILLS:
            values[raster.colours == fill] = np.nan
    if raster.has_alpha and raster.samples[..., -1].any():
        values[raster.samples[..., -1] == 0] = np.nan
    lowest, highest = _least(values), _most(values)
    if lowest > highest:
        return None
    return Extremes(lowest, highest, _least(_over_blocks(np.maximum, values)), _most(_over_blocks(np.minimum, values)))


def robust_range(pictures: Iterable[Extremes]) -> tuple[float, float]:
    """It holds every patch, however rare, which percentiles would not. Single pixels widen it only a little."""
    columns = np.array(list(pictures) or [Extremes(0, 1, 0, 1)])
    lowest, _, low, _ = columns.min(axis=0).tolist()
    _, highest, _, high = columns.max(axis=0).tolist()
    if low < high:
        room = _SPECK_ROOM * (high - low)
        return max(lowest, low - room), min(highest, high + room)
    return (lowest, highest) if lowest < highest else (lowest, lowest + max(1, abs(lowest)))


def eight_bits(raster: Raster, value_range: tuple[float, float] | None) -> np.ndarray:
    """(H, W, bands) uint8 without alpha, by the picture's own range if none is given. No-data is black."""
    if raster.samples.dtype == np.uint8:
        return 255 - raster.colours if raster.white_is_zero else raster.colours
    if value_range is None:
        extremes = extremes_of(raster)
        value_range = robust_range([extremes]) if extremes else (0, 1)
    low, high = value_range
    values = _brightness(raster).clip(low, high)
    values -= low
    values *= 255 / (high - low)
    return np.nan_to_num(values, copy=False).round().astype(np.uint8)


def _brightness(raster: Raster) -> np.ndarray:
    """(H, W, bands) floats, with NaN for no-data."""
    colours = raster.colours
    values = colours.astype(np.promote_types(colours.dtype, np.float32))
    values[raster.missing()] = np.nan
    if raster.white_is_zero:
        return (1 if colours.dtype.kind == "f" else np.iinfo(colours.dtype).max) - values
    return values


def _over_blocks(combine: np.ufunc, values: np.ndarray) -> np.ndarray:
    rows = combine(values[:-1], values[1:])
    return combine(rows[:, :-1], rows[:, 1:])


def _least(values: np.ndarray) -> float:
    return float(np.fmin.reduce(values, axis=None, initial=np.inf))


def _most(values: np.ndarray) -> float:
    return float(np.fmax.reduce(values, axis=None, initial=-np.inf))
