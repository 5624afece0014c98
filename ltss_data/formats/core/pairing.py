"""Sorting mask files into splits and pairing them with their pictures, by the usual names of files and folders."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain, compress
from pathlib import Path

from ltss_data.formats.core.annotations import Annotations, refuse_further_annotations
from ltss_data.formats.core.layers import layers_error, refuse_layers
from ltss_data.formats.core.layout import (
    JPEG_EXTENSIONS,
    MASK_EXTENSIONS,
    PICTURE_EXTENSIONS,
    Files,
    Layout,
    Listing,
    folder_split,
    stem_of,
)
from ltss_data.formats.core.looks import look_of, spread
from ltss_data.formats.core.names import MASK_SUFFIXES, PICTURE_SUFFIXES, Names, having, lacking, shared_suffix
from ltss_data.formats.core.picture_paths import scenes_of
from ltss_data.formats.core.places import MASK_WORDS, is_illustration, place_of
from ltss_data.masks.read import MaskFile
from ltss_data.support import sources
from ltss_data.support.errors import InputError, some
from ltss_data.support.progress import log
from ltss_data.support.tree import Tree, folders_along

_MASK_WORD = re.compile(rf"(?<![a-z])({'|'.join(MASK_WORDS)})(?![a-z])", re.IGNORECASE)
_MASK_ENDING = re.compile(rf"[_.-]({'|'.join(MASK_WORDS)})$", re.IGNORECASE)
_COUNTER = re.compile(r"[_.\- ]*\(?[0-9]+\)?$")


def paired_layout(
    format: str, tree: Tree, mask_names: Names, annotations: list[Annotations], reader: Callable[[str], MaskFile]
) -> Layout:
    """`annotations` are those of other formats in the tree."""
    root = tree.root
    by_split = _by_split(root, mask_names)
    has_splits = any(place_of(folder).split for folder in mask_names)
    picture_names = _picture_names(tree, mask_names)
    splits: dict[str, Callable[[], Listing]] = {}
    paired: set[str] = set()
    stems: set[str] = set()
    for split, names in by_split.items():
        masks, suffix = _masks(root, names)
        mask_stems = set(masks.stems)
        pictures = _pictures(root, picture_names, split if has_splits else None, mask_stems, suffix)
        if pictures.stems and mask_stems.isdisjoint(pictures.stems):
            pictures = _by_scene(root, masks, pictures)
        refuse_layers(root, masks, pictures)
        splits[split] = partial(_listing, masks, pictures, reader)
        paired.update(_paired(masks, pictures, mask_stems))
        stems |= mask_stems

    unmasked = {}
    for folder, listed in picture_names.items():
        directory = f"{root}/{folder}"
        left = [name for name in listed if directory + name not in paired]
        if place_of(folder).split in (None, *by_split):  # a further picture of an image, such as its depth
            left = [name for name in left if stem_of(name) not in stems]
            if folder not in mask_names:  # or its preview
                left = [name for name in left if _MASK_ENDING.sub("", stem_of(name)) not in stems]
        if left:
            unmasked[folder] = left
    _refuse_further_masks(root, mask_names, unmasked, paired)
    refuse_further_annotations(root, annotations, mask_names, unmasked, stems)
    return Layout(format, splits, class_folders=_class_file_folders(tree, mask_names), reads=paired.__contains__)


def _listing(masks: Files, pictures: Files, reader: Callable[[str], MaskFile]) -> Listing:
    by_id = masks.as_masks(reader)
    return Listing(by_id, partial(pictures.as_pictures, by_id))


def _paired(masks: Files, pictures: Files, mask_stems: set[str]) -> Iterable[str]:
    """The paths of the pictures that have a mask. Where their stems repeat, their folders count too."""
    if len(set(pictures.stems)) == len(pictures.stems):
        return compress(pictures.paths, map(mask_stems.__contains__, pictures.stems))
    names = set(zip(masks.folders, masks.stems))
    return compress(pictures.paths, map(names.__contains__, zip(pictures.folders, pictures.stems)))


def _by_split(root: Path, mask_names: Names) -> dict[str, Names]:
    by_split: dict[str, Names] = defaultdict(dict)
    outside = {}
    for folder, names in mask_names.items():
        if split := place_of(folder).split:
            by_split[split][folder] = names
        else:
            outside[folder] = names
    if not by_split:
        return {folder_split(root.name) or "train": mask_names}
    if outside:
        _refuse_masks_in_no_split(root, outside, list(by_split.values()))
    named_eval = {bool(re.search(r"(?<![a-z])eval", folder.lower())) for folder in by_split.get("val", ())}
    if len(named_eval) > 1:
        raise InputError(
            f"{root}: several folders could hold the val split: {some(by_split['val'])}. State the splits in an "
            'ltss.toml, as in: masks = { train = "masks/train", val = "masks/val", test = "masks/eval" }.'
        )
    return by_split


def _refuse_masks_in_no_split(root: Path, outside: Names, splits: list[Names]) -> None:
    """Only the folder that the splits were copied or linked from may be left out."""
    folder_of = {name: folder for split in splits for folder, names in split.items() for name in names}

    def is_copy(folder: str, name: str) -> bool:
        return sources.read(root / folder / name) == sources.read(root / folder_of[name] / name)

    strays = []
    for folder, names in outside.items():
        is_source = len(splits) > 1 and folder_of.keys() >= set(names)
        if not (is_source and all(is_copy(folder, name) for name in spread(names, 8))):
            strays.append(folder if place_of(folder).rest else folder + names[0])
    if strays:
        inside = next(iter(splits[0]))
        family = place_of(inside).family if not place_of(place_of(inside).family).split else ""
        raise InputError(
            f"{root}: {inside} is named like a split, but the masks in {some(strays)} are in none. Move them into "
            f'one, or write an ltss.toml: masks = "{family}**/*.png" reads all as one split, and '
            f'masks = {{ {place_of(inside).split} = "{inside}" }} only the splits that it names. '
            "If each folder is a class, pass --format binary-masks."
        )


def _masks(root: Path, mask_names: Names) -> tuple[Files, str]:
    """A split's masks, and the suffix that their names share."""
    families = {Path(place_of(folder).family).name: place_of(folder).family for folder in mask_names}
    if len(families) > 1:
        raise InputError(
            f"{root}: several folders could hold the masks: {some(families.values())}. "
            'Name the right one in an ltss.toml, as in: masks = "FOLDER/**/*.png".'
        )
    suffix = shared_suffix(list(chain(*mask_names.values())), MASK_SUFFIXES)
    files = Files()
    for folder, names in mask_names.items():
        stems = [name[: name.rindex(".") - len(suffix)] for name in names]
        files.add(f"{root}/{folder}", place_of(folder).rest, names, stems)
    return files, suffix


def _picture_names(tree: Tree, mask_names: Names) -> Names:
    found = {}
    for folder, names in tree.files.items():
        if place_of(folder).role != "masks":
            masks = set(mask_names.get(folder, ()))
            found[folder] = [name for name in names if name not in masks] if masks else names
    return having(found, PICTURE_EXTENSIONS)


def _pictures(root: Path, candidates: Names, split: str | None, mask_stems: set[str], mask_suffix: str) -> Files:
    # Pictures in the split's folders come first; one folder may also serve all splits.
    chosen = [folder for folder in candidates if not split or place_of(folder).split == split]
    chosen = chosen or [folder for folder in candidates if not place_of(folder).split]
    chosen = [folder for folder in chosen if place_of(folder).role] or chosen
    all_names = [name for folder in chosen for name in candidates[folder]]
    suffix = shared_suffix(all_names, (*PICTURE_SUFFIXES, mask_suffix[1:]))
    files = Files()
    for folder in chosen:
        stems = [name[: name.rindex(".")] for name in candidates[folder]]
        if suffix:
            stems = [stem if stem in mask_stems else stem[: -len(suffix)] for stem in stems]
        files.add(f"{root}/{folder}", place_of(folder).rest, candidates[folder], stems)
    return files


def _by_scene(root: Path, masks: Files, pictures: Files) -> Files:
    """Scenes are often named SCENE_PRODUCT, as in Spain_73_LabelHand and Spain_73_S2Hand."""
    mask_of = dict(zip(scenes_of(masks.stems), masks.stems))
    if len(mask_of) < len(masks.stems):  # they are not named so, or a scene repeats
        return pictures
    fitting = [row for row, stem in enumerate(pictures.stems) if stem.rpartition("_")[0] in mask_of]
    if len(products := {pictures.stems[row].rpartition("_")[2] for row in fitting}) != 1:
        if products:
            log.info(f"{root} has pictures of {some(sorted(products))}. To train, pass --photos with one's folder.")
        return pictures
    stems = [mask_of[pictures.stems[row].rpartition("_")[0]] for row in fitting]
    return Files([""] * len(fitting), stems, [pictures.paths[row] for row in fitting])


def _refuse_further_masks(root: Path, mask_names: Names, unmasked: Names, paired: set[str]) -> None:
    """Among the files that would pass for pictures without a mask: those named like masks that look like masks."""
    shapes = {_shape(name) for names in mask_names.values() for name in spread(names, 8)}
    photo_stems = {stem_of(name) for names in having(unmasked, JPEG_EXTENSIONS).values() for name in names}
    candidates = having(unmasked, MASK_EXTENSIONS)
    with_pictures = {path[: path.rfind("/") + 1] for path in paired} if candidates else set()
    for folder, names in candidates.items():
        place = place_of(folder)
        mask_of = {stem_of(name): name for name in mask_names.get(folder, ())}
        for name in names:
            if mask_of and (first := mask_of.get(_COUNTER.sub("", stem_of(name)))):
                raise layers_error(root, folder + first, folder + name)
        if place.role and not mask_of:
            stems = set(map(stem_of, unmasked[folder]))
            suspects = [name for name in names if _MASK_WORD.search(name) and name.rpartition("_")[0] in stems]
        else:
            holds_pictures = f"{root}/{folder}" in with_pictures or (place.split and not place.rest)
            series = set() if holds_pictures else shapes  # a picture is numbered like its mask
            suspects = [n for n in names if _MASK_WORD.search(n) or stem_of(n) in photo_stems or _shape(n) in series]
        for name in spread(suspects, 4):
            if not is_illustration(name) and look_of(f"{root}/{folder}{name}") == "flat":
                example = next(folder + names[0] for folder, names in mask_names.items())
                raise InputError(
                    f"{root}: {folder}{name} looks like a mask, but is not named or placed like {example}. Move it "
                    'there or out of the dataset, or state the masks in an ltss.toml, as in: masks = "FOLDER/*.png".'
                )


def _shape(name: str) -> str:
    """What the names of one series have in common."""
    stem = stem_of(name)
    return "a" if re.fullmatch("[A-Za-z]", stem) else re.sub(r"[0-9]+", "0", stem)


def _class_file_folders(tree: Tree, mask_names: Names) -> list[Path]:
    root = tree.root
    along = {"", *(above for folder in mask_names for above in folders_along(folder))}
    folders = [root / folder for folder in along if lacking(tree.files[folder], PICTURE_EXTENSIONS)]
    for above in (root, root.parent):  # the user pointed at the masks themselves
        if not (place := place_of(above.name + "/")).split and place.role != "masks":
            break
        folders.append(above.parent)
    if list(mask_names) == [""]:
        folders.append(root.parent)
    return sorted(set(folders), key=lambda path: (path != root, -len(path.parts), path))
