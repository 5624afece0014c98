"""Several models on one split, as in the paper's Table II: differences from the first, with paired intervals."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ltss_data.datasets.dataset import Dataset
from ltss_data.datasets.manifest import read_manifest
from ltss_data.runs.leaks import Seen
from ltss_data.runs.run import RECORD_FILE, Run
from ltss_data.runs.runtime import RUNTIME_KEYS
from ltss_data.scoring.evaluation import Evaluation
from ltss_data.scoring.groupings import group_classes
from ltss_data.scoring.metrics import estimate, interval
from ltss_data.scoring.run_scores import data_state, has_current_scores, seen_variant
from ltss_data.stats.measures import frequency_groups, group_names
from ltss_data.support.errors import InputError, bullets
from ltss_data.support.progress import log

MOVERS = 5


@dataclass(frozen=True)
class Entry:
    label: str
    evaluation: Evaluation
    run: Run | None = None


def load_entries(
    paths: Sequence[str | Path] | str | Path,
    split: str = "val",
    other_data: str | Path | None = None,
    *,
    seen: Seen = "refuse",
    open_data: Callable[[Run], Dataset] | None = None,
    score: Callable[[Run, Dataset, Path], object] | None = None,
) -> list[Entry]:
    """Of runs, and of folders that `ltss eval` wrote.

    A run needs scores of its last weights on its data as that is now. `score` makes them where they are missing.
    """
    folders = [Path(path).resolve() for path in ([paths] if isinstance(paths, str | Path) else paths)]
    if len(set(folders)) < len(folders):
        raise InputError("One result is named twice. Name each once.")
    depth = next(depth for depth in range(1, 99) if len({folder.parts[-depth:] for folder in folders}) == len(folders))
    entries = []
    for folder in folders:
        run = Run.open(folder) if (folder / RECORD_FILE).exists() else None
        scores = run.scores_folder(split, other_data, seen_variant(seen)) if run else folder
        if run:
            run.warn_if_unfinished()
            # Where the data is gone, the stored scores are all that there is.
            needs_data = other_data or run.dataset_place.exists() or not has_current_scores(run, scores)
            dataset = (open_data(run) if open_data else run.dataset(other_data)) if needs_data else None
            if not dataset:
                log.warning(f"{run.dataset_place} is gone, so the scores of {folder} may be older than the data.")
            if dataset and not has_current_scores(run, scores, data_state(dataset, split)):
                if score is None:
                    raise InputError(
                        f"{folder}: its last weights have no scores on {split} as it is now. "
                        f"Run `ltss eval {folder}` first."
                    )
                score(run, dataset, scores)
        entries.append(Entry("/".join(folder.parts[-depth:]), Evaluation.load(scores), run))
    return entries


def chosen_labels(defaults: list[str], labels: Sequence[str] | None) -> list[str]:
    if labels and not len(defaults) == len(labels) == len(set(labels)):
        raise InputError(f"Give one --label for each of these, in this order and no two alike:{bullets(defaults, 30)}")
    return list(labels or defaults)


def compare(
    entries: list[Entry],
    levels: list[str] | None = None,
    grouping: str = "paper",
    allow_mixed: bool = False,
    labels: Sequence[str] | None = None,
) -> dict[str, Any]:
    """What `ltss compare --json` prints. Means are over the classes in the truth, in the first entry's groups.

    `labels` name the rows, of which runs that differ only in their seed share one.
    """
    first = entries[0].evaluation
    groups = group_classes(first.weights, grouping, levels)
    for entry in entries[1:]:
        has_grown = _has_grown(entry, entries[0]) or _has_grown(entries[0], entry)
        shared = min(len(entry.evaluation.names), len(first.names)) if has_grown else None
        if entry.evaluation.names[:shared] != first.names[:shared]:
            raise InputError(f"{entry.label} has other classes than {entries[0].label}, so they cannot be compared.")
        if not allow_mixed and not _paired(entry, entries[0]):
            raise InputError(
                f"{entry.label} and {entries[0].label} were scored on different images or masks. "
                "Pass --allow-mixed to compare them without paired intervals."
            )
        if has_grown:
            log.info(f"Images were added between {entries[0].label} and {entry.label}. The groups are the first's.")
        elif not allow_mixed and group_classes(entry.evaluation.weights, grouping, list(groups)) != groups:
            raise InputError(
                f"{entry.label} and {entries[0].label} were trained on data with different groups. "
                f"Pass --allow-mixed to use the groups of {entries[0].label} for all."
            )

    columns = {"miou": list(range(len(first.names)))}
    for level in groups:
        columns |= {f"{level} {name}": members for name, members in groups[level].items()}
    families = _by_recipe(entries)
    labels = chosen_labels([family[0].label for family in families], labels)
    rows = [{"label": label} | _row(family, families[0], columns) for label, family in zip(labels, families)]
    return {
        "columns": list(columns),
        "rows": rows,
        "images": len(first.truth),
        "classes_scored": int(first.tallies.scored("truth").sum()),
        "miou_rule": "truth",
        "grouping": grouping,
        "seen_images": max(entry.evaluation.about.get("seen", {}).get("kept", 0) for entry in entries),
    }


def _has_grown(later: Entry, earlier: Entry) -> bool:
    """Whether the later run was trained on the images of the earlier one, and on others from `ltss add`."""
    if later.run is None or earlier.run is None or not later.run.record.data.has_manifest:
        return False
    has_batches = bool(read_manifest(later.run.folder / "manifest.json").source.additions)
    return has_batches and set(later.run.counts.ids) > set(earlier.run.counts.ids)


def _by_recipe(entries: list[Entry]) -> list[list[Entry]]:
    """Runs that differ only in their seed make one family."""
    families: list[list[Entry]] = []
    for entry in entries:
        for family in families:
            if all(_is_another_seed(member, entry) for member in family):
                family.append(entry)
                break
        else:
            families.append([entry])
    return families


def _is_another_seed(first: Entry, second: Entry) -> bool:
    if first.run is None or second.run is None:
        return False
    ours, theirs = first.run.record.settings, second.run.record.settings
    differing = {key for key in ours.keys() & theirs.keys() if ours[key] != theirs[key]} - set(RUNTIME_KEYS)
    same_data = first.run.counts.fingerprint() == second.run.counts.fingerprint()
    same_step = first.evaluation.about.get("step") == second.evaluation.about.get("step")
    return differing == {"seed"} and same_data and same_step and _paired(first, second)


def _paired(first: Entry, second: Entry) -> bool:
    masks = {entry.evaluation.about.get("masks") for entry in (first, second)} - {None}
    truths = {replace(entry.evaluation.truth, names=[]).fingerprint() for entry in (first, second)}
    return len(masks) < 2 and len(truths) < 2


def _scores(family: list[Entry], members: list[int]) -> np.ndarray:
    """(seeds, 1 + resamples)"""
    scored = np.intersect1d(np.flatnonzero(family[0].evaluation.tallies.scored("truth")), np.array(members, int))
    return np.stack([entry.evaluation.tallies.miou(scored) for entry in family])


def _row(family: list[Entry], reference: list[Entry], columns: dict[str, list[int]]) -> dict[str, Any]:
    row: dict[str, Any] = {"runs": [entry.label for entry in family]}
    row |= {key: {} for key in ("scores", "intervals", "spread", "delta", "delta_intervals")}
    for column, members in columns.items():
        seeds = _scores(family, members)
        mean = seeds.mean(0)
        row["scores"][column], row["intervals"][column] = estimate(mean), interval(mean)
        row["spread"][column] = estimate(seeds.std(0, ddof=1)) if len(family) > 1 else None
        if family is not reference:
            delta = mean - _scores(reference, members).mean(0)
            row["delta"][column] = estimate(delta)
            row["delta_intervals"][column] = interval(delta) if _paired(family[0], reference[0]) else None
    if family is not reference:
        row |= _movers(family, reference)
    return row


def _movers(family: list[Entry], reference: list[Entry]) -> dict[str, list[dict[str, Any]]]:
    first = reference[0].evaluation
    shared = min(len(first.names), len(family[0].evaluation.names))
    ours, theirs = (
        np.mean([e.evaluation.tallies.iou[:, :shared] for e in runs], axis=0) for runs in (family, reference)
    )
    in_truth = first.tallies.scored("truth")[:shared] & family[0].evaluation.tallies.scored("truth")[:shared]
    deltas, paired = np.where(in_truth, ours - theirs, np.nan).T, _paired(family[0], reference[0])
    groups = group_names(frequency_groups(first.weights["image"]))

    def leaders(sign: int) -> list[dict[str, Any]]:
        order = [label for label in np.argsort(-sign * deltas[:, 0]).tolist() if sign * deltas[label, 0] > 0]
        return [
            {"id": label, "name": first.names[label], "group": groups[label], "delta": estimate(deltas[label])}
            | {"interval": interval(deltas[label]) if paired else None}
            for label in order[:MOVERS]
        ]

    return {"won": leaders(1), "lost": leaders(-1)}
