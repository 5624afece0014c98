"""Reading the picture that a mask belongs to. A picture is an (H, W, channels) uint8 array, and grey has three."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import IO, TYPE_CHECKING, NamedTuple

import numpy as np

from ltss_data.masks import netpbm, png, tiff
from ltss_data.masks.mask import UnreadableError
from ltss_data.masks.pillow import open_image
from ltss_data.masks.raster import Raster
from ltss_data.masks.read import read_bytes
from ltss_data.masks.scaling import Bands, Scaling, eight_bits, extremes_of, robust_range
from ltss_data.masks.tiff import ORIENTATION
from ltss_data.support import sources
from ltss_data.support.errors import plural

if TYPE_CHECKING:
    from PIL import Image
    from tifffile import TiffPage


class Header(NamedTuple):
    stored: tuple[int, int]  # height and width
    orientation: int

    @classmethod
    def of(cls, image: "Image.Image") -> "Header":
        # Pillow turns a TIFF by itself, and would decode all of a PNG in search of a tag.
        has_tag = image.format != "TIFF" and (image.format != "PNG" or "exif" in image.info)
        return cls(image.size[::-1], image.getexif().get(ORIENTATION, 1) if has_tag else 1)

    @property
    def upright(self) -> tuple[int, int]:
        return self.stored[::-1] if self.orientation in (5, 6, 7, 8) else self.stored


@dataclass(slots=True)
class PictureFile:
    path: str

    def data(self) -> bytes:
        return read_bytes(self.path)

    def stamp(self) -> int:
        """Changes whenever `read` could give another result."""
        return sources.stamp(self.path)

    def read(self, mask_size: tuple[int, int] | None = None, scaling: Scaling = "own") -> np.ndarray:
        """Of the mask's (height, width) if that is given. Only pictures that are deeper than 8 bits are scaled."""
        picture = None if scaling == "type" else self._by_windows(scaling)
        picture = self._decoded(mask_size, scaling) if picture is None else picture
        height, width = picture.shape[:2]
        if mask_size and mask_size != (height, width):
            raise SizeError(f"it is {width}×{height} and its mask is {mask_size[1]}×{mask_size[0]}")
        return picture

    def _decoded(self, mask_size: tuple[int, int] | None, scaling: Scaling) -> np.ndarray:
        data = self.data()
        if scaling == "type" or not (decode := _exact_decoder(io.BytesIO(data), isinstance(scaling, Bands))):
            with open_image(data) as image:
                image.load()
                return as_picture(self.upright(image, mask_size), scaling)
        raster = decode(data)
        picture = levels_of(raster, scaling)
        if picture.shape[2] != 3:  # further bands come in TIFF files, which their decoder has turned
            return picture
        rgb = as_image(picture)
        rgb.info |= {"exif": raster.exif} if raster.exif else {}
        return np.asarray(self.upright(rgb, mask_size))

    def _by_windows(self, scaling: Scaling) -> np.ndarray | None:
        """Of a large scene, so that only its 8-bit form is ever whole in memory."""
        with self.scene() as page:
            if page is None:
                return None
            total = page.samplesperpixel
            if not isinstance(scaling, Bands):
                extremes = (extremes_of(raster) for *_, raster in tiff.windows(page))
                span = scaling if isinstance(scaling, tuple) else robust_range(filter(None, extremes))
                scaling = Bands(tuple(range(1, total + 1)), total, (span,) * total)
            _require_total(total, scaling)
            picture = np.empty((page.imagelength, page.imagewidth, len(scaling.chosen)), np.uint8)
            for band, top, left, raster in tiff.windows(page):
                for place in (place for place, number in enumerate(scaling.chosen) if number == band + 1):
                    levels = eight_bits(raster, scaling.ranges[place])
                    picture[top : top + levels.shape[0], left : left + levels.shape[1], place] = levels[..., 0]
            return _grey_as_three(picture)

    @contextmanager
    def scene(self) -> Iterator["TiffPage | None"]:
        """Its open page, if it is read by windows."""
        if tiff.is_tiff(self.path):
            with sources.open_file(self.path) as file, tiff.open_page(file) as page:
                if tiff.has_windows(page):
                    yield page
                    return
        yield None

    def raster(self, every_band: bool = False) -> Raster | None:
        """None for an 8-bit photo, of which only the header is read."""
        with sources.open_file(self.path) as file:
            decode = _exact_decoder(file, every_band)
        return decode(self.data()) if decode else None

    def upright_size(self) -> tuple[int, int]:
        """The (height, width) of what `read` gives, without decoding it."""
        with open_image(self.data()) as image:
            return Header.of(image).upright

    def exif_turn(self) -> tuple[int, tuple[int, int]] | None:
        """The EXIF orientation and the stored (width, height), if the tag asks for a turn or a flip."""
        data = self.data()
        if data.startswith(tiff.SIGNATURES):  # always turned, like its mask
            return None
        with open_image(data) as image:
            orientation = image.getexif().get(ORIENTATION, 1)
            return (orientation, image.size) if orientation in range(2, 9) else None

    def upright(self, image: "Image.Image", mask_size: tuple[int, int] | None) -> "Image.Image":
        """Turned as its EXIF tag says, unless only the pixels as they are stored fit the mask."""
        from PIL import ImageOps

        orientation = image.getexif().get(ORIENTATION, 1)
        fits_as_stored = mask_size == (image.height, image.width) and image.height != image.width
        return (
            image
            if orientation == 1 or (fits_as_stored and orientation in (5, 6, 7, 8))
            else ImageOps.exif_transpose(image)
        )


class SizeError(UnreadableError):
    """A picture and its mask differ in size."""


class BandsError(UnreadableError):
    """A picture has other bands than a run takes."""


def as_picture(image: "Image.Image | np.ndarray", scaling: Scaling = "own") -> np.ndarray:
    """From a Pillow image, or an (H, W) or (H, W, bands) array. Of four bands the last is alpha."""
    if isinstance(image, np.ndarray):
        if image.ndim not in (2, 3) or not image.size or image.dtype.kind not in "buif":
            raise UnreadableError(f"a picture is (H, W) or (H, W, 3) numbers, and not {image.shape} of {image.dtype}")
        samples = np.atleast_3d(image * np.uint8(255) if image.dtype == bool else image)
        return levels_of(Raster(samples, has_alpha=samples.shape[2] == 4), scaling)
    if image.mode.startswith(("I", "F")):  # Pillow would clip these at 255
        return as_picture(np.asarray(image), scaling)
    if image.mode == "P":
        image = image.convert("RGBA")  # it may have transparency
    if isinstance(scaling, Bands):
        has_fourth = scaling.total == 4 and (image.has_transparency_data or 4 not in scaling.chosen)
        return levels_of(Raster(np.asarray(image.convert("RGBA" if has_fourth else "RGB"))), scaling)
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def require_channels(picture: np.ndarray, channels: int) -> np.ndarray:
    if picture.shape[-1] != channels:
        raise BandsError(f"it has {picture.shape[-1]} bands, where the run takes {channels}")
    return picture


def as_rgb(picture: np.ndarray) -> np.ndarray:
    """For the eye: the first three bands, and a volume's slices one under the other."""
    picture = picture.reshape(-1, *picture.shape[-2:])
    return picture if picture.shape[2] == 3 else picture.take([0, 1, 2], axis=2, mode="wrap")


def as_image(picture: np.ndarray) -> "Image.Image":
    from PIL import Image

    return Image.fromarray(as_rgb(picture))


def resized(
    picture: np.ndarray, shape: tuple[int, int], box: tuple[float, float, float, float] | None = None
) -> np.ndarray:
    """To (height, width), bilinear with anti-aliasing. `box` is the left, top, right and bottom of the part to take."""
    from PIL import Image

    planes = [picture] if picture.shape[2] == 3 else np.moveaxis(picture, 2, 0)
    parts = [np.asarray(Image.fromarray(plane).resize(shape[::-1], Image.Resampling.BILINEAR, box)) for plane in planes]
    return parts[0] if picture.shape[2] == 3 else np.dstack(parts)


def _exact_decoder(file: IO[bytes], every_band: bool) -> Callable[[bytes], Raster] | None:
    """For a picture of which Pillow would lose bits or bands."""
    start = file.read(1024)
    if start.startswith(png.SIGNATURE):
        return png.decode_png if start[png.DEPTH_AT : png.DEPTH_AT + 1] == bytes([16]) else None
    if header := netpbm.HEADER.match(start):
        return netpbm.decode_netpbm if int(header[4]) > 255 else None
    if start.startswith(tiff.SIGNATURES):
        file.seek(0)
        with tiff.open_page(file) as page:
            if page.photometric <= tiff.RGB:
                is_deep = page.dtype not in (np.uint8, bool)
                has_bands = page.samplesperpixel > (4 if page.photometric == tiff.RGB and not every_band else 1)
                return partial(tiff.decode_tiff, every_band=every_band) if is_deep or has_bands else None
    return None


def levels_of(raster: Raster, scaling: Scaling) -> np.ndarray:
    if isinstance(scaling, Bands):
        is_grey = scaling.total == 1 and raster.samples.shape[2] == 3 and not np.ptp(raster.samples, axis=2).any()
        _require_total(1 if is_grey else raster.samples.shape[2], scaling)
        bands = zip(scaling.chosen, scaling.ranges)
        return _grey_as_three(np.dstack([eight_bits(raster.band(number - 1), span) for number, span in bands]))
    if scaling == "type":
        scaling = _range_of_type(raster.colours)
    return _grey_as_three(eight_bits(raster, None if scaling == "own" else scaling))


def _grey_as_three(levels: np.ndarray) -> np.ndarray:
    return levels.repeat(3, axis=2) if levels.shape[2] == 1 else levels


def _require_total(total: int, bands: Bands) -> None:
    if total != bands.total:
        raise BandsError(f"it has {plural(total, 'band')}, and the training pictures have {bands.total}")


def _range_of_type(samples: np.ndarray) -> tuple[float, float]:
    if samples.dtype.kind != "f":
        return 0, 65535
    highest = float(np.nan_to_num(samples).max())
    return 0, 1 if highest <= 1 else max(255, highest)
