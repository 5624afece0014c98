"""Rows that sum up a table, and are no class."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ltss_data.support.text import heading, line_error

_TOTAL = re.compile(
    r"(grand|sub|overall)?(totals?|sum|all|overall)(of|for)?(all)?(classes|categories|labels|images|pixels|count)?"
    r"|totale|totaal|totalg[eé]n[eé]ral|summe|(ins)?gesamt(ergebnis|summe)?|somme|suma|итого|всего|合[计計]|[总総][计計]|합계"
)
_MEAN = ("mean", "average", "avg")


def is_total(name: str) -> bool:
    """By its name alone, which a class may have too: receipts have a 'total'."""
    return bool(_TOTAL.fullmatch(heading(re.sub(r"\(.*\)", "", name))))


def summary_rows(path: Path, lines: Sequence[int], names: Sequence[str], counts: np.ndarray) -> set[int]:
    """The rows that are named like a total or a mean, or not at all, and whose `counts` (rows, columns) bear it out."""
    means = {row for row, name in enumerate(names) if heading(name) in _MEAN}
    totals = [row for row, name in enumerate(names) if not name or is_total(name) or _ends_in_total(name)]
    is_class = np.ones(len(names), bool)
    is_class[[*totals, *means]] = False
    if not is_class.any():
        return set()
    classes = counts[is_class]
    found = {row for row in means if np.allclose(counts[row], classes.mean(axis=0), atol=0.5)}
    whole, largest = classes.sum(axis=0), classes.max(axis=0)
    bounds = [-1, *totals, len(names)]
    for before, row, after in zip(bounds, totals, bounds[2:]):
        sums = (whole, counts[before + 1 : row].sum(axis=0), counts[row + 1 : after].sum(axis=0))
        # Shares are rounded one by one, so their sum is a little off.
        slack = np.where(counts[row] % 1 + whole % 1 > 0, 0.005 * counts[row], 0)
        is_blank = is_total(names[row]) and not counts[row].any()
        if is_blank or any(((abs(counts[row] - total) <= slack) & (total > 0)).any() for total in sums):
            found.add(row)
        elif is_total(names[row]) and (counts[row] >= largest).all():
            raise line_error(
                path,
                lines[row],
                f"'{names[row]}' could be a class or a total, but is not the sum of the other rows. "
                f"Delete the row, or give the class a longer name such as '{names[row]} field'.",
            )
    return found


def _ends_in_total(name: str) -> bool:
    """As in a pivot table's 'vehicles Total'."""
    return heading(name).endswith("total")
