"""The tuned PNG decoder, for masks and 16-bit pictures: libdeflate, then a numba kernel. And an encoder of labels."""

import struct

import deflate
import numpy as np

from ltss_data.masks.mask import SEVERAL_FRAMES, UnreadableError, require_size
from ltss_data.masks.raster import Raster
from ltss_data.masks.unfilter import unfilter

SIGNATURE = b"\x89PNG\r\n\x1a\n"
DEPTH_AT = 24  # the byte of a file that holds its bit depth
_CHUNK = struct.Struct(">I4s")
_HEADER = struct.Struct(">IIBBBBB")

GREY, RGB, PALETTE, GREY_ALPHA, RGB_ALPHA = 0, 2, 3, 4, 6  # colour types
_BANDS = {GREY: 1, RGB: 3, PALETTE: 1, GREY_ALPHA: 2, RGB_ALPHA: 4}
_DEPTHS = {GREY: (1, 2, 4, 8, 16), RGB: (8, 16), PALETTE: (1, 2, 4, 8), GREY_ALPHA: (8, 16), RGB_ALPHA: (8, 16)}
_UP_FILTER = 2
_USED_CHUNKS = frozenset((b"IHDR", b"PLTE", b"IDAT", b"tRNS", b"fdAT", b"eXIf"))
# top, left, and the steps down and across
_ADAM7 = ((0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1))


def decode_png(data: bytes) -> Raster:
    chunks = _read_chunks(data)
    if len(chunks.get(b"IHDR", b"")) != _HEADER.size:
        raise UnreadableError("damaged PNG: its header is missing")
    width, height, depth, colour_type, compression, filtering, interlaced = _HEADER.unpack(chunks[b"IHDR"])
    require_size(height, width)
    if compression or filtering or interlaced > 1 or depth not in _DEPTHS.get(colour_type, ()):
        raise UnreadableError("damaged PNG: its header names an unknown layout")
    if b"fdAT" in chunks:
        raise UnreadableError(SEVERAL_FRAMES)
    if colour_type == PALETTE and not chunks.get(b"PLTE"):
        raise UnreadableError("damaged PNG: its palette is missing")
    bands = _BANDS[colour_type]
    stream = chunks.get(b"IDAT", b"")
    if interlaced:
        samples = _interlaced_samples(stream, height, width, bands, depth)
    else:
        filtered = _inflate(stream, _filtered_size(height, width, bands, depth))
        samples = _samples(filtered, height, width, bands, depth)
    exif = chunks.get(b"eXIf", b"")
    if colour_type == PALETTE:
        return Raster(samples, palette=chunks[b"PLTE"], palette_alpha=chunks.get(b"tRNS", b""), exif=exif)
    return Raster(samples, colour_type in (GREY_ALPHA, RGB_ALPHA), bits=min(depth, 8), exif=exif)


def encode_labels(values: np.ndarray, palette: bytes = b"") -> bytes:
    """(H, W) of uint8 or uint16. Each row is stored less the one above, which leaves a label map mostly zeros."""
    height, width = values.shape
    rows = np.ascontiguousarray(values, values.dtype.newbyteorder(">")).view(np.uint8)
    filtered = np.full((height, 1 + rows.shape[1]), _UP_FILTER, np.uint8)
    filtered[0, 1:] = rows[0]
    np.subtract(rows[1:], rows[:-1], out=filtered[1:, 1:])
    header = _HEADER.pack(width, height, 8 * values.itemsize, PALETTE if palette else GREY, 0, 0, 0)
    chunks = {b"IHDR": header, b"PLTE": palette, b"IDAT": bytes(deflate.zlib_compress(filtered.data, 1))}
    return SIGNATURE + b"".join(_chunk(kind, body) for kind, body in chunks.items() if body) + _chunk(b"IEND", b"")


def _chunk(kind: bytes, body: bytes) -> bytes:
    return _CHUNK.pack(len(body), kind) + body + deflate.crc32(body, deflate.crc32(kind)).to_bytes(4)


def _filtered_size(height: int, width: int, bands: int, depth: int) -> int:
    return height * (1 + (width * bands * depth + 7) // 8)


def _inflate(stream: bytes, size: int) -> np.ndarray:
    try:
        filtered = np.frombuffer(deflate.zlib_decompress(stream, size), np.uint8)
    except deflate.DeflateError as error:
        raise UnreadableError("damaged PNG: its pixels do not inflate") from error
    if len(filtered) != size:
        raise UnreadableError("damaged PNG: it has fewer pixels than its header says")
    return filtered


def _samples(filtered: np.ndarray, height: int, width: int, bands: int, depth: int) -> np.ndarray:
    rows = unfilter(filtered, height, len(filtered) // height - 1, (bands * depth + 7) // 8)
    if not len(rows):
        raise UnreadableError("damaged PNG: a row has an unknown filter")
    if depth < 8:
        shifts = np.arange(8 - depth, -1, -depth, dtype=np.uint8)
        samples_of_byte = (np.arange(256, dtype=np.uint8)[:, None] >> shifts) & (2**depth - 1)
        rows = np.ascontiguousarray(samples_of_byte.take(rows, axis=0).reshape(height, -1)[:, :width])
    elif depth == 16:
        rows = rows.view(">u2").astype("<u2")
    return rows.reshape(height, width, bands)


def _interlaced_samples(stream: bytes, height: int, width: int, bands: int, depth: int) -> np.ndarray:
    """Each pass is a small image of its own."""
    samples = np.empty((height, width, bands), np.uint16 if depth == 16 else np.uint8)
    passes = [samples[top::down, left::across] for top, left, down, across in _ADAM7 if top < height and left < width]
    ends = np.cumsum([_filtered_size(len(part), part.shape[1], bands, depth) for part in passes])
    for part, filtered in zip(passes, np.split(_inflate(stream, int(ends[-1])), ends)):
        part[:] = _samples(filtered, len(part), part.shape[1], bands, depth)
    return samples


def _read_chunks(data: bytes) -> dict[bytes, bytes]:
    """The chunks that bear on the pixels, each held to its checksum."""
    chunks: dict[bytes, list[bytes]] = {}
    at = len(SIGNATURE)
    while at + 12 <= len(data):
        length, name = _CHUNK.unpack_from(data, at)
        if name == b"IEND":
            return {name: b"".join(parts) for name, parts in chunks.items()}
        end = at + 8 + length
        if end + 4 <= len(data) and name in _USED_CHUNKS:
            if deflate.crc32(data[at + 4 : end]) != int.from_bytes(data[end : end + 4]):
                raise UnreadableError(f"damaged PNG: its {name.decode()} chunk fails its checksum")
            chunks.setdefault(name, []).append(data[at + 8 : end])
        at = end + 4
    raise UnreadableError("truncated PNG: the file ends early")
