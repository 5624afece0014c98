"""Ways to divide the classes by their training weights. Each lists its groups from the tail to the head."""

from collections.abc import Callable

import numpy as np

from ltss_data.stats.measures import Groups, Level, frequency_groups, groups_from
from ltss_data.support.errors import InputError, unknown


def head_body_tail(weights: np.ndarray) -> Groups:
    """20%, 60% and 20% of the classes."""
    limits = np.sort(weights)[[len(weights) // 5, 4 * len(weights) // 5]]
    return groups_from(weights, limits, ("tail", "body", "head"))


GROUPINGS: dict[str, Callable[[np.ndarray], Groups]] = {
    "paper": frequency_groups,
    "head-body-tail": head_body_tail,
    "lvis": lambda images: groups_from(images, [11, 101], ("rare", "common", "frequent")),
    "shots": lambda images: groups_from(images, [21, 101], ("few", "medium", "many")),
}
IMAGE_COUNTS_ONLY = ("lvis", "shots")


def require_grouping(grouping: str, levels: list[str] | None) -> list[Level]:
    """The levels asked for, or else all that the grouping has."""
    if grouping not in GROUPINGS:
        raise unknown("grouping", grouping, GROUPINGS)
    possible: list[Level] = ["image"] if grouping in IMAGE_COUNTS_ONLY else ["image", "pixel"]
    if not levels:
        return possible
    for level in levels:
        if level not in possible:
            raise InputError(f"The {grouping} groups have no '{level}' level. Use --splits {','.join(possible)}.")
    return [level for level in possible if level in levels]


def group_classes(
    weights: dict[Level, np.ndarray], grouping: str, levels: list[str] | None = None
) -> dict[Level, Groups]:
    return {
        level: GROUPINGS[grouping](weights[level]) for level in require_grouping(grouping, levels) if level in weights
    }
