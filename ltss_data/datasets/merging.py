"""Several exports in one folder, each in any format, as one dataset whose classes match by name."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import combinations, product
from pathlib import Path

import msgspec
import numpy as np

from ltss_data.datasets.batches import RelabelledMask
from ltss_data.datasets.dataset import Dataset
from ltss_data.datasets.mask_dataset import MaskDataset
from ltss_data.formats.core.drawings import VOID, DrawnFormat
from ltss_data.formats.core.layout import PICTURE_EXTENSIONS, SPLITS, Layout, Listing, image_ids, split_named
from ltss_data.formats.core.left_out import name_left_out
from ltss_data.formats.core.places import is_illustration, place_of
from ltss_data.formats.core.target import Target
from ltss_data.labels.class_files import find_class_file
from ltss_data.labels.classes import IGNORE, ClassTable, is_background, name_key, parse_colour, parse_number
from ltss_data.labels.options import ReadOptions
from ltss_data.masks.mask import Kind
from ltss_data.masks.read import MaskFile
from ltss_data.masks.transparency import TRANSPARENT
from ltss_data.support import sources
from ltss_data.support.errors import InputError, some
from ltss_data.support.progress import log

MAX_EXPORTS = 100


def separate_exports(target: Target, open_part: Callable[[Path, ReadOptions], Dataset]) -> list[MaskDataset]:
    """Nothing, unless the folder holds only exports that name their own classes, and that no one format reads whole."""
    if not target.is_folder or target.format or target.config.masks:
        return []
    entries = [(entry.name, entry.is_dir()) for entry in sources.entries(target.path) if entry.name[0] not in "._"]
    names = sorted(name for name, is_folder in entries if is_folder or name.lower().endswith(".zip"))
    loose = [name for name, _ in entries if name.lower().endswith(PICTURE_EXTENSIONS) and not is_illustration(name)]
    if loose or not 2 <= len(names) <= MAX_EXPORTS or any(split_named(n) or place_of(f"{n}/").role for n in names):
        return []
    kinds = _kinds(target, names)
    unpacked = {name: kind for name, kind in kinds.items() if not name.lower().endswith(".zip")}
    is_one_dataset = len(unpacked) == 1 or (len(set(unpacked.values())) == 1 and all(unpacked.values()))
    if len(kinds) < 2 or is_one_dataset:  # an archive beside that is as likely its backup
        return []
    options = msgspec.structs.replace(target.options, format=None, classes=None, ignore=())
    try:
        parts = [_with_own_classes(open_part(target.path / name, options)) for name in kinds]
    except InputError as error:
        log.info(f"{target.path} is not read as several exports. {error}")
        return []
    for first, second in combinations(parts, 2):
        shared = _shared_images(first, second)
        if len(shared) == max(_image_count(first), _image_count(second)):  # two exports of one dataset
            return []
        if shared:
            raise InputError(f"{first.path} and {second.path} both have {some(shared)}. Keep each image in one.")
    for part in parts:
        ignore = tuple(text for text in target.options.ignore + target.config.ignored if _is_for_masks_of(part, text))
        part.options = msgspec.structs.replace(part.options, ignore=ignore)
    return parts


def _is_for_masks_of(part: MaskDataset, ignored: str) -> bool:
    """Names are of the merged classes, and so are numbers, as each export numbers its own classes differently."""
    if part.layout.category_values is not None:  # its masks are painted from named shapes
        return False
    if (number := parse_number(ignored)) is not None:
        return not any(number in table.numbers for table in part.encodings.values())
    return ignored.lower() == "none" or ignored == TRANSPARENT or parse_colour(ignored) is not None


def _ignored_already(parts: list[MaskDataset], classes: int) -> set[str]:
    """A number that is also a merged class's id stands for that class, unless it is a stray value in some mask."""

    def is_applied(part: MaskDataset, number: int | None) -> bool:
        if number is None or not 0 <= number < classes:
            return True
        return any(not legend.by_colour and number in legend.values for legend in map(part.legend, part.split_names))

    return {text for part in parts for text in part.options.ignore if is_applied(part, parse_number(text))}


def _image_count(part: MaskDataset) -> int:
    return sum(len(part.listing(split).masks) for split in part.split_names)


def _with_own_classes(part: Dataset) -> MaskDataset:
    if not isinstance(part, MaskDataset) or not part.encodings:
        raise InputError(f"{part.path} lacks masks, or names for its classes.")
    return part


def _kinds(target: Target, names: list[str]) -> dict[str, object]:
    """For each export: what it shares with those that one format reads along with it, or None."""
    kinds: dict[str, object] = {}
    for name in names:
        if name.lower().endswith(".zip"):
            if name[: -len(".zip")] not in names:  # or it has been unpacked there
                kinds[name] = None
            continue
        part = Target(target.path / name, ReadOptions(), target.formats)
        readers = [format for format in part.formats if format.names and part.annotations_of(format)]
        class_file = find_class_file(part.unwrapped)
        if readers:
            kinds[name] = readers[0] if isinstance(readers[0], DrawnFormat) and readers[0].reads_several else None
        elif class_file:
            kinds[name] = (
                sources.read(class_file) if not any("ImageSets/" in folder for folder in part.tree.files) else None
            )
        elif part.files(*PICTURE_EXTENSIONS):
            if kinds:
                log.info(f"{target.path} is not read as several exports, as {name} names no classes.")
            return {}
    return kinds


def _shared_images(first: MaskDataset, second: MaskDataset) -> list[str]:
    """Equal names are two photos only if their files differ."""
    ours, theirs = ([part.listing(split) for split in part.split_names] for part in (first, second))
    shared = []
    for one, other in product(ours, theirs):
        if namesakes := sorted(one.masks.keys() & other.masks.keys()):
            pictures, others = one.pictures(), other.pictures()
            for name in namesakes:
                if name not in pictures or name not in others or pictures[name].data() == others[name].data():
                    shared.append(name)
    return shared


def merged_layout(target: Target, parts: list[MaskDataset]) -> Layout:
    tables = [part.split().classes for part in parts]
    spelt: dict[str, str] = {}
    for name in sorted((name for table in tables for name in table.names), key=lambda name: not is_background(name)):
        spelt.setdefault(_key(name), name)
    if len(spelt) >= VOID:
        raise InputError(f"{target.path}: its exports have {len(spelt):,} classes; at most {VOID - 1:,} can be read.")
    values = {key: value for value, key in enumerate(spelt)}
    described = {spelt[_key(name)]: words for table in tables for name, words in table.descriptions.items()}
    numbers = {value: value for value in values.values()} | {VOID: IGNORE}
    log.info(f"Merged by class name: {some(f'{part.path.name} ({part.format})' for part in parts)}.")
    inside = tuple(f"{part.path}{end}" for part in parts for end in ("/", ""))
    name_left_out(target.tree, target.also_read, lambda path: path.startswith(inside))
    splits = [split for split in SPLITS if any(split in part.split_names for part in parts)]
    instances = [_instance_values(part, values) for part in parts]
    return Layout(
        "merged",
        {split: partial(_listing, parts, split, values) for split in splits},
        {"declared": ClassTable(list(spelt.values()), numbers, descriptions=described)},
        instance_values=np.unique(np.concatenate(instances)) if all(map(len, instances)) else None,
        ignored_already=_ignored_already(parts, len(values)),
        category_values={value: value for value in values.values()},
    )


def _instance_values(part: MaskDataset, values: dict[str, int]) -> list[int]:
    """Of the classes whose instances it counts. Plain masks have none, and the others' alone would mislead."""
    data = part.split()
    return [values[_key(data.classes.names[label])] for label in data.instances.classes] if data.instances else []


def _key(name: str) -> str:
    return "background" if is_background(name) else name_key(name)


def _listing(parts: list[MaskDataset], split: str, values: dict[str, int]) -> Listing:
    folders, own_ids, masks, pictures, instances = [], [], [], [], []
    for part in (part for part in parts if split in part.split_names):
        data = part.split(split)
        listing, legend = data.require_masks()
        merged = np.array([*(values[_key(name)] for name in data.classes.names), VOID])
        reading = replace(legend, train_ids=merged[legend.train_ids])
        folders += [f"{part.name}/"] * len(data.ids)
        own_ids += data.ids
        masks += [
            RelabelledMask(listing.masks[key].path, listing.masks[key], reading, Kind.GREY_16) for key in data.ids
        ]
        pictures += [data.pictures.get(key) for key in data.ids]
        labels_of = data.instances.of_image if data.instances else {}
        instances += [merged[labels_of.get(key, [])].tolist() for key in data.ids]
    ids = image_ids(folders, own_ids, [mask.path for mask in masks])
    by_id: dict[str, MaskFile] = dict(sorted(zip(ids, masks), key=lambda pair: pair[0]))
    found = {image_id: picture for image_id, picture in zip(ids, pictures) if picture}
    return Listing(by_id, found.copy, dict(zip(ids, instances)), dict(zip(ids, own_ids)))
