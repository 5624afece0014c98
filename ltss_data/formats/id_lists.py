"""Lists of images, one to a line."""

import re
from collections.abc import Collection
from pathlib import Path

from ltss_data.errors import InputError, plural, some
from ltss_data.formats.layout import PICTURE_EXTENSIONS, stem_of
from ltss_data.text import HEADER_SEARCH, heading, read_lines

# The most telling come first.
ID_HEADINGS = (
    *("filename", "filepath", "imagepath", "imagename", "file", "path", "image", "images", "img", "imageid"),
    *("stem", "id", "ids", "name"),
)


def find_id(text: str, known: Collection[str]) -> str | None:
    """The known id that a stem, a file name or a path stands for."""
    text = text.strip().strip('"').replace("\\", "/")
    for parts in (text.split("/"), re.sub(r"_(leftImg8bit|gtFine_\w+)$", "", stem_of(text)).split("/")):
        for start in range(len(parts)):
            if (image_id := "/".join(parts[start:])) in known:
                return image_id
    return None


def read_id_list(path: Path, known: Collection[str]) -> list[str]:
    """Sorted and distinct. A line's file name counts, or else its first cell."""
    ids: set[str] = set()
    missing: list[str] = []
    for position, (_, line) in enumerate(read_lines(path)):
        cells = [cell.strip(' "') for cell in re.split(r"[\t,;|]", line)]
        files = [cell for cell in (*cells, *line.split()) if cell.lower().endswith(PICTURE_EXTENSIONS)]
        cells = files or [line, cells[0], line.split()[0]]
        if image_id := next(filter(None, (find_id(cell, known) for cell in cells)), None):
            ids.add(image_id)
        elif (
            not ids
            and position < HEADER_SEARCH
            and any(heading(cell) in ID_HEADINGS for cell in re.split(r"[\t,;|]", line))
        ):
            missing.clear()  # a header, and any title above it
        else:
            missing.append(f"'{line.strip()}'")
    if missing or not ids:
        raise InputError(
            f"{path}: the dataset has no mask for {plural(len(missing), 'listed image')}: {some(missing, 8)}. "
            "Check that the list is for this dataset and split."
        )
    return sorted(ids)
