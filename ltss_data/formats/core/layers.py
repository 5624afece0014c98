"""Several masks for one image, each of which would be counted as an image."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import islice, pairwise
from pathlib import Path

from ltss_data.formats.core.layout import Files, stem_of
from ltss_data.formats.core.looks import are_binary_layers, spread
from ltss_data.formats.core.places import MASK_WORDS, PICTURE_WORDS
from ltss_data.support.errors import InputError, some

_KINDS = "class|classes|inst|instances?|objects?|colou?r|vis|overlay|preview|depth|panoptic|(label|instance)(train)?ids"
_KIND = re.compile(rf"(?<=/)({_KINDS})/|[_.-]({_KINDS}|mask)(?=$|[_.-])", re.IGNORECASE)  # in a folder or a stem
_KIND_HINTS = ("inst", "object", "colo", "vis", "overlay", "preview", "ids", "depth", "panop")
_SEPARATOR = re.compile(r"[_.\- ]")
_NUMBERED_MASK = re.compile(r"(.+[_.-](?:mask|label|seg|gt))[_.\- ]?\(?[0-9]{1,2}\)?", re.IGNORECASE)
_CLASS_ENDING = re.compile(r"(.+?)[_.\- ]([a-z]{2,}|(?:mask|class|label|object|seg|gt)[_-]?[0-9]{1,2})", re.IGNORECASE)
_FRAME = re.compile(  # a numbered file in a numbered folder that is named for no class
    r"/(v|vid|video|seq|sequence|scene|clip|p|case|patient|subject|scan|vol|volume|slide|tile|area)[_ -]?[0-9]+"
    r"/[^/]*[0-9][^/]*$",
    re.IGNORECASE,
)
_FEW_CLASSES = 8
_FIX = (
    "ltss reads one mask a class or object if each is binary, and named like CLASS/NAME.png, NAME_CLASS.png or "
    "NAME_mask_1.png; --format binary-masks insists. If each file is a whole mask, state the masks in an ltss.toml, "
    'as in: masks = "masks/**/*.png".'
)


class LayersError(InputError):
    """The files are not one mask for each image."""


def refuse_layers(root: Path, masks: Files, pictures: Files) -> None:
    _refuse_several_kinds(root, masks)
    if pair := _sharing_a_picture(masks, pictures) or _named_as_layers(masks, set(pictures.stems)):
        raise layers_error(root, *pair)
    _refuse_class_subfolders(root, masks, pictures)


def layers_error(root: Path, first: str, second: str) -> LayersError:
    return LayersError(f"{root}: {first} and {second} look like masks of one image. {_FIX}")


def _refuse_several_kinds(root: Path, masks: Files) -> None:
    """Class masks beside instance masks or previews."""
    names = "\n".join(masks.stems + list(set(masks.folders))).lower()
    if not any(hint in names for hint in _KIND_HINTS):
        return
    first_of: dict[str, tuple[str, str]] = {}
    for folder, stem, path in zip(masks.folders, masks.stems, masks.paths):
        other_name, other = first_of.setdefault(_KIND.sub("", f"/{folder}{stem}"), (folder + stem, path))
        if other_name != folder + stem:
            raise InputError(
                f"{root}: {other} and {path} look like two kinds of mask for one image. Name the folder of the class "
                'masks, or state them in an ltss.toml, as in: masks = "masks/*_labelIds.png".'
            )


def _refuse_class_subfolders(root: Path, masks: Files, pictures: Files) -> None:
    """Binary masks that are sorted into named folders, while their pictures are not, take their class from those."""
    path_in = dict(zip(masks.folders, masks.paths))
    is_named = len(path_in) > 1 and not re.search("[0-9]", "".join(path_in))
    if is_named and set(pictures.folders) == {""} and not set(pictures.stems).isdisjoint(masks.stems):
        samples = spread(list(path_in.values()), 4)
        if all(are_binary_layers([path]) for path in samples):
            raise LayersError(
                f"{root}: the folders {some(path_in)} look like classes, as their masks are binary. {_FIX}"
            )


def _sharing_a_picture(masks: Files, pictures: Files) -> tuple[str, str] | None:
    """Two masks whose names lead to the same picture."""
    copies = Counter(pictures.stems)
    stems = set(masks.stems)
    if not copies or (len(stems) == len(masks.stems) and stems <= copies.keys()):
        return None
    picture_folders = set(pictures.folders) - {""}
    picture_names = {folder + stem for folder, stem in zip(pictures.folders, pictures.stems)}
    first_of: dict[str, tuple[str, str]] = {}
    for folder, stem, path in zip(masks.folders, masks.stems, masks.paths):
        names = _picture_names(folder, stem)
        if folder in picture_folders:  # as with frames of videos, whose names repeat
            picture = next((folder + name for name in names if folder + name in picture_names), None)
        else:
            picture = next((name for name in names if name in copies), None)
            picture = picture if copies[picture or ""] == 1 else None
        if picture is None:
            continue
        other_name, other = first_of.setdefault(picture, (folder + stem, path))
        if other_name != folder + stem:
            return other, path
    return None


def _picture_names(folder: str, stem: str) -> Iterator[str]:
    """The stems that a mask's picture may have: for NAME, NAME_CLASS, NAME/CLASS and CLASS_NAME."""
    yield stem
    cuts = [match.start() for match in _SEPARATOR.finditer(stem)]
    yield from (stem[:cut] for cut in reversed(cuts))
    yield from reversed(folder.split("/"))
    yield from (stem[cut + 1 :] for cut in cuts if stem[:cut].isalpha())


def _named_as_layers(masks: Files, picture_stems: set[str]) -> tuple[str, str] | None:
    """Among masks without pictures. The frames of two videos share names too, so the values have to agree."""
    unpaired = [(stem, path) for stem, path in zip(masks.stems, masks.paths) if stem not in picture_stems]
    path_of = dict(unpaired)
    endings = [match for stem in path_of if not stem.isdecimal() and (match := _CLASS_ENDING.fullmatch(stem))]
    for ending in endings:
        if (numbered := _NUMBERED_MASK.fullmatch(ending[0])) and numbered[1] in path_of:
            return path_of[numbered[1]], path_of[ending[0]]

    by_image = defaultdict(list)
    if len(path_of) < len(unpaired):  # CLASS/NAME
        for stem, path in unpaired:
            frame = _FRAME.search(path)
            by_image[frame[0] if frame else stem].append(path)
        for outer, inner in (pair for paths in by_image.values() for pair in pairwise(paths)):
            if os.path.dirname(inner).startswith(os.path.dirname(outer) + "/"):  # as with masks/ and masks/old/
                return outer, inner
    else:  # NAME_CLASS
        for ending in endings:
            if ending[1].lower() not in MASK_WORDS and ending[1].lower() not in PICTURE_WORDS:
                by_image[ending[1]].append(path_of[ending[0]])
        if len(by_image) == 1 and len(endings) > _FEW_CLASSES:  # a series with a common prefix
            return None
    shared = (paths for paths in by_image.values() if len(set(map(stem_of, paths))) > 1)
    samples = list(islice(shared, 3))
    if samples and all(are_binary_layers(paths[:4]) for paths in samples):
        return samples[0][0], samples[0][1]
    return None
