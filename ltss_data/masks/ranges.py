"""Which values of a dataset's deep pictures should become 0 and 255, from a fixed sample of them."""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from ltss_data.masks import tiff
from ltss_data.masks.channels import ChannelFiles
from ltss_data.masks.mask import UnreadableError
from ltss_data.masks.nifti import Volume, is_volume
from ltss_data.masks.pictures import PictureFile
from ltss_data.masks.raster import Raster
from ltss_data.masks.read import read_bytes
from ltss_data.masks.scaling import Bands, Extremes, extremes_of, robust_range
from ltss_data.support.errors import InputError

MAX_HEADERS, MAX_PICTURES, MAX_SAMPLES = 2000, 200, 500_000_000


def value_range(pictures: Sequence[PictureFile]) -> tuple[float, float] | None:
    """One for all bands.

    None if no picture is deep, or if no one range suits them, as when fractions of 1 lie beside 16-bit integers.
    """
    by_band, has_8_bit = _extremes(pictures, every_band=False)
    if not (found := [extremes for own in by_band.values() for extremes in own]):
        return None
    low, high = robust_range(found)
    if high > 255 and any(0 <= extremes.lowest < extremes.highest <= 1 for extremes in found):
        return None
    for white in (1.0, 255.0, 65535.0):
        if has_8_bit and low >= 0 and white / 2 < high <= white:  # the same kind of photo, so it should look the same
            return 0.0, white
    return low, high


def band_ranges(pictures: Sequence[PictureFile], chosen: tuple[int, ...]) -> Bands:
    """One for each of the chosen bands, or of all."""
    total, (by_band, _) = band_count(pictures[0], every_band=True), _extremes(pictures, every_band=True)
    chosen = chosen or tuple(range(1, band_count(pictures[0]) + 1))
    return Bands(chosen, total, tuple(robust_range(by_band[number - 1]) for number in chosen))


def band_count(picture: PictureFile, every_band: bool = False) -> int:
    """An 8-bit photo has three. `every_band` also counts alpha, and what a TIFF has besides its RGB."""
    try:
        if isinstance(picture, ChannelFiles):
            return sum(Volume(read_bytes(path)).channels if is_volume(path) else 1 for path in picture.paths)
        with picture.scene() as page:
            if page is not None:
                return page.samplesperpixel
        raster = picture.raster(every_band)
    except (OSError, UnreadableError) as error:
        raise InputError(f"{picture.path}: {error}. Replace it; `ltss check` lists every such file.") from error
    return (raster.samples if every_band else raster.colours).shape[2] if raster else 3


def deep_raster(picture: PictureFile, every_band: bool = False) -> Raster | None:
    raster = picture.raster(every_band)
    return raster if raster and raster.samples.dtype != np.uint8 else None


def _extremes(pictures: Sequence[PictureFile], every_band: bool) -> tuple[dict[int, list[Extremes]], bool]:
    """By band, and whether any picture has 8 bits."""
    by_band: dict[int, list[Extremes]] = defaultdict(list)
    has_8_bit, deep, samples = False, 0, 0
    for picture in random.Random(0).sample(list(pictures), min(len(pictures), MAX_HEADERS)):
        before = samples
        with suppress(OSError, UnreadableError):  # whoever reads the picture reports it
            for band, raster in _deep_parts(picture, every_band):
                by_band[band] += filter(None, [extremes_of(raster)])
                samples += raster.samples.size
            has_8_bit |= samples == before
        deep += samples > before
        if deep == MAX_PICTURES or samples > MAX_SAMPLES:
            break
    return by_band, has_8_bit


def _deep_parts(picture: PictureFile, every_band: bool) -> Iterator[tuple[int, Raster]]:
    with picture.scene() as page:
        if page is not None:
            yield from ((band, raster) for band, _, _, raster in tiff.windows(page) if page.dtype != np.uint8)
        elif (raster := deep_raster(picture, every_band)) and every_band:
            yield from enumerate(map(raster.band, range(raster.samples.shape[2])))
        elif raster:
            yield 0, raster
