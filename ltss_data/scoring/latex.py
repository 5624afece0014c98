"""A comparison as a paper's table. It needs the booktabs package."""

from itertools import groupby
from typing import Any

from ltss_data.scoring.cells import caption, delta_cell, score_cell
from ltss_data.support.errors import printable
from ltss_data.support.text import number

_ESCAPES = {mark: "\\" + mark for mark in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "|": r"\textbar{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "±": r"$\pm$",
    "Δ": r"$\Delta$",
}


def latex(comparison: dict[str, Any], intervals: bool = False) -> str:
    columns, rows = comparison["columns"], comparison["rows"]
    body = []
    for row in rows:
        scores = [_cell(*score_cell(row, column), intervals, _is_best(row, rows, column)) for column in columns]
        body.append(_line(row["label"], scores))
        if row["delta"]:
            body.append(_line("Δ", [_cell(*delta_cell(row, column), intervals) for column in columns]))
    opening = [f"% {caption(comparison, intervals)}", rf"\begin{{tabular}}{{l{'r' * len(columns)}}}", r"\toprule"]
    return "\n".join([*opening, *_header(columns), r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""])


def _header(columns: list[str]) -> list[str]:
    """Each level stands over its groups."""
    pairs = [column.split() for column in columns[1:]]
    levels, rules, first = [""], "", 3
    for level, groups in groupby(pairs, lambda pair: pair[0]):
        count = len(list(groups))
        levels.append(rf"\multicolumn{{{count}}}{{c}}{{{level.capitalize()} level}}")
        rules += rf"\cmidrule(lr){{{first}-{first + count - 1}}}"
        first += count
    return [_line("", levels), rules, _line("", ["mIoU", *(group for _, group in pairs)])]


def _is_best(row: dict[str, Any], rows: list[dict[str, Any]], column: str) -> bool:
    """Scores that are printed alike are both the best."""
    scores = [other["scores"][column] for other in rows if other["scores"][column] is not None]
    return len(scores) > 1 and number(row["scores"][column], 1) == number(max(scores), 1)


def _cell(value: str, interval: str, with_interval: bool, bold: bool = False) -> str:
    text = rf"\textbf{{{_escaped(value)}}}" if bold else _escaped(value)
    if with_interval and interval:
        text += rf" {{\scriptsize {interval}}}"
    return text.replace("-", "$-$")


def _line(label: str, cells: list[str]) -> str:
    # The braces keep a label that starts with [ or * from being read as part of the \\ before it.
    return " & ".join(["{" + _escaped(label) + "}", *cells]) + r" \\"


def _escaped(text: str) -> str:
    return printable(text).translate(str.maketrans(_ESCAPES)).replace("--", "-{}-")
