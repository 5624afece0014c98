"""Finding a class file, and making a class table of its rows."""

import re
from pathlib import Path

from ltss_data.labels.class_columns import SCHEMA, rows_of_columns
from ltss_data.labels.class_json import is_json, rows_of_json
from ltss_data.labels.class_lines import LABELME_VOID, rows_of_lines
from ltss_data.labels.class_rows import Row, counts_up
from ltss_data.labels.classes import IGNORE, ClassTable, colour_name
from ltss_data.support import sources
from ltss_data.support.errors import InputError, some
from ltss_data.support.files import read_text
from ltss_data.support.progress import log
from ltss_data.support.table import FILE_NAME, Table, find_table
from ltss_data.support.text import Line, heading, line_error, read_lines

FILE_NAMES = ("label_colors.txt", "labelmap.txt", "class_dict.csv", "classes.txt", "classes.csv", "_classes.csv")
OTHER_FILE_NAMES = (
    *("label_colours.txt", "label_class_dict.csv", "class_dict_seg.csv", "label_map.txt"),
    *("class_names.txt", "class-names.txt", "classnames.txt", "class_names.csv", "label_names.txt", "class_list.txt"),
    *("class_map.csv", "classes.tsv", "classes.names", "classes.json", "class_names.json", "id2label.json"),
)
VOID_NAMES = {"void", "ignore", "ignored", "unlabelled", "unlabeled"}


def find_class_file(folders: list[Path], has_classes: bool = False) -> Path | None:
    """The class file of the first folder that has one. One with colours is preferred, as it serves any mask.

    A labels.txt comes last. It may list images, and it does not count where the format `has_classes` of its own:
    the one that comes with COCO-Stuff is one off from its masks.
    """
    found = _files_named(FILE_NAMES, folders)
    found = found or [path for path in _files_named(OTHER_FILE_NAMES, folders) if not _lists_tools(path)]
    if not (found or has_classes):
        found = [path for path in _files_named(("labels.txt",), folders) if not _lists_images(path)]
    for other in found[1:]:  # one for each split
        if len(other.parts) == len(found[0].parts) and read_class_table(other) != read_class_table(found[0]):
            raise InputError(f"{found[0]} and {other} differ. Give all splits the same class ids, in one table.")
    return found[0] if found else None


def _files_named(wanted: tuple[str, ...], folders: list[Path]) -> list[Path]:
    found = []
    for folder in folders:
        names = {entry.name.lower(): entry.name for entry in sources.entries(folder) if entry.name.lower() in wanted}
        found += [Path(folder, names[name]) for name in wanted if name in names][:1]
    return found


def _lists_tools(path: Path) -> bool:
    """Supervisely's classes.json gives each class a shape and a colour to draw with, which the masks need not have."""
    return bool(re.search(r'"shape"\s*:', read_text(path)))


def _lists_images(path: Path) -> bool:
    return any(FILE_NAME.match(re.sub(r"[,;|\"]", " ", line)) for line in read_text(path).splitlines())


def read_class_table(path: str | Path) -> ClassTable:
    path = Path(path)
    lines = read_lines(path)
    if is_json(path, lines):
        return build_table(path, rows_of_json(path, lines))
    table = find_table(path, lines, SCHEMA)
    if table is None or _is_yaml_key(table, lines):
        return build_table(path, rows_of_lines(path, lines))
    if len(table.titles) > 1:
        return build_table(path, rows_of_columns(table))
    log.info(f"{path.name}: '{table.titles[0]}' on line {table.line} is a heading, and no class.")
    return build_table(path, rows_of_lines(path, table.body))


def _is_yaml_key(table: Table, lines: list[Line]) -> bool:
    """The keys above 'names:' are no title, and may change what its numbers mean."""
    keys = [text for line, text in lines if line <= table.line and re.match(r"\s*[a-z_]+:", text)]
    return table.titles[-1].endswith(":") and len(keys) > 1


def build_table(path: Path, rows: list[Row]) -> ClassTable:
    """Rows without a number stand for their train id or their position. Classes are ordered by train id or number."""
    numbered = [row._replace(number=_number_of(row, position)) for position, row in enumerate(rows)]
    classes, key_of_row = _gather_classes(rows, numbered)
    if not classes:
        raise InputError(f"{path}: it names no class. List one class a line.")
    ignored = [f"'{row.name}'" for row in numbered if row not in key_of_row]
    if ignored:
        log.info(f"{path.name}: ignoring {some(ignored)}.")

    train_ids = {key: train_id for train_id, key in enumerate(sorted(classes))}
    numbers: dict[int, int] = {}
    colours: dict[int, int] = {}
    for row in numbered:
        train_id = train_ids[key_of_row[row]] if row in key_of_row else IGNORE
        for mapping, value, show in ((numbers, row.number, str), (colours, row.colour, colour_name)):
            if value is None:
                continue
            is_renamed = train_id != IGNORE and value in mapping and classes[key_of_row[row]] != row.name
            if mapping.setdefault(value, train_id) != train_id or is_renamed:
                raise line_error(path, row.line, f"{show(value)} is given twice. Keep one row for it.")
    if len(classes) < len(key_of_row) and all(row.number is None and row.train_id is None for row in rows):
        numbers = {}  # a mask's numbers could count the rows or the classes
    descriptions = {row.name: row.description for row in key_of_row if row.description}
    return ClassTable([classes[key] for key in train_ids], numbers, colours, descriptions=descriptions)


def _number_of(row: Row, position: int) -> int:
    if row.number is not None:
        return row.number
    return position if row.train_id is None else row.train_id


def _gather_classes(rows: list[Row], numbered: list[Row]) -> tuple[dict[int, str], dict[Row, int]]:
    """Each class's name by the key that orders it, and the key of each numbered row that is not void.

    Rows that give one name several values or colours are one class, unless the values count the classes: ImageNet has
    two called 'crane'.
    """
    counts_classes = counts_up([row.number for row in rows if row.number is not None and not _is_void(row, len(rows))])
    classes: dict[int, str] = {}
    key_of_name: dict[str, int] = {}
    key_of_row: dict[Row, int] = {}
    for stated, row in sorted(zip(rows, numbered), key=lambda pair: pair[1].number or 0):
        if _is_void(row, len(rows)):
            continue
        key = row.train_id if row.train_id is not None else row.number or 0
        may_share_class = stated.colour is not None or (stated.number is not None and not counts_classes)
        if row.train_id is None and may_share_class:
            key = key_of_name.setdefault(row.name, key)
        classes.setdefault(key, row.name)
        key_of_row[row] = key
    return classes, key_of_row


def _is_void(row: Row, rows: int) -> bool:
    if row.name == LABELME_VOID:
        return True
    if heading(row.name) in VOID_NAMES and (row.colour is not None or row.number in (-1, 255, 65535)):
        return True
    # Tables such as Cityscapes' mark ignored rows with train id 255 or -1.
    return row.train_id == -1 or (row.train_id == 255 and rows < 256)
