"""The groups that a split keeps together, such as the slices of one patient."""

import os
import re
from pathlib import Path

from ltss_data.dataset import Split
from ltss_data.errors import InputError, plural, some
from ltss_data.formats.id_lists import ID_HEADINGS, find_id
from ltss_data.text import find_table, read_lines

_GROUP_HEADINGS = (
    "group",
    "groupid",
    "patient",
    "patientid",
    "video",
    "videoid",
    "subject",
    "case",
    "sequence",
    "scene",
)


def group_keys(source: Split, group_by: str | None) -> list[str]:
    if group_by is None:
        return source.ids
    keys: dict[str | None, str] = {}
    if group_by == "folder":
        masks = source.require_masks()[0].masks
        keys = {image_id: os.path.dirname(masks[image_id].path) for image_id in source.ids}
    elif os.path.isfile(group_by) or group_by.lower().endswith((".csv", ".tsv", ".txt")):
        path = Path(group_by)
        table = find_table(
            path, read_lines(path), {"image": ID_HEADINGS, "group": _GROUP_HEADINGS}, lambda found, _: len(found) == 2
        )
        if table is None:
            raise InputError(f"{path}: no header names an image and a group column. Add the header 'image,group'.")
        keys = {find_id(cells["image"], source.counts.row_of): cells["group"] for _, cells in table.rows}
    else:
        try:
            pattern = re.compile(group_by)
        except re.error as error:
            raise InputError(
                f"--group-by '{group_by}' is neither 'folder', a file nor a regular expression ({error})."
            ) from error
        keys = {
            image_id: match[min(1, pattern.groups)] for image_id in source.ids if (match := pattern.search(image_id))
        }
    if ungrouped := [image_id for image_id in source.ids if not keys.get(image_id)]:
        raise InputError(
            f"--group-by '{group_by}' gives no group to {plural(len(ungrouped), 'image')}: {some(ungrouped)}."
        )
    return [keys[image_id] for image_id in source.ids]
