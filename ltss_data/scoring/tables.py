"""A comparison as a table for people, and as Markdown, CSV or LaTeX."""

import re
from pathlib import Path
from typing import Any

from ltss_data.support.errors import InputError, plural, printable
from ltss_data.support.files import write_csv, write_json, write_text
from ltss_data.support.outputs import open_output
from ltss_data.support.text import number

_LATEX = {mark: "\\" + mark for mark in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "|": r"\textbar{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "±": r"$\pm$",
    "Δ": r"$\Delta$",
}


def span(ends: list[float] | None, sign: str = "") -> str:
    return f"[{number(ends[0], 1, sign)}, {number(ends[1], 1, sign)}]" if ends else ""


def caption(comparison: dict[str, Any]) -> str:
    sentences = [
        f"IoU in percent, over the {plural(comparison['classes_scored'], 'class')} in the truth of "
        f"{plural(comparison['images'], 'image')}.",
        "Brackets are 95% bootstrap intervals over images, paired for Δ.",
    ]
    if any(len(row["runs"]) > 1 for row in comparison["rows"]):
        sentences.append("± is the standard deviation over seeds.")
    if comparison.get("groups_of"):
        sentences.append(f"The groups are those of {comparison['groups_of']}.")
    if comparison.get("seen_images"):
        sentences.append(f"{comparison['seen_images']:,} of the images were trained on, which inflates the scores.")
    return " ".join(sentences)


def cells(comparison: dict[str, Any], gap: str = " ") -> list[list[str]]:
    """A header, then a row for each model and one for its difference. `gap` stands before an interval."""
    columns = comparison["columns"]
    table = [["", "mIoU", *columns[1:]]]
    for row in comparison["rows"]:
        label = printable(row["label"])
        if len(row["runs"]) > 1:
            label += f" ({len(row['runs'])} seeds)"
        table.append([label, *(_score_cell(row, column, gap) for column in columns)])
        if row["delta"]:
            table.append(["Δ", *(_delta_cell(row, column, gap) for column in columns)])
    return table


def _score_cell(row: dict[str, Any], column: str, gap: str) -> str:
    score = number(row["scores"][column], 1)
    if row["spread"][column] is not None:
        score += f" ± {row['spread'][column]:.1f}"
    return f"{score}{gap}{span(row['intervals'][column])}".strip()


def _delta_cell(row: dict[str, Any], column: str, gap: str) -> str:
    delta = number(row["delta"][column], 1, "+")
    return f"{delta}{gap}{span(row['delta_intervals'][column], '+')}".strip()


def markdown(comparison: dict[str, Any]) -> str:
    header, *rows = cells(comparison)
    rows = [[re.sub(r"([\\`*_|\[\]<>&~$!#])", r"\\\1", row[0]), *row[1:]] for row in rows]
    lines = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + f"\n{caption(comparison)}\n"


def latex(comparison: dict[str, Any]) -> str:
    """It needs the booktabs package."""
    header, *rows = map(_latex_row, cells(comparison))
    opening = rf"\begin{{tabular}}{{l{'r' * len(comparison['columns'])}}}"
    return "\n".join(
        [
            f"% {caption(comparison)}",
            opening,
            r"\toprule",
            header,
            r"\midrule",
            *rows,
            r"\bottomrule",
            r"\end{tabular}",
            "",
        ]
    )


def _latex_row(row: list[str]) -> str:
    # The braces keep a cell that starts with [ or * from being read as part of the \\ before it.
    braced = ["{" + cell.translate(str.maketrans(_LATEX)) + "}" for cell in row]
    return " & ".join(braced) + r" \\"


def export_comparison(comparison: dict[str, Any], path: str | Path, force: bool = False) -> None:
    """In the format that the name's ending says."""
    suffix = Path(path).suffix.lower()
    if suffix not in (".md", ".tex", ".json", ".csv"):
        raise InputError(f"{path}: a table's name must end in .md, .csv, .tex or .json.")
    with open_output(path, force=force) as temporary:
        if suffix == ".json":
            write_json(temporary, comparison)
        elif suffix == ".csv":
            write_csv(temporary, _csv_columns(comparison))
        else:
            write_text(temporary, markdown(comparison) if suffix == ".md" else latex(comparison))


def _csv_columns(comparison: dict[str, Any]) -> dict[str, Any]:
    headings = ("model", "seeds", "score", "value", "low", "high", "spread", "delta", "delta_low", "delta_high")
    records = [
        (
            row["label"],
            len(row["runs"]),
            column,
            row["scores"][column],
            *(row["intervals"][column] or (None, None)),
            row["spread"][column],
            row["delta"].get(column),
            *(row["delta_intervals"].get(column) or (None, None)),
        )
        for row in comparison["rows"]
        for column in comparison["columns"]
    ]
    return dict(zip(headings, zip(*records)))
