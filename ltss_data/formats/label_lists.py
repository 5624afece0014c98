"""Labels without masks: a list of `id label label …` lines, or a folder per class."""

import re
from pathlib import Path

import numpy as np

from ltss_data.class_files import NAME_HEADINGS
from ltss_data.classes import IGNORE, ClassTable, parse_number
from ltss_data.counts import ClassCounts
from ltss_data.errors import InputError
from ltss_data.formats.id_lists import ID_HEADINGS
from ltss_data.formats.layout import PICTURE_EXTENSIONS, folder_split, image_ids, stem_of
from ltss_data.text import HEADER_SEARCH, SEPARATORS, Line, heading, split_cells

Labelled = dict[str, list[str]]  # an image's path or id → its labels
_FILE_NAME = re.compile(rf"(.+?(?:{'|'.join(map(re.escape, PICTURE_EXTENSIONS))}))(?=\s|$)", re.IGNORECASE)


def read_label_list(path: Path, lines: list[Line], trusted: bool) -> Labelled:
    """`trusted` says that the user named the format, so the file need not prove to be no count table."""
    headed = False
    for position, (_, line) in enumerate(lines[:HEADER_SEARCH]):
        cells = [heading(cell) for cell in re.split(r"[\t,;|]" if re.search(r"[\t,;|]", line) else " +", line.strip())]
        if (
            len(cells) > 1
            and cells[0] in ID_HEADINGS
            and cells[1].rstrip("0123456789").removesuffix("id") in (*NAME_HEADINGS, "tags", "target")
        ):
            lines, headed = lines[position + 1 :], True
            break
    sample = [line for _, line in lines[:200]]
    separator = next((mark for mark in SEPARATORS if 2 * sum(mark in line for line in sample) > len(sample)), " ")
    labelled: Labelled = {}
    named_labels = {}  # line → a label on it that is not a number
    for number, line in lines:
        spaced_name = _FILE_NAME.match(line.strip()) if separator == " " and '"' not in line else None
        image, *labels = (
            [spaced_name[1], *line.strip()[spaced_name.end() :].split()]
            if spaced_name
            else split_cells(line, separator)
        )
        if not "".join(labels).isdigit():
            parts = re.split(r"[\s,;|]+", " ".join(labels).strip("[] "))
            numbers = [parse_number(part) for part in parts if part]
            labels = list(map(str, numbers)) if None not in numbers else list(filter(None, labels))
            if None in numbers:
                named_labels[number] = labels[0]
        labelled.setdefault(image.replace("\\", "/"), []).extend(filter(None, labels))

    with_labels = [labels for labels in labelled.values() if labels]
    if not with_labels:
        raise InputError(
            f"{path}: no line has a label after its id. A list of ids goes with `build-subset --from-list`."
        )
    if named_labels and 2 * len(named_labels) < len(with_labels):
        number, label = next(iter(named_labels.items()))
        raise InputError(
            f"{path}, line {number}: '{label}' is not a number, as the other labels are. Start a title with '# '."
        )
    one_each = max(map(len, with_labels)) == 1 and not named_labels and not any(map(_FILE_NAME.match, labelled))
    if one_each and not (headed or trusted) and 2 * len({labels[0] for labels in with_labels}) > len(with_labels):
        raise InputError(
            f"{path}: its lines could be 'class count' or 'image label'. "
            "Add the header 'name,count' for counts, or pass --format label-list."
        )
    return labelled


def class_folders(tree: dict[str, list[str]]) -> dict[str, Labelled]:
    """By split; empty unless every picture lies in a class's folder."""
    pictures = {
        folder: found
        for folder, names in tree.items()
        if (found := [n for n in names if n.lower().endswith(PICTURE_EXTENSIONS)])
    }
    has_splits = all(folder_split(folder.partition("/")[0]) for folder in pictures)
    splits: dict[str, Labelled] = {}
    for folder, names in pictures.items():
        split, _, rest = folder.partition("/") if has_splits else ("train", "", folder)
        if not rest and folder_split(split) == "train":
            return {}
        if rest:  # a val or test folder may be flat, and then has no labels
            splits.setdefault(str(folder_split(split)), {}).update(
                {rest + name: [rest.partition("/")[0]] for name in names}
            )
    return splits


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
