"""A CSV of per-class counts."""

import re
from pathlib import Path

import numpy as np

from ltss_data.class_files import NAME_HEADINGS
from ltss_data.formats.layout import PICTURE_EXTENSIONS
from ltss_data.measures import Distribution, Level
from ltss_data.text import Line, Table, find_table, heading

_COLUMNS = {
    "image": ("imagecount", "imagecounts", "images", "numimages", "nimages", "imageweight"),
    "pixel": ("pixelweight", "pixelcount", "pixels", "numpixels", "pixelshare"),
    "instance": ("instancecount", "instances", "numinstances"),
    "count": ("count", "counts", "n", "samples", "numsamples", "frequency", "freq", "amount", "total", "weight"),
    "name": (*NAME_HEADINGS, "id", "classid", "categoryid", "labelid", "index"),
    "file": ("image", "imageid", "imagename", "file", "filename", "path"),
}
_GROUPED = r"[1-9][0-9]{0,2}([.,])[0-9]{3}"  # 1,234 or 1.234: a thousand and more, or a little over one


def find_count_table(path: Path, lines: list[Line]) -> Table | None:
    """None for a table that names images, whatever else it has."""
    table = find_table(
        path, lines, _COLUMNS, lambda columns, cells: bool(columns - {"name"}) and (len(columns) > 1 or cells == 1)
    )
    if table and (
        "file" in table.columns or any(cell.lower().endswith(PICTURE_EXTENSIONS) for cell in table.rows[0][1].values())
    ):
        return None
    return table


def read_count_table(table: Table) -> Distribution:
    """A table with a single count per class fills the image level."""
    columns = {column: _numbers(table, column) for column in _COLUMNS if column in table.columns - {"name", "file"}}
    names = [cells.get("name") or str(index) for index, (_, cells) in enumerate(table.rows)]
    if heading(names[-1]) in ("total", "sum", "grandtotal") or not table.rows[-1][1].get("name", "?"):
        values = next(iter(columns.values()))
        if np.isclose(values[-1], values[:-1].sum()):
            names, columns = names[:-1], {column: values[:-1] for column, values in columns.items()}
    first_line: dict[str, int] = {}
    for name, (line, _) in zip(names, table.rows):
        if first_line.setdefault(name, line) != line:
            raise table.error(
                line, f"'{name}' has a row already, on line {first_line[name]}. Give each class one row and name."
            )
    if len(columns) == 1 and "pixel" not in columns:
        columns = {"image": next(iter(columns.values()))}
    columns = {"image": columns["count"]} | columns if "count" in columns else columns
    weights: dict[Level, np.ndarray] = {
        level: columns[level] for level in ("image", "pixel", "instance") if level in columns
    }
    return Distribution(names, None, weights)


def _numbers(table: Table, column: str) -> np.ndarray:
    cells = [(line, re.sub(r"[\s'’_]", "", cells[column])) for line, cells in table.rows]
    # The decimal mark is the last mark of any cell that cannot be read as groups of thousands.
    telling = [text for _, text in cells if not re.fullmatch(r"[1-9][0-9]{0,2}([.,])[0-9]{3}(\1[0-9]{3})*", text)]
    marks = {match[1] for text in telling if (match := re.search(r"([.,])[^.,]*$", text))}
    grouped = [(line, text) for line, text in cells if re.fullmatch(_GROUPED, text)]
    doubtful = [(line, text) for line, text in grouped if "." in text or (column == "pixel" and table.separator != ",")]
    if len(marks) > 1 or (not marks and doubtful and not (column == "pixel" and table.separator == ",")):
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
    numbers = np.array(values)
    return numbers if (numbers % 1).any() else numbers.astype(np.int64)
