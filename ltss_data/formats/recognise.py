"""Telling which format a folder is in."""

import os
import re
from dataclasses import replace
from itertools import islice
from pathlib import Path

from ltss_data.errors import InputError, unknown
from ltss_data.formats import coco, config
from ltss_data.formats.class_folders import class_folders
from ltss_data.formats.folders import folder_layout, has_mask_folders, survey
from ltss_data.formats.known import KNOWN, encodings_of, known_layout
from ltss_data.formats.label_lists import Labelled
from ltss_data.formats.layout import JPEG_EXTENSIONS, PICTURE_EXTENSIONS, Layout
from ltss_data.formats.voc import voc_augmented_layout, voc_like_layout
from ltss_data.masks.blends import looks_like_photo
from ltss_data.masks.read import MaskFile

FORMATS = (*KNOWN, "voc-aug", *coco.FORMATS, "folders", "class-folders", "label-list", "counts")


def require_format(format: str | None) -> None:
    name, _, encoding = (format or "").partition(":")
    if format and name not in FORMATS:
        raise unknown("format", name, FORMATS)
    if encoding and (name not in KNOWN or encoding not in ("raw", "prepared")):
        raise InputError(f"Unknown format '{format}'. Only a known dataset takes ':raw' or ':prepared'.")


def find_layout(path: Path, format: str | None) -> Layout | dict[str, Labelled]:
    """The layout of the masks, or for a folder per class the labels of each split."""
    if path.suffix.lower() == ".json" and path.is_file():
        return coco.coco_layout(path.parent, [path], format if format in coco.FORMATS else None)
    toml = path if path.is_file() else path / config.FILE_NAME
    if not toml.is_file():
        return _recognise(path, format)
    stated = config.read_config(toml)
    format = format or stated.format
    require_format(format)
    if stated.masks:
        known = KNOWN.get((format or "").partition(":")[0])
        splits = config.stated_splits(toml, stated, known.reader if known else MaskFile)
        layout = _with_format(Layout("ltss.toml", splits, class_folders=[toml.parent]), format)
    elif isinstance(found := _recognise(toml.parent, format), Layout):
        layout = found
    else:
        return found
    if table := config.stated_classes(toml, stated, layout):
        layout = replace(layout, encodings={"declared": layout.adopting(table, toml)}, class_folders=[])
    return replace(layout, ignore=stated.ignored)


def _recognise(root: Path, format: str | None) -> Layout | dict[str, Labelled]:
    known = KNOWN.get((format or "").partition(":")[0])
    for folder in _unwrapped(root):
        layout = voc_augmented_layout(folder) if format == "voc-aug" else None
        layout = layout or (known_layout(folder, format) if known or not format else None)
        if layout := layout or (voc_like_layout(folder) if not format or format == "folders" else None):
            return layout
    for above in root.parents[:5] if known or not format else ():  # the user pointed into a known dataset
        if layout := known_layout(above, format, within=root):
            return layout

    tree = survey(root)
    if format in coco.FORMATS or not format:
        documents = coco.find_coco_files(root, tree)
        if documents and (format or not has_mask_folders(tree) or any("panoptic" in path.name for path in documents)):
            return coco.coco_layout(root, documents, format)
    if format == "class-folders" or (not format and _holds_photos(root, tree)):
        if splits := class_folders(tree):
            return splits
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
