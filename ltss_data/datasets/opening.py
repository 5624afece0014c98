"""Opening whatever the user points at."""

import os
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from ltss_data.datasets.benchmarks import benchmark_names, load_benchmark, shipped_manifest
from ltss_data.datasets.dataset import Dataset
from ltss_data.datasets.label_datasets import BoxDataset, CountTable, LabelDataset, ScannedTable
from ltss_data.datasets.manifest import Subset, read_manifest
from ltss_data.datasets.mask_dataset import MaskDataset
from ltss_data.datasets.merging import merged_layout, separate_exports
from ltss_data.datasets.workspace import Workspace, WorkspaceLike
from ltss_data.formats import registry
from ltss_data.formats.core.layout import Convention, Labels, Layout
from ltss_data.formats.core.target import Target
from ltss_data.labels.class_files import read_class_table
from ltss_data.labels.classes import ClassTable
from ltss_data.labels.options import ReadOptions
from ltss_data.stats.counts import ClassCounts
from ltss_data.support.errors import InputError
from ltss_data.support.plugins import name_of

DatasetLike = Dataset | str | Path


def as_dataset(dataset: DatasetLike, workspace: WorkspaceLike = None) -> Dataset:
    return dataset if isinstance(dataset, Dataset) else open_dataset(dataset, workspace=workspace)


def open_dataset(
    path: str | Path,
    options: ReadOptions | None = None,
    *,
    source: str | Path | None = None,
    workspace: WorkspaceLike = None,
    workers: int | None = None,
) -> Dataset:
    """A dataset's folder, an ltss.toml, COCO JSON, a manifest, a label list, a count table or a benchmark's name.

    `source` is where a manifest's dataset is. Masks are scanned when a split is first asked for.
    """
    options, workspace = options or ReadOptions(), Workspace.of(workspace)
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

    workspace.require_outside(path)
    target = Target(path, options, registry.all_formats())
    if parts := separate_exports(target, partial(open_dataset, workspace=workspace, workers=workers)):
        return MaskDataset(path, options, registry.completed(target, merged_layout(target, parts)), workspace, workers)
    format, contents = registry.read(target)
    if registry.is_plugin(type(format)):  # so that what is stored says which plugin it needs
        options = replace(options, format=name_of(type(format), {}))
    match contents:
        case Layout(only_boxes=True):
            return BoxDataset(path, options, contents, _declared_classes(options, target.convention))
        case Layout():
            return MaskDataset(path, options, contents, workspace, workers)
        case Labels():
            return LabelDataset(path, options, contents, _declared_classes(options, target.convention))
        case ClassCounts():
            return ScannedTable(path, contents)
        case _:
            return CountTable(path, contents, options)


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


def _declared_classes(options: ReadOptions, convention: Convention | None) -> ClassTable | None:
    if isinstance(options.classes, str):
        return read_class_table(Path(options.classes))
    if options.classes or convention is None:
        return options.classes
    return convention.encodings.get("prepared") or convention.encodings["raw"]  # lists hold train ids
