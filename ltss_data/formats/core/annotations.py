"""Annotation files that a format has found, and whether they may be left out beside the masks of another."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from ltss_data.formats.core.layout import stem_of
from ltss_data.formats.core.looks import spread
from ltss_data.formats.core.names import Names, having
from ltss_data.support import sources
from ltss_data.support.errors import InputError
from ltss_data.support.tree import Tree, folders_along

_HEAD_BYTES = 65536
_EXPORT = "Export them as COCO JSON, or as one PNG of class ids for each image."


class AnnotationKind(NamedTuple):
    name: str
    extensions: tuple[str, ...]
    mark: str = ""  # a regular expression that the start of the file matches
    fix: str = _EXPORT
    per_image: bool = False
    holds_masks: bool = True  # whether it may add to masks that lie beside it
    labels_images: bool = True  # False for files that may hold anything
    format: str = ""  # the one that reads it

    def fits(self, path: Path) -> bool:
        return extension_of(path.name) in self.extensions and (not self.mark or bool(re.search(self.mark, _head(path))))


class Annotations(NamedTuple):
    kind: AnnotationKind
    folder: str
    names: list[str]

    def error(self, root: Path, further: str = "") -> InputError:
        path = root / self.folder / self.names[0]
        if self.kind.format:
            fix = f"Pass --format {self.kind.format} to read only those."
            return InputError(f"{path}: there are {self.kind.name} beside other labels. {fix} {further}".strip())
        return InputError(f"{path}: ltss does not read {self.kind.name}. {self.kind.fix} {further}".strip())


def find_annotations(tree: Tree, kinds: Sequence[AnnotationKind]) -> list[Annotations]:
    """In the order of the kinds. A few files of each type in a folder speak for the rest."""
    found = []
    endings = tuple(ending[ending.rfind(".") :] for kind in kinds for ending in kind.extensions)
    for folder, names in having(tree.files, endings).items():
        by_extension = defaultdict(list)
        for name in names:
            by_extension[extension_of(name)].append(name)
        for alike in by_extension.values():
            samples = spread(alike, 8)
            kind_of = {name: next((k for k in kinds if k.fits(tree.root / folder / name)), None) for name in samples}
            for kind in filter(None, dict.fromkeys(kind_of.values())):
                seen = [name for name in samples if kind_of[name] == kind]
                found.append(Annotations(kind, folder, seen + [name for name in alike if name not in kind_of]))
    return sorted(found, key=lambda entry: kinds.index(entry.kind))


def extension_of(name: str) -> str:
    rest, extension = os.path.splitext(name.lower())
    return os.path.splitext(rest)[1] + extension if extension == ".gz" else extension


def _head(path: Path) -> str:
    start = sources.read(path, _HEAD_BYTES) if sources.is_file(path) else b""
    return start.decode("utf-8-sig", "replace").replace("\r", "\n")


def refuse_further_annotations(
    root: Path, found: list[Annotations], mask_folders: Collection[str], unmasked: Names, stems: set[str]
) -> None:
    """Annotations beside masks are harmless if they are of the same images, whose `stems` are given.

    `unmasked` has the pictures without a mask, by folder.
    """
    if not found:
        return
    leading_to_masks = {above for folder in mask_folders for above in folders_along(folder)}
    masked = stems | {stem.rpartition("_")[0] for stem in stems}  # slices are named after their volume
    unmasked_stems = {stem_of(name) for names in unmasked.values() for name in names}
    for kind, folder, names in found:
        if not kind.holds_masks:
            continue
        if names[0].lower().endswith(".txt"):  # rows of numbers may be anything, unless they are named for a picture
            names = [name for name in names if name.rpartition(".")[0] in unmasked_stems]
        elif kind.per_image:
            names = [name for name in names if not _starts_with_stem(name, masked)]
        else:
            branch = next((above for above in folders_along(folder) if above not in leading_to_masks), None)
            if not (branch and any(other.startswith(branch) for other in unmasked)):  # else an export of its own
                names = [name for name in names[:8] if _names_any(root / folder / name, unmasked)]
        if names:
            further = 'To measure only the masks beside them, state those in an ltss.toml: masks = "FOLDER".'
            raise Annotations(kind, folder, names).error(root, further)


def several_exports_error(root: Path, other: Path) -> InputError:
    return InputError(
        f"{root} holds several exports, as {other} shows. They merge if each has a folder to itself, with its own "
        "classes and images. Otherwise name one."
    )


def _names_any(path: Path, pictures: Names) -> bool:
    """Whether an annotation file names one of a few of the pictures. A contest's sample submission annotates none."""
    samples = spread([name for names in pictures.values() for name in names], 4)
    if not samples or "submission" in path.name or path.suffix.lower() not in (".json", ".xml", ".csv"):
        return False
    text, escaped = sources.read(path), [re.escape(os.fsencode(name)) for name in samples]
    return any(re.search(rb"%b(?<![\w-]%b)" % (name, name), text) for name in escaped)


def _starts_with_stem(name: str, stems: set[str]) -> bool:
    return any(name[: separator.start()] in stems for separator in re.finditer(r"[._-]", name))
