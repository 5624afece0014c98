"""A CSV of per-class counts."""

import re
import unicodedata
from functools import partial
from pathlib import Path

import numpy as np

from ltss_data.formats.core.format import Claim, Evidence, Format
from ltss_data.formats.core.id_lists import SPLIT_HEADINGS
from ltss_data.formats.core.target import Target
from ltss_data.labels.class_columns import NAME_HEADINGS
from ltss_data.stats.measures import Distribution, Level
from ltss_data.support.errors import InputError
from ltss_data.support.table import FILE_NAME, Column, Schema, Table, find_table
from ltss_data.support.text import Line
from ltss_data.support.totals import is_total, summary_rows

_COUNTS = {
    "image": ("imagecounts?", "images", "(num|n|numberof)images", "imageweight"),
    "pixel": ("pixelweight", "pixelcounts?", "pixels", "(num|n|numberof)pixels", "pixelshare"),
    "instance": ("instancecounts?", "instances", "(num|n|numberof)instances"),
    "count": ("counts?", "n", "samples", "numsamples", "frequency", "freq", "amount", "total", "weight"),
}
_SCHEMA = Schema(
    {
        **_COUNTS,
        "name": (*NAME_HEADINGS, "id", "classid", "categoryid", "labelid", "index"),
        "file": ("image|imageid|imagename|file|filename|path",),
        "split": SPLIT_HEADINGS,
    },
    lambda roles, _: bool(roles & {*_COUNTS, "file"}),
    open_ended="name",
)
_GROUPED = r"[1-9][0-9]{0,2}([.,])[0-9]{3}"  # 1,234 or 1.234: a thousand and more, or a little over one


class Counts(Format):
    names = ("counts",)
    strongest = Evidence.STRUCTURE

    def recognise(self, target: Target) -> Claim | None:
        if target.is_folder:
            return None
        if table := _find_count_table(target.path, target.lines):
            return Claim(Evidence.STRUCTURE, partial(_read_count_table, table))
        if self in target.named:
            raise InputError(f"{target.path}: no header names a column of counts. Add the header 'name,count'.")
        return None


def _find_count_table(path: Path, lines: list[Line]) -> Table | None:
    """None for a table that names images, whatever else it has."""
    table = find_table(path, lines, _SCHEMA)
    if table is None or "file" in table.roles or any(map(FILE_NAME.fullmatch, table.rows[0][1])):
        return None
    return table


def _read_count_table(table: Table) -> Distribution:
    """A table with a single count per class fills the image level."""
    names = _names(table)
    counts = {role: _numbers(table, column, names) for role in _COUNTS if (column := table.column(role))}
    summaries = summary_rows(table.path, table.lines, names, np.stack(list(counts.values()), axis=1))
    kept = [row for row in range(len(names)) if row not in summaries]
    first_line: dict[str, int] = {}
    for name, line in ((names[row], table.lines[row]) for row in kept):
        if not name:
            raise table.error(line, "the row has no name, and is not the sum of the others. Name it or delete it.")
        if first_line.setdefault(name, line) != line:
            raise table.error(
                line, f"'{name}' has a row already, on line {first_line[name]}. Give each class one row and name."
            )
    if len(counts) == 1 and "pixel" not in counts:
        counts = {"image": next(iter(counts.values()))}
    if "count" in counts:
        counts.setdefault("image", counts["count"])
    weights: dict[Level, np.ndarray] = {
        level: _narrowed(counts[level][kept]) for level in ("image", "pixel", "instance") if level in counts
    }
    return Distribution(list(first_line), None, weights)


def _names(table: Table) -> list[str]:
    """Under an unknown heading, they are the first column of words. Without any, the classes are numbered."""
    headed = [column for column in table.having("name") if any(column.cells)]
    words = [column for column in table.having(None) if not column.is_numeric]
    column = table.best(headed, "names") or next(iter(words), None)
    if column is None and table.having("split"):
        raise table.error(table.line, "it counts splits, and not classes. Add a column headed 'name'.")
    if column is None:
        return ["total" if any(map(is_total, cells)) else str(row) for row, (_, cells) in enumerate(table.rows)]
    return [unicodedata.normalize("NFC", table.text(cell)) for cell in column.cells]


def _narrowed(numbers: np.ndarray) -> np.ndarray:
    return numbers if (numbers % 1).any() else numbers.astype(np.int64)


def _numbers(table: Table, column: Column, names: list[str]) -> np.ndarray:
    typed = [cell or ("0" if is_total(name) else "") for cell, name in zip(column.cells, names)]
    cells = [(line, re.sub(r"[\s'’_]", "", cell)) for line, cell in zip(table.lines, typed)]
    is_pixels = column.role == "pixel"
    # The decimal mark is the last mark of any cell that cannot be read as groups of thousands.
    telling = [text for _, text in cells if not re.fullmatch(r"[1-9][0-9]{0,2}([.,])[0-9]{3}(\1[0-9]{3})*", text)]
    marks = {match[1] for text in telling if (match := re.search(r"([.,])[^.,]*$", text))}
    grouped = [(line, text) for line, text in cells if re.fullmatch(_GROUPED, text)]
    doubtful = [(line, text) for line, text in grouped if "." in text or (is_pixels and table.separator != ",")]
    if len(marks) > 1 or (not marks and doubtful and not (is_pixels and table.separator == ",")):
        line, text = doubtful[0] if doubtful else next((line, text) for line, text in cells if "," in text)
        raise table.error(
            line, f"'{text}' could have a decimal mark or a thousands mark. Write numbers as 1234 or 1.2340."
        )
    decimal = marks.pop() if marks else "," if any(text.count(".") > 1 for _, text in cells) else "."
    values = []
    for line, text in cells:
        plain = text.replace("," if decimal == "." else ".", "").replace(",", ".")
        if not re.fullmatch(r"\+?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?", plain) or float(plain) > 1e18:
            raise table.error(line, f"'{text}' is not a count. Write a number that is 0 or more.")
        values.append(float(plain))
    return np.array(values)
