"""From a request to a manifest."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from ltss_data.datasets.benchmarks import Benchmark, load_benchmark
from ltss_data.datasets.dataset import Dataset
from ltss_data.datasets.manifest import Manifest, make_manifest
from ltss_data.datasets.opening import DatasetLike, as_dataset
from ltss_data.formats.core.id_lists import read_id_list
from ltss_data.stats.counts import ClassCounts
from ltss_data.stats.measures import Distribution, Level, frequency_groups, gini, group_names
from ltss_data.subsets.control import random_subset
from ltss_data.subsets.greedy import greedy
from ltss_data.subsets.largest import largest
from ltss_data.subsets.matching import matching
from ltss_data.subsets.problem import Problem
from ltss_data.support.errors import InputError, plural, some, unknown
from ltss_data.support.progress import log

STRATEGIES = {"greedy": greedy, "largest": largest}
TOLERANCE = 0.001
LEAST_SHARE = 1 / 3  # of the images that `largest` keeps; on the published benchmarks greedy keeps about half or more


def build_subset(
    dataset: DatasetLike,
    target_gini: float | None = None,
    *,
    level: Level = "image",
    strategy: str | None = None,
    max_removed: float | None = None,
    min_images: int = 1,
    seed: int = 0,
    match: str | Path | None = None,
    from_list: str | Path | None = None,
    benchmark: str | None = None,
    split: str | None = None,
) -> Manifest:
    """Give one of `target_gini`, `match` (a count table, or "published"), `from_list` and `benchmark`.

    `max_removed` is a number of images, or below 1 a share of them. Without a `strategy` it takes greedy, and
    stops if that would waste most of the images.
    """
    dataset = as_dataset(dataset)
    split = split or dataset.main_split
    definition = load_benchmark(benchmark) if benchmark else None
    _require_one_aim(target_gini, match, from_list, definition)
    _require_valid(strategy, max_removed, min_images, seed)
    counts = dataset.split(split).counts
    if not len(counts.classes):
        raise InputError(f"{dataset.path}: no image holds a class, so there is no subset to build.")
    if definition:
        _require_source(dataset, counts, definition)
        if match is None and from_list is None:
            target_gini = definition.target_gini
    limit = _removal_limit(max_removed, len(counts))
    problem = Problem.of(counts, level, min_images, limit, seed)

    parameters: dict[str, Any] = {
        "level": level,
        "min_images": min_images,
        "max_removed": limit,
        "seed": seed,
        "benchmark": benchmark,
    }
    statistics = {}
    if match is not None:
        wanted = definition.distribution() if definition and match == "published" else as_dataset(match).distribution()
        weights = _aligned(wanted, counts, level, match)
        subset = counts.take(problem.rows[matching(problem, weights, wanted.images)])
        parameters |= {"strategy": "match", "match": Path(match).name}
        statistics["match"] = _agreement(subset.weights(level), weights)
    elif from_list is not None:
        subset = counts.select(read_id_list(Path(from_list), counts.row_of))
        parameters |= {"strategy": "list", "list": Path(from_list).name}
        _warn_of_short_classes(subset, problem, min_images)
    elif target_gini is not None:
        kept = _reach(problem, target_gini, strategy or "greedy", level)
        if not strategy and not definition:
            _refuse_waste(problem, target_gini, int(kept.sum()))
        subset = counts.take(problem.rows[kept])
        parameters |= {"strategy": strategy or "greedy", "target_gini": target_gini}
    else:
        subset = counts
        parameters |= {"strategy": "whole"}
    return _manifest(dataset, split, subset, parameters, statistics)


def _require_one_aim(
    target_gini: float | None, match: str | Path | None, from_list: str | Path | None, definition: Benchmark | None
) -> None:
    """A benchmark brings its own target, which `match` or `from_list` may replace."""
    aims = sum(aim is not None for aim in (target_gini, match, from_list))
    is_clear = (aims <= 1 and target_gini is None) if definition else aims == 1
    if not is_clear:
        raise InputError("Say what to build with one of --target-gini, --match, --from-list and --benchmark.")
    if match == "published" and not definition:
        raise InputError("--match published needs --benchmark, to say whose counts to match.")


def _require_valid(strategy: str | None, max_removed: float | None, min_images: int, seed: int) -> None:
    if strategy and strategy not in STRATEGIES:
        raise unknown("strategy", strategy, STRATEGIES)
    if min_images < 1 or seed < 0 or not 0 <= (max_removed or 0) < math.inf:
        raise InputError("--min-images must be 1 or more, and --seed and --max-removed 0 or more.")


def _removal_limit(max_removed: float | None, images: int) -> int | None:
    if max_removed is None:
        return None
    return int(max_removed * images if max_removed < 1 else max_removed)


def _warn_of_short_classes(subset: ClassCounts, problem: Problem, min_images: int) -> None:
    short = [subset.names[label] for label in np.flatnonzero(subset.weights() < problem.floors)]
    if short:
        log.warning(
            f"The list leaves {plural(len(short), 'class')} with fewer than {plural(min_images, 'image')}: "
            f"{some(short)}."
        )


def build_control(dataset: DatasetLike, manifest: Manifest, split: str | None = None) -> Manifest:
    """A random subset of `dataset` with the size, the seed and the floor of `manifest`."""
    dataset = as_dataset(dataset)
    split = split or dataset.main_split
    counts = dataset.split(split).counts
    parameters = {key: manifest.parameters[key] for key in ("level", "min_images", "seed", "benchmark")}
    # Another stream than the subset's own, or the two would share their images more often than by chance.
    problem = Problem.of(counts, "image", parameters["min_images"], None, parameters["seed"] + 2**64)
    subset = counts.take(problem.rows[random_subset(problem, len(manifest.train))])
    if len(subset) > len(manifest.train):
        log.warning(f"The control needs {len(subset):,} images, and not {len(manifest.train):,}, to keep every class.")
    return _manifest(dataset, split, subset, parameters | {"strategy": "control"}, {})


def _reach(problem: Problem, target: float, strategy: str, level: Level) -> np.ndarray:
    start = gini(problem.weights)
    if target == start:
        return np.ones(len(problem.rows), bool)
    if 0 <= target < 1 and (target > start or strategy == "largest"):
        kept, reached = STRATEGIES[strategy](problem, target)
        if (reached - target) * (target - start) >= 0:
            if abs(reached - target) > TOLERANCE:
                log.warning(
                    f"The subset's Gini is {reached:.4f}: with so few images, one moves it by over {TOLERANCE}."
                )
            return kept
    raise _out_of_reach(problem, target, strategy, level)


def _out_of_reach(problem: Problem, target: float, strategy: str, level: Level) -> InputError:
    start = gini(problem.weights)
    if strategy == "greedy":
        low, high = start, greedy(problem, 1.0).gini
    else:
        low, high = _furthest(problem, start, 0.0), _furthest(problem, start, 1.0)
    # Rounded inward, so that both ends can be asked for.
    low = math.ceil(low * 1e4 - 1e-9) / 1e4
    high = math.floor(high * 1e4 + 1e-9) / 1e4
    reach = f"reaches {low:.4f} to {high:.4f}" if low < high else "cannot move it without losing a class"
    limits = []
    if problem.floors.max() > 1:
        limits.append("--min-images")
    if problem.max_removed < len(problem.rows):
        limits.append("--max-removed")
    advice = ""
    if strategy == "greedy" and (target < start or not limits):
        advice = " --strategy largest may reach further, and works downward too."
    elif limits:
        advice = f" Looser {' and '.join(limits)} would widen that."
    return InputError(
        f"A Gini of {target:g} is out of reach at the {level} level. "
        f"The source has {start:.4f}, and {strategy} {reach}.{advice}"
    )


def _refuse_waste(problem: Problem, target: float, kept: int) -> None:
    if kept >= LEAST_SHARE * len(problem.rows):
        return
    most, reached = largest(problem, target)
    if reached >= target and kept < LEAST_SHARE * most.sum():
        raise InputError(
            f"For a Gini of {target:g}, greedy keeps only {kept:,} of the {len(problem.rows):,} images, where "
            f"{most.sum():,} could stay.\nPass --strategy largest to keep those, or --strategy greedy to take the "
            f"paper's sampler and its {kept:,}."
        )


def _furthest(problem: Problem, reached: float, missed: float) -> float:
    """`largest` takes another path for each target, so its range is found by trying."""
    for _ in range(8):
        middle = round((reached + missed) / 2, 4)
        nearest = largest(problem, middle, exchanges=0).gini
        if (nearest - middle) * (missed - reached) >= 0:
            reached = middle
        else:
            missed = middle
    return reached


def _require_source(dataset: Dataset, counts: ClassCounts, definition: Benchmark) -> None:
    if len(counts.names) != len(definition.image_counts):
        raise InputError(
            f"{dataset.path} has {len(counts.names)} classes, and the source of {definition.title} has "
            f"{len(definition.image_counts)}. "
            f"Name the {definition.source} download, with --format {definition.source} if need be."
        )
    if len(counts) != definition.source_images:
        log.warning(
            f"{dataset.path} has {len(counts):,} images, and the whole {definition.source} training split "
            f"{definition.source_images:,}."
        )


def _aligned(wanted: Distribution, counts: ClassCounts, level: Level, origin: object) -> np.ndarray:
    """The wanted weights in train-id order: by name, or by position where either side has numbers for names."""
    if level not in wanted.weights:
        raise InputError(f"{origin} has no {level} level to match. Add that column, or change --level.")
    if len(wanted.names) != len(counts.names):
        raise InputError(
            f"{origin} has {len(wanted.names)} classes, and the dataset {len(counts.names)}. "
            "Give a row to each, with 0 for none."
        )
    theirs = [name.strip().casefold() for name in wanted.names]
    ours = [name.strip().casefold() for name in counts.names]
    weights = wanted.weights[level].astype(np.float64)
    position = {name: index for index, name in enumerate(theirs)}
    if len(position) == len(ours) and position.keys() == set(ours):
        return weights[[position[name] for name in ours]]
    if all(map(str.isdigit, theirs)):
        return weights[np.argsort(list(map(int, theirs)), kind="stable")]
    mostly_agree = 2 * sum(their == our for their, our in zip(theirs, ours)) > len(ours)
    none_moved = all(position.get(name, at) == at for at, name in enumerate(ours))
    if all(map(str.isdigit, ours)) or (mostly_agree and none_moved):
        return weights
    missing = [repr(name) for name in ours if name not in position]
    raise InputError(f"{origin} has no row for {some(missing)}. Use the dataset's class names.")


def _agreement(weights: np.ndarray, wanted: np.ndarray) -> dict[str, float]:
    same = np.array(group_names(frequency_groups(weights))) == group_names(frequency_groups(wanted))
    return {
        "distance": float(np.abs(weights - wanted).sum() / max(wanted.sum(), 1e-300)),
        "same_group": int(same.sum()),
        "wanted_gini": gini(wanted),
    }


def _manifest(
    dataset: Dataset, split: str, subset: ClassCounts, parameters: dict[str, Any], statistics: dict[str, Any]
) -> Manifest:
    source = dataset.split(split)
    level = parameters["level"]
    before = source.distribution().summary()
    after = source.select(subset.ids).distribution().summary()
    del before["names"], after["names"]
    correlation = rank_correlation(source.counts.weights(level), subset.weights(level))
    statistics = {"before": before, "after": after, "rank_correlation": correlation, **statistics}
    return make_manifest(dataset, split, {"train": subset.ids}, parameters, statistics)


def rank_correlation(first: np.ndarray, second: np.ndarray) -> float | None:
    """Spearman's, with equal weights sharing a rank. Its sums are of integers, so every machine agrees on them."""
    x, y = _centred_ranks(first), _centred_ranks(second)
    spread = math.sqrt(int(x @ x) * int(y @ y))
    return int(x @ y) / spread if spread else None


def _centred_ranks(weights: np.ndarray) -> np.ndarray:
    """Doubled, so that a shared rank is whole too."""
    ascending = np.sort(weights)
    return np.searchsorted(ascending, weights) + np.searchsorted(ascending, weights, "right") - len(weights)
