"""From a file's samples, of any type, to a mask of at most 32 bits a pixel. No two values become one."""

from functools import cache

import numpy as np

from ltss_data.masks.mask import MISSING, Kind, Mask, UnreadableError, grey_mask, palette_codes
from ltss_data.masks.raster import Raster


def mask_of(raster: Raster) -> Mask:
    """A white-is-zero file keeps its stored values: only their display is inverted."""
    samples = raster.samples
    no_data = _whole(raster.no_data)
    if raster.palette is not None and samples.dtype == np.uint8 and not raster.has_alpha:
        codes = palette_codes(raster.palette, raster.palette_alpha)
        return Mask(np.ascontiguousarray(samples[..., 0]), Kind.PALETTE, codes, no_data)
    if samples.shape[2] > 1:
        return _of_bands(raster, no_data)
    if raster.bits < 8:
        return Mask(np.ascontiguousarray(samples[..., 0]), Kind.FEW_GREYS, _grey_ramp(raster.bits), no_data)
    return grey_mask(_numbers(raster), no_data)


def _whole(no_data: float | None) -> int | None:
    if no_data is not None and abs(no_data) < 2**31 and no_data % 1 == 0:
        return int(no_data)
    return None


@cache
def _grey_ramp(bits: int) -> np.ndarray:
    levels = np.linspace(0, 255, 2**bits).round().astype(np.uint8)
    return palette_codes(levels.repeat(3).tobytes(), kind=Kind.FEW_GREYS)


def _numbers(raster: Raster) -> np.ndarray:
    """(H, W) integers that fit 32 bits, from the first band."""
    values = raster.samples[..., 0]
    if np.can_cast(values.dtype, np.int32):
        return values
    if values.dtype.kind == "c":
        raise UnreadableError("it holds complex numbers; save whole class ids")
    with np.errstate(invalid="ignore"):
        numbers = values.astype(np.int32)
    changed = numbers != values
    if changed.any():
        missing = raster.missing()[..., 0]
        if values.dtype.kind != "f":  # what NaN and −1 turn into
            missing |= (values == np.iinfo(values.dtype).min) | (values == np.iinfo(values.dtype).max)
        others = values[changed & ~missing]
        if len(others):
            raise UnreadableError(f"it holds {others[0]}; save whole class ids below 2,147,483,648")
        numbers[changed] = MISSING
    return numbers


def _of_bands(raster: Raster, no_data: int | None) -> Mask:
    colours = raster.colours
    if colours.shape[2] not in (1, 3):
        raise UnreadableError(f"it has {colours.shape[2]} bands; save the class ids as a single band")
    samples = raster.samples
    if samples.dtype != np.uint8:
        alpha = [_eight_bits(samples[..., -1:])] if raster.has_alpha else []
        is_grey = np.array_equal(colours, np.broadcast_to(colours[..., :1], colours.shape), equal_nan=True)
        if is_grey and np.all(np.equal(alpha, 255)):
            return grey_mask(_numbers(raster), no_data)
        samples = np.dstack([_eight_bits(colours), *alpha])
        if no_data == 65535:
            no_data = 255
    if samples.shape[2] == 2:
        samples = samples[..., [0, 0, 0, 1]]
    colour = no_data * 0x010101 if no_data is not None and 0 <= no_data < 256 else None
    return Mask(np.ascontiguousarray(samples), Kind.COLOUR, no_data=colour)


def _eight_bits(samples: np.ndarray) -> np.ndarray:
    """Tools widen a level v to 257·v or 256·v, or leave it as it is."""
    for factor in (1, 257, 256):
        with np.errstate(invalid="ignore"):
            levels = (samples // factor).astype(np.uint8)
        if (levels * np.uint16(factor) == samples).all():
            return levels
    raise UnreadableError("its colours need more than 8 bits a channel; save 8-bit colours, or class ids as one band")
