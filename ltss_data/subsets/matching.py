"""The subset whose class weights are nearest to given ones.

It minimises Σ_c (w_c − wanted_c)² / wanted_c, first over fractions of images, then over whole ones.
"""

import numpy as np
from numba import njit

from ltss_data.subsets.problem import Problem, is_removable

RELAXED_SWEEPS, ROUNDING_STAGES, POLISH_SWEEPS = 120, 20, 20
SIZE_EMPHASIS = 20.0  # the wanted number of images counts as this many classes


def matching(problem: Problem, wanted: np.ndarray, size: int | None) -> np.ndarray:
    """Which images stay."""
    typical_share = problem.weights / np.maximum(problem.images, 1)
    scale = np.maximum(wanted, typical_share) * typical_share  # about the variance of a class's weight
    # The last entry stands for the size: a class that every image has.
    emphasis = np.append(1 / np.where(scale > 0, scale, 1), SIZE_EMPHASIS / size if size else 0)
    start = min(1.0, wanted.sum() / problem.weights.sum())
    amounts = np.full(len(problem.rows), start)
    errors = start * np.append(problem.weights, len(amounts)) - np.append(wanted, size or 0)
    return _solve(problem, amounts, errors, emphasis)


@njit(cache=True, nogil=True)
def _solve(problem: Problem, amounts: np.ndarray, errors: np.ndarray, emphasis: np.ndarray) -> np.ndarray:
    count = len(amounts)
    curvatures = np.full(count, emphasis[-1] + 1e-300)
    for image in range(count):
        for entry in range(problem.offsets[image], problem.offsets[image + 1]):
            curvatures[image] += emphasis[problem.classes[entry]] * problem.shares[entry] ** 2
    kept = np.ones(count, np.bool_)
    images = problem.images.copy()
    removed = 0

    # Images become whole a slice at a time, while the rest make up for the rounding.
    for sweep in range(RELAXED_SWEEPS + ROUNDING_STAGES + POLISH_SWEEPS):
        halvings = min(62, max(0, sweep + 1 - RELAXED_SWEEPS))
        whole = count - (count >> halvings)
        for image in range(count):
            entries = range(np.uint64(problem.offsets[image]), np.uint64(problem.offsets[image + 1]))
            slope = errors[-1] * emphasis[-1]
            for entry in entries:
                label = np.uint32(problem.classes[entry])
                slope += errors[label] * emphasis[label] * problem.shares[entry]
            amount = min(1.0, max(0.0, amounts[image] - slope / curvatures[image]))
            if image < whole:
                stuck = kept[image] and (removed >= problem.max_removed or not is_removable(problem, image, images))
                amount = 1.0 if amount >= 0.5 or stuck else 0.0
                change = int(amount) - int(kept[image])
                if change:
                    kept[image] = change > 0
                    removed -= change
                    for entry in entries:
                        images[problem.classes[entry]] += change
            step = amount - amounts[image]
            if step:
                amounts[image] = amount
                errors[-1] += step
                for entry in entries:
                    errors[np.uint32(problem.classes[entry])] += step * problem.shares[entry]
    return kept
