"""One page about runs or scored folders: why their worst classes fail, and their scores."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from ltss_data.datasets.dataset import Dataset, Split
from ltss_data.figures.confusion_plot import confusion_figure
from ltss_data.figures.examples import Example, Examples, Model, Predict
from ltss_data.figures.page import thumbnail, window_around, write_page
from ltss_data.figures.plots import save_pdfs
from ltss_data.figures.run_plots import iou_figure, training_figure
from ltss_data.masks.pictures import as_image
from ltss_data.runs.run import Run
from ltss_data.runs.suspects import Suspect, read_suspects
from ltss_data.scoring.cells import caption, cells
from ltss_data.scoring.comparison import Entry, compare
from ltss_data.scoring.diagnosis import Diagnosis, partners, worst_classes
from ltss_data.stats.measures import frequency_groups, group_names
from ltss_data.support.outputs import open_output

WORST, RAREST = 10, 10  # classes
IMAGES_NAMED, IMAGES_SHOWN = 3, 2  # for each class; every model has to run on those that are shown


class Result:
    """What the page says about one entry."""

    def __init__(self, entry: Entry) -> None:
        self.entry, self.label, self.names = entry, entry.label, entry.evaluation.names
        self.scores = entry.evaluation.scores()
        self.diagnosis = Diagnosis(entry.evaluation.confusion)
        self.ranking = worst_classes(self.scores["iou"], self.scores["support"]["images"])
        self.progress = entry.run.progress() if entry.run else {}
        self.exposures = [key for key in ("seen", "matched") if any(self.progress.get(key, ()))]

    @property
    def ious(self) -> list[float | None]:
        """Of the classes in the truth, as in the comparison."""
        return [iou if images else None for iou, images in zip(self.scores["iou"], self.scores["support"]["images"])]

    @property
    def worst(self) -> list[dict[str, Any]]:
        return self.rows[: min(WORST, len(self.ranking))]

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        """Every class, from the worst."""
        images = self.entry.evaluation.weights["image"]
        groups = group_names(frequency_groups(images))
        labels = dict.fromkeys([*self.ranking, *range(len(self.names))])
        return [self._row(label) | {"group": groups[label], "trained": images[label]} for label in labels]

    def _row(self, label: int) -> dict[str, Any]:
        return {key: self.scores[key][label] for key in ("iou", "precision", "recall", "fault")} | {
            "id": label,
            "name": self.names[label],
            "scored": self.scores["support"]["images"][label],
            "exposures": [self.progress[key][label] for key in self.exposures],
            "given_to": partners(self.diagnosis.given_to(label), label),
            "taken_from": partners(self.diagnosis.taken_from(label), label),
            "images": self.diagnosis.worst_images(label, IMAGES_NAMED),
        }

    @cached_property
    def confusion(self) -> Figure | None:
        return confusion_figure(self.diagnosis, self.ranking, self.names) if self.ranking else None


def write_run_report(
    entries: list[Entry],
    path: str | Path,
    split: Split | None = None,
    predictors: Mapping[str, Predict] | None = None,
    allow_mixed: bool = False,
    force: bool = False,
    doubted: Sequence[tuple[Suspect, Image.Image]] = (),
    figures: str | Path | None = None,
) -> None:
    """The examples need the scored split and, by each entry's label, something that predicts.

    `figures` is a folder that also gets the plots, as PDF files.
    """
    keep_out = [entry.run.dataset_place for entry in entries if entry.run]
    keep_out += [folder for entry in entries for folder in entry.evaluation.data_folders()]
    with open_output(path, keep_out, force) as temporary:
        comparison, results = compare(entries, allow_mixed=allow_mixed), list(map(Result, entries))
        plots = _plots(results)
        if figures:
            save_pdfs(plots, figures, keep_out, force)
        write_page(
            temporary,
            "runs.html",
            title=" · ".join(entry.label for entry in entries),
            caption=caption(comparison),
            table=cells(comparison, "\n"),
            results=results,
            plots=plots,
            pictures=split and predictors and _pictures(results, split, predictors),
            doubted=doubted,
        )


def _plots(results: list[Result]) -> dict[str, Figure]:
    first = results[0].entry.evaluation
    plots = {
        "iou": iou_figure({result.label: result.ious for result in results}, first.weights, first.names),
        "training": training_figure({result.label: run.metrics() for result in results if (run := result.entry.run)}),
    }
    for place, result in enumerate(results, 1):
        plots[f"confusion-{place}" if len(results) > 1 else "confusion"] = result.confusion
    return {name: figure for name, figure in plots.items() if figure}


def _pictures(results: list[Result], split: Split, predictors: Mapping[str, Predict]) -> dict[str, Any]:
    """The classes are chosen by the first result that can predict."""
    results = [result for result in results if result.label in predictors]
    models = {
        result.label: Model(
            predictors[result.label], result.names, run.record.scaling if (run := result.entry.run) else split.scaling
        )
        for result in results
    }
    examples, first = Examples(split, models), results[0]
    trained, scored = first.entry.evaluation.weights["image"], split.counts.weights()
    rarest = [label for label in np.argsort(trained, kind="stable").tolist() if trained[label] and scored[label]]
    return {
        "of": first.label,
        "worst": [(row, _worst_examples(examples, first, row)) for row in first.worst],
        "rarest": [
            (first.names[label], examples.of_truth(split.counts.largest_holders(label, 1)[0], label))
            for label in rarest[:RAREST]
        ],
    }


def _worst_examples(examples: Examples, result: Result, row: dict[str, Any]) -> list[Example]:
    shown = (
        examples.of_error(image_id, row["id"], result.diagnosis.truth_of_errors(row["id"], image_id))
        for image_id in row["images"][:IMAGES_SHOWN]
        if image_id in examples.split.counts.row_of
    )
    return list(filter(None, shown))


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
