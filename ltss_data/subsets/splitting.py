"""Train, val and test splits that keep rare classes on every side."""

import os
from pathlib import Path
from typing import NamedTuple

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
    split = split or dataset.main_split
    source = dataset.split(split)
    counts = source.counts
    shares = _shares(split, dataset.main_split, val, test)
    groups = _with_copies_joined(group_keys(source, group_by), dataset, source)
    keys, unit_of = np.unique(groups, return_inverse=True)
    if len(keys) < len(shares):
        found = plural(len(keys), "group" if group_by else "distinct image")
        raise InputError(f"{source.origin}: {found} cannot fill {len(shares)} splits.")

    sides = _sides_of_images(counts, keys.tolist(), unit_of, list(shares.values()), seed)
    parts = {name: counts.take(np.flatnonzero(sides == side)) for side, name in enumerate(shares)}
    present = counts.weights() > 0
    statistics = {
        name: {"images": len(part), "missing_classes": np.flatnonzero(present & (part.weights() == 0)).tolist()}
        for name, part in parts.items()
    }
    grouping = Path(group_by).name if group_by and os.path.isfile(group_by) else group_by
    parameters = {"strategy": "split", "val": val, "test": test, "group_by": grouping, "seed": seed}
    return make_manifest(dataset, split, {name: part.ids for name, part in parts.items()}, parameters, statistics)


def _shares(split: str, main_split: str, val: float, test: float) -> dict[str, float]:
    """Of the images of `split`, for each new split that gets any."""
    if split != main_split:
        if split == "val" and 0 < test < 1:
            return {"val": 1 - test, "test": test}
        raise InputError("Train can be cut into more splits, and val into val and test, as in --split val --test 0.5.")
    if not (min(val, test) >= 0 and 0 < val + test < 1):
        raise InputError("--val and --test are shares of the images, such as 0.2, that must leave some for train.")
    shares = {"train": 1 - val - test, "val": val, "test": test}
    return {name: share for name, share in shares.items() if share}


def _sides_of_images(
    counts: ClassCounts, keys: list[str], unit_of: np.ndarray, shares: list[float], seed: int
) -> np.ndarray:
    """A unit is an image or a group. It is counted as an image of size 1, with a pixel for each image of a class."""
    units = ClassCounts.from_entries(
        keys,
        counts.names,
        unit_of[counts.rows],
        counts.classes,
        pixels=np.ones(len(counts.classes), int),
        sizes=np.ones((len(keys), 2), int),
    )
    problem = Problem.of(units, "pixel", 1, None, seed)
    sizes = np.bincount(unit_of)[problem.rows]
    sides = np.empty(len(keys), int)
    sides[problem.rows] = _stratify(problem, *problem.holders(), sizes, np.array(shares))
    return sides[unit_of]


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
    copied = sorted({identities[row].image for pair in copies for row in pair})
    if copied:
        log.info(f"{plural(len(copied), 'image')} are copies of one another, and stay together: {some(copied)}")
    return list(map(root, keys))


class _Placement(NamedTuple):
    """U units, S sides and C classes."""

    sizes: np.ndarray  # (U,) images
    sides: np.ndarray  # (U,) -1 until it is placed
    images: np.ndarray  # (S, C) how many images of a side hold each class
    units: np.ndarray  # (S, C) and how many of its units
    room: np.ndarray  # (S,) how many more images a side should get


def _stratify(
    problem: Problem, offsets: np.ndarray, holders: np.ndarray, sizes: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    """Each unit's side."""
    shape = len(shares), len(problem.weights)
    placement = _Placement(
        sizes=sizes,
        sides=np.full(len(sizes), -1),
        images=np.zeros(shape),
        units=np.zeros(shape, np.int64),
        room=shares * sizes.sum(),
    )
    rarest_first = np.argsort(problem.images, kind="stable")
    _place(problem, offsets, holders, rarest_first, shares, placement)
    _spread_classes(problem, offsets, holders, rarest_first, placement)
    _even_out(problem, offsets, holders, rarest_first, placement)
    return placement.sides


@njit(cache=True)
def _place(
    problem: Problem,
    offsets: np.ndarray,
    holders: np.ndarray,
    rarest_first: np.ndarray,
    shares: np.ndarray,
    placement: _Placement,
) -> None:
    """Rarest class first, a unit goes where that class is most lacking (Sechidis et al., 2011)."""
    sizes, sides, images, units, room = placement
    total = sizes.sum()
    for label in rarest_first:
        for unit in holders[offsets[label] : offsets[label + 1]]:
            if sides[unit] < 0:
                lack = shares * problem.weights[label] - images[:, label] + 1e-9 * room / total
                empty = units[:, label] == 0
                side = np.argmax(empty) if empty.any() else np.argmax(lack)
                _move(problem, unit, side, placement)
    for unit in np.flatnonzero(sides < 0):
        _move(problem, unit, np.argmax(room), placement)


@njit(cache=True)
def _spread_classes(
    problem: Problem, offsets: np.ndarray, holders: np.ndarray, rarest_first: np.ndarray, placement: _Placement
) -> None:
    """A class's units may all have gone to one side for the sake of rarer classes."""
    sides, units = placement.sides, placement.units
    for side in range(len(units)):
        for label in rarest_first:
            for unit in holders[offsets[label] : offsets[label + 1]]:
                if units[side, label] == 0 and is_removable(problem, unit, units[sides[unit]]):
                    _move(problem, unit, side, placement)


@njit(cache=True)
def _even_out(
    problem: Problem, offsets: np.ndarray, holders: np.ndarray, rarest_first: np.ndarray, placement: _Placement
) -> None:
    """Brings the sides to their sizes, with the units whose rarest class is the most frequent."""
    sizes, sides, _, units, room = placement
    commonness = np.full(len(sizes), len(sizes) + 1)
    for label in rarest_first[::-1]:
        commonness[holders[offsets[label] : offsets[label + 1]]] = problem.images[label]
    for unit in np.argsort(-commonness, kind="mergesort"):
        side = int(np.argmax(room))
        if room[side] - room[sides[unit]] > sizes[unit] + 1e-6 and is_removable(problem, unit, units[sides[unit]]):
            _move(problem, unit, side, placement)
    for side in range(len(room)):  # no side stays empty, even at the cost of a class
        if not (sides == side).any():
            crowded = np.flatnonzero(sides == np.argmax(np.bincount(sides)))
            _move(problem, crowded[np.argmax(commonness[crowded])], side, placement)


@njit(cache=True)
def _move(problem: Problem, unit: int, side: int, placement: _Placement) -> None:
    sizes, sides, images, units, room = placement
    previous = sides[unit]
    if previous >= 0:
        shift(problem, unit, -1, images[previous], units[previous])
        room[previous] += sizes[unit]
    shift(problem, unit, 1, images[side], units[side])
    room[side] -= sizes[unit]
    sides[unit] = side
