"""A comparison as a file: Markdown, CSV, LaTeX or JSON."""

import re
from pathlib import Path
from typing import Any

from ltss_data.scoring.cells import caption, cells
from ltss_data.scoring.latex import latex
from ltss_data.support.errors import InputError
from ltss_data.support.files import write_csv, write_json, write_text
from ltss_data.support.outputs import open_output


def markdown(comparison: dict[str, Any]) -> str:
    header, *rows = cells(comparison)
    rows = [[re.sub(r"([\\`*_|\[\]<>&~$!#])", r"\\\1", row[0]), *row[1:]] for row in rows]
    lines = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + f"\n{caption(comparison)}\n"


def export_comparison(
    comparison: dict[str, Any], path: str | Path, force: bool = False, intervals: bool = False
) -> None:
    """In the format that the name's ending says. LaTeX has intervals only on request, and the others always."""
    suffix = Path(path).suffix.lower()
    if suffix not in (".md", ".tex", ".json", ".csv"):
        raise InputError(f"{path}: a table's name must end in .md, .csv, .tex or .json.")
    with open_output(path, force=force) as temporary:
        if suffix == ".json":
            write_json(temporary, comparison)
        elif suffix == ".csv":
            write_csv(temporary, _csv_columns(comparison))
        else:
            write_text(temporary, markdown(comparison) if suffix == ".md" else latex(comparison, intervals))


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
