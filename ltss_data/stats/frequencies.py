"""What the long-tail methods derive from class frequencies. Absent classes take no part."""

import numpy as np

from ltss_data.stats.counts import ClassCounts
from ltss_data.stats.measures import Level, frequency_groups


def frequencies_of(counts: ClassCounts, level: Level = "image") -> np.ndarray:
    """(C,) p = weight / images"""
    return counts.weights(level) / len(counts)


def tail_threshold(frequencies: np.ndarray) -> float:
    """The largest frequency among common classes; without any, that at 40% of the present classes."""
    common = frequencies[frequency_groups(frequencies)["common"]]
    present = np.sort(frequencies[frequencies > 0])
    return float(common.max() if common.any() else present[2 * len(present) // 5])


def queries_per_class(frequencies: np.ndarray, t: float, s: float = 2, rule: str = "paper") -> np.ndarray:
    """Equation 3, ⌈s·max(1, √(t/p))⌉, or the released code's ⌈max(1, s·√(t/p))⌉. An absent class gets 1."""
    present = frequencies > 0
    rarity = np.sqrt(t / np.where(present, frequencies, 1))
    wanted = s * np.maximum(1, rarity) if rule == "paper" else np.maximum(1, s * rarity)
    # A whole number that rounding pushed up by one ulp must not gain a query.
    return np.where(present, np.ceil(wanted * (1 - 1e-12)), 1).astype(int)


def class_repeat_factors(frequencies: np.ndarray, t: float) -> np.ndarray:
    """max(1, √(t/p)), and 1 for an absent class."""
    return np.maximum(1, np.sqrt(t / np.where(frequencies > 0, frequencies, np.inf)))


def log_prior(weights: np.ndarray) -> np.ndarray:
    """log(n / the geometric mean of n) over the present classes, and 0 for an absent one."""
    present = weights > 0
    logs = np.log(np.where(present, weights, 1))
    return present * (logs - logs[present].mean())
