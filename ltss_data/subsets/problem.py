"""What every strategy works on: the counts as flat arrays, the floors and a seeded order."""

from typing import NamedTuple

import numpy as np
from numba import njit

from ltss_data.stats.counts import ClassCounts
from ltss_data.stats.measures import Level, sorted_gini
from ltss_data.support.ragged import offsets_of, take_rows


class Problem(NamedTuple):
    """N images, renumbered in the seeded order, and C classes."""

    rows: np.ndarray  # (N,) each image's row in the counts
    offsets: np.ndarray  # (N + 1,)
    classes: np.ndarray  # (entries,)
    shares: np.ndarray  # (entries,) what each entry adds to its class's weight
    weights: np.ndarray  # (C,)
    images: np.ndarray  # (C,) how many images hold each class
    floors: np.ndarray  # (C,) how many must stay
    max_removed: int

    @classmethod
    def of(cls, counts: ClassCounts, level: Level, min_images: int, max_removed: int | None, seed: int) -> "Problem":
        rows = seeded_order(len(counts), seed)
        offsets, entries = take_rows(counts.offsets, rows)
        images = counts.weights("image")
        return cls(
            rows=rows,
            offsets=offsets,
            classes=counts.classes[entries],
            shares=counts.entry_weights(level)[entries],
            weights=counts.weights(level).astype(np.float64),
            images=images,
            floors=np.minimum(images, min_images),
            max_removed=len(counts) if max_removed is None else max_removed,
        )

    def holders(self) -> tuple[np.ndarray, np.ndarray]:
        """The images of each class, as offsets and entries."""
        offsets = offsets_of(self.images)
        return offsets, _transpose(self.offsets, self.classes, offsets[:-1].copy())


class Outcome(NamedTuple):
    kept: np.ndarray  # (N,) whether each image stays
    gini: float


def seeded_order(count: int, seed: int) -> np.ndarray:
    """A shuffle that no NumPy release changes: only PCG64's raw stream is promised to stay as it is."""
    return np.argsort(np.random.PCG64(seed).random_raw(count), kind="stable")


@njit(cache=True)
def _transpose(offsets: np.ndarray, classes: np.ndarray, cursors: np.ndarray) -> np.ndarray:
    holders = np.empty(len(classes), np.int32)
    for image in range(len(offsets) - 1):
        for entry in range(offsets[image], offsets[image + 1]):
            holders[cursors[classes[entry]]] = image
            cursors[classes[entry]] += 1
    return holders


@njit(forceinline=True)
def is_removable(problem: Problem, image: int, images: np.ndarray) -> bool:
    for entry in range(problem.offsets[image], problem.offsets[image + 1]):
        if images[problem.classes[entry]] <= problem.floors[problem.classes[entry]]:
            return False
    return True


@njit(forceinline=True)
def shift(problem: Problem, image: int, sign: int, weights: np.ndarray, images: np.ndarray) -> float:
    """Adds an image to the running totals (sign 1) or takes it out (sign -1). Returns the weight that moved."""
    moved = 0.0
    for entry in range(problem.offsets[image], problem.offsets[image + 1]):
        weights[problem.classes[entry]] += sign * problem.shares[entry]
        images[problem.classes[entry]] += sign
        moved += problem.shares[entry]
    return moved


@njit
def slack_before(weights: np.ndarray, target: float, direction: int) -> float:
    """How much weight can go before the target needs checking again; 0 or less once it is reached.

    Removing weight m from a total S moves the coefficient by less than 2m / (S − m).
    """
    return direction * (target - sorted_gini(np.sort(weights))) * weights.sum() / 3
