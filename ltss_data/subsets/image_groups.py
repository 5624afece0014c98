"""The groups that a split keeps together, such as the slices of one patient."""

import os
import re
from pathlib import Path

from ltss_data.datasets.dataset import Split
from ltss_data.formats.core.id_lists import ID_HEADINGS, SPLIT_HEADINGS, find_id
from ltss_data.support.errors import InputError, plural, some
from ltss_data.support.table import Schema, find_table
from ltss_data.support.text import folded, plain_number, read_lines

_SCHEMA = Schema(
    {
        "image": ID_HEADINGS,
        "group": ("group(id|name)?", "(patient|subject)(id)?", "(video|case|sequence|scene)(id)?"),
        "other": (*SPLIT_HEADINGS, "labels?|class"),
    },
    lambda roles, cells: "image" in roles and cells > 1,
)
_MISSING = re.compile(r"|-|n/a|nan|null|#n/a|#[a-z/0]+[!?]", re.IGNORECASE)  # as spreadsheets and pandas mark it


def group_keys(source: Split, group_by: str | Path | None) -> list[str]:
    """Each image's group, under one spelling. `group_by` is "folder", a CSV or a regular expression on ids."""
    if group_by is None:
        return source.ids
    if group_by == "folder":
        masks = source.require_masks()[0].masks
        groups = {image_id: os.path.dirname(masks[image_id].path) for image_id in source.ids}
    elif isinstance(group_by, Path) or os.path.isfile(group_by) or group_by.lower().endswith((".csv", ".tsv", ".txt")):
        groups = _listed_groups(Path(group_by), source)
    else:
        groups = _matched_groups(group_by, source.ids)
    ungrouped = [image_id for image_id in source.ids if not groups.get(image_id)]
    if ungrouped:
        raise InputError(
            f"--group-by '{group_by}' gives no group to {plural(len(ungrouped), 'image')}: {some(ungrouped)}."
        )
    first_spelling: dict[str, str] = {}
    key_of = {group: first_spelling.setdefault(_folded(group), group) for group in sorted(set(groups.values()))}
    return [key_of[groups[image_id]] for image_id in source.ids]


def _folded(group: str) -> str:
    """The same for all spellings of a name. Joining two groups does no harm, and parting one is a leak."""
    without_zeros = re.sub(r"(?<![\d.])0+(?=\d)", "", plain_number(folded(group).replace(",", ".")))
    return re.sub(r" ?/ ?", "/", without_zeros)


def _listed_groups(path: Path, source: Split) -> dict[str, str]:
    table = find_table(path, read_lines(path), _SCHEMA)
    column = table.column("group") if table else None
    if table and len(table.titles) == 2 and table.having(None):  # under any heading, it can only be the groups
        column = table.having(None)[0]
    if table is None or column is None:
        raise InputError(f"{path}: no header names an image and a group column. Add the header 'image,group'.")
    groups: dict[str, str] = {}
    for line, image, group in zip(table.lines, table.having("image")[0].cells, column.cells):
        image_id = find_id(image, source.counts.row_of)
        if image_id is None or _MISSING.fullmatch(group):
            continue
        earlier = groups.setdefault(image_id, group)
        if earlier != group and _folded(earlier) != _folded(group):
            raise table.error(line, f"image '{image_id}' is in the groups '{earlier}' and '{group}'. Keep one row.")
    return groups


def _matched_groups(expression: str, ids: list[str]) -> dict[str, str]:
    try:
        pattern = re.compile(expression)
    except re.error as error:
        raise InputError(
            f"--group-by '{expression}' is neither 'folder', a file nor a regular expression ({error})."
        ) from error
    part = 1 if pattern.groups else 0
    matches = {image_id: pattern.search(image_id) for image_id in ids}
    return {image_id: match[part] or "" for image_id, match in matches.items() if match}
