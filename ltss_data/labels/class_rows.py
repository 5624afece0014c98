"""A class as one row of a file states it."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ltss_data.labels.classes import parse_colour, parse_number
from ltss_data.support.text import line_error, plain_number
from ltss_data.support.totals import is_total


class Row(NamedTuple):
    line: int
    name: str
    number: int | None = None
    colour: int | None = None
    train_id: int | None = None
    description: str = ""


def parse_row(path: Path, line: int, cells: dict[str, str]) -> Row:
    """`cells` has the fields of a Row, as text."""
    values: dict[str, Any] = {}
    for field, parse in (("number", parse_number), ("colour", _parse_colour), ("train_id", parse_number)):
        if field in cells:
            values[field] = parse(plain_number(cells[field]))
            if values[field] is None:
                wanted = "a colour such as 128,64,0 or #804000" if field == "colour" else "a whole number"
                raise line_error(path, line, f"'{cells[field]}' is not {wanted}. Correct it.")
    name = cells["name"].strip()
    if len(name) > 1 and name[0] == name[-1] and name[0] in "\"'":
        name = name[1:-1].replace('""', '"').strip()
    if not name:
        raise line_error(path, line, "the class has no name. Give it one.")
    return Row(line, unicodedata.normalize("NFC", name), **values, description=cells.get("description", "").strip())


def _parse_colour(text: str) -> int | None:
    return parse_colour(re.sub(r"^(0x)?(?=[0-9a-fA-F]{6}$)(?!\d+$)", "#", text))


def counts_up(numbers: Sequence[float]) -> bool:
    """From 0 or 1, in any order and without a gap."""
    return sorted(numbers) in ([*range(len(numbers))], [*range(1, len(numbers) + 1)])


def without_totals(path: Path, rows: list[Row]) -> list[Row]:
    """Without a row that gives the number of classes, or the sum of their values."""
    totals = {row for row in rows if is_total(row.name) and row.colour is None}
    classes = [row for row in rows if row not in totals]
    if not (totals and classes):
        return rows
    numbers = [row.number for row in classes if row.number is not None]
    dropped = set()
    for row in sorted(totals, key=lambda row: row.line):
        if row.number is None:
            doubtful = row is rows[-1] and all(other.name.islower() for other in classes)
        else:
            sums_up = row.number in (sum(numbers), len(classes))
            doubtful = sums_up and row.number == max(numbers, default=0) + 1  # the next class would have that value
            if sums_up and not doubtful:
                dropped.add(row)
        if doubtful and row.name[0].isupper():
            raise line_error(
                path,
                row.line,
                f"'{row.name}' could be a class or a total. Delete the row, or write the class in lower case.",
            )
    return [row for row in rows if row not in dropped]
