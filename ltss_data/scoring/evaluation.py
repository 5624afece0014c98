"""One model's counts on one split, with the training weights that group its classes."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ltss_data.scoring.confusion import Confusion
from ltss_data.scoring.diagnosis import fault_of
from ltss_data.scoring.groupings import group_classes
from ltss_data.scoring.metrics import (
    FEW_IMAGES,
    RESAMPLES,
    Rule,
    Tallies,
    dice_by_image,
    dice_of,
    estimate,
    interval,
    mean_over_classes,
)
from ltss_data.stats.counts import ClassCounts
from ltss_data.stats.measures import Level, group_names
from ltss_data.stats.parquet import damaged, image_rows, number_column, read_table, string_column, write_table
from ltss_data.support.errors import InputError
from ltss_data.support.files import Stored, write_csv, write_json
from ltss_data.support.outputs import open_output

FORMAT_VERSION = 1
CONFUSION_FILE = "confusion.parquet"


class Metadata(Stored):
    ids: list[str]
    names: list[str]
    weights: dict[Level, list[float]]
    about: dict[str, Any]


@dataclass(frozen=True)
class Evaluation:
    confusion: Confusion
    names: list[str]
    weights: dict[Level, np.ndarray]  # of the training split
    about: dict[str, Any] = field(default_factory=dict)  # what was scored, and how
    resamples: int = RESAMPLES

    @cached_property
    def tallies(self) -> Tallies:
        return Tallies.of(self.confusion, self.resamples)

    @cached_property
    def truth(self) -> ClassCounts:
        images, classes, _, pixels = self.confusion.columns()
        return ClassCounts.from_entries(sorted(self.confusion.images), self.names, images, classes, pixels)

    def scores(self, levels: list[str] | None = None, grouping: str = "paper", rule: Rule = "union") -> dict[str, Any]:
        """What `ltss eval --json` prints."""
        tallies, truth = self.tallies, self.truth
        scored, support = tallies.scored(rule), truth.weights("image")
        overall = {
            "miou": tallies.miou(scored),
            "mean_dice": mean_over_classes(dice_of(tallies.iou[:, scored])),
            "mean_accuracy": tallies.mean_accuracy(),
            "pixel_accuracy": tallies.pixel_accuracy(),
        }
        scores: dict[str, Any] = {name: estimate(values) for name, values in overall.items()} | {
            "image": None,
            "pixel": None,
        }
        intervals: dict[str, Any] = {name: interval(values) for name, values in overall.items()}
        details: dict[str, Any] = {}
        for level, groups in group_classes(self.weights, grouping, levels).items():
            scores[level], intervals[level], details[level] = {}, {}, {}
            for name, members in groups.items():
                classes = np.array([member for member in members if scored[member]], int)
                present = support[classes][support[classes] > 0]
                scores[level][name], intervals[level][name] = (
                    estimate(tallies.miou(classes)),
                    interval(tallies.miou(classes)),
                )
                details[level][name] = {
                    "classes": members,
                    "scored": len(classes),
                    "images": len(np.unique(truth.rows[np.isin(truth.classes, classes)])),
                    "few_images": bool(len(classes) and (not len(present) or np.median(present) < FEW_IMAGES)),
                }
        per_class = np.where(scored, tallies.iou, np.nan).T
        errors = zip(*(scored * (total[0] - tallies.correct[0]) for total in (tallies.true, tallies.predicted)))

        def listed(values: np.ndarray) -> list[float | None]:
            return list(map(estimate, np.where(scored, values, np.nan)[:, None]))

        return scores | {
            "iou": [estimate(values) for values in per_class],
            "dice": [estimate(dice_of(values)) for values in per_class],
            "dice_by_image": listed(dice_by_image(self.confusion)),
            "precision": listed(tallies.precision()[0]),
            "recall": listed(tallies.recall()[0]),
            "fault": [fault_of(missed, extra) for missed, extra in errors],
            "intervals": intervals | {"iou": [interval(values) for values in per_class]},
            "miou_rule": rule,
            "classes_scored": int(scored.sum()),
            "images": len(truth),
            "grouping": grouping,
            "groups": details,
            "support": {"images": support.tolist(), "pixels": tallies.true[0].tolist()},
            "names": self.names,
            "about": self.about,
        }

    def data_folders(self) -> list[Path]:
        """Where the scored dataset was, so that no output goes there."""
        return [Path(self.about["dataset"])] if "dataset" in self.about else []

    def save(self, folder: str | Path, scores: dict[str, Any], force: bool = False) -> None:
        """Into a new folder. With `force`, they may replace earlier scores."""
        if force and Path(folder).is_dir():
            return self._write(Path(folder), scores)
        with open_output(folder, self.data_folders()) as temporary:
            return self._write(temporary, scores)

    def _write(self, folder: Path, scores: dict[str, Any]) -> None:
        """The per-image counts, `scores` as JSON, and a CSV with a row for each class."""
        ids, (images, *columns) = sorted(self.confusion.images), self.confusion.columns()
        weights = {level: values.tolist() for level, values in self.weights.items()}
        arrays = [string_column(ids, images), *map(number_column, columns)]
        write_table(
            folder / CONFUSION_FILE,
            dict(zip(("image", "truth", "prediction", "pixels"), arrays)),
            Metadata(FORMAT_VERSION, ids, self.names, weights, self.about),
        )
        write_json(folder / "scores.json", scores)
        table = {"id": range(len(self.names)), "name": self.names, "iou": scores["iou"]}
        table |= dict(zip(("iou_low", "iou_high"), zip(*(ends or (None, None) for ends in scores["intervals"]["iou"]))))
        table |= scores["support"]
        for level, groups in scores["groups"].items():
            table[f"{level}_group"] = group_names({name: group["classes"] for name, group in groups.items()})
        table |= {key: scores[key] for key in ("dice", "dice_by_image", "precision", "recall", "fault")}
        write_csv(folder / "classes.csv", table)

    @classmethod
    def load(cls, folder: str | Path) -> "Evaluation":
        path = Path(folder) / CONFUSION_FILE
        if not path.is_file():
            raise InputError(f"{folder} holds no scores. Run `ltss eval` first.")
        table, metadata = read_table(path, Metadata, FORMAT_VERSION)
        row_of = {image_id: row for row, image_id in enumerate(metadata.ids)}
        try:
            rows = image_rows(table, row_of)
            entries = np.stack([table[name].to_numpy() for name in ("truth", "prediction", "pixels")], axis=1)
        except (KeyError, ValueError) as error:
            raise damaged(path) from error
        if (entries < 0).any() or (entries[:, :2] >= len(metadata.names)).any():
            raise damaged(path)
        confusion = Confusion(len(metadata.names))
        confusion.images = dict(zip(metadata.ids, np.split(entries, np.searchsorted(rows, np.arange(1, len(row_of))))))
        return cls(
            confusion, metadata.names, {level: np.array(w) for level, w in metadata.weights.items()}, metadata.about
        )
