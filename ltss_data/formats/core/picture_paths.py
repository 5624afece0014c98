"""Finding the pictures that an annotation file names. Exports state paths from anywhere."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path
from urllib.parse import unquote

from ltss_data.formats.core.layout import PICTURE_EXTENSIONS, split_named, stem_of, words
from ltss_data.formats.core.places import MASK_WORDS, PICTURE_WORDS
from ltss_data.masks.pictures import PictureFile
from ltss_data.support import sources
from ltss_data.support.errors import InputError
from ltss_data.support.tree import walk


def picture_paths(root: Path, excluded: Collection[str]) -> list[str]:
    """Relative to `root`."""
    return [
        folder + name
        for folder, names in walk(root).items()
        for name in names
        if name.lower().endswith(PICTURE_EXTENSIONS) and f"{root}/{folder}{name}" not in excluded
    ]


def photos_for(folder: str, split: str, stated: dict[str, str]) -> dict[str, PictureFile]:
    """For an export without pictures. `stated` has each image's path without its extension."""
    if not sources.is_folder(folder):
        raise InputError(f"{folder}: no such folder. Pass --photos with the folder of the pictures.")
    with_ending, claims = defaultdict(list), defaultdict(list)
    for path in picture_paths(Path(folder), ()):
        for ending in _endings(stem_of(path)):
            with_ending[ending].append(path)
    if with_ending.keys().isdisjoint(path.rpartition("/")[2] for path in stated.values()):
        stated = _renamed_by_scene(stated, with_ending)
    for image_id, path in stated.items():
        if ending := next((ending for ending in _endings(path) if ending in with_ending), ""):
            fitting = with_ending[ending]
            best, *rivals = [path for path in fitting if split_named(os.path.dirname(path)) == split] or fitting
            if rivals:
                raise InputError(f"{folder}: {image_id} could be {best} or {rivals[0]}. Name a folder with only one.")
            claims[best].append((len(ending), image_id))
    return {image_id: PictureFile(f"{folder}/{path}") for image_id, path in _awarded(claims).items()}


def scenes_of(masks: Collection[str]) -> list[str]:
    """Empty unless all are named SCENE_LABEL with one word for masks, as in Spain_73_LabelHand."""
    scenes, kinds = [mask.rpartition("_")[0] for mask in masks], {mask.rpartition("_")[2] for mask in masks}
    return scenes if all(scenes) and len(kinds) == 1 and not MASK_WORDS.isdisjoint(words(min(kinds))) else []


def _renamed_by_scene(stated: dict[str, str], endings: Collection[str]) -> dict[str, str]:
    """Each mask SCENE_LABEL as its picture SCENE_PRODUCT, if the pictures are all of one product."""
    products = {ending.rpartition("_")[2] for ending in endings if "/" not in ending}
    if len(products) != 1 or not (scenes := scenes_of(stated.values())):
        return stated
    return {image_id: f"{scene}_{min(products)}" for image_id, scene in zip(stated, scenes)}


def match_pictures(root: Path, document: Path, stated: dict[str, str], paths: list[str]) -> dict[str, str]:
    """For each image id, the path that ends most like the stated one. No path serves two images."""
    with_ending = _index(root, document, paths)
    claims = defaultdict(list)
    for image_id, path in stated.items():
        spelling = path if path.rpartition("/")[2] in with_ending else unquote(path)
        if ending := next((ending for ending in _endings(spelling) if ending in with_ending), None):
            best, *rivals = with_ending[ending][:2]
            if rivals and sources.size(root / best) != sources.size(root / rivals[0]):
                raise InputError(
                    f"{document}: {path} could be {best} or {rivals[0]}. State its folder there, or move one."
                )
            claims[best].append((len(ending), image_id))
    return _awarded(claims)


def _awarded(claims: dict[str, list[tuple[int, str]]]) -> dict[str, str]:
    """Each path goes to the image whose stated path shares the longest ending with it."""
    matched = {}
    for path, claimants in claims.items():
        (length, image_id), *others = sorted(claimants, reverse=True)
        if not others or others[0][0] < length:
            matched[image_id] = path
    return matched


def _index(root: Path, document: Path, paths: list[str]) -> dict[str, list[str]]:
    """By ending, the paths in the likeliest folders: beside the file, named for its split, or named for pictures."""
    split = split_named(str(document.relative_to(root)))
    likelihood = {
        folder: (
            root / folder == document.parent,
            split_named(folder) == split,
            MASK_WORDS.isdisjoint(words(folder)),
            not PICTURE_WORDS.isdisjoint(words(folder)),
        )
        for folder in set(map(os.path.dirname, paths))
    }
    with_ending: dict[str, list[str]] = defaultdict(list)
    highest: dict[str, tuple[bool, ...]] = {}
    for path in sorted(paths, key=lambda path: likelihood[os.path.dirname(path)], reverse=True):
        rank = likelihood[os.path.dirname(path)]
        for ending in _endings(path):
            if highest.setdefault(ending, rank) == rank:
                with_ending[ending].append(path)
    return with_ending


def _endings(path: str) -> Iterator[str]:
    """The longest first: a/b/c.jpg, b/c.jpg and c.jpg."""
    while path:
        yield path
        path = path.partition("/")[2]
