"""Reading the picture that a mask belongs to. A picture is an (H, W, channels) uint8 array, and grey has three."""

import io
import random
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, TYPE_CHECKING, NamedTuple

import numpy as np

from ltss_data.masks import netpbm, png, tiff
from ltss_data.masks.mask import UnreadableError
from ltss_data.masks.pillow import open_image
from ltss_data.masks.raster import Raster
from ltss_data.masks.read import read_bytes
from ltss_data.masks.scaling import Extremes, Scaling, eight_bits, extremes_of, robust_range
from ltss_data.masks.tiff import ORIENTATION
from ltss_data.support import sources

if TYPE_CHECKING:
    from PIL import Image

# The sample that a range is taken from
MAX_HEADERS, MAX_PICTURES, MAX_SAMPLES = 2000, 200, 500_000_000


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
        data = self.data()
        if scaling != "type" and (decode := _exact_decoder(io.BytesIO(data))):
            raster = decode(data)
            picture = _levels(raster, scaling)
            if picture.shape[2] == 3:  # further bands come in TIFF files, which their decoder has turned
                image = as_image(picture)
                image.info |= {"exif": raster.exif} if raster.exif else {}
                picture = np.asarray(self.upright(image, mask_size))
        else:
            with open_image(data) as image:
                image.load()
                picture = as_picture(self.upright(image, mask_size), scaling)
        height, width = picture.shape[:2]
        if mask_size and mask_size != (height, width):
            raise SizeError(f"it is {width}×{height} and its mask is {mask_size[1]}×{mask_size[0]}")
        return picture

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


def as_picture(image: "Image.Image | np.ndarray", scaling: Scaling = "own") -> np.ndarray:
    """From a Pillow image, or an (H, W) or (H, W, bands) array. Of four bands the last is alpha."""
    if isinstance(image, np.ndarray):
        if image.ndim not in (2, 3) or not image.size or image.dtype.kind not in "buif":
            raise UnreadableError(f"a picture is (H, W) or (H, W, 3) numbers, and not {image.shape} of {image.dtype}")
        samples = np.atleast_3d(image * np.uint8(255) if image.dtype == bool else image)
        return _levels(Raster(samples, has_alpha=samples.shape[2] == 4), scaling)
    if image.mode.startswith(("I", "F")):  # Pillow would clip these at 255
        return as_picture(np.asarray(image), scaling)
    if image.mode == "P":
        image = image.convert("RGBA")  # it may have transparency
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def require_rgb(picture: np.ndarray) -> np.ndarray:
    """For the backbones and the figures, which take nothing else."""
    if picture.shape[2] != 3:
        raise UnreadableError(
            f"it has {picture.shape[2]} bands, and a model takes 1 or 3; save the ones to use, "
            "as with gdal_translate -b 1 or -b 4 -b 3 -b 2"
        )
    return picture


def as_image(picture: np.ndarray) -> "Image.Image":
    from PIL import Image

    return Image.fromarray(require_rgb(picture))


def resized(
    picture: np.ndarray, shape: tuple[int, int], box: tuple[float, float, float, float] | None = None
) -> np.ndarray:
    """To (height, width), bilinear with anti-aliasing. `box` is the left, top, right and bottom of the part to take."""
    from PIL import Image

    planes = [picture] if picture.shape[2] == 3 else np.moveaxis(picture, 2, 0)
    parts = [np.asarray(Image.fromarray(plane).resize(shape[::-1], Image.Resampling.BILINEAR, box)) for plane in planes]
    return parts[0] if picture.shape[2] == 3 else np.dstack(parts)


def value_range(pictures: Sequence[PictureFile]) -> tuple[float, float] | None:
    """The values that should become 0 and 255, from a fixed sample of the pictures that are deeper than 8 bits.

    None if there are none, or if no one range suits them, as when fractions of 1 lie beside 16-bit integers.
    """
    found: list[Extremes] = []
    has_8_bit, samples = False, 0
    for picture in random.Random(0).sample(list(pictures), min(len(pictures), MAX_HEADERS)):
        with suppress(OSError, UnreadableError):  # whoever reads the picture reports it
            raster = deep_raster(picture)
            if raster is None:
                has_8_bit = True
            elif extremes := extremes_of(raster):
                found.append(extremes)
                samples += raster.samples.size
        if len(found) == MAX_PICTURES or samples > MAX_SAMPLES:
            break
    if not found:
        return None
    low, high = robust_range(found)
    if high > 255 and any(0 <= extremes.lowest < extremes.highest <= 1 for extremes in found):
        return None
    for white in (1.0, 255.0, 65535.0):
        if has_8_bit and low >= 0 and white / 2 < high <= white:  # the same kind of photo, so it should look the same
            return 0.0, white
    return low, high


def deep_raster(picture: PictureFile) -> Raster | None:
    """None for an 8-bit picture, of which only the header is read."""
    with sources.open_file(picture.path) as file:
        decode = _exact_decoder(file)
    raster = decode(picture.data()) if decode else None
    return raster if raster and raster.samples.dtype != np.uint8 else None


def _exact_decoder(file: IO[bytes]) -> Callable[[bytes], Raster] | None:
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
                has_bands = page.samplesperpixel > (4 if page.photometric == tiff.RGB else 1)
                return tiff.decode_tiff if is_deep or has_bands else None
    return None


def _levels(raster: Raster, scaling: Scaling) -> np.ndarray:
    if scaling == "type":
        scaling = _range_of_type(raster.colours)
    levels = eight_bits(raster, None if scaling == "own" else scaling)
    return levels.repeat(3, axis=2) if levels.shape[2] == 1 else levels


def _range_of_type(samples: np.ndarray) -> tuple[float, float]:
    if samples.dtype.kind != "f":
        return 0, 65535
    highest = float(np.nan_to_num(samples).max())
    return 0, 1 if highest <= 1 else max(255, highest)
