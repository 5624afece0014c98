"""Opening whatever the user points at."""

import os
import re
from dataclasses import replace
from itertools import islice
from pathlib import Path

from ltss_data.benchmarks import benchmark_names, load_benchmark, shipped_manifest
from ltss_data.class_files import find_class_file, read_class_table
from ltss_data.classes import ClassTable
from ltss_data.dataset import Dataset
from ltss_data.errors import InputError, unknown
from ltss_data.formats import coco, config
from ltss_data.formats.count_tables import find_count_table, read_count_table
from ltss_data.formats.folders import folder_layout, has_mask_folders, survey
from ltss_data.formats.known import KNOWN, encodings_of, known_layout
from ltss_data.formats.label_lists import class_folders, read_label_list
from ltss_data.formats.layout import JPEG_EXTENSIONS, PICTURE_EXTENSIONS, Layout
from ltss_data.formats.voc import voc_augmented_layout, voc_like_layout
from ltss_data.label_datasets import CountTable, LabelDataset, ScannedTable
from ltss_data.manifest import Subset, read_manifest
from ltss_data.mask_dataset import MaskDataset
from ltss_data.masks.blends import looks_like_photo
from ltss_data.masks.read import MaskFile
from ltss_data.options import ReadOptions
from ltss_data.text import read_lines
from ltss_data.workspace import Workspace

DatasetLike = Dataset | str | Path
FORMATS = (*KNOWN, "voc-aug", *coco.FORMATS, "folders", "class-folders", "label-list", "counts")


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
    """A dataset's folder, an ltss.toml, a COCO JSON file, a manifest, a label list, a count table or a benchmark's name.

    `source` is where a manifest's dataset is. Masks are scanned when a split is first asked for.
    """
    options, workspace = options or ReadOptions(), workspace or Workspace()
    _require_format(options.format)
    given, path = str(path), Path(path).expanduser()
    if not path.exists():
        if given in benchmark_names():
            return CountTable(path, load_benchmark(given).distribution())
        path = shipped_manifest(given) or path
    if not path.exists():
        raise InputError(f"{path}: no such file or folder. Check the path.")
    path = Path(os.path.abspath(path))
    if is_manifest(path):
        return _open_manifest(path, options, source, workspace, workers)
    if path.is_file() and path.suffix.lower() not in (".json", ".toml"):
        return _open_table(path, options)

    if workspace.root.resolve().is_relative_to(path.resolve()):
        raise InputError(
            f"The workspace {workspace.root} would lie inside the dataset {path}, which ltss never writes to. "
            "Run from another folder, or set LTSS_WORKSPACE."
        )
    found = _find_layout(path, options)
    return MaskDataset(path, options, found, workspace, workers) if isinstance(found, Layout) else found


def is_manifest(path: Path) -> bool:
    if not (path.is_file() and path.suffix.lower() == ".json"):
        return False
    text = path.read_bytes()
    return b'"format_version"' in text and b'"annotations":' not in text


def _require_format(format: str | None) -> None:
    name, _, encoding = (format or "").partition(":")
    if format and name not in FORMATS:
        raise unknown("format", name, FORMATS)
    if encoding and (name not in KNOWN or encoding not in ("raw", "prepared")):
        raise InputError(f"Unknown format '{format}'. Only a known dataset takes ':raw' or ':prepared'.")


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
        return ScannedTable(path)
    if path.name.lower().endswith(PICTURE_EXTENSIONS):
        raise InputError(f"{path} is one image. Name the folder that holds the masks.")
    if path.suffix.lower() in (".zip", ".tar", ".gz", ".tgz", ".xlsx", ".xls"):
        raise InputError(f"{path} cannot be read as it is. Unpack an archive, and save a spreadsheet as CSV.")
    lines = read_lines(path)
    if options.format != "label-list" and (table := find_count_table(path, lines)):
        return CountTable(path, read_count_table(table))
    if options.format == "counts":
        raise InputError(f"{path}: no header names a column of counts. Add the header 'name,count'.")
    labelled = read_label_list(path, lines, trusted=options.format is not None)
    return LabelDataset(path, options, "label-list", {"train": labelled}, _declared_classes(options))


def _find_layout(path: Path, options: ReadOptions) -> Layout | Dataset:
    if path.suffix.lower() == ".json" and path.is_file():
        return coco.coco_layout(path.parent, [path], options.format if options.format in coco.FORMATS else None)
    toml = path if path.is_file() else path / config.FILE_NAME
    if not toml.is_file():
        return _recognise(path, options.format, options)
    stated = config.read_config(toml)
    format = options.format or stated.format
    _require_format(format)
    if stated.masks:
        known = KNOWN.get((format or "").partition(":")[0])
        splits = config.stated_splits(toml, stated, known.reader if known else MaskFile)
        layout = _with_format(Layout("ltss.toml", splits, class_folders=[toml.parent]), format)
    elif isinstance(found := _recognise(toml.parent, format, options), Layout):
        layout = found
    else:
        return found
    if table := config.stated_classes(toml, stated, find_class_file(layout.class_folders)):
        layout = replace(layout, encodings={"declared": table}, class_folders=[])
    return replace(layout, ignore=stated.ignored)


def _recognise(root: Path, format: str | None, options: ReadOptions) -> Layout | Dataset:
    known = KNOWN.get((format or "").partition(":")[0])
    for folder in _unwrapped(root):
        layout = voc_augmented_layout(folder) if format == "voc-aug" else None
        layout = layout or (known_layout(folder, format) if known or not format else None)
        if layout := layout or (voc_like_layout(folder) if not format or format == "folders" else None):
            return layout

    tree = survey(root)
    if format in coco.FORMATS or not format:
        documents = coco.find_coco_files(root, tree)
        if documents and (format or not has_mask_folders(tree) or any("panoptic" in path.name for path in documents)):
            return coco.coco_layout(root, documents, format)
    if format == "class-folders" or (not format and _holds_photos(root, tree)):
        if splits := class_folders(tree):
            return LabelDataset(root, options, "class-folders", splits, _declared_classes(options))
    elif (known or format in (None, "folders")) and (
        layout := folder_layout(root, tree, known.reader if known else MaskFile)
    ):
        return _with_format(layout, format)
    if format and not known and format != "folders":
        raise InputError(f"{root} is not laid out as --format {format} expects. Leave the flag out, or check the path.")
    raise InputError(
        f"{root}: no masks found. Name a folder of PNG, TIFF or BMP masks, or one that holds them under a name such as "
        "masks/, labels/ or annotations/, or describe the layout in an ltss.toml."
    )


def _with_format(layout: Layout, format: str | None) -> Layout:
    """A known dataset's classes, for masks that lie in another layout."""
    name = (format or "").partition(":")[0]
    if name not in KNOWN:
        return layout
    return replace(
        layout,
        format=name,
        encodings=encodings_of(str(format)),
        usual_encoding=KNOWN[name].usual_encoding,
        class_folders=[],
    )


def _unwrapped(root: Path) -> list[Path]:
    """The folder, and those that an archive may have wrapped it around."""
    folders = [root]
    while len(folders) < 4:
        with os.scandir(folders[-1]) as entries:
            inner = [e.name for e in islice(entries, 100) if e.is_dir() and not re.match(r"\.|__MACOSX", e.name)]
        if "VOC2012" not in inner and len(inner) != 1:
            break
        folders.append(folders[-1] / ("VOC2012" if "VOC2012" in inner else inner[0]))
    return folders


def _holds_photos(root: Path, tree: dict[str, list[str]]) -> bool:
    """Whether the tree is photos in subfolders, with no sign of a mask among them."""
    samples = [
        root / folder / name
        for folder, names in tree.items()
        for name in names[:50]
        if name.lower().endswith(PICTURE_EXTENSIONS)
    ]
    folders = {path.parent for path in samples}
    if has_mask_folders(tree) or len(folders) < 2 or root in folders or not class_folders(tree):
        return False
    lossless = [path for path in samples if not path.name.lower().endswith(JPEG_EXTENSIONS)]
    return all(looks_like_photo(str(path)) for path in lossless[:: max(1, len(lossless) // 7)])
