"""Opening whatever the user points at."""

import os
from pathlib import Path

from ltss_data.datasets.benchmarks import benchmark_names, load_benchmark, shipped_manifest
from ltss_data.datasets.dataset import Dataset
from ltss_data.datasets.label_datasets import BoxDataset, CountTable, LabelDataset, ScannedTable
from ltss_data.datasets.manifest import Subset, read_manifest
from ltss_data.datasets.mask_dataset import MaskDataset
from ltss_data.datasets.workspace import Workspace
from ltss_data.formats.count_tables import find_count_table, read_count_table
from ltss_data.formats.known import KNOWN, encodings_of
from ltss_data.formats.label_lists import read_label_list
from ltss_data.formats.layout import PICTURE_EXTENSIONS, Layout
from ltss_data.formats.recognise import find_layout, require_format
from ltss_data.labels.class_files import read_class_table
from ltss_data.labels.classes import ClassTable
from ltss_data.labels.options import ReadOptions
from ltss_data.support.errors import InputError
from ltss_data.support.text import read_lines

DatasetLike = Dataset | str | Path


def as_dataset(dataset: DatasetLike, workspace: Workspace | None = None) -> Dataset:
    return dataset if isinstance(dataset, Dataset) else open_dataset(dataset, workspace=workspace)


def open_dataset(
    path: str | Path,
    options: ReadOptions | None = None,
    *,
    source: str | Path | None = None,
    workspace: Workspace | None = None,
    workers: int | None = None,
) -> Dataset:
    """A dataset's folder, an ltss.toml, COCO JSON, a manifest, a label list, a count table or a benchmark's name.

    `source` is where a manifest's dataset is. Masks are scanned when a split is first asked for.
    """
    options, workspace = options or ReadOptions(), workspace or Workspace()
    require_format(options.format)
    given, path = str(path), Path(path).expanduser()
    if not path.exists():
        if given in benchmark_names():
            return CountTable(path, load_benchmark(given).distribution(), options)
        path = shipped_manifest(given) or path
    if not path.exists():
        raise InputError(f"{path}: no such file or folder. Check the path.")
    path = Path(os.path.abspath(path))
    if is_manifest(path):
        return _open_manifest(path, options, source, workspace, workers)
    if path.is_file() and path.suffix.lower() not in (".json", ".toml"):
        return _open_table(path, options)

    workspace.require_outside(path)
    found = find_layout(path, options.format, options.classes)
    if isinstance(found, Layout) and found.only_boxes:
        return BoxDataset(path, options, found, _declared_classes(options))
    if isinstance(found, Layout):
        return MaskDataset(path, options, found, workspace, workers)
    return LabelDataset(path, options, "class-folders", found, _declared_classes(options))


def is_manifest(path: Path) -> bool:
    if not (path.is_file() and path.suffix.lower() == ".json"):
        return False
    text = path.read_bytes()
    return b'"format_version"' in text and b'"annotations":' not in text


def _open_manifest(
    path: Path, options: ReadOptions, source: str | Path | None, workspace: Workspace, workers: int | None
) -> Subset:
    manifest, chain = read_manifest(path), workspace.chain()
    places = [place for place in (manifest.source.location, chain.dataset) if place and Path(place).exists()]
    if not source and not places:
        raise InputError(
            f"{path} names images of '{manifest.source.name}'. Pass --dataset with the place of your copy."
        )
    base = open_dataset(
        source or places[0], manifest.source.options.overridden_by(options), workspace=workspace, workers=workers
    )
    return Subset(path, manifest, base.base)


def _declared_classes(options: ReadOptions) -> ClassTable | None:
    if isinstance(options.classes, str):
        return read_class_table(Path(options.classes))
    if options.classes or (options.format or "").partition(":")[0] not in KNOWN:
        return options.classes
    encodings = encodings_of(str(options.format))
    return encodings.get("prepared") or encodings["raw"]  # lists hold train ids


def _open_table(path: Path, options: ReadOptions) -> Dataset:
    if path.suffix.lower() == ".parquet":
        if options.ignore or options.classes:
            raise InputError(f"{path} has its classes fixed. Scan the dataset again with --ignore or --classes.")
        return ScannedTable(path)
    if path.name.lower().endswith(PICTURE_EXTENSIONS):
        raise InputError(f"{path} is one image. Name the folder that holds the masks.")
    if path.suffix.lower() in (".zip", ".tar", ".gz", ".tgz", ".xlsx", ".xls"):
        raise InputError(f"{path} cannot be read as it is. Unpack an archive, and save a spreadsheet as CSV.")
    lines = read_lines(path)
    if options.format != "label-list" and (table := find_count_table(path, lines)):
        return CountTable(path, read_count_table(table), options)
    if options.format == "counts":
        raise InputError(f"{path}: no header names a column of counts. Add the header 'name,count'.")
    splits = read_label_list(path, lines, trusted=options.format is not None)
    return LabelDataset(path, options, "label-list", splits, _declared_classes(options))
