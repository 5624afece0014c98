"""Opening an image with Pillow, for the files that it decodes faithfully."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import IO, TYPE_CHECKING, Any

from ltss_data.masks.mask import UnreadableError, require_size

if TYPE_CHECKING:
    from PIL import ImageFile

_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_uses_our_limit = ContextVar("uses_our_limit", default=False)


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
def our_size_limit() -> Iterator[None]:
    """In this block and this thread, Pillow opens and crops up to MAX_PIXELS. All else keeps the host's limit."""
    _wrap_size_check()
    token = _uses_our_limit.set(True)
    try:
        yield
    finally:
        _uses_our_limit.reset(token)


@cache
def _wrap_size_check() -> None:
    """Pillow's one public setting, MAX_IMAGE_PIXELS, holds for every thread, and its decoders check it themselves."""
    from PIL import Image

    pillows_check = Image._decompression_bomb_check

    def check(size: tuple[int, int], **options: Any) -> None:
        if _uses_our_limit.get():
            require_size(max(1, size[1]), max(1, size[0]))
        else:
            pillows_check(size, **options)

    Image._decompression_bomb_check = check


@contextmanager
def open_image(data: bytes | IO[bytes]) -> Iterator["ImageFile.ImageFile"]:
    """Opens a picture or a mask by its content."""
    from PIL import Image

    with decoding(), our_size_limit():
        try:
            with Image.open(io.BytesIO(data) if isinstance(data, bytes) else data, formats=_FORMATS) as image:
                require_size(image.height, image.width)
                yield image
        except Image.UnidentifiedImageError as error:
            raise UnreadableError("not an image that can be decoded" if data else "the file is empty") from error
