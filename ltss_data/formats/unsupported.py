"""Annotation formats that ltss does not read. They are recognised so that nothing else is read in their place."""

import os
import re
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from ltss_data.formats.layout import PICTURE_EXTENSIONS, stem_of
from ltss_data.formats.looks import spread
from ltss_data.formats.names import Names, lacking
from ltss_data.formats.places import place_of
from ltss_data.support.errors import InputError
from ltss_data.support.tree import Tree, folders_along

_EXPORT = "Export them as COCO JSON, or as one PNG of class ids for each image."
_SAVE = "Save each image's mask as a PNG of class ids."
_HEAD_BYTES = 65536


class Unsupported(NamedTuple):
    name: str
    extensions: tuple[str, ...]
    mark: str = ""  # a regular expression that the start of the file matches
    fix: str = _EXPORT
    per_image: bool = False
    holds_masks: bool = True  # whether it may add to masks that lie beside it


ARCHIVES = Unsupported(
    "archives", (".zip", ".tar", ".tar.gz", ".tgz", ".7z", ".rar"), fix="Unpack them.", holds_masks=False
)
UNSUPPORTED = (
    Unsupported(
        "Ultralytics (YOLO) labels", (".txt",), r"\A\s*[0-9]+([ \t]+-?[01]\.[0-9e-]+|[ \t]+[01]\b){4}", per_image=True
    ),
    Unsupported("Ultralytics (YOLO) labels", (".yaml", ".yml"), r"(?ms)\A(?=.*^(names|nc) *:)(?=.*^(train|val) *:)"),
    Unsupported("LabelMe annotations", (".json",), r'"shapes"\s*:\s*\[', per_image=True),
    Unsupported("Supervisely annotations", (".json",), r'(?s)\A(?=.*"objects"\s*:)(?=.*"size"\s*:)', per_image=True),
    Unsupported("Supervisely annotations", (".json",), r'(?s)\A(?=.*"classes"\s*:)(?=.*"shape"\s*:)'),
    Unsupported("Label Studio tasks", (".json",), r'"from_name"\s*:|"(polygon|brush)labels"\s*:'),
    Unsupported("CVAT XML annotations", (".xml",), r"<annotations>"),
    Unsupported("LabelMe XML annotations", (".xml",), r"(?s)\A(?=.*<annotation>)(?=.*<pt>)", per_image=True),
    Unsupported("Pascal VOC XML boxes", (".xml",), r"<annotation[ >]", per_image=True, holds_masks=False),
    Unsupported(
        "run-length CSV masks", (".csv",), r"(?i)\A.*(encoded_?pixels|\brle|_rle)|,\"?([0-9]+ [0-9]+ ){2}", _SAVE
    ),
    Unsupported(
        "NIfTI volumes", (".nii", ".nii.gz"), fix="Save each slice's mask as a PNG of class ids.", per_image=True
    ),
    Unsupported("Hugging Face Parquet files", (".parquet", ".arrow"), fix=_SAVE),
    ARCHIVES,
)
# Whether these are masks shows only by where they lie, or by their names.
_OTHER_FILES = Unsupported(
    "masks of this file type",
    (".npy", ".npz", ".mat", ".h5", ".nrrd", ".mha", ".exr", ".jp2", ".tga", ".psd", ".xcf", ".webp", ".ppm", ".pgm"),
    fix=_SAVE,
    per_image=True,
)


class Found(NamedTuple):
    format: Unsupported
    folder: str
    names: list[str]

    def error(self, root: Path, further: str = "") -> InputError:
        path = root / self.folder / self.names[0]
        return InputError(f"{path}: ltss does not read {self.format.name}. {self.format.fix} {further}".strip())


def find_unsupported(tree: Tree) -> list[Found]:
    """In the order of UNSUPPORTED. A few files of each type in a folder speak for the rest."""
    found = []
    for folder, names in tree.files.items():
        in_mask_folder = place_of(folder).role == "masks"
        images = tuple(set(PICTURE_EXTENSIONS).difference(_OTHER_FILES.extensions if in_mask_folder else ()))
        by_extension = defaultdict(list)
        for name in lacking(names, images):
            by_extension[_extension(name)].append(name)
        for extension, alike in by_extension.items():
            found += _formats_of(tree.root, folder, alike, extension)
            if in_mask_folder and extension in _OTHER_FILES.extensions:
                found.append(Found(_OTHER_FILES, folder, alike))
    return sorted(found, key=lambda entry: (*UNSUPPORTED, _OTHER_FILES).index(entry.format))


def _extension(name: str) -> str:
    rest, extension = os.path.splitext(name.lower())
    return os.path.splitext(rest)[1] + extension if extension == ".gz" else extension


def _formats_of(root: Path, folder: str, names: list[str], extension: str) -> list[Found]:
    formats = [format for format in UNSUPPORTED if extension in format.extensions]
    samples = spread(names, 8) if formats else []
    matching = defaultdict(list)
    for name in samples:
        head = _head(root / folder / name) if formats[0].mark else ""
        if format := next((format for format in formats if re.search(format.mark, head)), None):
            matching[format].append(name)
    unsampled = [name for name in names if name not in samples]  # they are taken to be like the sample
    return [Found(format, folder, seen + unsampled) for format, seen in matching.items()]


def _head(path: Path) -> str:
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES).decode("utf-8-sig", "replace")


def refuse_further_annotations(
    root: Path, found: list[Found], mask_folders: Collection[str], unmasked: Names, stems: set[str]
) -> None:
    """Annotations beside masks are harmless if they are of the same images, whose `stems` are given.

    `unmasked` has the pictures without a mask, by folder.
    """
    if not found:
        return
    leading_to_masks = {above for folder in mask_folders for above in folders_along(folder)}
    masked = stems | {stem.rpartition("_")[0] for stem in stems}  # slices are named after their volume
    unmasked_stems = {stem_of(name) for names in unmasked.values() for name in names}
    for format, folder, names in found:
        if not format.holds_masks:
            continue
        if names[0].lower().endswith(".txt"):  # rows of numbers may be anything, unless they are named for a picture
            names = [name for name in names if name.rpartition(".")[0] in unmasked_stems]
        elif format.per_image:
            names = [name for name in names if not _starts_with_stem(name, masked)]
        else:
            branch = next((above for above in folders_along(folder) if above not in leading_to_masks), None)
            if not (branch and any(other.startswith(branch) for other in unmasked)):  # else an export of its own
                names = [name for name in names[:8] if _names_any(root / folder / name, unmasked)]
        if names:
            further = 'To measure only the masks beside them, state those in an ltss.toml: masks = "FOLDER".'
            raise Found(format, folder, names).error(root, further)


def several_exports_error(root: Path, other: Path) -> InputError:
    return InputError(f"{root}: ltss does not read several exports in one folder, and {other} is of another. Name one.")


def refuse_other_exports(tree: Tree, documents: list[Path], mask_names: Names) -> None:
    """Beside COCO files that each have a folder to themselves, annotations in another folder are another export."""
    paths = [path.relative_to(tree.root).parts for path in documents]
    if any(len(parts) == 1 or place_of(parts[0] + "/").role for parts in paths):
        return
    exports = {parts[0] for parts in paths}

    def is_elsewhere(folder: str) -> bool:
        top = folder.partition("/")[0]
        return bool(top) and top not in exports and not place_of(top + "/").role

    if folder := next(filter(is_elsewhere, mask_names), None):
        raise several_exports_error(tree.root, tree.root / folder / mask_names[folder][0])
    for found in find_unsupported(tree):
        if found.format.holds_masks and is_elsewhere(found.folder):
            raise found.error(tree.root, "To measure only the COCO files beside them, pass --format coco-json.")


def _names_any(path: Path, pictures: Names) -> bool:
    """Whether an annotation file names one of a few of the pictures. A contest's sample submission annotates none."""
    samples = spread([name for names in pictures.values() for name in names], 4)
    if not samples or "submission" in path.name or path.suffix.lower() not in (".json", ".xml", ".csv"):
        return False
    text, escaped = path.read_bytes(), [re.escape(os.fsencode(name)) for name in samples]
    return any(re.search(rb"%b(?<![\w-]%b)" % (name, name), text) for name in escaped)


def _starts_with_stem(name: str, stems: set[str]) -> bool:
    return any(name[: separator.start()] in stems for separator in re.finditer(r"[._-]", name))
