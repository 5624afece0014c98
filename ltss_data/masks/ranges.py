"""Which values of a dataset's deep pictures should become 0 and 255, from a fixed sample of them."""

import random
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress

import numpy as np

from ltss_data.masks import png, tiff
from ltss_data.masks.channels import ChannelFiles, VolumeFiles
from ltss_data.masks.intensities import Rule, may_be_hounsfield, rule_for, sample_of
from ltss_data.masks.mask import UnreadableError
from ltss_data.masks.nifti import Volume, is_volume
from ltss_data.masks.pictures import BandsError, PictureFile, require_channels
from ltss_data.masks.pillow import open_image
from ltss_data.masks.raster import Raster
from ltss_data.masks.read import read_bytes
from ltss_data.masks.scaling import Bands, Extremes, Scaling, extremes_of, robust_range
from ltss_data.support import sources
from ltss_data.support.errors import InputError
from ltss_data.support.progress import log

MAX_HEADERS, MAX_PICTURES, MAX_SAMPLES = 2000, 200, 500_000_000
MAX_VOLUMES, MAX_GREYS = 24, 20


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
    total, chosen = total_bands(pictures), chosen or tuple(range(1, band_count(pictures[0]) + 1))
    if volumes := [picture for picture in pictures if isinstance(picture, VolumeFiles)]:
        return Bands(chosen, total, (None,) * len(chosen), tuple(_volume_rules(volumes)))
    by_band, _ = _extremes(pictures, every_band=True)
    return Bands(chosen, total, tuple(robust_range(by_band[number - 1]) for number in chosen))


def _volume_rules(volumes: list[VolumeFiles]) -> Iterator[Rule]:
    """One for each channel, as a single volume may be a crop that shows too little."""
    by_channel: dict[int, dict[str, np.ndarray]] = defaultdict(dict)
    for volume in random.Random(0).sample(volumes, min(len(volumes), MAX_VOLUMES)):
        with suppress(UnreadableError):  # whoever reads the volume reports it
            for channel, voxels in enumerate(volume.channels()):
                if (values := sample_of(voxels, 16).copy()).size and values.min() < values.max():
                    by_channel[channel][volume.path] = values
    names = dict(enumerate(volumes[0].modalities))
    for channel in range(band_count(volumes[0])):
        rule = rule_for(list(by_channel[channel].values()), names.get(channel, ""))
        if rule == "either":
            odd = next(path for path, values in by_channel[channel].items() if not may_be_hounsfield(values))
            log.warning(
                f"Channel {channel + 1} has CT's units, but {odd} does not. So volumes with fat or air get CT's "
                "window, and the others their own range."
            )
        else:
            how = "as CT, by one window" if rule == "ct" else "by each volume's own range"
            log.info(f"Channel {channel + 1} is scaled {how}.")
        yield rule


def in_own_ranges(file: PictureFile, picture: np.ndarray) -> np.ndarray:
    """`picture` is the file in one range, which flattens the bands of small units. A photo's three share a unit."""
    if picture.shape[-1] == 3 or isinstance(file, VolumeFiles):
        return picture
    return file.read(scaling=band_ranges([file], ()))


def total_bands(pictures: Sequence[PictureFile]) -> int:
    """Those of the first picture, unless it is a grey one among colour photos."""
    counts = (band_count(picture, every_band=True) for picture in pictures[:MAX_GREYS])
    return next((count for count in counts if count > 1), 1)


def with_other_bands(pictures: Sequence[PictureFile], scaling: Scaling, channels: int) -> dict[str, str]:
    """By path, why a picture would not give that many channels. Of those that are stored alike, one is decoded."""
    alike = defaultdict(list)
    for picture in pictures:
        with suppress(OSError, UnreadableError):  # whoever reads the picture reports it
            alike[_storage(picture)].append(picture)
    causes: dict[str, str] = {}
    for group in alike.values():
        try:
            require_channels(group[0].read(scaling=scaling), channels)
        except BandsError as error:
            causes |= {picture.path: str(error) for picture in group}
        except UnreadableError:
            continue
    return causes


def _storage(picture: PictureFile) -> Hashable:
    """What its header says of its bands."""
    if isinstance(picture, ChannelFiles):
        return band_count(picture)
    if tiff.is_tiff(picture.path):
        with sources.open_file(picture.path) as file, tiff.open_page(file) as page:
            return page.samplesperpixel, page.photometric, page.extrasamples, page.dtype
    start = sources.read(picture.path, png.DEPTH_AT + 2)
    return start[png.DEPTH_AT :] if start.startswith(png.SIGNATURE) else start[:2]


def band_count(picture: PictureFile, every_band: bool = False) -> int:
    """A grey picture has one. `every_band` also counts alpha, and what a TIFF has besides its RGB."""
    try:
        if isinstance(picture, ChannelFiles):
            return sum(Volume(read_bytes(path)).channels if is_volume(path) else 1 for path in picture.paths)
        with picture.scene() as page:
            if page is not None:
                return page.samplesperpixel
        if not (raster := picture.raster(every_band)):
            with open_image(picture.data()) as image:
                return 1 if image.mode in ("1", "L", "LA") else 3
    except (OSError, UnreadableError) as error:
        raise InputError(f"{picture.path}: {error}. Replace it; `ltss check` lists every such file.") from error
    return (raster.samples if every_band else raster.colours).shape[2]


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
