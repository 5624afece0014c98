"""What the names of folders say about the files in them."""

import re
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple

from ltss_data.formats.core.layout import folder_split, words
from ltss_data.support.tree import Tree, explore

MASK_WORDS = {"mask", "masks", "label", "labels", "annotation", "annotations", "annot", "ann", "anns", "annos", "gt"}
MASK_WORDS |= {"groundtruth", "truth", "seg", "segs", "segmentation", "segmentations", "semantic", "targets"}
PICTURE_WORDS = {"image", "images", "img", "imgs", "photo", "photos", "picture", "pictures", "jpegimages", "rgb"}
_ILLUSTRATION = re.compile(
    r"((class|colou?r|dataset)[_ -])?(legend|preview|logo|teaser|overview|palette|colou?rmap)\.[a-z]+", re.IGNORECASE
)


class Place(NamedTuple):
    role: Literal["masks", "pictures"] | None = None
    split: str | None = None
    family: str = ""  # the path down to the name that gave the role
    rest: str = ""  # the other folders, which a mask shares with its picture


@lru_cache(maxsize=4096)
def place_of(folder: str) -> Place:
    """What the names along a path such as "a/b/" say. The last role counts, and the first split."""
    if not folder:
        return Place()
    name = folder[:-1].rpartition("/")[2]
    above = place_of(folder.removesuffix(name + "/"))
    split = above.split or folder_split(name, MASK_WORDS | PICTURE_WORDS)
    if MASK_WORDS.intersection(words(name)):
        return Place("masks", split, folder, above.rest)
    if PICTURE_WORDS.intersection(words(name)):
        return Place("pictures", split, folder, above.rest)
    rest = above.rest + name + "/" if split == above.split else above.rest
    return Place(above.role, split, above.family, rest)


def survey(root: Path) -> Tree:
    return explore(root, meaning=lambda folder: (place_of(folder).role, place_of(folder).split))


def is_illustration(name: str) -> bool:
    """Whether a file's name says that it documents the dataset, as "legend.png" does."""
    return bool(_ILLUSTRATION.fullmatch(name))
