"""Reading a mask file. Scanning, training and scoring all come through here."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ltss_data import files
from ltss_data.masks.mask import Kind, Mask, UnreadableError, grey_mask, palette_codes
from ltss_data.masks.pillow import open_image
from ltss_data.masks.png import SIGNATURE, decode_png

if TYPE_CHECKING:
    from PIL import Image, ImageFile

ORIENTATION, SAMPLE_FORMAT = 274, 339  # tags of TIFF and EXIF
_RAW_TYPES = {"L": "u1", "I;16": "<u2"}


@dataclass(slots=True)
class MaskFile:
    """Where one image's mask comes from. A format that needs more than decoding overrides `read`."""

    path: str

    def read(self) -> Mask:
        return read_mask(self.path)

    def stamp(self) -> int:
        """Changes whenever `read` could give another result."""
        return files.stamp(self.path)


def read_bytes(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except OSError as error:
        raise UnreadableError(error.strerror) from error


def read_mask(path: str) -> Mask:
    return decode_mask(read_bytes(path))


def decode_mask(data: bytes) -> Mask:
    if data.startswith(SIGNATURE):
        raster = decode_png(data)
        if raster.palette:
            return Mask(raster.samples[..., 0], Kind.PALETTE, palette_codes(raster.palette))
        if raster.samples.shape[2] == 1:
            return grey_mask(raster.samples[..., 0])
        if raster.samples.shape[2] > 2 and raster.samples.itemsize == 1:
            return Mask(raster.samples, Kind.COLOUR)
    with open_image(data) as image:
        return _uncompressed_tiff(image, data) or _from_pillow(image)


def _uncompressed_tiff(image: "ImageFile.ImageFile", data: bytes) -> Mask | None:
    """A view of the file's bytes, where Pillow says that they are the grey pixels in order."""
    if image.format != "TIFF":
        return None
    if getattr(image, "is_animated", False) and not _has_only_overviews(image):
        raise UnreadableError("it has several pages; save one mask per file")
    dtype, tags = _RAW_TYPES.get(image.mode), getattr(image, "tag_v2", {})
    if dtype is None or tags.get(ORIENTATION, 1) != 1 or tags.get(SAMPLE_FORMAT, (1,)) != (1,):
        return None
    start, row_bytes = image.tile[0].offset, image.width * np.dtype(dtype).itemsize
    for codec, extents, offset, arguments in image.tile:
        left, top, right, _ = extents or (0, 0, 0, 0)
        in_order = (left, right, offset) == (0, image.width, start + top * row_bytes)
        if codec != "raw" or arguments != (image.mode, 0, 1) or not in_order:
            return None
    return grey_mask(np.frombuffer(data, dtype, image.height * image.width, start).reshape(image.height, -1))


def _from_pillow(image: "ImageFile.ImageFile") -> Mask:
    if image.mode in ("RGB", "RGBA", "LA") and ";16" in str(image.tile[0].args if image.tile else ""):
        raise UnreadableError("it has several 16-bit channels; save it with one channel")
    signed_bytes = image.mode == "L" and getattr(image, "tag_v2", {}).get(SAMPLE_FORMAT) == (2,)
    pixels = np.array(image.convert("RGBA") if image.mode == "LA" else image)
    if image.mode == "P":
        return Mask(pixels, Kind.PALETTE, palette_codes(bytes(image.getpalette() or [])))
    if image.mode in ("RGB", "RGBA", "LA"):
        return Mask(pixels, Kind.COLOUR)
    if image.mode == "F":
        if not (np.abs(pixels) < 2**31).all() or (pixels % 1).any():
            raise UnreadableError("it holds fractions or NaN; save whole class ids")
        return grey_mask(pixels.astype(np.int32))
    if pixels.ndim != 2:
        raise UnreadableError(f"its mode is {image.mode}; save it as grey, palette or RGB")
    if signed_bytes:
        return grey_mask(pixels.view(np.int8).astype(np.int32))
    return grey_mask(pixels.astype(np.uint8 if image.mode == "1" else pixels.dtype.newbyteorder("<"), copy=False))


def _has_only_overviews(image: "Image.Image") -> bool:
    """Whether the second page is a reduced copy of the first, as in aerial and pathology pyramids."""
    size = image.size
    image.seek(1)
    smaller = image.width < size[0]
    image.seek(0)
    return smaller
