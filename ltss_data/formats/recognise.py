"""Telling which format a folder is in."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

from ltss_data.formats import coco, config
from ltss_data.formats.class_folders import are_class_folders, class_folders, class_paths, refuse_annotated_pictures
from ltss_data.formats.folders import folder_layout
from ltss_data.formats.known import KNOWN, encodings_of, known_layout, raw_table
from ltss_data.formats.label_lists import Labelled
from ltss_data.formats.layout import MASK_EXTENSIONS, PICTURE_EXTENSIONS, Layout
from ltss_data.formats.left_out import audited, name_left_out
from ltss_data.formats.mask_search import find_masks, masks_beside_pictures, named_masks, unless_photos
from ltss_data.formats.names import having
from ltss_data.formats.places import survey
from ltss_data.formats.stated_paths import stated_layout
from ltss_data.formats.unsupported import ARCHIVES, Found, Unsupported, find_unsupported, refuse_other_exports
from ltss_data.formats.voc import refuse_unread_lists, voc_augmented_layout, voc_like_layout
from ltss_data.labels.class_files import find_class_file
from ltss_data.masks.read import MaskFile
from ltss_data.support.errors import InputError, unknown
from ltss_data.support.tree import Tree

FORMATS = (*KNOWN, "voc-aug", *coco.FORMATS, "folders", "class-folders", "label-list", "counts")
_COCO_BESIDE_MASKS = Unsupported("several exports in one folder", (".json",), fix="Name one export's folder.")


def require_format(format: str | None) -> None:
    name, _, encoding = (format or "").partition(":")
    if format and name not in FORMATS:
        raise unknown("format", name, FORMATS)
    if encoding and (name not in KNOWN or encoding not in ("raw", "prepared")):
        raise InputError(f"Unknown format '{format}'. Only a known dataset takes ':raw' or ':prepared'.")


def find_layout(path: Path, format: str | None, classes: object = None) -> Layout | dict[str, Labelled]:
    """The layout of the masks, or for a folder per class the labels of each split. `classes` is the user's choice."""
    if path.suffix.lower() == ".json" and path.is_file():
        return coco.coco_layout(path.parent, [path], format if format in coco.FORMATS else None)
    toml = path if path.is_file() else path / config.FILE_NAME
    class_file = {os.path.abspath(classes)} if isinstance(classes, str) else set()
    if not toml.is_file():
        return _recognise(path, format, class_file)
    stated = config.read_config(toml)
    format = format or stated.format
    require_format(format)
    also_read = class_file | {str(toml)}
    if isinstance(stated.classes, str):
        also_read.add(str(toml.parent / stated.classes))
    if stated.masks:
        layout = stated_layout(toml, stated, format, _reader(format))
        if layout.format not in coco.FORMATS:
            layout = _audited(_with_format(layout, format), path if path.is_dir() else None, also_read)
    elif isinstance(found := _recognise(toml.parent, format, also_read), Layout):
        layout = found
    else:
        return found
    if table := config.stated_classes(toml, stated, layout):
        layout = replace(layout, encodings={"declared": layout.adopting(table, toml)}, class_folders=[])
    return replace(layout, ignore=stated.ignored)


def _recognise(root: Path, format: str | None, also_read: set[str]) -> Layout | dict[str, Labelled]:
    """`also_read` has the paths of the files that are in use whatever the layout."""
    if layout := _fixed_layout(root, format):
        return _audited(layout, root, also_read)
    tree = survey(root)
    if format == "class-folders" and class_paths(tree):
        return class_folders(tree, also_read)
    documents = coco.find_coco_files(root, having(tree.files, (".json",))) if format in (None, *coco.FORMATS) else []
    is_panoptic = any("panoptic" in path.name for path in documents)
    if documents and (format or is_panoptic or not unless_photos(tree, named_masks(tree))):
        return _coco_layout(tree, documents, format, also_read)
    if format and format != "folders" and format.partition(":")[0] not in KNOWN:
        raise InputError(f"{root} is not laid out as --format {format} expects. Leave the flag out, or check the path.")

    annotations = find_unsupported(tree)
    unpacked = [found for found in annotations if found.format != ARCHIVES]
    if not format and are_class_folders(tree):
        if unpacked:
            raise unpacked[0].error(root, "If each folder is a class, pass --format class-folders.")
        refuse_annotated_pictures(tree)
        return class_folders(tree, also_read)
    if masks := find_masks(tree, trusted=format is not None):
        for path in documents:
            folder = path.relative_to(root).as_posix().removesuffix(path.name)
            annotations.append(Found(_COCO_BESIDE_MASKS, folder, [path.name]))
        refuse_unread_lists(tree)
        layout = folder_layout(tree, masks, annotations, _reader(format))
        return _audited(_with_format(layout, format), tree, also_read)
    if annotations:
        raise annotations[0].error(root)
    raise InputError(
        f"{root}: no masks found{', only photos' if having(tree.files, PICTURE_EXTENSIONS) else ''}. "
        "Name a folder of PNG, TIFF or BMP masks, or one that holds them under a name such as masks/, labels/ or "
        "annotations/, or describe the layout in an ltss.toml."
    )


def _fixed_layout(root: Path, format: str | None) -> Layout | None:
    """A known dataset's or VOC's."""
    may_be_known = not format or format.partition(":")[0] in KNOWN
    for folder in _unwrapped(root):
        if format == "voc-aug" and (layout := voc_augmented_layout(folder)):
            return layout
        if may_be_known and (layout := known_layout(folder, format)):
            return layout
        if format in (None, "folders") and (layout := voc_like_layout(folder)):
            return layout
    for above in root.parents[:5] if may_be_known else ():  # the user pointed into a known dataset
        if layout := known_layout(above, format, within=root):
            return layout
    return None


def _coco_layout(tree: Tree, documents: list[Path], format: str | None, also_read: set[str]) -> Layout:
    layout = coco.coco_layout(tree.root, documents, format)
    masks = {}
    if layout.format != "coco-panoptic":
        beside = masks_beside_pictures(tree, having(tree.files, MASK_EXTENSIONS))
        masks = unless_photos(tree, named_masks(tree)) | unless_photos(tree, beside)
    if not format:
        refuse_other_exports(tree, documents, masks)
    unread = {f"{tree.root}/{folder}{name}" for folder, names in masks.items() for name in names}
    read = also_read | set(map(str, documents))
    name_left_out(tree, read, lambda path: path.lower().endswith(PICTURE_EXTENSIONS) and path not in unread)
    return layout


def _audited(layout: Layout, root: Path | Tree | None, also_read: set[str]) -> Layout:
    with suppress(InputError):  # class files that disagree matter only if none is given
        also_read = also_read | {str(find_class_file(layout.class_folders))}
    return audited(layout, root, also_read)


def _reader(format: str | None) -> Callable[[str], MaskFile]:
    known = KNOWN.get((format or "").partition(":")[0])
    return known.reader if known else MaskFile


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
        download=raw_table(name),
        class_folders=[],
    )


def _unwrapped(root: Path) -> list[Path]:
    """The folder, and those that an archive may have wrapped it around."""
    folders = [root]
    while len(folders) < 4:
        with os.scandir(folders[-1]) as entries:
            inner = [e.name for e in islice(entries, 100) if os.path.isdir(e) and not re.match(r"\.|__MACOSX", e.name)]
        if "VOC2012" not in inner and len(inner) != 1:
            break
        folders.append(folders[-1] / ("VOC2012" if "VOC2012" in inner else inner[0]))
    return folders
