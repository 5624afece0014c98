"""A random subset: the fair comparison for a long-tailed one of the same size."""

import numpy as np
from numba import njit

from ltss_data.subsets.problem import Problem, is_removable, shift


@njit(cache=True, nogil=True)
def random_subset(problem: Problem, size: int) -> np.ndarray:
    """Which images stay. More than `size` do only if the floors need them."""
    count = len(problem.rows)
    kept = np.ones(count, np.bool_)
    weights, images = problem.weights.copy(), problem.images.copy()
    for image in range(len(kept)):
        if count > size and is_removable(problem, image, images):
            shift(problem, image, -1, weights, images)
            kept[image] = False
            count -= 1
    return kept
