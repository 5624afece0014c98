"""The tuned decoder for ordinary PNG masks: libdeflate, then a numba kernel."""

import struct

import deflate
import numpy as np

from ltss_data.masks.mask import Kind, Mask, UnreadableError, palette_codes, require_size
from ltss_data.masks.unfilter import unfilter

SIGNATURE = b"\x89PNG\r\n\x1a\n"
_CHUNK = struct.Struct(">I4s")
_HEADER = struct.Struct(">IIBBBBB")

# (colour type, bit depth) → kind and bits per pixel
_LAYOUTS = {
    (0, 8): (Kind.GREY_8, 8),
    (0, 16): (Kind.GREY_16, 16),
    (2, 8): (Kind.COLOUR, 24),
    (6, 8): (Kind.COLOUR, 32),
    **{(3, depth): (Kind.PALETTE, depth) for depth in (1, 2, 4, 8)},
}


def decode_png(data: bytes) -> Mask | None:
    """None for a sound PNG of a rarer sort, such as an interlaced one."""
    header, palette, stream = _read_chunks(data)
    width, height, depth, colour_type, compression, filtering, interlaced = _HEADER.unpack(header)
    require_size(height, width)
    if compression or filtering or interlaced or (colour_type, depth) not in _LAYOUTS:
        return None
    kind, bits = _LAYOUTS[colour_type, depth]
    if kind is Kind.PALETTE and not palette:
        raise UnreadableError("damaged PNG: its palette is missing")
    stride = (width * bits + 7) // 8
    try:
        filtered = np.frombuffer(deflate.zlib_decompress(stream, height * (stride + 1)), np.uint8)
    except deflate.DeflateError as error:
        raise UnreadableError("damaged PNG: its pixels do not inflate") from error
    if len(filtered) != height * (stride + 1):
        raise UnreadableError("damaged PNG: it has fewer pixels than its header says")
    rows = unfilter(filtered, height, stride, (bits + 7) // 8)
    if not len(rows):
        raise UnreadableError("damaged PNG: a row has an unknown filter")

    if bits < 8:
        unpacked = np.arange(256, dtype=np.uint8)[:, None] >> np.arange(8 - bits, -1, -bits, dtype=np.uint8)
        rows = np.ascontiguousarray((unpacked & 2**bits - 1).take(rows, axis=0).reshape(height, -1)[:, :width])
    elif bits == 16:
        rows = rows.view(">u2").astype("<u2")
    shape = (height, width, -1) if kind is Kind.COLOUR else (height, width)
    return Mask(rows.reshape(shape), kind, palette_codes(palette) if kind is Kind.PALETTE else None)


def _read_chunks(data: bytes) -> tuple[bytes, bytes, bytes]:
    """The header, the palette and the compressed pixels, each held to its checksum."""
    chunks: dict[bytes, list[bytes]] = {b"IHDR": [], b"PLTE": [], b"IDAT": []}
    at = len(SIGNATURE)
    while at + 12 <= len(data):
        length, name = _CHUNK.unpack_from(data, at)
        if name == b"IEND":
            header, palette, stream = map(b"".join, chunks.values())
            if len(header) != _HEADER.size:
                raise UnreadableError("damaged PNG: its header is missing")
            return header, palette, stream
        end = at + 8 + length
        if end + 4 <= len(data) and name in chunks:
            if deflate.crc32(data[at + 4 : end]) != int.from_bytes(data[end : end + 4]):
                raise UnreadableError(f"damaged PNG: its {name.decode()} chunk fails its checksum")
            chunks[name].append(data[at + 8 : end])
        at = end + 4
    raise UnreadableError("truncated PNG: the file ends early")
