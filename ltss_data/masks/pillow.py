"""Opening an image with Pillow, for the files that it decodes faithfully."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ltss_data.masks.mask import MAX_PIXELS, UnreadableError, require_size

if TYPE_CHECKING:
    from PIL import ImageFile


@contextmanager
def decoding() -> Iterator[None]:
    """Turns any failure of a library's decoder into an UnreadableError."""
    try:
        yield
    except (UnreadableError, MemoryError):
        raise
    except Exception as error:  # decoders raise many types on damaged data
        raise UnreadableError(f"damaged or truncated image ({error})") from error


@contextmanager
def open_image(data: bytes) -> Iterator["ImageFile.ImageFile"]:
    """Opens a picture or a mask by its content."""
    from PIL import Image

    if Image.MAX_IMAGE_PIXELS is not None:
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
    with decoding():
        try:
            with Image.open(io.BytesIO(data), formats=("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")) as image:
                require_size(image.height, image.width)
                yield image
        except Image.DecompressionBombError as error:
            raise UnreadableError(f"it is over the limit of {MAX_PIXELS:,} pixels; cut it into tiles") from error
        except Image.UnidentifiedImageError as error:
            raise UnreadableError("not an image that can be decoded" if data else "the file is empty") from error
