"""Labels without masks: a list of `id label label …` lines."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ltss_data.classes import IGNORE, ClassTable, parse_number
from ltss_data.counts import ClassCounts
from ltss_data.errors import InputError
from ltss_data.formats.id_lists import ID_HEADINGS
from ltss_data.formats.layout import PICTURE_EXTENSIONS, image_ids, split_named, stem_of
from ltss_data.text import HEADER_SEARCH, SEPARATORS, Line, heading, split_cells

Labelled = dict[str, list[str]]  # an image's path or id → its labels
_LABEL_HEADING = re.compile(r"(labels?|class|classes|category|categories|tags|target)(ids?|names?|[0-9]+)?")
_FILE_NAME = re.compile(rf"(.+?(?:{'|'.join(map(re.escape, PICTURE_EXTENSIONS))}))(?=\s|$)", re.IGNORECASE)


def read_label_list(path: Path, lines: list[Line], trusted: bool) -> dict[str, Labelled]:
    """By split. `trusted` says that the user named the format, so the file need not prove to be no count table."""
    header = _find_header(path, lines)
    lines = lines[header.position + 1 :] if header else lines
    sample = [line for _, line in lines[:200]]
    usual = (mark for mark in SEPARATORS if 2 * sum(mark in line for line in sample) > len(sample))
    separator = header.separator if header else next(usual, " ")
    splits: dict[str, Labelled] = {}
    named_labels = {}  # line → a label on it that is not a number
    for number, line in lines:
        spaced_name = _FILE_NAME.match(line.strip()) if separator == " " and '"' not in line else None
        cells = (
            [spaced_name[1], *line.strip()[spaced_name.end() :].split()]
            if spaced_name
            else split_cells(line, separator)
        )
        image, labels, split = header.read(cells) if header else (cells[0], cells[1:], "train")
        if not image or split is None:
            raise InputError(
                f"{path}, line {number}: it names no {'split, such as train or val' if image else 'image'}. "
                "Complete it."
            )
        if not "".join(labels).isdigit():
            numbers = [parse_number(part) for part in re.split(r"[\s,;|]+", " ".join(labels).strip("[] ")) if part]
            labels = list(filter(None, labels)) if None in numbers else list(map(str, numbers))
            if None in numbers:
                named_labels[number] = labels[0]
        splits.setdefault(split, {}).setdefault(image.replace("\\", "/"), []).extend(filter(None, labels))

    labelled = {image: labels for own in splits.values() for image, labels in own.items() if labels}
    if not labelled:
        raise InputError(
            f"{path}: no line has a label after its id. A list of ids goes with `build-subset --from-list`."
        )
    if named_labels and 2 * len(named_labels) < len(labelled):
        number, label = next(iter(named_labels.items()))
        raise InputError(
            f"{path}, line {number}: '{label}' is not a number, as the other labels are. "
            "A header must be like 'image,label' or 'name,count', and a title must start with '# '."
        )
    if not (trusted or named_labels or (header and header.names_labels)) and _may_be_counts(labelled):
        raise InputError(
            f"{path}: its lines could be 'class count' or 'image label'. "
            "Give it the header 'name,count' for counts, or pass --format label-list."
        )
    return splits


class Header(NamedTuple):
    position: int
    separator: str
    headings: list[str]
    image: int
    labels: list[int]
    names_labels: bool

    def read(self, cells: list[str]) -> tuple[str, list[str], str | None]:
        """A row's image, labels and split. Cells past the last heading are more labels, if that is the labels'."""
        width = len(self.headings)
        cells = cells + [""] * (width - len(cells))
        labels = [cells[column] for column in self.labels] + cells[width:] * (self.labels[-1] == width - 1)
        if self.headings[self.labels[0]] == "tags":
            labels = " ".join(labels).split()
        split = split_named(cells[self.headings.index("split")]) if "split" in self.headings else "train"
        return cells[self.image], labels, split


def _find_header(path: Path, lines: list[Line]) -> Header | None:
    for position, (number, line) in enumerate(lines[:HEADER_SEARCH]):
        separator = next((mark for mark in SEPARATORS if mark in line.strip()), " ")
        headings = [heading(cell) for cell in split_cells(line, separator)]
        images = [headings.index(name) for name in ID_HEADINGS if name in headings]
        labels = [column for column, name in enumerate(headings) if _LABEL_HEADING.fullmatch(name)]
        if not images or len(headings) < 2 or (separator == " " and (images[0] or not labels)):
            continue
        if not labels and len(headings) > 2:
            raise InputError(f"{path}, line {number}: no column is headed 'label' or 'count'. Rename the one to use.")
        return Header(position, separator, headings, images[0], labels or [1 - images[0]], bool(labels))
    return None


def _may_be_counts(labelled: Labelled) -> bool:
    """Class numbers repeat and lie close together, and images' names have an extension or digits."""
    if max(map(len, labelled.values())) > 1 or any(map(_FILE_NAME.match, labelled)):
        return False
    numbers = {int(labels[0]) for labels in labelled.values()}
    wordy = 2 * sum(not re.search(r"[0-9]", image) for image in labelled) > len(labelled)
    return 2 * len(numbers) > len(labelled) or (wordy and max(numbers) > 2 * len(numbers))


def found_classes(labelled: list[Labelled]) -> ClassTable:
    labels = {label for split in labelled for labels in split.values() for label in labels}
    numbers = {label: parse_number(label) for label in labels}
    if None in numbers.values():
        return ClassTable(sorted(labels))
    ordered = sorted({number for number in numbers.values() if number is not None})
    return ClassTable(list(map(str, ordered)), {number: train_id for train_id, number in enumerate(ordered)})


def count_labels(path: Path, labelled: Labelled, classes: ClassTable, all_names: list[str]) -> ClassCounts:
    """A label is a class's number or name. `all_names` includes the classes that are ignored."""
    by_name = dict.fromkeys(all_names, IGNORE) | {name: train_id for train_id, name in enumerate(classes.names)}
    train_ids = {}
    for label in {label for labels in labelled.values() for label in labels}:
        train_ids[label] = classes.numbers.get(parse_number(label), by_name.get(label))  # type: ignore[arg-type]
        if train_ids[label] is None:
            image = next(image for image, labels in labelled.items() if label in labels)
            raise InputError(
                f"{path}: the label '{label}' of {image} is not in the class table. Add it, or pass --ignore {label}."
            )
    folders = [image[: image.rfind("/") + 1] for image in labelled]
    stems = [stem_of(image[len(folder) :]) for image, folder in zip(labelled, folders)]
    by_id = dict(sorted(zip(image_ids(folders, stems, list(labelled)), labelled.values())))
    rows = np.repeat(np.arange(len(by_id)), [len(labels) for labels in by_id.values()])
    entries = np.array([train_ids[label] for labels in by_id.values() for label in labels], int)
    return ClassCounts.from_entries(list(by_id), classes.names, rows[entries >= 0], entries[entries >= 0])
