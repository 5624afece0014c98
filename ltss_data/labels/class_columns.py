"""Class tables whose columns have headings."""

import re
from dataclasses import replace

import numpy as np

from ltss_data.labels.class_rows import Row, parse_row, without_totals
from ltss_data.labels.classes import parse_colour, parse_number
from ltss_data.support.table import Column, Schema, Table
from ltss_data.support.text import heading, plain_number
from ltss_data.support.totals import is_total, summary_rows

NAME_HEADINGS = (
    *("names?", "classnames?", "labelnames?", "categorynames?"),
    *("class(es)?", "labels?", "categor(y|ies)", "classlabels?"),
)
_DESCRIPTION_HEADINGS = ("description", "descriptions")
_CHANNELS = ("red", "green", "blue")
_STORED = "(raw|mask|pixel|gr[ae]y(scale)?|png|raster|palette)"
_NUMBER = "(id|idx|index|code|number|num|no|nr|value|val)"
_ID_RANK = 2  # of "id" among the headings of values. A numeric "class" or "label" is as telling
_LIKE_A_VALUE = re.compile(r"(?=.*\d)(0x|#)?[-+\da-f\s,;/|()\[\]]+(\.0+|\.\d+e\+\d+)?", re.IGNORECASE)


def _suffices(roles: set[str], cells: int) -> bool:
    channels = len(roles.intersection(_CHANNELS))
    if cells == 1:
        return "name" in roles
    return channels in (0, 3) and bool(channels or roles & {"name", "value", "colour"})


SCHEMA = Schema(
    {
        "name": NAME_HEADINGS,
        "train_id": ("trainid",),
        "value": (
            f"{_STORED}({_NUMBER}|level|label|intensity)|gr[ae]y(scale|level)?|intensity",
            "(class|label)?value",
            "(class|label)?(id|code)",
            "(category|cat)id",
            f"(class|label|category)?(?!val$){_NUMBER}",
        ),
        "red": ("r|red",),
        "green": ("g|green",),
        "blue": ("b|blue",),
        "colour": ("(mask)?(colou?r|rgb|hex)(colou?r|rgb|hex|code|values?)?",),
        "count": (".*counts?|(n|num)?(images|pixels|instances|samples)|n|freq(uency)?",),
        "property": (".*weight|isthing|hasinstances",),
        "alpha": ("a|alpha",),
        "note": ("descriptions?|title|meaning", "notes?|comments?|supercategory"),
    },
    _suffices,
    open_ended="name",
)


def rows_of_columns(table: Table) -> list[Row]:
    names = _name_column(table)
    cells = {"name": [table.text(cell) for cell in names.cells]}
    if colours := _colours(table):
        cells["colour"] = colours
    if train_ids := table.column("train_id"):
        cells["train_id"] = train_ids.cells
    if values := _value_column(table, names):
        cells["number"] = values.cells
    elif not train_ids:
        _require_row_order(table, names, colours)

    notes = (column for column in table.having("note") if column is not names and not column.is_numeric)
    descriptions = next((column for column in notes if heading(column.title) in _DESCRIPTION_HEADINGS), None)

    summaries = _summaries(table, cells["name"])
    rows = []
    for position, line in enumerate(table.lines):
        row = {field: column[position] for field, column in cells.items()}
        if position not in summaries and not _is_footer(row):
            described = {"description": table.text(descriptions.cells[position])} if descriptions else {}
            rows.append(parse_row(table.path, line, row | described))
    return rows if table.having("count") else without_totals(table.path, rows)


def _name_column(table: Table) -> Column:
    """'class' and 'label' head names as often as numbers. Failing all else, the one column of words has the names."""
    headed = table.having("name")
    names = table.best([column for column in headed if not column.is_numeric], "names")
    if names:
        return names
    others = [*table.having("note"), *table.having(None)]
    words = [column for column in others if not column.is_numeric and not _holds_colours(column)]
    if len(words) == 1 and not (headed and table.having("value")):
        return words[0]
    if not headed:
        raise table.error(table.line, "no column is headed 'name'. Give that heading to the classes' names.")
    return headed[0]


def _value_column(table: Table, names: Column) -> Column | None:
    headed = [column for column in table.having("value") if not (_holds_colours(column) or _is_abbreviation(column))]
    numeric = [column for column in headed if column.is_numeric]
    labels = [
        replace(column, rank=_ID_RANK) for column in table.having("name") if column is not names and column.is_numeric
    ]
    candidates = sorted([*numeric, *labels], key=lambda column: column.rank)
    return table.best(candidates or headed, "values in the masks")


def _is_abbreviation(column: Column) -> bool:
    """A 'code' may be a number, or letters such as 'RD'."""
    return column.title.lower().endswith("code") and all(cell[:1].isalpha() for cell in column.cells)


def _holds_colours(column: Column) -> bool:
    return 2 * sum(parse_colour(cell) is not None for cell in column.cells) > len(column.cells)


def _colours(table: Table) -> list[str] | None:
    channels = [column.cells for column in map(table.column, _CHANNELS) if column]
    if channels:
        return [",".join(map(plain_number, cells)) for cells in zip(*channels)]
    unheaded = [column for column in (*table.having("value"), *table.having(None)) if _holds_colours(column)]
    column = table.best(table.having("colour") or unheaded, "colours")
    if column and column.role != "colour" and "bgr" in column.title.lower():
        raise table.error(table.line, f"the column '{column.title}' is not RGB. Give colours as red, green and blue.")
    return column.cells if column else None


def _require_row_order(table: Table, names: Column, colours: list[str] | None) -> None:
    """The order of the rows gives the values only if no column could say otherwise."""
    unused = [*table.having(None), *table.having("note")]
    if not colours:
        unused += table.having("alpha")
    for column in unused:
        like_values = sum(_LIKE_A_VALUE.fullmatch(cell) is not None for cell in column.cells)
        is_placed = column is names or column.cells is colours
        agrees = [parse_number(cell) for cell in column.cells] == list(range(len(column.cells)))
        filled = sum(map(bool, column.cells))
        if like_values and 2 * like_values >= filled and not (is_placed or agrees):
            raise table.error(
                table.line,
                f"the column '{column.title or column.cells[0]}' holds numbers, which could be the values in the "
                "masks. Head it 'value' if they are, and otherwise remove it.",
            )


def _summaries(table: Table, names: list[str]) -> set[int]:
    columns = table.having("count")
    if not columns:
        return set()
    counts = [[parse_number(cell.replace(",", "")) or 0 for cell in column.cells] for column in columns]
    return summary_rows(table.path, table.lines, names, np.array(counts).T)


def _is_footer(cells: dict[str, str]) -> bool:
    """A total stands where a value should, or has none."""
    values = [text for field, text in cells.items() if field != "name"]
    if any(map(is_total, values)):
        return True
    return is_total(cells["name"]) and not all(map(_is_value, values))


def _is_value(text: str) -> bool:
    return parse_number(text) is not None or parse_colour(text) is not None
