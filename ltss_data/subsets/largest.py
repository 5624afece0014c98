"""The largest subset that reaches a Gini coefficient, upward or downward.

With the classes ranked from 0 to C − 1, Gini − g has the sign of Σ_c ((2·rank_c + 1)/C − 1 − g)·w_c. That is a sum
over images, so each has a score, and removing the worst first is best until the ranking moves.
"""

import numpy as np
from numba import njit

from ltss_data.stats.measures import gini, sorted_gini
from ltss_data.subsets.problem import Outcome, Problem, is_removable, shift, slack_before

BATCH_SHARE = 0.01  # of the kept images, removed between two rankings


def largest(problem: Problem, target: float, exchanges: int = 60) -> Outcome:
    """Which images stay, and their Gini coefficient: the target or just past it, or else the nearest reached."""
    direction = 1 if target >= gini(problem.weights) else -1
    subset = _Subset(problem, target, direction)
    if not subset.shrink(BATCH_SHARE):
        return Outcome(subset.kept, subset.nearest)
    best = subset.outcome()
    # Early removals were made under rankings that no longer hold: take the best of them back, and shrink again.
    for exchange in range(exchanges):
        share = 0.1 / (1 + exchange) if direction > 0 else 0.03 / (1 + exchange / 3)
        subset.restore(share)
        if subset.shrink(share / 4, patience=12) and subset.kept.sum() > best.kept.sum():
            best = subset.outcome()
    return best


class _Subset:
    def __init__(self, problem: Problem, target: float, direction: int) -> None:
        self.problem, self.target, self.direction = problem, target, direction
        self.kept = np.ones(len(problem.rows), bool)
        self.weights, self.images = problem.weights.copy(), problem.images.copy()
        self.nearest = gini(self.weights)

    def outcome(self) -> Outcome:
        return Outcome(self.kept.copy(), gini(self.weights))

    def _worst(self, among: np.ndarray, sign: int, share: float) -> np.ndarray:
        """The images to remove first (sign 1) or to take back first (sign -1), in that order."""
        ranks = np.argsort(np.argsort(self.weights, kind="stable"))
        values = sign * self.direction * ((2 * ranks + 1) / len(ranks) - 1 - self.target)
        candidates, scores = _scores(self.problem, among, values, self.images, sign > 0)
        count = min(len(scores), max(1, int(share * self.kept.sum())))
        if not count:
            return candidates
        cutoff = np.partition(scores, count - 1)[count - 1]
        chosen = np.flatnonzero(scores <= cutoff)
        order = np.argsort(scores[chosen], kind="stable")
        return candidates[chosen[order[:count]]]

    def shrink(self, share: float, patience: int = 2000) -> bool:
        """Removes images until the target is reached; False if it is not."""
        for _ in range(patience):
            room = self.problem.max_removed - np.count_nonzero(~self.kept)
            if self.direction * (gini(self.weights) - self.target) >= 0:
                return True
            batch = self._worst(self.kept, 1, share)[:room]
            if not len(batch):
                return False
            reached = _remove(self.problem, batch, self.kept, self.weights, self.images, self.target, self.direction)
            self.nearest = max(self.nearest, reached) if self.direction > 0 else min(self.nearest, reached)
        return False

    def restore(self, share: float) -> None:
        batch = self._worst(~self.kept, -1, share)
        _restore(self.problem, batch, self.kept, self.weights, self.images)


@njit(cache=True, nogil=True)
def _scores(
    problem: Problem, among: np.ndarray, values: np.ndarray, images: np.ndarray, removing: bool
) -> tuple[np.ndarray, np.ndarray]:
    # A class at its floor makes its images' scores infinite, which spares a second pass over them.
    values = np.where((images <= problem.floors) & removing, np.inf, values)
    candidates = np.flatnonzero(among)
    scores = np.zeros(len(candidates))
    for place, image in enumerate(candidates):
        total = 0.0
        for entry in range(np.uint64(problem.offsets[image]), np.uint64(problem.offsets[image + 1])):
            total += values[np.uint32(problem.classes[entry])] * problem.shares[entry]
        scores[place] = total
    return candidates[scores < np.inf], scores[scores < np.inf]


@njit(cache=True, nogil=True)
def _remove(
    problem: Problem,
    batch: np.ndarray,
    kept: np.ndarray,
    weights: np.ndarray,
    images: np.ndarray,
    target: float,
    direction: int,
) -> float:
    slack = 0.0
    for image in batch:
        if is_removable(problem, image, images):
            kept[image] = False
            slack -= shift(problem, image, -1, weights, images)
            if slack <= 0:
                slack = slack_before(weights, target, direction)
            if slack <= 0:
                break
    return sorted_gini(np.sort(weights))


@njit(cache=True, nogil=True)
def _restore(problem: Problem, batch: np.ndarray, kept: np.ndarray, weights: np.ndarray, images: np.ndarray) -> None:
    for image in batch:
        kept[image] = True
        shift(problem, image, 1, weights, images)
