"""The paper's greedy sampler (section III-B)."""

import numpy as np
from numba import njit

from ltss_data.stats.measures import sorted_gini
from ltss_data.subsets.problem import Outcome, Problem, is_removable, shift, slack_before

# A curve's steepness is the log of its head-to-tail ratio, roughly. These are tried in turn, then bisected between.
STEEPNESSES = np.cumprod(np.full(30, 1.25)) / 2
BISECTIONS = 10


def greedy(problem: Problem, target: float) -> Outcome:
    """Which images stay, and their Gini coefficient: the target or just above, or else the highest that was reached.

    Removing an image thins every class in it, so a pass towards a curve with the target's Gini falls short.
    This searches for the gentlest curve at which the pass arrives.
    """
    holders = problem.holders()
    ascending = np.argsort(problem.weights, kind="stable")
    ascending = ascending[problem.images[ascending] > 0]

    def attempt(steepness: float) -> Outcome:
        # Products, not exp(), whose last digit differs between machines.
        decay = np.full(len(ascending), 1 / (1 + steepness / len(ascending)))
        decay[0] = problem.weights.max()
        curve = np.cumprod(decay)[::-1].copy()
        return Outcome(*_one_pass(problem, *holders, ascending, curve, target))

    gentle = 0.0
    best = attempt(gentle)
    if best.gini >= target:
        return best
    for steep in STEEPNESSES:
        result = attempt(steep)
        if result.gini >= target:
            break
        gentle = steep
        if result.gini > best.gini:
            best = result
    else:
        return best
    for _ in range(BISECTIONS):
        middle = (gentle + steep) / 2
        trial = attempt(middle)
        if trial.gini >= target:
            steep, result = middle, trial
        else:
            gentle = middle
    return result


@njit(cache=True, nogil=True)
def _one_pass(
    problem: Problem, offsets: np.ndarray, holders: np.ndarray, ascending: np.ndarray, curve: np.ndarray, target: float
) -> tuple[np.ndarray, float]:
    """From the lightest class up, removes images until the class is on the curve, and reserves those that stay."""
    kept = np.ones(len(problem.rows), np.bool_)
    free = kept.copy()  # neither removed nor reserved
    weights, images = problem.weights.copy(), problem.images.copy()
    removed = 0
    slack = 0.0
    for rank, label in enumerate(ascending):
        for image in holders[offsets[label] : offsets[label + 1]]:
            if not free[image]:
                continue
            free[image] = False
            if (
                weights[label] <= curve[rank]
                or removed >= problem.max_removed
                or not is_removable(problem, image, images)
            ):
                continue
            kept[image] = False
            removed += 1
            slack -= shift(problem, image, -1, weights, images)
            if slack <= 0:
                slack = slack_before(weights, target, 1)
            if slack <= 0:
                return kept, sorted_gini(np.sort(weights))
    return kept, sorted_gini(np.sort(weights))
