"""A comparison as the texts of a table, for the terminal, a page or a file."""

from typing import Any

from ltss_data.support.errors import plural, printable
from ltss_data.support.text import number


def span(ends: list[float] | None, sign: str = "") -> str:
    return f"[{number(ends[0], 1, sign)}, {number(ends[1], 1, sign)}]" if ends else ""


def caption(comparison: dict[str, Any], intervals: bool = True) -> str:
    sentences = [
        f"IoU in percent, over the {plural(comparison['classes_scored'], 'class')} in the truth of "
        f"{plural(comparison['images'], 'image')}."
    ]
    if intervals:
        paired = ", paired for Δ" if len(comparison["rows"]) > 1 else ""
        sentences.append(f"Brackets are 95% bootstrap intervals over images{paired}.")
    if any(len(row["runs"]) > 1 for row in comparison["rows"]):
        sentences.append("± is the standard deviation over seeds.")
    if comparison.get("groups_of"):
        sentences.append(f"The groups are those of {printable(comparison['groups_of'])}.")
    if comparison.get("seen_images"):
        sentences.append(f"{comparison['seen_images']:,} of the images were trained on, which inflates the scores.")
    return " ".join(sentences)


def headings(comparison: dict[str, Any]) -> list[str]:
    return ["mIoU", *comparison["columns"][1:]]


def row_title(row: dict[str, Any]) -> str:
    return printable(row["label"]) + (f" ({len(row['runs'])} seeds)" if len(row["runs"]) > 1 else "")


def score_cell(row: dict[str, Any], column: str) -> tuple[str, str]:
    """The score with its spread over seeds, and its interval."""
    spread = "" if row["spread"][column] is None else f" ± {row['spread'][column]:.1f}"
    return number(row["scores"][column], 1) + spread, span(row["intervals"][column])


def delta_cell(row: dict[str, Any], column: str) -> tuple[str, str]:
    return number(row["delta"][column], 1, "+"), span(row["delta_intervals"][column], "+")


def cells(comparison: dict[str, Any], gap: str = " ") -> list[list[str]]:
    """A header, then a row for each model and one for its difference. `gap` stands before an interval."""
    columns = comparison["columns"]
    table = [["", *headings(comparison)]]
    for row in comparison["rows"]:
        table.append([row_title(row), *(gap.join(score_cell(row, column)).strip() for column in columns)])
        if row["delta"]:
            table.append(["Δ", *(gap.join(delta_cell(row, column)).strip() for column in columns)])
    return table
