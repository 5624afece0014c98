"""One binary mask for each class or object of an image. Where they overlap, the smaller lies on top."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from ltss_data.formats.binary_mask_names import (
    Layer,
    are_counted,
    are_named_as_versions,
    cuts,
    layer_of,
    with_objects_unnamed,
)
from ltss_data.formats.core.annotations import refuse_further_annotations
from ltss_data.formats.core.format import Claim, Evidence, Format
from ltss_data.formats.core.layout import MASK_EXTENSIONS, PICTURE_EXTENSIONS, Layout, Listing, image_ids, stem_of
from ltss_data.formats.core.left_out import name_left_out
from ltss_data.formats.core.looks import are_binary_layers, look_of, spread
from ltss_data.formats.core.mask_search import find_masks
from ltss_data.formats.core.names import Names, having
from ltss_data.formats.core.places import place_of
from ltss_data.formats.core.target import Target
from ltss_data.labels.classes import ClassTable, is_background, name_key
from ltss_data.masks.mask import Mask, UnreadableError, grey_mask
from ltss_data.masks.pictures import PictureFile
from ltss_data.masks.read import MaskFile, read_mask
from ltss_data.support import sources
from ltss_data.support.errors import InputError, plural, some
from ltss_data.support.progress import log

MAX_CLASSES = 1000  # more would be the names of objects
SAME_REGION = 0.6  # the IoU above which two masks outline one thing


@dataclass(slots=True)
class LayeredMask(MaskFile):
    layers: list[tuple[str, int]]  # each one's path and value

    def stamp(self) -> int:
        return hash(tuple((sources.stamp(path), value) for path, value in self.layers))

    def read(self) -> Mask:
        """So that no two are in memory at once, each pixel remembers the area of what lies on it."""
        canvas = areas = np.empty(0)
        for path, value in self.layers:
            inside = _inside(path)
            if not canvas.size:
                canvas, areas = np.zeros(inside.shape, np.uint16), np.full(inside.shape, inside.size, np.int32)
            if inside.shape != canvas.shape:
                raise UnreadableError(f"{path}, a mask of the same image, has another size")
            area = np.count_nonzero(inside)
            on_top = inside & (areas >= area)
            canvas[on_top], areas[on_top] = value, area
        return grey_mask(canvas)


def _inside(path: str) -> np.ndarray:
    try:
        pixels = np.atleast_3d(read_mask(path).pixels)
    except UnreadableError as error:
        raise UnreadableError(f"{path}: {error}") from error
    is_cut_out = pixels.shape[2] == 4 and pixels[..., 3].min() == 0
    values = pixels[..., 3] if is_cut_out else pixels[..., :3].max(2)
    if ((values != 0) & (values != values.max())).any():
        raise UnreadableError(f"{path} is not binary; save it with 0 outside and one value inside")
    return values != 0


class BinaryMasks(Format):
    """Unless it is named, `layered` is reached from plain folders whose masks turn out to share their pictures."""

    names = ("binary-masks",)
    strongest = Evidence.LOOKS

    def recognise(self, target: Target) -> Claim | None:
        if self in target.named and (layout := layered(target, find_masks(target.tree, trusted=True))):
            return Claim(Evidence.LOOKS, lambda: layout)
        return None


def layered(target: Target, found: Names) -> Layout | None:
    """None unless the masks are binary, and each one's name says which image and class it is of."""
    tree, root = target.tree, target.path
    masks = _with_siblings(target, found)
    paths = [f"{root}/{folder}{name}" for folder, names in masks.items() for name in names]
    if not paths or not all(are_binary_layers([path]) for path in spread(paths, 8)):
        return None
    taken, has_splits = set(paths), all(place_of(folder).split for folder in masks)
    pictures: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)  # by split and stem: the path in each folder
    for folder, names in having(tree.files, PICTURE_EXTENSIONS).items():
        for name in (name for name in names if f"{root}/{folder}{name}" not in taken):
            place = place_of(folder)
            pictures[place.split or "", stem_of(name)][place.rest] = f"{root}/{folder}{name}"
    parsed = [
        layer_of(str(root), folder, name, pictures, has_splits) for folder, names in masks.items() for name in names
    ]
    layers = [layer for layer in parsed if layer]
    is_named = target.format == BinaryMasks.names[0]
    if len(layers) < len(paths) and (is_named or 2 * len(layers) > len(paths)):
        raise InputError(
            f"{paths[parsed.index(None)]}: its name shows no picture and class. Add the picture, name it like "
            "NAME_CLASS.png, or remove it."
        )
    if len(layers) < len(paths) or not (is_named or are_counted(layers)):
        return None
    layers = with_objects_unnamed(layers)
    if not is_named and _are_versions(layers):
        return None
    spelt = {name_key(label): label for label in sorted({layer.label for layer in layers}, reverse=True)}
    names = ["background", *sorted(label for label in spelt.values() if not is_background(label))]
    if len(names) > MAX_CLASSES:
        raise InputError(f"{root}: the masks' names give {len(names):,} classes. Name each as NAME_CLASS_1.png.")
    log.info(f"{plural(len(layers), 'binary mask')}, of {some(names[1:])}. The smaller lies on top.")
    values = {name_key(name): value for value, name in enumerate(names)}
    splits = dict.fromkeys(layer.split for layer in layers)
    listings = {split: _listing([each for each in layers if each.split == split], values, pictures) for split in splits}
    read = taken | {file.path for listing in listings.values() for file in listing.pictures().values()}
    annotations = target.annotations_besides(BinaryMasks())
    refuse_further_annotations(root, annotations, masks, {}, {layer.image for layer in layers})
    name_left_out(tree, read | target.also_read, lambda path: False)
    return Layout(
        BinaryMasks.names[0],
        {split: partial(listings.__getitem__, split) for split in listings},
        {"declared": ClassTable.numbered(names)},
        category_values={value: value for value in range(len(names))},
    )


def _with_siblings(target: Target, found: Names) -> Names:
    """Beside their pictures, a_mask.png is found by its ending, and a_mask_1.png and a_car.png are not."""
    masks = {}
    for folder, names in having(target.tree.files, MASK_EXTENSIONS).items():
        if place_of(folder).role == "masks":
            masks[folder] = found.get(folder, [])
        elif not any(place_of(other).role == "masks" for other in found):
            stems = {stem_of(name) for name in target.tree.files[folder]}
            led = [name for name in names if any(stem in stems for stem, _ in cuts(stem_of(name)))]
            flat = [name for name in led if look_of(f"{target.path}/{folder}{name}") == "flat"]
            masks[folder] = flat or found.get(folder, [])
    return {folder: names for folder, names in masks.items() if names}


def _are_versions(layers: list[Layer]) -> bool:
    """Whether the supposed classes are rather drafts, raters or videos."""
    if are_named_as_versions(layers):
        return True
    by_image: dict[tuple, dict[str, str]] = defaultdict(dict)
    for layer in layers:
        by_image[layer[:3]][layer.label] = layer.path
    overlaps = []
    for first, second, *_ in spread([list(paths.values()) for paths in by_image.values() if len(paths) > 1], 8):
        with suppress(UnreadableError, ValueError):  # the scan gives the cause
            one, other = _inside(first), _inside(second)
            overlaps.append(np.count_nonzero(one & other) > SAME_REGION * np.count_nonzero(one | other))
    return bool(2 * sum(overlaps) > len(overlaps))


def _listing(layers: list[Layer], values: dict[str, int], pictures: dict) -> Listing:
    by_image = defaultdict(list)
    for layer in layers:
        by_image[layer.folder, layer.image].append((layer.path, values.get(name_key(layer.label), 0)))
    folders, stems = zip(*by_image)
    ids = image_ids(folders, list(stems), [own[0][0] for own in by_image.values()])
    masks: dict[str, MaskFile] = {}
    found = {}
    for image_id, (folder, stem) in sorted(zip(ids, by_image)):
        masks[image_id] = LayeredMask(by_image[folder, stem][0][0], by_image[folder, stem])
        if held := pictures.get((layers[0].split, stem)) or pictures.get(("", stem)):
            found[image_id] = PictureFile(held[folder])
    return Listing(masks, found.copy)
