"""One page about runs or scored folders: their scores, and why their tail classes fail."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ltss_data.datasets.dataset import Dataset, Split
from ltss_data.figures.overlays import class_colours, overlay
from ltss_data.figures.page import thumbnail, window_around, write_page
from ltss_data.figures.plots import iou_figure, training_figure
from ltss_data.masks.pictures import Scaling, as_image
from ltss_data.runs.run import Run
from ltss_data.runs.suspects import Suspect, read_suspects
from ltss_data.scoring.comparison import Entry, compare
from ltss_data.scoring.tables import caption, cells
from ltss_data.stats.measures import frequency_groups, group_names
from ltss_data.support.outputs import open_output

EXAMPLES, MISTAKES = 10, 3
Predict = Callable[[np.ndarray], np.ndarray]


def write_run_report(
    entries: list[Entry],
    path: str | Path,
    split: Split | None = None,
    predictors: Mapping[str, Predict] | None = None,
    allow_mixed: bool = False,
    force: bool = False,
    doubted: Sequence[tuple[Suspect, Image.Image]] = (),
) -> None:
    """The examples need the scored split and, by each entry's label, something that predicts."""
    keep_out = [entry.run.dataset_place for entry in entries if entry.run]
    keep_out += [folder for entry in entries for folder in entry.evaluation.data_folders()]
    with open_output(path, keep_out, force) as temporary:
        _write(entries, temporary, split, predictors or {}, allow_mixed, doubted)


def _write(
    entries: list[Entry],
    path: Path,
    split: Split | None,
    predictors: Mapping[str, Predict],
    allow_mixed: bool,
    doubted: Sequence,
) -> None:
    comparison = compare(entries, allow_mixed=allow_mixed)
    weights = entries[0].evaluation.weights
    scores = {entry.label: entry.evaluation.scores(rule="truth") for entry in entries}
    metrics = {entry.label: entry.run.metrics() for entry in entries if entry.run}
    scalings = {entry.label: entry.run.record.scaling for entry in entries if entry.run}
    write_page(
        path,
        "runs.html",
        title=" · ".join(entry.label for entry in entries),
        caption=caption(comparison),
        table=cells(comparison, "\n"),
        training_figure=metrics and training_figure(metrics),
        iou_figure=iou_figure({label: scores[label]["iou"] for label in scores}, weights),
        tails={entry.label: _tail_rows(entry, scores[entry.label]) for entry in entries},
        examples=_examples(split, weights["image"], predictors, scalings) if split and predictors else [],
        doubted=doubted,
    )


def doubted_regions(run: Run, dataset: Dataset) -> list[tuple[Suspect, Image.Image]]:
    """Those that `ltss check` has found, and that still have their label."""
    suspects, shown = read_suspects(run), []
    if not suspects or run.record.data.split not in dataset.split_names:
        return []
    split = run.reading(dataset.split(run.record.data.split))
    for suspect in suspects:
        if suspect.image in split.counts.row_of and suspect.label in split.classes.names:
            picture, labels = split.view(suspect.image, split.classes.id_of(suspect.label))
            if (inside := labels == split.classes.id_of(suspect.label)).any():
                shown.append((suspect, thumbnail(as_image(picture), window_around(inside), inside)))
    return shown


def _tail_rows(entry: Entry, scores: dict[str, Any]) -> list[dict[str, Any]]:
    evaluation = entry.evaluation
    progress = entry.run.progress() if entry.run else {}
    images = evaluation.weights["image"]
    names = evaluation.names
    tail: set[int] = set()
    for level_groups in scores["groups"].values():
        tail.update(level_groups["rare"]["classes"], level_groups["common"]["classes"])
    _, truth, prediction, pixels = evaluation.confusion.columns()
    groups = group_names(frequency_groups(images))
    rows = []
    for label in sorted(tail, key=lambda label: (images[label], label)):
        predicted = np.bincount(prediction[truth == label], pixels[truth == label], len(names))
        exposure = [progress[key][label] if any(progress.get(key, ())) else None for key in ("seen", "matched")]
        counts = [images[label], *exposure, scores["support"]["images"][label]]
        rows.append(
            {
                "name": names[label],
                "group": groups[label],
                "counts": counts,
                "iou": scores["iou"][label],
                "mistakes": _mistakes(predicted, label, names),
            }
        )
    return rows


def _mistakes(predicted: np.ndarray, label: int, names: list[str]) -> list[tuple[str, float]]:
    """The other classes that took most of a class's pixels, in percent. Those under 0.5% are left out."""
    total = predicted.sum()
    taken = predicted.copy()
    taken[label] = 0
    worst = np.argsort(-taken)[:MISTAKES]
    return [(names[other], 100 * taken[other] / total) for other in worst if taken[other] > total / 200]


def _examples(
    split: Split, train_images: np.ndarray, predictors: Mapping[str, Predict], scalings: Mapping[str, Scaling]
) -> list[dict[str, Any]]:
    """The rarest classes that were trained on, each in the scored image that shows most of it."""
    names = split.classes.names
    scored = split.counts.weights()
    rarest_first = [label for label in np.argsort(train_images, kind="stable") if train_images[label] and scored[label]]
    examples = []
    for label in rarest_first[:EXAMPLES]:
        (image_id,) = split.counts.largest_holders(label, 1)
        pixels, truth = split.view(image_id, label)
        picture = as_image(pixels)
        window = window_around(truth == label)
        panels: list[tuple[str, Image.Image, Any]] = [("image", thumbnail(picture, window), (None, None))]
        label_maps = [("truth", truth)]
        for title, predict in predictors.items():
            as_trained = replace(split, scaling=scalings.get(title, split.scaling))
            label_maps.append((title, predict(as_trained.view(image_id, label)[0])))
        for title, labels in label_maps:
            verdict = np.bincount(labels[truth == label]).argmax()
            panel = thumbnail(overlay(picture, labels, len(names)), window, labels == label)
            panels.append((title, panel, (names[verdict], class_colours(len(names))[verdict].tolist())))
        examples.append({"name": names[label], "image_id": image_id, "panels": panels})
    return examples
