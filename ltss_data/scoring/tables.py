"""A comparison as a table for people, and as Markdown, CSV or LaTeX."""

import re
from pathlib import Path
from typing import Any

from ltss_data.errors import InputError, plural, printable
from ltss_data.files import write_csv, write_json, write_text
from ltss_data.text import number

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "±": r"$\pm$", "Δ": r"$\Delta$"} | {
    mark: "\\" + mark for mark in "&%$#_{}"
}


def span(ends: list[float] | None, sign: str = "") -> str:
    return f"[{number(ends[0], 1, sign)}, {number(ends[1], 1, sign)}]" if ends else ""


def caption(comparison: dict[str, Any]) -> str:
    seeds = " ± is the standard deviation over seeds." * any(len(row["runs"]) > 1 for row in comparison["rows"])
    return (
        f"IoU in percent, over the {plural(comparison['classes_scored'], 'class')} in the truth of "
        f"{plural(comparison['images'], 'image')}. "
        f"Brackets are 95% bootstrap intervals over images, paired for Δ.{seeds}"
    )


def cells(comparison: dict[str, Any], gap: str = " ") -> list[list[str]]:
    """A header, then a row for each model and one for its difference. `gap` stands before an interval."""
    columns = comparison["columns"]
    table = [["", "mIoU", *columns[1:]]]
    for row in comparison["rows"]:
        label = printable(row["label"]) + (f" ({len(row['runs'])} seeds)" if len(row["runs"]) > 1 else "")
        spreads = {column: "" if spread is None else f" ± {spread:.1f}" for column, spread in row["spread"].items()}
        table.append(
            [
                label,
                *(
                    f"{number(row['scores'][c], 1)}{spreads[c]}{gap}{span(row['intervals'][c])}".strip()
                    for c in columns
                ),
            ]
        )
        if row["delta"]:
            table.append(
                [
                    "Δ",
                    *(
                        f"{number(row['delta'][c], 1, '+')}{gap}{span(row['delta_intervals'][c], '+')}".strip()
                        for c in columns
                    ),
                ]
            )
    return table


def markdown(comparison: dict[str, Any]) -> str:
    header, *rows = cells(comparison)
    rows = [[re.sub(r"([\\`*_|\[\]<>&~$!#])", r"\\\1", row[0]), *row[1:]] for row in rows]
    lines = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + f"\n{caption(comparison)}\n"


def latex(comparison: dict[str, Any]) -> str:
    """It needs the booktabs package."""
    # The braces keep a cell that starts with [ or * from being read as part of the \\ before it.
    header, *rows = (
        " & ".join("{" + cell.translate(str.maketrans(_LATEX)) + "}" for cell in row) + r" \\"
        for row in cells(comparison)
    )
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


def export_comparison(comparison: dict[str, Any], path: Path) -> None:
    """In the format that the name's ending says."""
    suffix = path.suffix.lower()
    if suffix in (".md", ".tex"):
        write_text(path, markdown(comparison) if suffix == ".md" else latex(comparison))
    elif suffix == ".json":
        write_json(path, comparison)
    elif suffix == ".csv":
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
        write_csv(
            path,
            dict(
                zip(
                    ("model", "seeds", "score", "value", "low", "high", "spread", "delta", "delta_low", "delta_high"),
                    zip(*records),
                )
            ),
        )
    else:
        raise InputError(f"{path}: a table's name must end in .md, .csv, .tex or .json.")
