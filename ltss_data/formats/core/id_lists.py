"""Lists of images, one to a line."""

import re
import unicodedata
from collections.abc import Collection
from pathlib import Path

from ltss_data.formats.core.layout import PICTURE_EXTENSIONS, split_named, stem_of
from ltss_data.support.errors import InputError, plural, some
from ltss_data.support.table import SAMPLE, Schema, Table, find_table
from ltss_data.support.text import read_lines

# The most telling come first.
ID_HEADINGS = (
    *("filenames?", "filepath", "(image|img)path", "(image|img)(name|file|filename)", "file", "path"),
    *("image", "images", "img", "(image|img)id", "stem", "id", "ids", "name"),
)
SPLIT_HEADINGS = ("split", "subset|set|partition|phase")
_SCHEMA = Schema({"image": ID_HEADINGS, "split": SPLIT_HEADINGS}, lambda roles, _: "image" in roles)


def find_id(text: str, known: Collection[str]) -> str | None:
    """The known id that a stem, a file name or a path stands for."""
    text = text.strip().strip('"').replace("\\", "/")
    # macOS stores an accent as a character of its own.
    spellings = [text] if text.isascii() else [text, *(unicodedata.normalize(form, text) for form in ("NFC", "NFD"))]
    for spelling in spellings:
        for parts in (spelling.split("/"), re.sub(r"_(leftImg8bit|gtFine_\w+)$", "", stem_of(spelling)).split("/")):
            for start in range(len(parts)):
                if (image_id := "/".join(parts[start:])) in known:
                    return image_id
    return None


def read_id_list(path: str | Path, known: Collection[str]) -> list[str]:
    """Sorted and distinct."""
    path = Path(path)
    lines = read_lines(path)
    first_row = next((at for at, (_, text) in enumerate(lines[: SAMPLE + 1]) if find_id(text, known)), None)
    table = find_table(path, lines, _SCHEMA, first_row)
    if table and len(table.titles) > 1:
        found = _ids_in_columns(table, known)
    else:
        lines = table.body if table else lines
        found = [(text, image_id) for _, text in lines for image_id in _ids_in_line(text, known, len(lines) == 1)]
    if missing := [f"'{text.strip()}'" for text, image_id in found if image_id is None]:
        raise InputError(
            f"{path}: the dataset has no mask for {plural(len(missing), 'listed image')}: {some(missing, 8)}. "
            "Check that the list is for this dataset and split."
        )
    return sorted({image_id for _, image_id in found if image_id})


def _ids_in_columns(table: Table, known: Collection[str]) -> list[tuple[str, str | None]]:
    """From the column that names the most images."""
    splits = table.column("split")
    if splits and len({split_named(cell) for cell in set(splits.cells)} - {None}) > 1:
        raise table.error(table.line, f"the column '{splits.title}' names several splits. Keep the rows of one.")
    files = [column for column in table.having(None) if column.cells[0].lower().endswith(PICTURE_EXTENSIONS)]
    readings = [[(cell, find_id(cell, known)) for cell in column.cells] for column in (*files, *table.having("image"))]
    return max(readings, key=lambda reading: sum(image_id is not None for _, image_id in reading))


def _ids_in_line(text: str, known: Collection[str], is_only_line: bool) -> list[str | None]:
    """A line's file name counts, or else its first cell. Images may also stand side by side."""
    if text in known:
        return [text]
    cells = [cell.strip(' "') for cell in re.split(r"[\t,;|]", text.strip("\t ,;|"))]
    words = cells if len(cells) > 1 else text.split()
    if len(words) > 1 and (is_only_line or not any(word.isdigit() for word in words)):  # a number may be a label
        side_by_side = [find_id(word, known) for word in words]
        if all(side_by_side):
            return side_by_side
    files = [cell for cell in (*cells, *text.split()) if cell.lower().endswith(PICTURE_EXTENSIONS)]
    candidates = files or [text, cells[0], text.split()[0]]
    return [next(filter(None, (find_id(cell, known) for cell in candidates)), None)]
