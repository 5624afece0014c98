"""The page that shows why each photo was chosen."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ImageOps

from ltss_data.datasets.dataset import telling_slice
from ltss_data.figures.overlays import overlay, swatch
from ltss_data.figures.page import THUMBNAIL, embed, thumbnail, window_around, write_page
from ltss_data.masks.pictures import as_image


class Reason(NamedTuple):
    label: int
    name: str
    presence: float
    photos: int  # that the run was trained on


class Card(NamedTuple):
    name: str
    whole: str  # embedded pictures
    reasons: list[tuple[Reason, str, str | None]]  # with its colour, and a close view if it won any pixel

    @classmethod
    def of(
        cls,
        name: str,
        picture: np.ndarray,
        labels: np.ndarray,
        classes: int,
        reasons: list[Reason],
        clear: tuple[int, ...] = (),
    ) -> "Card":
        """`clear` are the classes to leave untinted."""
        index = telling_slice(labels, reasons[0].label)
        image, labels, shown = as_image(picture[index]), labels[index], []
        for reason in reasons:
            inside = labels == reason.label
            close = embed(thumbnail(image, window_around(inside), inside)) if inside.any() else None
            shown.append((reason, swatch(reason.label, classes, clear), close))
        whole = ImageOps.contain(overlay(image, labels, classes, clear), (THUMBNAIL, THUMBNAIL))
        return cls(name, embed(whole), shown)


def write_mining_report(path: Path, pool: str, cards: list[Card], photos: int, copies: int, unreadable: int) -> None:
    found = Counter((reason.photos, reason.name) for card in cards for reason, _, _ in card.reasons)
    tallies = {"photos": photos, "copies": copies, "unreadable": unreadable}
    write_page(
        path, "mined.html", title=f"What to label in {pool}", cards=cards, found=sorted(found.items()), **tallies
    )
