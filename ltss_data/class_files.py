"""Reading class lists and colour tables."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from ltss_data.classes import IGNORE, ClassTable, colour_name, parse_colour, parse_number
from ltss_data.errors import InputError, some
from ltss_data.files import read_text
from ltss_data.progress import log
from ltss_data.text import HEADER_SEARCH, Line, Table, find_table, heading, read_lines, split_cells

FILE_NAMES = ("label_colors.txt", "labelmap.txt", "class_dict.csv", "classes.txt", "classes.csv", "_classes.csv")
VOID_NAMES = {"void", "ignore", "ignored", "unlabelled", "unlabeled"}
_SURE_HEADINGS = ("name", "names", "classname", "classnames", "labelname", "categoryname", "class", "classes")
NAME_HEADINGS = (*_SURE_HEADINGS, "label", "labels", "category", "categories")
_COLUMNS = {
    "name": NAME_HEADINGS,
    "number": (
        "rawid",
        "pixelvalue",
        "value",
        "id",
        "classid",
        "labelid",
        "categoryid",
        "idx",
        "index",
        "class",
        "label",
    ),
    "train_id": ("trainid",),
    "red": ("r", "red"),
    "green": ("g", "green"),
    "blue": ("b", "blue"),
    "colour": ("colour", "color", "rgb", "hex", "colorrgb", "colourrgb", "hexcolor", "rgbvalues"),
}

# The forms of a row in a file without a header.
_GAP, _MARK = r"[\s,;|:=]+", r"\s*[\t,;|:=]\s*"
_NAME, _NUMBER = r"(?P<name>.+?)", r"(?P<number>-?[0-9]+)"
_COLOUR = r"\"?(?P<colour>#[0-9a-fA-F]{6}|[(\[]?[0-9]{1,3}[\s,;]+[0-9]{1,3}[\s,;]+[0-9]{1,3}[)\]]?)\"?"
_ROW_FORMS = (
    _NUMBER + _GAP + _COLOUR + _GAP + _NAME,
    _COLOUR + _GAP + _NAME,
    _NUMBER + _GAP + _NAME + _GAP + _COLOUR,
    _NAME + _GAP + _COLOUR + "(:.*)?",  # with CVAT's parts and actions
    _NUMBER + _GAP + _NAME,
    _NAME + _MARK + _NUMBER,
)
_TITLE = re.compile(r"\b(classes|labels|categories|class (names|list))\b|:$", re.IGNORECASE)


class Row(NamedTuple):
    line: int
    name: str
    number: int | None = None
    colour: int | None = None
    train_id: int | None = None


def find_class_file(folders: list[Path]) -> Path | None:
    """The class file of the first folder that has one. One with colours is preferred, as it serves any mask."""
    found = []
    for folder in folders:
        names = {name.lower(): name for name in os.listdir(folder) if name.lower() in FILE_NAMES}
        found += [folder / names[name] for name in FILE_NAMES if name in names][:1]
    for other in found[1:]:  # one for each split
        if len(other.parts) == len(found[0].parts) and read_class_table(other) != read_class_table(found[0]):
            raise InputError(f"{found[0]} and {other} differ. Give all splits the same class ids, in one table.")
    return found[0] if found else None


def read_class_table(path: Path) -> ClassTable:
    lines = read_lines(path)
    if lines[0][1].lstrip().startswith(("[", "{")) and lines[-1][1].rstrip().endswith(("]", "}")):
        with suppress(msgspec.DecodeError):
            return build_table(path, _json_rows(path))
    table = find_table(path, lines, _COLUMNS, _is_header)
    return build_table(path, _headed_rows(table) if table else _bare_rows(path, lines))


def _is_header(columns: set[str], cells: int) -> bool:
    return "name" in columns and cells > 1 and len(columns & {"red", "green", "blue"}) in (0, 3)


def _json_rows(path: Path) -> list[Row]:
    """A list of names, or an object from number to name or from name to number."""
    document = msgspec.json.decode(read_text(path), type=list[str] | dict[str, str | int])
    if isinstance(document, list):
        return [Row(1, name) for name in document]
    pairs = ((key, str(value)) if isinstance(value, int) else (value, key) for key, value in document.items())
    return [_row(path, 1, {"name": name, "number": number}) for name, number in pairs]


def _headed_rows(table: Table) -> list[Row]:
    rows = []
    for line, cells in table.rows:
        if {"red", "green", "blue"} <= table.columns:
            cells["colour"] = ",".join(cells[channel].removesuffix(".0") for channel in ("red", "green", "blue"))
        rows.append(_row(table.path, line, cells))
    return rows


def _bare_rows(path: Path, lines: list[Line]) -> list[Row]:
    lines = [(line, text.strip().rstrip("\t ,;|")) for line, text in lines]
    for form in _ROW_FORMS:
        matches = [re.fullmatch(form, text) for _, text in lines]
        if all(matches):
            return [_row(path, line, match.groupdict()) for (line, _), match in zip(lines, matches) if match]
        if sum(map(bool, matches)) > len(lines) / 2:
            line, text = lines[matches.index(None)]
            raise InputError(
                f"{path}, line {line}: '{text}' lacks the number or colour that the other lines have. "
                "Complete it, or start it with '# ' if it is a title."
            )
    # A plain list. Past its first line, a heading must be one that no class is likely to be called.
    for position, (_, text) in enumerate(lines[:HEADER_SEARCH]):
        if heading(text) in (NAME_HEADINGS if position == 0 else _SURE_HEADINGS) or text == "__ignore__":
            lines = lines[position + 1 :]
            break
    titles = [text for _, text in lines if _TITLE.search(text)]
    if len(lines) > 2 and titles == [lines[0][1]]:
        raise InputError(
            f"{path}, line {lines[0][0]}: '{titles[0]}' could be a title or class 0. "
            "Start a title with '# ', or put the heading 'name' above the classes."
        )
    if len(lines) == 1:  # names side by side
        line, text = lines[0]
        lines = [(line, name) for name in split_cells(re.sub(r"[;\t]", ",", text), ",")]
    return [_row(path, line, {"name": text}) for line, text in lines]


def _row(path: Path, line: int, cells: dict[str, str]) -> Row:
    values = {}
    for column, parse in (("number", parse_number), ("colour", parse_colour), ("train_id", parse_number)):
        if column in cells:
            values[column] = parse(cells[column])
            if values[column] is None:
                wanted = "a colour such as 128,64,0 or #804000" if column == "colour" else "a whole number"
                raise InputError(f"{path}, line {line}: '{cells[column]}' is not {wanted}. Correct it.")
    name = cells["name"]
    if len(name) > 1 and name[0] == name[-1] == '"':
        name = name[1:-1].replace('""', '"').strip()
    if not name:
        raise InputError(f"{path}, line {line}: the class has no name. Give it one.")
    return Row(line, name, **values)


def build_table(path: Path, rows: list[Row]) -> ClassTable:
    """Rows without a number stand for their train id or their position. Classes are ordered by train id or number."""
    rows = [
        row._replace(number=next(n for n in (row.number, row.train_id, position) if n is not None))
        for position, row in enumerate(rows)
    ]
    classes: dict[int | None, str] = {}
    kept = {}
    for row in rows:
        key = row.number if row.train_id is None else row.train_id
        void = heading(row.name) in VOID_NAMES and (row.colour is not None or row.number in (-1, 255, 65535))
        # Tables such as Cityscapes' mark ignored rows with train id 255 or -1.
        if not (void or row.train_id == -1 or (row.train_id == 255 and len(rows) < 256)):
            classes.setdefault(key, row.name)
            kept[row] = key
    if not classes:
        raise InputError(f"{path}: it names no class. List one class a line.")
    if ignored := [f"'{row.name}'" for row in rows if row not in kept]:
        log.info(f"{path.name}: ignoring {some(ignored)}.")

    train_ids = {key: train_id for train_id, key in enumerate(sorted(classes))}  # type: ignore[type-var]
    numbers: dict[int, int] = {}
    colours: dict[int, int] = {}
    for row in rows:
        for mapping, value, show in ((numbers, row.number, str), (colours, row.colour, colour_name)):
            if value in mapping:
                raise InputError(f"{path}, line {row.line}: {show(value)} is given twice. Keep one row for it.")
            if value is not None:
                mapping[value] = train_ids[kept[row]] if row in kept else IGNORE
    return ClassTable([classes[key] for key in train_ids], numbers, colours)
