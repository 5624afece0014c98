"""Finding the same photo saved twice: resized, recompressed, mirrored or turned.

Thumbnails find the few candidates, and the pictures themselves decide.
"""

import numpy as np
from numba import njit
from PIL import Image

SIDE = 16
CANDIDATES = 4  # the nearest, for each photo
# How far a copy's thumbnail may lie from its original's, in grey levels: at any one pixel, and on average.
MAX_DIFFERENCE, MEAN_DIFFERENCE = 14, 2.5
MIN_CONTRAST = 5  # a fainter thumbnail says nothing
MAX_DISAGREEMENT = 0.36  # of the fine detail's signs; a JPEG of quality 50 gives up to 0.3, and unrelated noise 0.5
_TURNS = (None, *Image.Transpose)


def _turned(picture: Image.Image, turn: Image.Transpose | None) -> Image.Image:
    return picture if turn is None else picture.transpose(turn)


_GRID = Image.fromarray(np.arange(SIDE**2, dtype=np.uint8).reshape(SIDE, SIDE))
_TURNED_PIXELS = np.stack([np.asarray(_turned(_GRID, turn)).ravel() for turn in _TURNS])  # (8, SIDE²) indices


def thumbnail_of(picture: Image.Image) -> np.ndarray:
    """(SIDE²,) uint8"""
    return np.asarray(picture.convert("L").resize((SIDE, SIDE), Image.Resampling.BILINEAR)).ravel()


def candidates(thumbnails: np.ndarray, among: np.ndarray | None = None) -> np.ndarray:
    """(K, 2): a row of `thumbnails`, and a row of `among` or else of `thumbnails` that looks like it."""
    others = thumbnails if among is None else among
    if not len(thumbnails) or not len(others):
        return np.empty((0, 2), int)
    rings = _ring_means(others)
    order = np.argsort(rings[:, 0], kind="stable")
    itself = np.argsort(order) if among is None else np.full(len(thumbnails), -1)
    nearest = _nearest(thumbnails, _ring_means(thumbnails), itself, others[order], rings[order], _TURNED_PIXELS)
    rows, ranks = np.nonzero(nearest >= 0)
    return np.stack([rows, order[nearest[rows, ranks]]], axis=1)


def is_copy(first: Image.Image, second: Image.Image) -> bool:
    return _are_copies([(first, second)])


def is_copy_in_every_band(first: np.ndarray, second: np.ndarray) -> bool:
    """Of two (H, W, bands) pictures. A band that is blank in both says nothing."""
    pairs = zip(np.moveaxis(first, 2, 0), np.moveaxis(second, 2, 0))
    return _are_copies(
        [(Image.fromarray(one), Image.fromarray(other)) for one, other in pairs if np.ptp(one) or np.ptp(other)]
    )


def _are_copies(pairs: list[tuple[Image.Image, Image.Image]]) -> bool:
    """All under the same turn."""
    differences = np.zeros(len(_TURNS), int)
    for first, second in pairs:
        own = np.abs(thumbnail_of(first)[_TURNED_PIXELS].astype(int) - thumbnail_of(second)).max(axis=1)
        differences = np.maximum(differences, own)
    turns = (turn for turn, difference in zip(_TURNS, differences) if difference <= MAX_DIFFERENCE)
    return any(all(_is_saved_again(_turned(first, turn), second) for first, second in pairs) for turn in turns)


def _is_saved_again(first: Image.Image, second: Image.Image) -> bool:
    """Saving again changes every pixel a little and keeps the fine detail. Two shots of one scene differ much in some
    place, or have each its own noise.
    """
    sides = np.minimum(first.size, second.size)
    coarse = np.abs(np.subtract(*(_shrunk(picture, np.maximum(sides // 4, SIDE)) for picture in (first, second))))
    if coarse.max() > min(64, 12 + 15 * coarse.mean()):
        return False
    if first.size != second.size:  # a camera keeps its size, and shrinking may have left no detail
        return True
    fine_sides = np.maximum(sides // 2, np.minimum(sides, 64))
    agreement = np.multiply(*(_bends(_shrunk(picture.convert("L"), fine_sides)) for picture in (first, second)))
    return bool(np.count_nonzero(agreement < 0) < MAX_DISAGREEMENT * np.count_nonzero(agreement))


def _bends(levels: np.ndarray) -> np.ndarray:
    """The signs of the second differences, which hold the fine detail and nothing of the smooth shading."""
    return np.sign(np.concatenate([np.diff(levels, 2, axis).ravel() for axis in (0, 1)]))


def _shrunk(picture: Image.Image, sides: np.ndarray) -> np.ndarray:
    width, height = sides.tolist()
    return np.asarray(picture.resize((width, height), Image.Resampling.BILINEAR), np.int16)


def _ring_means(thumbnails: np.ndarray) -> np.ndarray:
    """(N, 4) of the whole, and of ever smaller squares about the centre. No turn changes them."""
    squares = thumbnails.reshape(-1, SIDE, SIDE)
    return np.stack([squares[:, at : SIDE - at, at : SIDE - at].mean((1, 2), np.float32) for at in (0, 2, 4, 6)], 1)


@njit(cache=True, nogil=True)
def _nearest(
    thumbnails: np.ndarray,
    rings: np.ndarray,
    itself: np.ndarray,
    others: np.ndarray,  # sorted by their mean
    other_rings: np.ndarray,
    turns: np.ndarray,
) -> np.ndarray:
    """(N, CANDIDATES) rows of `others`, or -1."""
    found = np.full((len(thumbnails), CANDIDATES), -1)
    means = other_rings[:, 0].copy()
    turned = np.empty(turns.shape, np.uint8)
    for row in range(len(thumbnails)):
        if thumbnails[row].max() - thumbnails[row].min() < MIN_CONTRAST:
            continue
        for turn in range(len(turns)):
            turned[turn] = thumbnails[row][turns[turn]]
        distances = np.full(CANDIDATES, MEAN_DIFFERENCE * SIDE**2)
        low, high = np.searchsorted(means, rings[row, 0] - 2), np.searchsorted(means, rings[row, 0] + 2)
        middle, comparisons = np.searchsorted(means, rings[row, 0]), 0
        for step in range(2 * max(middle - low, high - middle)):  # outward from its own mean
            other = middle + step // 2 if step % 2 == 0 else middle - 1 - step // 2
            if not low <= other < high or other == itself[row] or _apart(rings, row, other_rings, other):
                continue
            distance = np.inf
            for turn in range(len(turns)):
                distance = min(distance, _distance(turned[turn], others[other]))
            if distance < np.inf and distance < distances.max():
                furthest = np.argmax(distances)
                distances[furthest], found[row, furthest] = distance, other
            comparisons += 1
            if comparisons == 2000:  # a fixed camera's frames all look alike, and must not take quadratic time
                break
    return found


@njit(inline="always")
def _apart(rings: np.ndarray, row: int, other_rings: np.ndarray, other: int) -> bool:
    return (
        abs(rings[row, 1] - other_rings[other, 1]) > 3
        or abs(rings[row, 2] - other_rings[other, 2]) > 4
        or abs(rings[row, 3] - other_rings[other, 3]) > 5
    )


@njit(inline="always")
def _distance(first: np.ndarray, second: np.ndarray) -> float:
    total, largest = np.int32(0), np.uint8(0)
    for at in range(len(first)):
        difference = np.uint8(max(first[at], second[at]) - min(first[at], second[at]))
        total, largest = np.int32(total + difference), max(largest, difference)
    return float(total) if largest <= MAX_DIFFERENCE else np.inf
