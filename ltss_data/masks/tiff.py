"""TIFF and GeoTIFF. tifffile reads the tags and the pixels; Pillow has the usual codecs that tifffile lacks."""

import io
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import IO, TYPE_CHECKING

import numpy as np

from ltss_data.masks.mask import UnreadableError, require_size
from ltss_data.masks.pillow import decoding, open_image
from ltss_data.masks.raster import Raster
from ltss_data.support import sources
from ltss_data.support.files import atomic

if TYPE_CHECKING:
    from tifffile import TiffPage

EXTENSIONS = (".tif", ".tiff")
SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
ORIENTATION, NO_DATA = 274, 42113  # tags
WHITE_IS_ZERO, BLACK_IS_ZERO, RGB, PALETTE = range(4)  # photometric interpretations
_YCBCR, _JPEG = 6, 7  # an interpretation, and the compression whose decoders turn it into RGB
WINDOWED_SAMPLES = 2**25
_GEO_TAGS = (33550, 33922, 34264, 34735, 34736, 34737, 50844)  # scale, tie points, matrix, keys and their values, RPC
_ALPHAS = (1, 2)  # kinds of extra sample
_PLAIN_CODECS = (1, 8, 32946, 32773)  # none, Deflate under both its numbers, and PackBits
_PILLOW_CODECS = (*_PLAIN_CODECS, 2, 3, 4, 5, 6, 7, 34925, 50000)  # also fax, LZW, JPEG, LZMA and Zstandard

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # its complaints name no file


def is_tiff(path: str) -> bool:
    return path.lower().endswith(EXTENSIONS) and sources.is_file(path) and sources.read(path, 4) in SIGNATURES


@contextmanager
def open_page(file: IO[bytes]) -> Iterator["TiffPage"]:
    """The file's one image. Reduced copies, as in aerial and pathology pyramids, and validity masks may follow it."""
    import tifffile

    with decoding(), tifffile.TiffFile(file) as tiff:
        page = tiff.pages.first
        require_size(page.imagelength, page.imagewidth)
        others = (other.aspage() for other in tiff.pages[1:])
        if page.imagedepth > 1 or any(other.imagewidth >= page.imagewidth and not other.is_mask for other in others):
            raise UnreadableError("it has several pages; save one image per file")
        yield page


def decode_tiff(data: bytes, every_band: bool = False) -> Raster:
    with open_page(io.BytesIO(data)) as page:
        is_rgb = page.photometric == RGB or (page.photometric, page.compression) == (_YCBCR, _JPEG)
        if page.photometric > PALETTE and not is_rgb:
            raise UnreadableError("its colours are CMYK, Lab or the like; save it as grey, palette or RGB")
        samples = _samples(page, data)
        if is_rgb and samples.shape[2] > 3 and not every_band:
            samples = samples[..., [0, 1, 2, -1]] if _has_alpha(page) else samples[..., :3]
        return Raster(
            samples,
            _has_alpha(page),
            _palette(page.colormap) if page.photometric == PALETTE and page.colormap is not None else None,
            bits=min(page.bitspersample, 8),
            no_data=_no_data(page),
            white_is_zero=page.photometric == WHITE_IS_ZERO,
        )


def has_windows(page: "TiffPage") -> bool:
    """Whether it is a scene of plain bands, and too large to hold as floats."""
    is_plain = page.photometric == BLACK_IS_ZERO and not _has_alpha(page) and page.tags.valueof(ORIENTATION, 1) == 1
    return is_plain and page.size > WINDOWED_SAMPLES and page.bitspersample >= 8 and _tifffile_decodes(page)


def windows(page: "TiffPage") -> Iterator[tuple[int, int, int, Raster]]:
    """Each band of each of its tiles or strips: the band's index, the top and left, and the samples."""
    for block, (plane, _, top, left, _), shape in page.segments(maxworkers=1, buffersize=WINDOWED_SAMPLES):
        block = np.full(shape, page.nodata, page.dtype) if block is None else block  # a tile that was never written
        raster = Raster(block[0, : page.imagelength - top, : page.imagewidth - left], no_data=_no_data(page))
        for index in range(shape[3]):
            yield plane + index, top, left, raster.band(index)


def georeference(path: str) -> list[tuple]:
    """The tags that place a GeoTIFF on the earth. Any other file has none."""
    if not is_tiff(path):
        return []
    with sources.open_file(path) as file, open_page(file) as page:
        tags = [tag for tag in page.tags if tag.code in _GEO_TAGS and page.tags.valueof(ORIENTATION, 1) == 1]
        return [(tag.code, tag.dtype, tag.count, tag.value, True) for tag in tags]


def save_geotiff(path: Path, values: np.ndarray, tags: list[tuple]) -> None:
    import tifffile

    with atomic(path) as temporary:
        tifffile.imwrite(temporary, values, compression="zlib", extratags=tags, metadata=None)


def _no_data(page: "TiffPage") -> float | None:
    text = page.tags.valueof(NO_DATA)
    return float(text.replace(",", ".")) if text else None


def _has_alpha(page: "TiffPage") -> bool:
    return bool(page.extrasamples) and page.extrasamples[-1] in _ALPHAS


def _palette(colormap: np.ndarray) -> bytes:
    """Its entries have 16 bits, though some writers fill only the lower 8."""
    if colormap.max() > 255:
        colormap = colormap >> 8
    return colormap.T.astype(np.uint8).tobytes()


def _samples(page: "TiffPage", data: bytes) -> np.ndarray:
    """(H, W, bands), turned as the orientation tag says."""
    if any(start + size > len(data) for start, size in zip(page.dataoffsets, page.databytecounts)):
        raise UnreadableError("truncated TIFF: the file ends early")
    if not _tifffile_decodes(page):
        return _samples_by_pillow(page, data)
    planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # (planes, H, W, bands of a plane)
    samples = planes[0] if len(planes) == 1 else np.moveaxis(planes[..., 0], 0, -1)
    orientation = page.tags.valueof(ORIENTATION, 1)
    if orientation in (5, 6, 7, 8):
        samples = samples.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        samples = samples[:, ::-1]
    if orientation in (3, 4, 7, 8):
        samples = samples[::-1]
    return samples.view(np.uint8) if samples.dtype == bool else samples


def _tifffile_decodes(page: "TiffPage") -> bool:
    plain = page.compression in _PLAIN_CODECS and page.predictor < 3
    return (plain and page.bitspersample in (1, 8, 16, 32, 64)) or find_spec("imagecodecs") is not None


def _samples_by_pillow(page: "TiffPage", data: bytes) -> np.ndarray:
    """Undoes what Pillow does for display."""
    bits, bands = page.bitspersample, page.samplesperpixel
    is_rgb = page.photometric in (RGB, _YCBCR) and page.sampleformat == 1 and bands <= 4
    is_deep_rgb = is_rgb and bits == 16 and page.planarconfig == 1 and page.extrasamples in ((), (2,))
    is_in_order = bits <= 8 or page.dtype == np.uint16 or page.parent.byteorder == "<"  # else it swaps bytes twice
    has_mode = bits < 64 and (page.photometric != WHITE_IS_ZERO or page.dtype in (bool, "u1", "u2", "f4"))
    is_grey = bands == 1 and has_mode and is_in_order
    is_plain = bits == 8 and (is_rgb or (bands == 2 and _has_alpha(page)))
    if page.compression not in _PILLOW_CODECS or not (is_deep_rgb or is_grey or is_plain):
        raise UnreadableError("its compression needs a further package: pip install imagecodecs")
    if is_deep_rgb:
        return _rgb_bytes(data, "L").astype(np.uint16) << 8 | _rgb_bytes(data, "B")
    with open_image(data) as image:
        samples = np.atleast_3d(np.asarray(image))
        if image.mode in ("1", "L"):
            levels = 2**bits - 1
            samples = samples.astype(np.uint8) if image.mode == "1" else samples // (255 // levels)
            if page.photometric == WHITE_IS_ZERO:
                samples = levels - samples
    return samples.astype(np.uint8 if bits == 1 else page.dtype)


def _rgb_bytes(data: bytes, order: str) -> np.ndarray:
    """Pillow keeps the upper byte of 16-bit colour. Told the wrong byte order, it keeps the lower one."""
    with open_image(data) as image:
        (tile,) = image.tile
        assert isinstance(tile.args, tuple)
        image.tile = [tile._replace(args=(f"{image.mode};16{order}", *tile.args[1:]))]
        return np.asarray(image)
