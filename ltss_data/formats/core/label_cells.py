"""The labels in the cells of a label list."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from itertools import chain
from pathlib import Path

from ltss_data.labels.classes import parse_number
from ltss_data.support.errors import InputError
from ltss_data.support.text import folded, plain_number


def labels_by_cell(path: Path, cells: Counter[str]) -> dict[str, list[str]]:
    """A cell may hold several labels. Each label takes its commonest spelling."""
    marks = "".join(mark for mark in "|;," if _parts_labels(mark, cells))
    pieces = {cell: _numbers(cell) or _names(cell, marks) for cell, _ in cells.most_common()}
    several = [cell for cell, labels in pieces.items() if len(labels) > 1]
    if several and all(re.fullmatch(r"[1-9][0-9]?[, ][0-9]{3}", cell) for cell in several):
        raise InputError(f"{path}: '{several[0]}' could be one label or two. Write it as 1234, or as 1|234.")
    spelling: dict[str, str] = {}
    return {cell: [spelling.setdefault(label_key(label), label) for label in labels] for cell, labels in pieces.items()}


def label_key(label: str) -> str:
    """'Cat' is 'cat', but 'A' and 'letter A' are not 'a' and 'letter a'."""
    return label if re.search(r"(^|[\W_]).$", label) else folded(label)


def _numbers(cell: str) -> list[str] | None:
    numbers = [parse_number(plain_number(piece)) for piece in re.split(r"[\s,;|]+", cell.strip("[] ")) if piece]
    return None if None in numbers else list(map(str, numbers))


def _names(cell: str, marks: str) -> list[str]:
    if re.fullmatch(r"\[.*\]", cell):  # a list, as pandas writes it
        pieces = re.split(r"['\"],\s*['\"]", cell.strip("[]'\""))
    else:
        pieces = re.split(f"[{marks}]", cell) if marks else [cell]
    return [unicodedata.normalize("NFC", piece.strip()) for piece in pieces if piece.strip()]


def _parts_labels(mark: str, cells: Collection[str]) -> bool:
    """It does if its pieces recur. Names such as 'screen, CRT screen' hold commas, so there all pieces must."""
    pieces = [{piece.strip() for piece in cell.split(mark)} for cell in cells if mark in cell]
    if not pieces:
        return False
    uses = Counter(chain(cells, *pieces))
    recur = all if mark == "," else any
    return any(recur(uses[piece] > 1 for piece in of_cell) for of_cell in pieces)
