"""Polygons, rectangles and ellipses as pixels. Points are (N, 2) x and y."""

import math
from typing import Literal

import numpy as np
from numba import njit

from ltss_data.masks.mask import UnreadableError
from ltss_data.masks.regions import Patch

MAX_COORDINATE = 1e6

Size = tuple[int, int]  # height and width


def frame_around(points: np.ndarray, size: Size) -> tuple[int, int, Size]:
    """The top, left and size of a window of the image that holds them."""
    if not len(points):
        raise UnreadableError("a shape is incomplete: it has no points")
    top, left, height, width = _frame(points, *size)
    if not height:
        raise UnreadableError("a shape has a coordinate that is no number, or lies far outside the image")
    return top, left, (height, width)


@njit(cache=True, nogil=True)
def _frame(points: np.ndarray, height: int, width: int) -> tuple[int, int, int, int]:
    if not (np.abs(points) < MAX_COORDINATE).all():
        return 0, 0, 0, 0
    xs, ys = points[:, 0], points[:, 1]
    top, left = min(max(0, math.floor(ys.min())), height), min(max(0, math.floor(xs.min())), width)
    bottom, right = min(height, math.ceil(ys.max()) + 1), min(width, math.ceil(xs.max()) + 1)
    return top, left, max(1, bottom - top), max(1, right - left)


def polygon(points: np.ndarray, size: Size) -> Patch:
    """As OpenCV fills it: its corners are cut to whole pixels, and the lines between them belong to it."""
    top, left, frame = frame_around(points, size)
    inside = np.zeros(frame, bool)
    _fill(points.astype(np.int64), top, left, inside)
    return Patch(top, left, inside)


@njit(cache=True, nogil=True)
def _fill(points: np.ndarray, top: int, left: int, inside: np.ndarray) -> None:
    """A row lies inside between every other pair of the places where edges cross it."""
    height, width = inside.shape
    crossings = []  # as indices of the flat window
    for corner in range(len(points)):
        first, second = points[corner - 1], points[corner]
        first, second = (first, second) if first[0] <= second[0] else (second, first)
        x, y, to_x, to_y = first[0] - left, first[1] - top, second[0] - left, second[1] - top
        _draw_line(inside, x, y, to_x, to_y)
        for row in range(max(0, min(y, to_y)), min(height, max(y, to_y))):
            crossings.append(row * width + min(width, max(0, math.ceil(x + (row - y) * (to_x - x) / (to_y - y)))))
    crossings.sort()
    pixels = inside.reshape(-1)
    for at in range(0, len(crossings), 2):
        pixels[crossings[at] : crossings[at + 1]] = True


@njit(cache=True, nogil=True)
def _draw_line(inside: np.ndarray, x: int, y: int, to_x: int, to_y: int) -> None:
    """From left to right. Halfway between two pixels, it takes the one nearer its start."""
    across, down, sign = to_x - x, abs(to_y - y), 1 if to_y >= y else -1
    steps = max(1, across, down)
    for step in range(steps + 1):
        column = x + (2 * step * across + steps - 1) // (2 * steps)
        row = y + sign * ((2 * step * down + steps - 1) // (2 * steps))
        if 0 <= row < inside.shape[0] and 0 <= column < inside.shape[1]:
            inside[row, column] = True


def filled(figure: Literal["polygon", "rectangle", "ellipse"], points: np.ndarray, size: Size) -> Patch:
    """With the pixels that its edge runs through, as Pillow draws."""
    from PIL import Image, ImageDraw

    top, left, (height, width) = frame_around(points, size)
    image = Image.new("L", (left + width, height))  # Pillow rounds otherwise if a figure is moved sideways
    getattr(ImageDraw.Draw(image), figure)((points - (0, top)).ravel().tolist(), fill=1, outline=1)
    return Patch(top, left, np.asarray(image.crop((left, 0, *image.size))).view(bool))


def ellipse(radii: np.ndarray) -> np.ndarray:
    """A polygon around (0, 0)."""
    angles = np.radians(np.arange(360))
    return np.stack([np.cos(angles), np.sin(angles)], axis=1) * radii


def turned(points: np.ndarray, degrees: float) -> np.ndarray:
    """Clockwise about (0, 0), with y pointing down."""
    angle = np.radians(degrees)
    return points @ np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
