"""A run folder: all that is needed to score a model or to resume it. Reading one needs no torch."""

import hashlib
import json
import os
import zlib
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from ltss_data.datasets.dataset import Dataset, Split
from ltss_data.datasets.extent import folders_of
from ltss_data.datasets.identity import Identity, write_identities
from ltss_data.datasets.manifest import Subset, portable_options, read_manifest, relative_location, write_manifest
from ltss_data.datasets.mask_dataset import MaskDataset
from ltss_data.datasets.opening import is_manifest, open_dataset
from ltss_data.datasets.workspace import WorkspaceLike, slug
from ltss_data.labels.classes import ClassTable
from ltss_data.labels.options import ReadOptions
from ltss_data.masks.pictures import Scaling
from ltss_data.runs.migration import migrated
from ltss_data.stats.counts import ClassCounts
from ltss_data.stats.parquet import read_counts, write_counts
from ltss_data.support.errors import InputError
from ltss_data.support.files import Stored, read_json, require_version, write_json
from ltss_data.support.outputs import open_output
from ltss_data.support.progress import log

FORMAT_VERSION = 2
CALIBRATION_VERSION = 1
RECORD_FILE = "run.json"
PICTURES_FILE = "pictures.parquet"
NAMES_FILE = "names.safetensors"
CHECKPOINT_FILE = "checkpoint.safetensors"
ONNX_FILE = "model.onnx"
UNKNOWN_PLACE = ["data"]  # the locations of an exported run's dataset


class TrainingData(msgspec.Struct):
    locations: list[str]  # of the dataset: relative to the run, then absolute
    options: ReadOptions
    split: str
    has_manifest: bool


class RunRecord(Stored):
    settings: dict[str, Any]
    data: TrainingData
    classes: ClassTable
    scaling: Scaling  # of deep pictures
    first_weights: str | None = None  # the checksum of the weights of the run that it started from
    teaching: str | None = None  # the checksum of its unlabelled photos, and of the teacher that it was given


class Calibration(Stored):
    tau: float
    level: str
    shift: list[float]
    step: int  # of the weights that it was tuned for
    tuned_on: str  # the fingerprint of those images' counts
    tuned_pictures: list[int] = []  # noqa: RUF012 - their digests


@dataclass(frozen=True)
class Run:
    folder: Path
    record: RunRecord

    @classmethod
    def open(cls, folder: str | Path) -> "Run":
        path = Path(folder) / RECORD_FILE
        if Path(folder).name == ONNX_FILE:
            raise InputError(f"Name the folder that {folder} was exported in, which also says how to read pictures.")
        if not path.is_file():
            raise InputError(f"{folder} is not a run: it has no {RECORD_FILE}. Name a folder that `ltss train` made.")
        require_version(path, read_json(path, Stored).format_version, FORMAT_VERSION)
        try:
            return cls(Path(folder), msgspec.convert(migrated(read_json(path, dict)), RunRecord, str_keys=True))
        except msgspec.ValidationError as error:
            raise InputError(f"{path}: not a valid record of a run: {error}.") from error

    @classmethod
    def create(
        cls,
        folder: Path,
        dataset: Dataset,
        name: str,
        split: Split,
        settings: dict[str, Any],
        seen: list[Identity],
        teaching: str | None = None,
    ) -> "Run":
        """`split` is the one of that name as the run reads it, and `seen` all that the run will have learnt from."""
        base = dataset.base
        locations = [location for location in (relative_location(base.path, folder), str(base.path)) if location]
        data = TrainingData(locations, portable_options(base.options), name, isinstance(dataset, Subset))
        first_weights = weights_checksum(settings.get("init"))
        record = RunRecord(FORMAT_VERSION, settings, data, split.classes, split.scaling, first_weights, teaching)
        with open_output(folder, folders_of(dataset)) as temporary:
            write_counts(temporary / "counts.parquet", split.counts)
            write_identities(temporary / PICTURES_FILE, seen)
            if isinstance(dataset, Subset):
                write_manifest(temporary / "manifest.json", dataset.manifest)
            write_json(temporary / RECORD_FILE, record)
        return cls(folder, record)

    @classmethod
    def of(cls, run: "Run | str | Path") -> "Run":
        return run if isinstance(run, Run) else cls.open(run)

    @property
    def is_finished(self) -> bool:
        has_last_step = self.progress().get("step") == self.record.settings["steps"]
        return (
            has_last_step
            and (self.folder / "last.safetensors").exists()
            and not (self.folder / CHECKPOINT_FILE).exists()
        )

    @cached_property
    def counts(self) -> ClassCounts:
        """Of the images that it was trained on."""
        return read_counts(self.folder / "counts.parquet")

    @property
    def dataset_place(self) -> Path:
        places = [Path(os.path.normpath(self.folder.resolve() / location)) for location in self.record.data.locations]
        return next((place for place in places if place.exists()), places[-1])

    def data_folders(self) -> list[Path]:
        """Where its dataset lies, so that no output goes there."""
        with suppress(InputError):
            return folders_of(self.dataset())
        return [self.dataset_place]

    def dataset(
        self,
        copy: str | Path | None = None,
        options: ReadOptions | None = None,
        workspace: WorkspaceLike = None,
        workers: int | None = None,
    ) -> Dataset:
        """The data that it was trained on, or `copy`: another copy of that data, or other data with its classes."""
        data, place = self.record.data, Path(copy) if copy else self.dataset_place
        if not copy and data.locations == UNKNOWN_PLACE:
            raise InputError(
                f"{self.folder} does not say where its data is. Pass --dataset with a dataset or manifest."
            )
        if not copy and not place.exists():
            raise InputError(f"{self.folder} was trained on {place}, which is gone. Pass --dataset with its new place.")
        if copy and is_manifest(place):
            return open_dataset(copy, options, workspace=workspace, workers=workers)
        reading = data.options.overridden_by(options or ReadOptions())
        dataset = open_dataset(place, reading, workspace=workspace, workers=workers)
        # Found classes would differ with the values that this copy holds.
        if isinstance(dataset, MaskDataset) and not dataset.encodings:
            dataset.encodings = {"declared": self.record.classes}
        if not data.has_manifest:
            return dataset
        path = self.folder / "manifest.json"
        subset = Subset(path, read_manifest(path), dataset)
        return subset if not copy or subset.is_drawn_from_base() else dataset

    def reading(self, split: Split) -> Split:
        """A split with the run's classes, as the run reads it."""
        classes = msgspec.structs.replace(split.classes, flip_pairs=self.record.classes.flip_pairs)
        return replace(split, classes=classes, scaling=self.record.scaling)

    def weights_file(self, which: str = "last") -> Path:
        path = self.folder / f"{which}.safetensors"
        if not path.is_file() and (self.folder / ONNX_FILE).is_file():
            raise InputError(f"{self.folder} is an ONNX export, which only `predict` and `eval` take. Name its run.")
        if not path.is_file():
            fix = (
                "It was never validated: use --weights last."
                if which == "best"
                else "Continue it with `ltss train --resume`."
            )
            raise InputError(f"{self.folder} has no {which} weights. {fix}")
        return path

    def warn_if_unfinished(self) -> None:
        if (step := self.progress().get("step", 0)) < self.record.settings["steps"]:
            log.warning(
                f"{self.folder} is unfinished: its weights are from step {step:,} of {self.record.settings['steps']:,}."
            )

    def scores_folder(self, split: str = "val", other_data: str | Path | None = None, *variants: str) -> Path:
        """Scores on other data, or with other weights, inference or groups, get a name of their own."""
        place = Path(other_data).resolve() if other_data else None
        other = f"{slug(place.name)}-{zlib.crc32(bytes(place)):08x}" if place else ""
        return self.folder / "eval" / "-".join(filter(None, (split, other, *variants)))

    def calibration(self, step: int) -> Calibration:
        path = self.folder / "calibration.json"
        if not path.exists() or (calibration := read_json(path, Calibration)).step != step:
            raise InputError(f"{self.folder} has no calibration for these weights. Run `ltss calibrate` first.")
        require_version(path, calibration.format_version, CALIBRATION_VERSION)
        return calibration

    def progress(self) -> dict[str, Any]:
        """The step of the last weights, and how often each class was seen and matched up to it."""
        return read_json(self.folder / "progress.json", dict) if (self.folder / "progress.json").exists() else {}

    def metrics(self) -> list[dict[str, Any]]:
        records = []
        with suppress(FileNotFoundError, json.JSONDecodeError):  # a killed run's last line may be cut short
            for line in (self.folder / "metrics.jsonl").read_text().splitlines():
                records.append(json.loads(line))
        return records


def weights_checksum(run: str | None) -> str | None:
    """Of a run's last weights. None for anything else."""
    if not run or not (path := Path(run) / "last.safetensors").is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
