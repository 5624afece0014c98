"""A run's folder for other people: its record without any name, path or thumbnail of its data."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from ltss_data.datasets.dataset import Dataset
from ltss_data.datasets.identity import Identity, write_identities
from ltss_data.masks.copies import SIDE
from ltss_data.runs.leaks import trained_on
from ltss_data.runs.run import (
    FORMAT_VERSION,
    ONNX_FILE,
    PICTURES_FILE,
    RECORD_FILE,
    UNKNOWN_PLACE,
    Calibration,
    Run,
    TrainingData,
)
from ltss_data.stats.parquet import write_counts
from ltss_data.support.errors import InputError
from ltss_data.support.files import Stored, read_json, require_version, write_json

EXPORT_FILE = "export.json"
EXPORT_VERSION = 1


def write_anonymous(run: Run, folder: Path, path_keys: tuple[str, ...], dataset: Dataset | None) -> None:
    """`path_keys` are the settings that may name a file."""
    if not (learnt := trained_on(run.folder, dataset)):  # a run of format version 1 knows only their names
        raise InputError(f"{run.folder} needs its training images, to keep them out of later scores. Pass --dataset.")
    settings, record = dict(run.record.settings), run.record
    for key in path_keys:
        if Path(settings.get(key) or "").is_absolute():
            settings[key] = Path(settings[key]).name
    settings["methods"] = {name: {} for name in settings["methods"]}  # x-paste's may name a folder
    data = TrainingData(
        UNKNOWN_PLACE, msgspec.structs.replace(record.data.options, photos=None), record.data.split, False
    )
    record = msgspec.structs.replace(record, format_version=FORMAT_VERSION, settings=settings, data=data)
    write_json(folder / RECORD_FILE, record)
    write_counts(folder / "counts.parquet", replace(run.counts, ids=[f"{row:09}" for row in range(len(run.counts))]))
    digests = [
        Identity(f"image {row}", "", 0, seen.picture, seen.mask, seen.pixels, bytes(SIDE**2))
        for row, seen in enumerate(learnt)
    ]
    write_identities(folder / PICTURES_FILE, digests)


class ExportRecord(Stored):
    run: str | None  # where it came from, relative to the folder
    weights: str
    step: int
    calibration: Calibration | None  # that it has inside
    int8: bool


@dataclass(frozen=True)
class OnnxExport:
    """A folder of `ltss export --format onnx`."""

    folder: Path
    record: ExportRecord
    run: Run  # the one that it came from, which knows its data. If that is gone, the folder's own anonymous record

    @classmethod
    def open(cls, folder: str | Path) -> "OnnxExport":
        folder = Path(folder)
        if not is_onnx_export(folder):
            raise InputError(f"{folder} has no {ONNX_FILE}. Name a folder that `ltss export --format onnx` made.")
        require_version(folder / EXPORT_FILE, read_json(folder / EXPORT_FILE, Stored).format_version, EXPORT_VERSION)
        record, run = read_json(folder / EXPORT_FILE, ExportRecord), Run.open(folder)
        with suppress(InputError):
            if record.run and _has_learnt_the_same(origin := Run.open((folder / record.run).resolve()), run):
                run = origin
        return cls(folder, record, run)


def is_onnx_export(folder: str | Path | None) -> bool:
    return bool(folder and Path(folder, ONNX_FILE).is_file() and Path(folder, EXPORT_FILE).is_file())


def _has_learnt_the_same(first: Run, second: Run) -> bool:
    pictures, others = ([(seen.picture, seen.mask) for seen in trained_on(run.folder)] for run in (first, second))
    return pictures == others and all(
        getattr(first.record, key) == getattr(second.record, key) for key in ("classes", "scaling")
    )
