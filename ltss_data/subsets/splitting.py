"""Train, val and test splits that keep rare classes on every side."""

import os
from pathlib import Path

import numpy as np
from numba import njit

from ltss_data.datasets.dataset import Dataset, Split
from ltss_data.datasets.identity import find_copies, identify
from ltss_data.datasets.manifest import Manifest, make_manifest
from ltss_data.datasets.opening import DatasetLike, as_dataset
from ltss_data.stats.counts import ClassCounts
from ltss_data.subsets.image_groups import group_keys
from ltss_data.subsets.problem import Problem, is_removable, shift
from ltss_data.support.errors import InputError, plural, some
from ltss_data.support.progress import log


def split_dataset(
    dataset: DatasetLike,
    val: float = 0.2,
    test: float = 0.0,
    *,
    group_by: str | Path | None = None,
    seed: int = 0,
    split: str | None = None,
) -> Manifest:
    """Cuts val and test out of train, or test out of val.

    `group_by` is "folder", a regular expression on ids, or a CSV of image and group.
    """
    dataset = as_dataset(dataset)
    group_by = None if group_by is None else str(group_by)
    split, source = split or dataset.main_split, dataset.split(split)
    counts, is_held_out = source.counts, split != dataset.main_split
    if is_held_out and not (split == "val" and 0 < test < 1):
        raise InputError("Train can be cut into more splits, and val into val and test, as in --split val --test 0.5.")
    if not (is_held_out or (min(val, test) >= 0 and 0 < val + test < 1)):
        raise InputError("--val and --test are shares of the images, such as 0.2, that must leave some for train.")
    wanted = {"val": 1 - test, "test": test} if is_held_out else {"train": 1 - val - test, "val": val, "test": test}
    shares = {name: share for name, share in wanted.items() if share}
    keys, unit_of = np.unique(_with_copies_joined(group_keys(source, group_by), dataset, source), return_inverse=True)
    if len(keys) < len(shares):
        found = plural(len(keys), "group" if group_by else "distinct image")
        raise InputError(f"{source.origin}: {found} cannot fill {len(shares)} splits.")

    # A unit is an image or a group. Its entries weigh as many images as hold the class.
    units = ClassCounts.from_entries(
        keys.tolist(),
        counts.names,
        unit_of[counts.rows],
        counts.classes,
        np.ones(len(counts.classes), int),
        np.ones((len(keys), 2), int),
    )
    problem = Problem.of(units, "pixel", 1, None, seed)
    sides = np.empty(len(keys), int)
    sides[problem.rows] = _stratify(
        problem, *problem.holders(), np.bincount(unit_of)[problem.rows], np.array(list(shares.values()))
    )
    parts = {name: counts.take(np.flatnonzero(sides[unit_of] == side)) for side, name in enumerate(shares)}
    statistics = {
        name: {
            "images": len(part),
            "missing_classes": np.flatnonzero((part.weights() == 0) & (problem.images > 0)).tolist(),
        }
        for name, part in parts.items()
    }
    grouping = Path(group_by).name if group_by and os.path.isfile(group_by) else group_by
    parameters = {"strategy": "split", "val": val, "test": test, "group_by": grouping, "seed": seed}
    return make_manifest(dataset, split, {name: part.ids for name, part in parts.items()}, parameters, statistics)


def _with_copies_joined(keys: list[str], dataset: Dataset, source: Split) -> list[str]:
    """Each image's group, where groups that hold the same photo become one."""
    identities = identify(dataset, source)
    leader = {key: key for key in keys}

    def root(key: str) -> str:
        while leader[key] != key:
            leader[key] = leader[leader[key]]
            key = leader[key]
        return key

    copies = find_copies(identities)
    for pair in copies:
        first, second = sorted(root(keys[source.counts.row_of[identities[row].image]]) for row in pair)
        leader[second] = first
    if copied := sorted({identities[row].image for pair in copies for row in pair}):
        log.info(f"{plural(len(copied), 'image')} are copies of one another, and stay together: {some(copied)}")
    return list(map(root, keys))


@njit(cache=True)
def _stratify(
    problem: Problem, offsets: np.ndarray, holders: np.ndarray, sizes: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    """Each unit's side. Rarest class first, a unit goes where that class is most lacking (Sechidis et al., 2011)."""
    sides = np.full(len(sizes), -1)
    weights = np.zeros((len(shares), len(problem.weights)))
    units = np.zeros(weights.shape, np.int64)
    total = sizes.sum()
    room = shares * total
    state = sides, weights, units, room
    rarest_first = np.argsort(problem.images, kind="mergesort")
    for label in rarest_first:
        for unit in holders[offsets[label] : offsets[label + 1]]:
            if sides[unit] < 0:
                lack = shares * problem.weights[label] - weights[:, label] + 1e-9 * room / total
                empty = units[:, label] == 0
                _move(problem, unit, np.argmax(empty) if empty.any() else np.argmax(lack), sizes, state)
    for unit in np.flatnonzero(sides < 0):
        _move(problem, unit, np.argmax(room), sizes, state)

    # A class's units may all have gone to one side for the sake of rarer classes.
    for side in range(len(shares)):
        for label in rarest_first:
            for unit in holders[offsets[label] : offsets[label + 1]]:
                if units[side, label] == 0 and is_removable(problem, unit, units[sides[unit]]):
                    _move(problem, unit, side, sizes, state)
    # Even out the sizes, with the units whose rarest class is the most frequent.
    rarity = np.full(len(sizes), len(sizes) + 1)
    for label in rarest_first[::-1]:
        rarity[holders[offsets[label] : offsets[label + 1]]] = problem.images[label]
    for unit in np.argsort(-rarity, kind="mergesort"):
        side = int(np.argmax(room))
        if room[side] - room[sides[unit]] > sizes[unit] + 1e-6 and is_removable(problem, unit, units[sides[unit]]):
            _move(problem, unit, side, sizes, state)
    for side in range(len(shares)):  # no side stays empty, even at the cost of a class
        if not (sides == side).any():
            crowded = np.flatnonzero(sides == np.argmax(np.bincount(sides)))
            _move(problem, crowded[np.argmax(rarity[crowded])], side, sizes, state)
    return sides


@njit(cache=True)
def _move(problem: Problem, unit: int, side: int, sizes: np.ndarray, state: tuple) -> None:
    sides, weights, units, room = state
    for own, sign in ((sides[unit], -1), (side, 1)):
        if own >= 0:
            shift(problem, unit, sign, weights[own], units[own])
            room[own] -= sign * sizes[unit]
    sides[unit] = side
