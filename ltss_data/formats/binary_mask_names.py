"""What the name and the folders of a binary mask say: its image, its class and which object it is."""

import re
from collections import Counter, defaultdict
from typing import NamedTuple

from ltss_data.formats.core.layout import stem_of
from ltss_data.formats.core.places import MASK_WORDS, place_of

ONLY_CLASS = "object"
_SERIES = re.compile(
    r"(?!class|label|cat)[a-z]+[_ -]?[0-9]+|[0-9]{4}-[0-9-]+", re.IGNORECASE
)  # as in rater2, or a date
_SEPARATOR = re.compile(r"[_.\- ]")
_WORD = rf"({'|'.join(sorted(MASK_WORDS - {'label'}))}|obj|object|inst|instance)"
_ENDING = re.compile(rf"(^|[_.\- ]){_WORD}([_.\- ]?\(?[0-9]+\)?)?$", re.IGNORECASE)  # as in _mask and _mask_1
_COUNTER = re.compile(r"(?<=[a-z])(?<!class)(?<!label)[_.\- ]\(?([0-9]+)\)?$|^([0-9]+)[_\-](?=[a-z])", re.IGNORECASE)


class Layer(NamedTuple):
    split: str
    folder: str  # of its image
    image: str
    label: str
    path: str
    number: int | None = None  # of the object, as in car_2


def cuts(stem: str) -> list[tuple[str, str]]:
    """What lies before and after each separator, from the last."""
    return [(stem[: match.start()], stem[match.end() :]) for match in _SEPARATOR.finditer(stem)][::-1]


def layer_of(root: str, folder: str, name: str, pictures: dict, has_splits: bool) -> Layer | None:
    place, stem = place_of(folder), _ENDING.sub("", stem_of(name))
    path = f"{root}/{folder}{name}"
    split = place.split if has_splits and place.split else "train"
    folders = place.rest.split("/")[:-1] if has_splits or not place.split else [folder.split("/")[-2]]
    readings = [(stem, ""), *cuts(stem), *((above, stem) for above in folders[::-1])]  # each an image and a class
    readings += [(image, label) for label, image in cuts(stem)[::-1]]
    for image, label in readings:
        if held := pictures.get((split if has_splits else "", image)) or pictures.get(("", image)):
            own = max((rest for rest in held if place.rest.startswith(rest)), key=len, default=None)
            if own is None and len(held) > 1:
                return None
            own = next(iter(held)) if own is None else own
            # Pictures that are sorted into folders with their masks, as in benign/ and malignant/, take those classes.
            further = [above for above in folders if above != image and f"/{above}/" not in f"/{own}"]
            sorting = [above for above in folders if above != image and not re.search("[0-9]", above)]
            counter, name = _COUNTER.search(label), _COUNTER.sub("", label)
            if label and not re.search(r"[^\W\d_]", label) and image not in folders:
                return Layer(split, own, image, further[-1], path) if further else None
            number = int(counter[1] or counter[2]) if counter else None
            return Layer(
                split, own, image, next(filter(None, [name, *further[-1:], *sorting[-1:]]), ONLY_CLASS), path, number
            )
    return None if pictures else _without_picture(split, folders, stem, path)


def _without_picture(split: str, folders: list[str], stem: str, path: str) -> Layer | None:
    """An image's name is the part that has a digit."""
    if not folders:
        image, label = next(iter(cuts(_COUNTER.sub("", stem))), (stem, ""))
        return Layer(split, "", image, label, path) if label.isalpha() else Layer(split, "", stem, ONLY_CLASS, path)
    label, image = sorted([folders[-1], stem], key=lambda part: bool(re.search("[0-9]", part)))
    if re.search("[0-9]", label) or not re.search("[0-9]", image):
        return None
    return Layer(split, "".join(f"{above}/" for above in folders[:-1]), image, label or ONLY_CLASS, path)


def are_counted(layers: list[Layer]) -> bool:
    """Whether the numbers in the names count objects. In gleason_3 and in NAME/2.png, they may be classes."""
    by_image, by_class = defaultdict(set), defaultdict(set)
    for layer in layers:
        if layer.number is not None:
            by_image[layer[:3]].add(layer.number)
            by_class[layer[:4]].add(layer.number)
    count_up = (all(max(own) <= len(own) for own in groups.values()) for groups in (by_image, by_class))
    return any(count_up) and not any(layer.label.isdecimal() and f"/{layer.image}/" in layer.path for layer in layers)


def are_named_as_versions(layers: list[Layer]) -> bool:
    labels = {layer.label for layer in layers}
    return (ONLY_CLASS in labels and len(labels) > 1) or any(map(_SERIES.fullmatch, labels))


def with_objects_unnamed(layers: list[Layer]) -> list[Layer]:
    """In a folder for each image, numbers and digests tell objects apart, and not classes."""
    uses = Counter(layer.label for layer in layers)
    is_named = {label: not re.search("[0-9]", label) or (uses[label] > 1 and not label.isdecimal()) for label in uses}
    in_own_folder = (f"/{layer.image}/" in layer.path for layer in layers)
    return [
        layer._replace(label=ONLY_CLASS) if own and not is_named[layer.label] else layer
        for layer, own in zip(layers, in_own_folder)
    ]
