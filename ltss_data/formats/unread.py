"""Formats that ltss does not read. They are recognised so that nothing else is read in their place."""

import os
import re
from collections import defaultdict
from pathlib import Path

from ltss_data.formats.core.annotations import AnnotationKind, Annotations
from ltss_data.formats.core.format import Claim, Evidence, Format
from ltss_data.formats.core.layout import PICTURE_EXTENSIONS
from ltss_data.formats.core.looks import spread
from ltss_data.formats.core.names import lacking
from ltss_data.formats.core.places import place_of
from ltss_data.formats.core.target import Target
from ltss_data.support import sources
from ltss_data.support.errors import InputError
from ltss_data.support.tree import Tree

_SAVE = "Save each image's mask as a PNG of class ids."
_HEAD_BYTES = 65536

_ARCHIVES = AnnotationKind(
    "archives",
    (".zip", ".tar", ".tar.gz", ".tgz", ".7z", ".rar"),
    fix="Unpack them.",
    holds_masks=False,
    labels_images=False,
)
_KINDS = (
    AnnotationKind(
        "Ultralytics (YOLO) labels", (".txt",), r"\A\s*[0-9]+([ \t]+-?[01]\.[0-9e-]+|[ \t]+[01]\b){4}", per_image=True
    ),
    AnnotationKind("Ultralytics (YOLO) labels", (".yaml", ".yml"), r"(?ms)\A(?=.*^(names|nc) *:)(?=.*^(train|val) *:)"),
    AnnotationKind("LabelMe annotations", (".json",), r'"shapes"\s*:\s*\[', per_image=True),
    AnnotationKind("Supervisely annotations", (".json",), r'(?s)\A(?=.*"objects"\s*:)(?=.*"size"\s*:)', per_image=True),
    AnnotationKind("Supervisely annotations", (".json",), r'(?s)\A(?=.*"classes"\s*:)(?=.*"shape"\s*:)'),
    AnnotationKind("Label Studio tasks", (".json",), r'"from_name"\s*:|"(polygon|brush)labels"\s*:'),
    AnnotationKind("CVAT XML annotations", (".xml",), r"<annotations>"),
    AnnotationKind("LabelMe XML annotations", (".xml",), r"(?s)\A(?=.*<annotation>)(?=.*<pt>)", per_image=True),
    AnnotationKind("Pascal VOC XML boxes", (".xml",), r"<annotation[ >]", per_image=True, holds_masks=False),
    AnnotationKind(
        "run-length CSV masks", (".csv",), r"(?i)\A.*(encoded_?pixels|\brle|_rle)|,\"?([0-9]+ [0-9]+ ){2}", _SAVE
    ),
    AnnotationKind(
        "NIfTI volumes", (".nii", ".nii.gz"), fix="Save each slice's mask as a PNG of class ids.", per_image=True
    ),
    AnnotationKind("Hugging Face Parquet files", (".parquet", ".arrow"), fix=_SAVE),
    _ARCHIVES,
)
# Whether these are masks shows only by where they lie, or by their names.
_OTHER_FILES = AnnotationKind(
    "masks of this file type",
    (".npy", ".npz", ".mat", ".h5", ".nrrd", ".mha", ".exr", ".jp2", ".tga", ".psd", ".xcf", ".webp", ".ppm", ".pgm"),
    fix=_SAVE,
    per_image=True,
)


class Unread(Format):
    strongest = Evidence.EXTENSION

    def recognise(self, target: Target) -> Claim | None:
        path = target.path
        if target.is_folder:
            found = target.annotations_of(self)
            return Claim.refusing(Evidence.TRACE, found[0].error(path)) if found else None
        if path.name.lower().endswith(PICTURE_EXTENSIONS):
            problem = "is one image. Name the folder that holds the masks."
        elif path.suffix.lower() in (".zip", ".tar", ".gz", ".tgz", ".xlsx", ".xls"):
            problem = "cannot be read as it is. Unpack an archive, and save a spreadsheet as CSV."
        else:
            return None
        return Claim.refusing(Evidence.EXTENSION, InputError(f"{path} {problem}"))

    def annotations(self, target: Target) -> list[Annotations]:
        return _find_annotations(target.tree)


def _find_annotations(tree: Tree) -> list[Annotations]:
    """In the order of _KINDS. A few files of each type in a folder speak for the rest."""
    found = []
    for folder, names in tree.files.items():
        in_mask_folder = place_of(folder).role == "masks"
        images = tuple(set(PICTURE_EXTENSIONS).difference(_OTHER_FILES.extensions if in_mask_folder else ()))
        by_extension = defaultdict(list)
        for name in lacking(names, images):
            by_extension[_extension(name)].append(name)
        for extension, alike in by_extension.items():
            found += _kinds_of(tree.root, folder, alike, extension)
            if in_mask_folder and extension in _OTHER_FILES.extensions:
                found.append(Annotations(_OTHER_FILES, folder, alike))
    return sorted(found, key=lambda entry: (*_KINDS, _OTHER_FILES).index(entry.kind))


def _extension(name: str) -> str:
    rest, extension = os.path.splitext(name.lower())
    return os.path.splitext(rest)[1] + extension if extension == ".gz" else extension


def _kinds_of(root: Path, folder: str, names: list[str], extension: str) -> list[Annotations]:
    kinds = [kind for kind in _KINDS if extension in kind.extensions]
    samples = spread(names, 8) if kinds else []
    matching = defaultdict(list)
    for name in samples:
        head = _head(root / folder / name) if kinds[0].mark else ""
        if kind := next((kind for kind in kinds if re.search(kind.mark, head)), None):
            matching[kind].append(name)
    unsampled = [name for name in names if name not in samples]  # they are taken to be like the sample
    return [Annotations(kind, folder, seen + unsampled) for kind, seen in matching.items()]


def _head(path: Path) -> str:
    return sources.read(path, _HEAD_BYTES).decode("utf-8-sig", "replace") if sources.is_file(path) else ""
