"""How long-tailed a distribution is: the four measures of the survey (section 3.2) and the paper's groups."""

import math
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import numpy as np
from numba import njit
from numpy.typing import ArrayLike

Level = Literal["image", "pixel", "instance"]
LEVELS: tuple[Level, ...] = ("image", "pixel", "instance")
Groups = dict[str, list[int]]  # group name → class ids, from the tail to the head


@njit(cache=True, nogil=True)
def sorted_gini(ascending: np.ndarray) -> float:
    """Survey equations 4 to 7, summed out: Σ (2i + 1 − C)·x_i / (C·Σ x), with i from 0."""
    count, total, moment = len(ascending), 0.0, 0.0
    for rank in range(count):
        total += ascending[rank]
        moment += (2 * rank + 1 - count) * ascending[rank]
    return moment / (count * total) if total > 0 else np.nan


def gini(weights: np.ndarray) -> float:
    """0 when all classes weigh the same, near 1 when one outweighs the rest, and NaN when none has any weight."""
    # One coefficient takes less time in the interpreter than numba needs to start; the subset kernels run it compiled.
    return float(sorted_gini.py_func(np.sort(np.asarray(weights, np.float64))))


def frequency_groups(weights: np.ndarray) -> Groups:
    """The lightest 20% of the classes, the next 20% and the rest. Equal weights stay together."""
    return groups_from(weights, group_limits(weights), ("rare", "common", "frequent"))


def group_limits(weights: np.ndarray) -> np.ndarray:
    """The least weight of a common class, and of a frequent one."""
    return np.sort(weights)[[len(weights) // 5, 2 * len(weights) // 5]]


def groups_from(weights: np.ndarray, limits: ArrayLike, names: tuple[str, ...]) -> Groups:
    """Each limit is the least weight of the next group."""
    group = np.searchsorted(limits, weights, side="right")
    return {name: np.flatnonzero(group == index).tolist() for index, name in enumerate(names)}


def group_names(groups: Groups) -> list[str]:
    """Each class's group, in order of class id."""
    group_of = {member: name for name, members in groups.items() for member in members}
    return [group_of[member] for member in sorted(group_of)]


@dataclass(frozen=True)
class Measures:
    gini: float | None
    verdict: str | None
    max: float
    min: float
    absent: int
    imbalance_factor: float | None  # over present classes
    std: float
    mean_over_median: float | None
    groups: Groups


def measure(weights: np.ndarray) -> Measures:
    present = weights[weights > 0]
    median = float(np.median(weights))
    mean = math.fsum(weights) / len(weights)  # exact sums give the same manifest on every machine
    coefficient = gini(weights) if len(present) else None
    return Measures(
        gini=coefficient,
        verdict=None if coefficient is None else verdict(coefficient),
        max=weights.max().item(),
        min=weights.min().item(),
        absent=len(weights) - len(present),
        imbalance_factor=float(present.max() / present.min()) if len(present) else None,
        std=math.sqrt(math.fsum((weights - mean) ** 2) / len(weights)),
        mean_over_median=mean / median if median else None,
        groups=frequency_groups(weights),
    )


def verdict(coefficient: float) -> str:
    """The limits of the survey's Table 10."""
    if coefficient >= 0.8:
        return "severely long-tailed"
    return "long-tailed" if coefficient >= 0.6 else "not long-tailed"


@dataclass(frozen=True)
class Distribution:
    """Each class's weight, at the levels that the input has."""

    names: list[str]
    images: int | None
    weights: dict[Level, np.ndarray]
    instance_classes: np.ndarray | None = None  # the class of each instance weight: a JSON file has no background

    def class_ids(self, level: Level) -> np.ndarray:
        if level == "instance" and self.instance_classes is not None:
            return self.instance_classes
        return np.arange(len(self.names))

    def measures(self, level: Level) -> Measures:
        measures = measure(self.weights[level])
        ids = self.class_ids(level)
        return replace(measures, groups={name: ids[members].tolist() for name, members in measures.groups.items()})

    def summary(self) -> dict[str, Any]:
        """What `ltss gini --json` prints."""
        instances = int(self.weights["instance"].sum()) if "instance" in self.weights else None
        levels: dict[str, Any] = {
            level: asdict(self.measures(level)) if level in self.weights else None for level in LEVELS
        }
        return {
            "images": self.images,
            "classes": len(self.names),
            "instances": instances,
            **levels,
            "names": self.names,
        }
