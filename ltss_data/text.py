"""Tables as people type them and spreadsheets save them."""

import csv
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from ltss_data.errors import InputError
from ltss_data.files import read_text

SEPARATORS = ("\t", ";", "|", ",", " ")
HEADER_SEARCH = 20  # how many lines may stand above a header

Line = tuple[int, str]  # its number in the file, and its text


def read_lines(path: Path) -> list[Line]:
    """The lines that hold anything, without comments."""
    text = read_text(path)
    if "\0" in text:
        raise InputError(f"{path}: not UTF-8 text. Save it with the UTF-8 encoding.")
    numbered = enumerate(text.replace("\xa0", " ").split("\n"), start=1)
    lines = [(number, line) for number, line in numbered if line.strip(' \t,;|"\x1a') and not _is_comment(line)]
    if not lines:
        raise InputError(f"{path}: the file is empty.")
    return lines


def _is_comment(line: str) -> bool:
    line = line.strip().lower()
    return line.startswith(("# ", "##", "sep=")) or line == "#"


def split_cells(line: str, separator: str) -> list[str]:
    """The cells of a line, without the empty ones at its end."""
    if separator == " ":
        line = line.strip().replace("\t", " ")
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True)) if '"' in line else None
    except csv.Error as error:
        raise InputError(f"Cannot split the line that starts with '{line[:40]}': {error}.") from error
    cells = [cell.strip() for cell in cells or line.split(None if separator == " " else separator)]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def heading(cell: str) -> str:
    """A header cell or a key, without its letter case and punctuation."""
    return re.sub(r"[\W_]+", "", cell.casefold())


@dataclass(frozen=True)
class Table:
    path: Path
    columns: set[str]
    rows: list[tuple[int, dict[str, str]]]  # line number, and cells by column
    separator: str

    def error(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.path}, line {line}: {problem}")


def find_table(
    path: Path, lines: list[Line], spellings: Mapping[str, Collection[str]], enough: Callable[[set[str], int], bool]
) -> Table | None:
    """The table under the first line that names `enough` columns among its cells. A column's earliest spelling wins."""
    for position, (_, line) in enumerate(lines[:HEADER_SEARCH]):
        for separator in SEPARATORS:
            cells = [heading(cell) for cell in split_cells(line, separator)]
            places: dict[str, int] = {}
            for column, names in spellings.items():
                free = [
                    cells.index(name) for name in names if name in cells and cells.index(name) not in places.values()
                ]
                if free:
                    places[column] = free[0]
            prose = separator == " " and len(places) < len(cells)
            if enough(set(places), len(cells)) and not prose:
                return _read_rows(Table(path, set(places), [], separator), lines[position:], places)
    return None


def _read_rows(table: Table, lines: list[Line], places: dict[str, int]) -> Table:
    header = split_cells(lines[0][1], table.separator)
    for number, line in lines[1:]:
        cells = split_cells(line, table.separator)
        if cells == header:
            continue
        spare = len(cells) - len(header)
        if spare > 0 and "name" in places and (table.separator == " " or places["name"] == len(header) - 1):
            at = places["name"]  # a name that holds the separator
            joiner = ", " if table.separator == "," else table.separator
            cells[at : at + spare + 1] = [joiner.join(cells[at : at + spare + 1])]
        elif spare > 0:
            raise table.error(
                number, f"{len(cells)} cells under {len(header)} headings. Quote cells that hold '{table.separator}'."
            )
        table.rows.append((number, {column: "".join(cells[at : at + 1]) for column, at in places.items()}))
    if not table.rows:
        raise table.error(lines[0][0], "the header has no rows under it.")
    return table


def number(value: float | None, digits: int | None = None, sign: str = "") -> str:
    """For people. By default whole numbers are whole, and others have about four figures."""
    if value is None or value != value:
        return "n/a"
    if digits is None and value % 1 and abs(value) < 100:
        return f"{value:{sign}.4g}" if abs(value) >= 1 else f"{value:{sign}.3g}"
    return f"{value:{sign}z,.{int(bool(value % 1)) if digits is None else digits}f}"
