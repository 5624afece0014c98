"""Labels without masks: a list of `id label label …` lines."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from ltss_data.formats.core.format import Claim, Evidence, Format
from ltss_data.formats.core.id_lists import ID_HEADINGS, SPLIT_HEADINGS
from ltss_data.formats.core.label_cells import labels_by_cell
from ltss_data.formats.core.layout import Labelled, Labels, folder_split, split_named
from ltss_data.formats.core.target import Target
from ltss_data.labels.classes import parse_number
from ltss_data.support.errors import InputError
from ltss_data.support.table import (
    DOCUMENT_EXTENSIONS,
    FILE_NAME,
    SAMPLE,
    Column,
    Schema,
    Table,
    find_table,
    split_rows,
    usual_separator,
)
from ltss_data.support.text import Line, heading, line_error
from ltss_data.support.totals import is_total

_LABEL = "(labels?|class|classes|category|categories|tags|target)"
_SCHEMA = Schema(
    {
        "image": ID_HEADINGS,
        "label": (f"{_LABEL}(ids?|names?|[0-9]+)?",),
        "split": SPLIT_HEADINGS,
        "other": (
            "k?fold|is(val|valid|train|test)|(group|patient|video|subject|sequence)(id)?|width|height|size|date|url|"
            "mask(s|path|file|name)?|rle|encodedpixels|caption|notes?|comments?",
        ),
    },
    lambda roles, cells: "image" in roles and cells > 1,
    open_ended="label",
)
_NO_LABELS = "A list of ids goes with `build-subset --from-list`."


class Entry(NamedTuple):
    line: int
    image: str
    labels: Sequence[str]
    split: str


class LabelList(Format):
    names = ("label-list",)
    strongest = Evidence.TRACE

    def recognise(self, target: Target) -> Claim | None:
        """A list has no mark of its own, so reading it refuses whatever else the file could be."""
        if target.is_folder:
            return None
        trusted = self in target.named or target.convention is not None
        return Claim(Evidence.TRACE, lambda: Labels(self.name, _read_label_list(target.path, target.lines, trusted)))


def _read_label_list(path: Path, lines: list[Line], trusted: bool) -> dict[str, Labelled]:
    """By split. `trusted` says that the user named the format, so the file need not prove what it is."""
    table = find_table(path, lines, _SCHEMA)
    if lines[0][1].lstrip().startswith(("{", "<")) or (not table and path.suffix.lower() in DOCUMENT_EXTENSIONS):
        raise InputError(f"{path}: this is no table. Name a dataset's folder, or a CSV headed 'image,label'.")
    entries = _headed_entries(table) if table else _bare_entries(path, lines)
    if is_total(entries[-1].image):
        entries.pop()
    labels_in = labels_by_cell(path, Counter(cell for entry in entries for cell in entry.labels))
    split_of = {cell: split_named(cell) for cell in {entry.split for entry in entries}}
    splits: dict[str, Labelled] = {}
    for line, image, cells, split_cell in entries:
        split = split_of[split_cell]
        if not image or split is None:
            raise line_error(path, line, f"it names no {'split, such as train or val' if image else 'image'}. Add one.")
        labels = splits.setdefault(split, {}).setdefault(image.replace("\\", "/"), [])
        for cell in cells:
            labels += labels_in[cell]

    labelled = {image: labels for images in splits.values() for image, labels in images.items() if labels}
    if not labelled:
        raise InputError(f"{path}: no line has a label after its id. {_NO_LABELS}")
    worded = {cell for cell, labels in labels_in.items() if any(parse_number(label) is None for label in labels)}
    _refuse_other_columns(path, entries, worded, len(labelled))
    if not (table or trusted):
        _refuse_unheaded_columns(path, entries, bool(worded))
    if trusted or (table and "label" in table.roles):
        return splits
    if worded and _may_be_classes(entries, worded):
        raise InputError(
            f"{path}: its lines could be 'value class' or 'image label'. "
            "A class file goes with --classes. For a label list, pass --format label-list."
        )
    if not worded and _may_be_counts(labelled):
        raise InputError(
            f"{path}: its lines could be 'class count' or 'image label'. "
            "Give it the header 'name,count' for counts, or pass --format label-list."
        )
    return splits


def _headed_entries(table: Table) -> list[Entry]:
    images = table.having("image")[0]
    splits = table.column("split")
    if splits is None or (splits.rank and not _are_splits(splits.cells)):  # a 'set' may be anything
        splits = next((column for column in table.having(None) if _are_splits(column.cells)), None)
    columns = _label_columns(table, [images, splits])
    separator = None if heading(columns[0].title) == "tags" else "\n"
    labels = ("\n".join(cells).split(separator) for cells in zip(*(column.cells for column in columns)))
    return list(map(Entry, table.lines, images.cells, labels, splits.cells if splits else ["train"] * len(table.lines)))


def _label_columns(table: Table, taken: list[Column | None]) -> list[Column]:
    columns = table.having("label")
    if not columns:
        others = [column for column in (*table.having(None), *table.having("image")) if column not in taken]
        if not others:
            raise table.error(table.line, f"no column holds labels. Add one headed 'label'. {_NO_LABELS}")
        if len(others) > 1:
            raise table.error(table.line, "no column is headed 'label' or 'count'. Rename the one to use.")
        return others
    if len({heading(column.title).rstrip("0123456789") for column in columns}) == 1:  # label1, label2
        return columns
    # A number and a name may say the same, but a class and its parent do not.
    combinations = set(zip(*(column.cells for column in columns)))
    if any(len(set(column.cells)) < len(combinations) for column in columns):
        titles = " and ".join(f"'{column.title}'" for column in columns)
        raise table.error(table.line, f"the columns {titles} give different labels. Keep one of them.")
    return [min(columns, key=lambda column: column.is_numeric)]


def _bare_entries(path: Path, lines: list[Line]) -> list[Entry]:
    # Tuples of text cost the garbage collector nothing, which tells in a list of a million lines.
    rows = [(line, tuple(cells)) for line, cells in split_rows(path, lines, usual_separator(lines)) if cells]
    if not rows:
        raise InputError(f"{path}: the file is empty.")
    splits = ["train"] * len(rows)
    for at in range(len(rows[0][1])):
        if _are_splits("".join(cells[at : at + 1]) for _, cells in rows):
            splits = [cells[at] for _, cells in rows]
            rows = [(line, cells[:at] + cells[at + 1 :] or ("",)) for line, cells in rows]
            break
    if all(len(cells) == 2 and FILE_NAME.fullmatch(cells[1]) and "." not in cells[0] for _, cells in rows):
        rows = [(line, cells[::-1]) for line, cells in rows]
    entries = [Entry(line, cells[0], cells[1:], split) for (line, cells), split in zip(rows, splits)]
    if _is_title(entries[0], entries[1:SAMPLE]):
        raise line_error(
            path,
            entries[0].line,
            f"'{entries[0].image}' is unlike the other images' names. "
            "A header must be like 'image,label' or 'name,count', and a title must start with '# '.",
        )
    return entries


def _is_title(first: Entry, later: list[Entry]) -> bool:
    """Or a header of unknown words."""
    if len(later) < 2 or FILE_NAME.fullmatch(first.image):
        return False
    if any(label in entry.labels for entry in later for label in first.labels):
        return False
    images = [entry.image for entry in later]
    if all(map(FILE_NAME.fullmatch, images)):
        return True
    if " " in first.image and not any(" " in image for image in images):
        return True
    return not re.search(r"\d", first.image) and all(re.search(r"\d", image) for image in images)


def _are_splits(cells: Iterable[str]) -> bool:
    """An image may be called train_1, but a split's name is a word."""
    return all(map(_is_split, cells))


@lru_cache(maxsize=16)
def _is_split(cell: str) -> bool:
    return cell.isalpha() and folder_split(cell) is not None


def _refuse_other_columns(path: Path, entries: list[Entry], worded: set[str], images: int) -> None:
    """What follows an image's name need not be labels."""
    with_words = [entry for entry in entries if not worded.isdisjoint(entry.labels)] if worded else []
    if with_words:
        line, label = with_words[0].line, next(cell for cell in with_words[0].labels if cell in worded)
        if 2 * len(with_words) < images:
            raise line_error(
                path,
                line,
                f"'{label}' is not a number, as the other labels are. "
                "A header must be like 'image,label' or 'name,count', and a title must start with '# '.",
            )
        if 2 * sum(FILE_NAME.fullmatch(cell) is not None for cell in worded) > len(worded):
            raise line_error(path, line, f"'{label}' is a file, and no label. Name the folder that holds the masks.")
        if all(re.fullmatch(r"[-+]?\d*\.\d+", cell) for cell in worded):
            raise line_error(path, line, f"'{label}' is no class number. Add a header such as 'image,label,score'.")
    width = len(entries[0].labels)
    are_flags = all(len(entry.labels) == width > 1 and set(entry.labels) <= {"0", "1", "-1"} for entry in entries)
    if are_flags and any(list(entry.labels) != ["0", "1"] for entry in entries):
        raise InputError(f"{path}: it has a column of 0 and 1 for each class. List each image's classes instead.")


def _refuse_unheaded_columns(path: Path, entries: list[Entry], are_words: bool) -> None:
    """An image's labels are drawn from one set. Columns that share no value are different things."""
    width = len(entries[0].labels)
    if width < 2 or len(entries) < (3 if are_words else SAMPLE) or any(len(entry.labels) != width for entry in entries):
        return
    columns = [set(column) for column in zip(*(entry.labels for entry in entries))]
    if sum(map(len, columns)) == len(set().union(*columns)):
        raise InputError(
            f"{path}: its {width} columns after the image share no value, so not all may be labels. "
            "Add a header such as 'image,label,note', or pass --format label-list if all are."
        )


def _may_be_classes(entries: list[Entry], worded: set[str]) -> bool:
    """A class file gives each number a name of its own."""
    return len(worded) >= len(entries) > 1 and all(entry.image.rstrip(":").isdigit() for entry in entries)


def _may_be_counts(labelled: Labelled) -> bool:
    """Class numbers repeat and lie close together, and images' names have an extension or digits."""
    if max(map(len, labelled.values())) > 1 or any(map(FILE_NAME.match, labelled)):
        return False
    numbers = {int(labels[0]) for labels in labelled.values()}
    wordy = 2 * sum(not re.search(r"[0-9]", image) for image in labelled) > len(labelled)
    return 2 * len(numbers) > len(labelled) or (wordy and max(numbers) > 2 * len(numbers))
