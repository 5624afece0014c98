"""Colour jitter as in SSD, on 8-bit RGB, with OpenCV's HSV scales: hue 0 to 179, saturation and value 0 to 255."""

import numpy as np
from numba import njit


def jitter_colours(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Brightness, then contrast before or after saturation and hue; each half of the time."""
    brighten, contrast, saturate, turn, contrast_first = rng.random(5) < 0.5
    levels = np.arange(256, dtype=np.float32)
    before = (levels + brighten * rng.uniform(-32, 32)).clip(0, 255).astype(np.uint8)
    after = (levels * (rng.uniform(0.5, 1.5) if contrast else 1)).clip(0, 255).astype(np.uint8)
    if contrast_first:
        before, after = after[before], levels.astype(np.uint8)
    saturation, hue = rng.uniform(0.5, 1.5) if saturate else 1.0, int(rng.integers(-18, 19)) if turn else 0
    return recolour(image, before, saturation, hue, after)


def recolour(image: np.ndarray, before: np.ndarray, saturation: float, hue: int, after: np.ndarray) -> np.ndarray:
    """One table, the changes in HSV, and another table."""
    pixels = np.ascontiguousarray(image).reshape(-1)
    if saturation == 1 and hue == 0:
        return _look_up(pixels, after[before]).reshape(image.shape)
    pixels = _look_up(pixels, before)
    _shift_hsv(pixels, np.float32(saturation), np.float32(hue))
    return _look_up(pixels, after).reshape(image.shape)


@njit(cache=True, nogil=True)
def _look_up(levels: np.ndarray, table: np.ndarray) -> np.ndarray:
    out = np.empty(len(levels), np.uint8)
    for at in range(len(levels)):
        out[at] = table[levels[at]]
    return out


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _shift_hsv(pixels: np.ndarray, saturation_factor: float, hue_shift: float) -> None:
    """In place. Without branches or float64, so that it vectorises."""
    f = np.float32
    for pixel in range(len(pixels) // 3):
        red, green, blue = f(pixels[3 * pixel]), f(pixels[3 * pixel + 1]), f(pixels[3 * pixel + 2])
        value = max(red, green, blue)
        chroma = value - min(red, green, blue)
        sextant = (
            green - blue
            if value == red
            else blue - red + f(2) * chroma
            if value == green
            else red - green + f(4) * chroma
        )
        hue = np.rint(f(30) * sextant / max(chroma, f(1))) + hue_shift
        saturation = np.rint(f(255) * chroma / max(value, f(1)))
        chroma = value * min(np.floor(saturation * saturation_factor), f(255)) / f(255)
        pixels[3 * pixel] = _channel(hue + f(150), value, chroma)
        pixels[3 * pixel + 1] = _channel(hue + f(90), value, chroma)
        pixels[3 * pixel + 2] = _channel(hue + f(30), value, chroma)


@njit(inline="always")
def _channel(hue: float, value: float, chroma: float) -> np.int32:
    f = np.float32
    sextant = (hue - f(180) * np.floor(hue / f(180))) / f(30)
    return np.int32(value - chroma * max(f(0), min(sextant, f(4) - sextant, f(1))) + f(0.5))
