"""Which ids a known dataset's masks may hold: those of its download, or prepared train ids."""

import os
import re
from collections.abc import Collection

from ltss_data.formats.known import KNOWN
from ltss_data.formats.layout import Layout
from ltss_data.formats.readers import download_table
from ltss_data.masks.read import MaskFile

_NAME_ENDINGS = {
    "prepared": re.compile(r"train_?ids?\.[a-z]+$", re.IGNORECASE),
    "raw": re.compile(r"label_?ids?\.[a-z]+$", re.IGNORECASE),
}


def stated_encoding(layout: Layout, masks: Collection[MaskFile]) -> str | None:
    """The one that the names of the files or of their folder state. No guess from the values may overrule it."""
    for encoding, ending in _NAME_ENDINGS.items():
        if masks and all(ending.search(os.path.basename(mask.path)) for mask in masks):
            return encoding
    known = KNOWN.get(layout.format)
    return layout.usual_encoding if known and layout.usual_encoding != known.usual_encoding else None


def spare_void(format: str, encoding: str) -> int | None:
    """Many tools store void as the id after the last class. Where raw ids end at that id too, it marks a mix-up."""
    if encoding != "prepared" or format not in KNOWN or "raw" not in KNOWN[format].encodings:
        return None
    table = download_table(format)
    return len(table) if max(table.numbers) > len(table) else None
