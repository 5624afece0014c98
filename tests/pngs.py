"""PNG files written by hand."""

import struct
import zlib

import numpy as np

from ltss_data.masks.png import SIGNATURE


def chunk(name, data):
    return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))


def png_of(raw, width, height, colour_type=0, depth=8):
    stream = zlib.compress(raw)
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0))
    palette = chunk(b"PLTE", bytes(range(256)) * 3) if colour_type == 3 else b""
    return SIGNATURE + header + palette + chunk(b"IDAT", stream[:9]) + chunk(b"IDAT", stream[9:]) + chunk(b"IEND", b"")


def filtered(rows, step, methods):
    padded = np.pad(rows.astype(int), ((1, 0), (step, 0)))
    a, b, c = padded[1:, :-step], padded[:-1, step:], padded[:-1, :-step]
    paeth = np.choose(np.argmin([abs(b - c), abs(a - c), abs(a + b - 2 * c)], axis=0), [a, b, c])
    residuals = (rows - np.choose(methods[:, None], [0 * a, a, b, (a + b) // 2, paeth])) % 256
    return np.column_stack([methods, residuals]).astype(np.uint8).tobytes()


def random_png(rng, layout, width, height, style):
    colour_type, depth, channels = layout
    stride, step = (width * depth * channels + 7) // 8, max(1, depth * channels // 8)
    methods = rng.integers(5, size=height) if rng.random() < 0.5 else np.full(height, rng.integers(5))
    if style == "sparse residuals":  # any residuals are a valid image, so this reaches what no encoder writes
        residuals = rng.integers(256, size=(height, stride)) * (rng.random((height, stride)) < 0.03)
        return png_of(
            np.column_stack([methods, residuals]).astype(np.uint8).tobytes(), width, height, colour_type, depth
        )
    pixels = rng.integers(256, size=(height, stride // step, step))
    if style == "boxes":
        pixels[:] = pixels[0, 0]
        for top, left in rng.integers((height, stride // step), size=(5, 2)):
            pixels[top : top + rng.integers(1, 9), left : left + rng.integers(1, 90)] = rng.integers(256, size=step)
    return png_of(filtered(pixels.reshape(height, -1), step, methods), width, height, colour_type, depth)
