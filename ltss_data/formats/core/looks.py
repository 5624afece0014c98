"""Telling photos from masks by a few of the files. It runs before the cache is read, so it stays clear of numba."""

import struct
from collections.abc import Sequence
from typing import Literal

import numpy as np

from ltss_data.masks.mask import UnreadableError
from ltss_data.masks.pillow import open_image
from ltss_data.masks.read import read_bytes
from ltss_data.support import sources

Look = Literal["photo", "flat", "unclear"]
_SAMPLED_ROWS = 64
_MAX_PIXELS = 30_000_000  # larger files take too long to decode for a glance


def spread[T](items: Sequence[T], count: int) -> list[T]:
    """The first, the last and some between."""
    places = {round(step * (len(items) - 1) / (count - 1)) for step in range(count)}
    return [items[place] for place in sorted(places)] if items else []


def look_of(path: str) -> Look:
    """A photo has many values, and its pixels differ from their neighbours. A mask is flat."""
    if _is_tiny_png(path):
        return "flat"
    if (pixels := _pixels(path)) is None:
        return "unclear"
    rows = np.nan_to_num(pixels[:: max(1, len(pixels) // _SAMPLED_ROWS)].astype(float))
    steps = np.abs(np.diff(rows, axis=1)).max(axis=2)
    least_changing = 0.5 if path.lower().endswith((".jpg", ".jpeg")) else 0.15  # a JPEG mask rings along its edges
    if len(np.unique(rows)) <= 64 or not steps.size or (steps > 0).mean() <= least_changing:
        return "flat"
    if np.ptp(rows[..., :3], axis=2).any():
        colours = np.unique(rows[..., :3] @ [1, 256, 65536])
        is_photo = len(colours) > min(256, 0.75 * rows[..., 0].size)  # more than a table of colours would list
    else:
        moves = steps[steps > 0]
        # Shades drift unevenly, where class ids jump or count up.
        is_photo = moves.mean() < np.ptp(rows) / 10 and (np.diff(rows[..., 0]) < 0).sum() > len(moves) / 10
    return "photo" if is_photo else "unclear"


def are_binary_layers(paths: list[str]) -> bool:
    """Whether the files have one size and two values at most, as the masks of one image's classes do."""
    sizes = set()
    for path in paths:
        pixels = _pixels(path)
        if pixels is None:
            return False
        others = pixels[(pixels != pixels[0, 0]).any(axis=2)]
        if (others != others[:1]).any():
            return False
        sizes.add(pixels.shape[:2])
    return len(sizes) == 1


def _is_tiny_png(path: str) -> bool:
    """No photo packs into half a bit a pixel, so most masks need no decoding."""
    try:
        header = sources.read(path, 24)
    except OSError:
        return False
    if len(header) < 24 or not header.startswith(b"\x89PNG"):
        return False
    width, height = struct.unpack(">II", header[16:])
    return bool(16 * sources.size(path) < width * height)


def _pixels(path: str) -> np.ndarray | None:
    """(H, W, channels). None for what cannot be decoded here, which the scan names if it is a mask."""
    try:
        with open_image(read_bytes(path)) as image:
            return np.atleast_3d(np.asarray(image)) if image.width * image.height <= _MAX_PIXELS else None
    except UnreadableError:
        return None
