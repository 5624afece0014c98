"""What a format finds in a dataset's folder, and the naming rules that all formats share."""

import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path

import numpy as np

from ltss_data.labels.classes import IGNORE, ClassTable, parse_number
from ltss_data.masks.nifti import is_volume
from ltss_data.masks.pictures import PictureFile
from ltss_data.masks.read import MaskFile
from ltss_data.support.errors import InputError, some

SPLITS = ("train", "val", "test")
MASK_EXTENSIONS = (".png", ".tif", ".tiff", ".bmp", ".gif")
JPEG_EXTENSIONS = (".jpg", ".jpeg")
PICTURE_EXTENSIONS = (*JPEG_EXTENSIONS, *MASK_EXTENSIONS, ".webp", ".ppm", ".pgm")
_SPLIT_NAMES = "(train|training)|(val|valid|validate|validation|eval|evaluation)|(test|testing)"
_SPLIT_WORD = re.compile(rf"(?:{_SPLIT_NAMES})[0-9]*")
_SPLIT_FILLERS = ("set", "sets", "split", "data", "dataset", "dir", "folder")
_JOINED_WORDS = "|".join([*_SPLIT_FILLERS, "images?", "imgs?", "masks?", "labels?", "gt"])
_JOINED_SPLIT = re.compile(rf"(?<![a-z])({_SPLIT_NAMES})(?=(?:{_JOINED_WORDS})(?![a-z]))")  # as in "trainingset"
_ENCODING_ENDINGS = {
    "prepared": re.compile(r"train_?ids?\.[a-z]+$", re.IGNORECASE),
    "raw": re.compile(r"label_?ids?\.[a-z]+$", re.IGNORECASE),
}

Labelled = dict[str, list[str]]  # an image's path or id → its labels


@dataclass(frozen=True)
class Listing:
    """The files of one split, by image id."""

    masks: dict[str, MaskFile]  # sorted by id
    pictures: Callable[[], dict[str, PictureFile]]  # listed on demand, as statistics need none
    instances: dict[str, list[int]] | None = None  # the stored value of each annotation
    stated: dict[str, str] | None = None  # the path that an annotation file gives, less its extension

    def stated_paths(self) -> dict[str, str]:
        return {image_id: self.stated[image_id] if self.stated else image_id for image_id in self.masks}


@dataclass(frozen=True)
class Convention:
    """A published dataset's classes and decoding, which hold wherever its masks lie."""

    format: str
    encodings: dict[str, ClassTable]  # "raw" has the download's values, and "prepared" has train ids
    download: ClassTable  # by the values in the download
    reader: type[MaskFile] = MaskFile
    usual_encoding: str | None = None  # taken when the values fit both; None: ask
    folder_encoding: str | None = None  # the one that the name of the masks' folder states
    spare_voids: dict[str, int] = field(default_factory=dict)  # by encoding, a further value that means void
    has_subfolders: bool = False  # below each split's folder, which other tools take as part of an image's name

    def stated_encoding(self, masks: Collection[MaskFile]) -> str | None:
        """The one that the names of the files or of their folder state. No guess from the values may overrule it."""
        for encoding, ending in _ENCODING_ENDINGS.items():
            if masks and all(ending.search(os.path.basename(mask.path)) for mask in masks):
                return encoding
        return self.folder_encoding


@dataclass(frozen=True)
class Labels:
    """A dataset that has each image's classes, and no masks."""

    format: str
    splits: dict[str, Labelled]


@dataclass(frozen=True)
class Layout:
    """A dataset that has masks, or boxes."""

    format: str
    splits: dict[str, Callable[[], Listing]]
    encodings: dict[str, ClassTable] = field(default_factory=dict)  # the class tables that the values may follow
    class_folders: list[Path] = field(default_factory=list)  # where a class file may lie
    instance_values: np.ndarray | None = None  # the stored values that the instance level counts over
    ignore: tuple[str, ...] = ()
    ignored_already: Collection[str] = ()  # of the values that the user ignores, those that its masks have applied
    category_values: dict[int, int] | None = None  # a JSON file's category id → the stored value
    convention: Convention | None = None
    only_boxes: bool = False  # its listings have instances, and no masks
    reads: Callable[[str], bool] = lambda path: False  # whether a file, or a "folder/", is read besides the masks

    def following(self, convention: Convention | None) -> "Layout":
        if convention is None:
            return self
        return replace(
            self, format=convention.format, encodings=convention.encodings, convention=convention, class_folders=[]
        )

    def adopting(self, table: ClassTable, origin: object) -> ClassTable:
        """A user's table. A JSON file names its own classes, so there the table is matched to them by name."""
        if self.category_values is None:
            return table
        categories = self.encodings["declared"].names
        if categories[0] == "background" and "background" not in map(str.casefold, table.names):
            pairs = [(left + 1, right + 1) for left, right in table.flip_pairs]
            table = ClassTable(["background", *table.names], flip_pairs=pairs, descriptions=table.descriptions)
        last_to_first = list(enumerate(table.names))[::-1]  # so that the first of equal names stays
        exact = {name: train_id for train_id, name in last_to_first}
        caseless = {name.casefold(): train_id for train_id, name in last_to_first}
        if missing := [name for name in categories if name.casefold() not in caseless]:
            raise InputError(
                f"{origin} lacks the annotations' categories {some(missing)}. Add them; --ignore leaves a class out."
            )
        train_ids = [exact.get(name, caseless[name.casefold()]) for name in categories]
        return ClassTable(table.names, dict(enumerate(train_ids)), {}, table.flip_pairs, table.descriptions)

    def raw_table(self, classes: ClassTable) -> ClassTable:
        """`classes` by the ids that the dataset's makers gave them."""
        if self.category_values:
            train_ids = {raw: classes.numbers.get(value, IGNORE) for raw, value in self.category_values.items()}
            return ClassTable(classes.names, train_ids)
        if self.convention and self.convention.download.names == classes.names:
            return ClassTable(classes.names, self.convention.download.numbers, classes.colours)
        return classes

    def stored_value(self, text: str) -> str:
        """A number that the user gives for a JSON file is a category id."""
        if self.category_values is None or (number := parse_number(text)) is None:
            return text
        if number not in self.category_values:
            raise InputError(f"--ignore {text}: no category has that id. Give a category's id or name.")
        return str(self.category_values[number])


def words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower().replace("annot", " annot")
    return re.findall(r"[a-z0-9]+", _JOINED_SPLIT.sub(r"\1 ", spaced))


def split_named(name: str) -> str | None:
    """The split that a folder's or file's name states."""
    found = {
        SPLITS[match.lastindex - 1] for match in map(_SPLIT_WORD.fullmatch, words(name)) if match and match.lastindex
    }
    return found.pop() if len(found) == 1 else None


def split_along(path: Path) -> str | None:
    """The split that a relative path states: in the file's name, or else in the nearest folder's that has one."""
    return next(filter(None, map(split_named, path.parts[::-1])), None)


def folder_split(name: str, other_words: Collection[str] = ()) -> str | None:
    """As `split_named`, for a name that says nothing else: "train_station" is no split."""
    fillers = (*_SPLIT_FILLERS, *other_words)
    said = [word for word in words(name) if word.rstrip("0123456789") not in (*fillers, "")]
    return split_named(name) if all(map(split_named, said)) else None


def stem_of(name: str) -> str:
    if name.lower().endswith(PICTURE_EXTENSIONS):
        return name.rpartition(".")[0]
    return name[: name.lower().rindex(".nii")] if is_volume(name) else name


def image_ids(folders: Iterable[str], stems: list[str], paths: list[str]) -> list[str]:
    """An id is the stem, with its folder ("" or "a/b/") where stems repeat."""
    try:
        "".join(stems).encode()
    except UnicodeEncodeError as error:
        path = next(path for path in paths if path != path.encode(errors="replace").decode())
        raise InputError(f"{path!r}: the file's name is not UTF-8. Rename it.") from error
    if len(set(stems)) == len(stems):
        return stems
    uses = Counter(stems)
    ids = [stem if uses[stem] == 1 else folder + stem for folder, stem in zip(folders, stems)]
    path_of: dict[str, str] = {}
    for image_id, path in zip(ids, paths):
        if path_of.setdefault(image_id, path) != path:
            raise InputError(f"{path_of[image_id]} and {path} both stand for image '{image_id}'. Remove one.")
    return ids


@dataclass(frozen=True)
class Files:
    """Files with the folder and stem that pair them, in columns, as there may be millions."""

    folders: list[str] = field(default_factory=list)
    stems: list[str] = field(default_factory=list)
    paths: list[str] = field(default_factory=list)

    def add(self, directory: str, folder: str, names: list[str], stems: list[str]) -> None:
        self.folders.extend([folder] * len(names))
        self.stems.extend(stems)
        self.paths.extend([directory + name for name in names])

    def without(self, paths: set[str]) -> "Files":
        kept = [path not in paths for path in self.paths]
        return Files(*(list(compress(column, kept)) for column in (self.folders, self.stems, self.paths)))

    def as_masks(self, reader: Callable[[str], MaskFile] = MaskFile) -> dict[str, MaskFile]:
        paths = dict(zip(image_ids(self.folders, self.stems, self.paths), self.paths))
        return {image_id: reader(paths[image_id]) for image_id in sorted(paths)}

    def as_pictures(
        self, masks: dict[str, MaskFile], reader: Callable[[str], PictureFile] = PictureFile
    ) -> dict[str, PictureFile]:
        """Keyed like `masks`. Pictures that have no mask are included, for `ltss check`."""
        ids = image_ids(self.folders, self.stems, self.paths)
        pictures = {}
        mask_folders = {image_id: os.path.dirname(mask.path) + "/" for image_id, mask in masks.items()}
        for image_id, folder, stem, path in zip(ids, self.folders, self.stems, self.paths):
            if folder + stem in masks:
                image_id = folder + stem
            elif image_id != stem and mask_folders.get(stem, "").endswith("/" + folder):
                image_id = stem  # the stem repeats among the pictures only
            pictures[image_id] = reader(path)
        return pictures
