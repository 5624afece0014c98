"""The rule that chooses. N photos, C classes."""

from typing import NamedTuple

import numpy as np

from ltss_data.masks.copies import SIDE

ALIKE = 0.8  # the correlation of two thumbnails from which they may be of one scene
LEAST_NOVELTY = 0.05


class Pick(NamedTuple):
    row: int
    gain: float
    shares: np.ndarray  # (C,) of the gain


def needs(photos: np.ndarray, iou: np.ndarray | None) -> np.ndarray:
    """(C,) the photos that each class counts as having. One that scores below the mean counts as having fewer."""
    if iou is None or not np.nansum(iou):
        return np.maximum(photos, 1.0)
    return np.maximum(photos * np.fmin(iou / np.nanmean(iou), 1), 1.0)


def choose(presence: np.ndarray, thumbnails: np.ndarray, photos: np.ndarray, count: int) -> list[Pick]:
    """In turn, the photo with the largest Σ p⁴ / n². Its p⁴ is added to n, and photos that look like it lose worth.

    `presence` (N, C) is p, and `photos` (C,) is n, which is infinite for a class that is not wanted.
    """
    likely, photos = presence.astype(np.float32) ** 4, photos.astype(np.float32)
    looks = thumbnails.reshape(-1, SIDE**2).astype(np.float32)
    looks -= looks.mean(1, keepdims=True)
    looks /= np.linalg.norm(looks, axis=1, keepdims=True) + 1e-6
    novelty, is_open, picks = np.ones(len(likely), np.float32), np.ones(len(likely), bool), []
    for _ in range(min(count, len(likely))):
        worth = photos**-2
        gains = np.where(is_open, likely @ worth * novelty, -1)
        row = int(gains.argmax())
        terms = (likely[row] + 1e-12) * worth
        picks.append(Pick(row, float(gains[row]), terms / terms.sum()))
        photos, is_open[row] = photos + likely[row], False
        novelty = np.minimum(novelty, np.clip((1 - looks @ looks[row]) / (1 - ALIKE), LEAST_NOVELTY, 1))
    return picks
