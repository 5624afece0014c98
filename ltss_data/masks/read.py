"""Reading a mask file. Scanning, training and scoring all come through here."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ltss_data import files
from ltss_data.masks.mask import MAX_PIXELS, Kind, Mask, UnreadableError, grey_mask, pack_palette, require_size
from ltss_data.masks.png import SIGNATURE, decode_png

if TYPE_CHECKING:
    from PIL import Image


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
    data = read_bytes(path)
    if data.startswith(SIGNATURE) and (mask := decode_png(data)):
        return mask
    with open_image(data) as image:
        return _from_pillow(image)


@contextmanager
def open_image(data: bytes) -> Iterator["Image.Image"]:
    """Opens a picture or a mask by its content, and turns any failure to decode it into an UnreadableError."""
    from PIL import Image

    if Image.MAX_IMAGE_PIXELS is not None:
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
    try:
        with Image.open(io.BytesIO(data), formats=("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")) as image:
            require_size(image.height, image.width)
            yield image
    except (UnreadableError, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise UnreadableError(f"it is over the limit of {MAX_PIXELS:,} pixels; cut it into tiles") from error
    except Image.UnidentifiedImageError as error:
        raise UnreadableError("not an image that can be decoded" if data else "the file is empty") from error
    except Exception as error:  # Pillow's decoders raise many types on damaged data
        raise UnreadableError(f"damaged or truncated image ({error})") from error


def _from_pillow(image: "Image.Image") -> Mask:
    if image.format == "TIFF" and getattr(image, "n_frames", 1) > 1 and not _has_only_overviews(image):
        raise UnreadableError("it has several pages; save one mask per file")
    if image.mode in ("RGB", "RGBA", "LA") and ";16" in str(image.tile[0].args if image.tile else ""):
        raise UnreadableError("it has several 16-bit channels; save it with one channel")
    signed_bytes = image.mode == "L" and getattr(image, "tag_v2", {}).get(339) == (2,)
    pixels = np.array(image.convert("RGBA") if image.mode == "LA" else image)
    if image.mode == "P":
        return Mask(pixels, Kind.PALETTE, pack_palette(bytes(image.getpalette() or [])))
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
