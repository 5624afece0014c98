"""A user's own folders, recognised by their usual names."""

import re
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ltss_data.errors import InputError, some
from ltss_data.formats.layout import (
    JPEG_EXTENSIONS,
    MASK_EXTENSIONS,
    PICTURE_EXTENSIONS,
    Files,
    Layout,
    Listing,
    folder_split,
    stem_of,
    words,
)
from ltss_data.masks.read import MaskFile
from ltss_data.pictures import PictureFile
from ltss_data.progress import log
from ltss_data.tree import walk

MASK_WORDS = {"mask", "masks", "label", "labels", "annotation", "annotations", "annot", "ann", "anns", "annos", "gt"}
MASK_WORDS |= {"groundtruth", "truth", "seg", "segs", "segmentation", "segmentations", "semantic", "targets"}
PICTURE_WORDS = {"image", "images", "img", "imgs", "photo", "photos", "picture", "pictures", "jpegimages", "rgb"}
MASK_SUFFIXES = ("l", "m", "mask", "masks", "label", "labels", "gt", "seg", "segmentation", "ann", "annotation", "lab")
PICTURE_SUFFIXES = ("image", "img", "rgb", "sat", "photo", "leftimg8bit")
_KINDS = "class|classes|inst|instances?|objects?|colou?r|vis|overlay|preview|depth|panoptic|(label|instance)(train)?ids"
_KIND = re.compile(
    rf"(?<=/)({_KINDS})/|[_.-]({_KINDS}|mask)(?=$|[_.-])", re.IGNORECASE
)  # in a folder's or a file's name


class Place(NamedTuple):
    """What the names along a folder's path say."""

    role: str | None  # "masks" or "pictures"
    split: str | None
    family: str  # the path down to the name that gave the role
    rest: str  # the other folders, which a mask shares with its picture

    @classmethod
    def of(cls, folder: str) -> "Place":
        role, split, family, rest, path = None, None, "", "", ""
        for name in folder.split("/")[:-1]:
            path += name + "/"
            parts = set(words(name))
            own_role = "masks" if parts & MASK_WORDS else "pictures" if parts & PICTURE_WORDS else None
            own_split = None if split else folder_split(name, MASK_WORDS | PICTURE_WORDS)
            if own_role:
                role, family = own_role, path
            split = split or own_split
            rest += "" if own_role or own_split else name + "/"
        return cls(role, split, family, rest)


def survey(root: Path) -> dict[str, list[str]]:
    """The tree, less what lies deep in picture folders."""

    def worth_entering(folder: str) -> bool:
        place = Place.of(folder)
        return place.role != "pictures" or place.family == folder

    return walk(root, worth_entering)


def has_mask_folders(tree: dict[str, list[str]]) -> bool:
    named = (names for folder, names in tree.items() if Place.of(folder).role == "masks")
    return any(name.lower().endswith(MASK_EXTENSIONS + JPEG_EXTENSIONS) for names in named for name in names)


def folder_layout(
    root: Path, tree: dict[str, list[str]], reader: Callable[[str], MaskFile] = MaskFile
) -> Layout | None:
    """None if the folder holds nothing that could be a mask."""
    mask_names = _mask_names(root, tree)
    if not mask_names:
        return None
    places = {folder: Place.of(folder) for folder in mask_names}
    has_splits = any(place.split for place in places.values())
    if has_splits and (outside := [folder for folder, place in places.items() if not place.split]):
        log.warning(
            f"{root}: leaving out the masks in {some(folder or './' for folder in outside)}, which is in no split."
        )
    by_split = defaultdict(list)
    for folder, place in places.items():
        if place.split or not has_splits:
            by_split[place.split or folder_split(root.name) or "train"].append(folder)

    def listing(split: str) -> Listing:
        families = {Path(places[folder].family).name: places[folder].family for folder in by_split[split]}
        if len(families) > 1:
            raise InputError(
                f"{root}: several folders could hold the masks: {some(families.values())}. "
                'Name the right one in an ltss.toml, as in: masks = "FOLDER/**/*.png".'
            )
        files = Files()
        suffix = _shared_suffix([name for folder in by_split[split] for name in mask_names[folder]], MASK_SUFFIXES)
        for folder in by_split[split]:
            stems = [name[: name.rindex(".") - len(suffix)] for name in mask_names[folder]]
            files.add(f"{root}/{folder}", places[folder].rest, mask_names[folder], stems)
        _refuse_several_kinds(root, files)
        masks = files.as_masks(reader)
        return Listing(masks, partial(_pictures, root, split if has_splits else None, masks, suffix))

    class_folders = [root / parent for folder in mask_names for parent in (Path(folder), *Path(folder).parents)]
    for above in (root, root.parent):  # the user pointed at the masks themselves
        if not (place := Place.of(above.name + "/")).split and place.role != "masks":
            break
        class_folders.append(above.parent)
    if list(mask_names) == [""]:
        class_folders.append(root.parent)
    splits = {split: partial(listing, split) for split in by_split}
    return Layout(
        "folders",
        dict(splits),
        class_folders=sorted(set(class_folders), key=lambda path: (path != root, -len(path.parts), path)),
    )


def _mask_names(root: Path, tree: dict[str, list[str]]) -> dict[str, list[str]]:
    """The masks by folder: those in folders named for masks, or else those with a mask's suffix, or else all."""

    def having(extensions: tuple[str, ...], role: str | None) -> dict[str, list[str]]:
        chosen = {
            folder: [name for name in names if name.lower().endswith(extensions)]
            for folder, names in tree.items()
            if Place.of(folder).role == role
        }
        return {folder: names for folder, names in chosen.items() if names}

    if named := having(MASK_EXTENSIONS + JPEG_EXTENSIONS, "masks"):
        return named
    unnamed = having(MASK_EXTENSIONS, None)
    if not unnamed:  # JPEG masks are refused later, with their cause
        return having(JPEG_EXTENSIONS, None)
    endings = tuple(f"{mark}{suffix}." for mark in "_-." for suffix in MASK_SUFFIXES)
    for folder, names in unnamed.items():
        listed = "/".join(names).lower()
        for ending in (ending for ending in endings if ending in listed):
            marked = {f: [name for name in unnamed[f] if stem_of(name).lower().endswith(ending[:-1])] for f in unnamed}
            stems = {stem_of(name) for name in tree[folder]}
            bases = (stem_of(name)[: 1 - len(ending)] for name in marked[folder])
            if any(base in stems or any(f"{base}_{s}" in stems for s in PICTURE_SUFFIXES) for base in bases):
                return {f: names for f, names in marked.items() if names}  # each lies beside its picture
    return unnamed


def _refuse_several_kinds(root: Path, files: Files) -> None:
    """Class masks, instance masks and previews of one image would each count as an image."""
    names = "\n".join(files.stems + list(set(files.folders))).lower()
    if not any(
        word in names for word in ("inst", "object", "colo", "vis", "overlay", "preview", "ids", "depth", "panop")
    ):
        return
    path_of: dict[str, str] = {}
    for folder, stem, path in zip(files.folders, files.stems, files.paths):
        other = path_of.setdefault(_KIND.sub("", f"/{folder}{stem}"), path)
        if other != path and stem_of(other) != stem_of(path):
            raise InputError(
                f"{root}: {other} and {path} look like two kinds of mask for one image. Name the folder of the class "
                'masks, or state them in an ltss.toml, as in: masks = "masks/*_labelIds.png".'
            )


def _shared_suffix(names: list[str], suffixes: tuple[str, ...]) -> str:
    for ending in (f"{mark}{suffix}" for mark in "_-." for suffix in suffixes):
        if names and all(stem_of(name).lower().endswith(ending) for name in names):
            return ending
    return ""


def _pictures(root: Path, split: str | None, masks: dict[str, MaskFile], mask_suffix: str) -> dict[str, PictureFile]:
    mask_paths = {mask.path for mask in masks.values()}
    candidates = []
    for folder, names in walk(root).items():
        place = Place.of(folder)
        names = [n for n in names if n.lower().endswith(PICTURE_EXTENSIONS) and f"{root}/{folder}{n}" not in mask_paths]
        if names and place.role != "masks":
            candidates.append((folder, place, names))
    # Pictures in the split's own folders come first; one folder may also serve all splits.
    own = [entry for entry in candidates if entry[1].split == split or not split]
    chosen = own or [entry for entry in candidates if not entry[1].split]
    chosen = [entry for entry in chosen if entry[1].role] or chosen
    suffix = _shared_suffix([name for _, _, names in chosen for name in names], (*PICTURE_SUFFIXES, mask_suffix[1:]))
    files = Files()
    for folder, place, names in chosen:
        stems = [stem if stem in masks else stem[: len(stem) - len(suffix)] for stem in map(stem_of, names)]
        files.add(f"{root}/{folder}", place.rest, names, stems)
    return files.as_pictures(masks)
