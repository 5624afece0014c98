"""ltss.toml: a dataset that states its own layout and classes."""

from collections.abc import Callable
from pathlib import Path

import msgspec
from msgspec.structs import replace

from ltss_data.class_files import VOID_NAMES, Row, build_table, find_class_file, read_class_table
from ltss_data.classes import IGNORE, ClassTable, parse_colour, parse_number
from ltss_data.config_files import convert, read_toml
from ltss_data.errors import InputError, unknown
from ltss_data.formats.globs import Form
from ltss_data.formats.layout import SPLITS, Layout, Listing, split_named
from ltss_data.masks.read import MaskFile
from ltss_data.text import heading

FILE_NAME = "ltss.toml"
_SPLIT_FOLDERS = {
    "train": ("train", "training", "Train", "Training", "train2017"),
    "val": ("val", "valid", "validation", "Val", "Valid", "Validation", "val2017"),
    "test": ("test", "testing", "Test", "Testing"),
}


class Config(msgspec.Struct, forbid_unknown_fields=True):
    format: str | None = None
    masks: str | dict[str, str] | None = None  # one glob, or one for each split
    images: str | dict[str, str] | None = None
    lists: dict[str, str] = {}
    classes: str | list[str] | None = None
    ignore: int | str | list[int | str] = []
    colours: dict[str, str | list[int]] = {}
    remap: dict[str, int | str] = {}
    flip_pairs: list[tuple[int | str, int | str]] = []

    @property
    def ignored(self) -> tuple[str, ...]:
        return tuple(map(str, self.ignore if isinstance(self.ignore, list) else [self.ignore]))


def read_config(path: Path) -> Config:
    values = read_toml(path)
    config = convert({"colours" if key == "colors" else key: value for key, value in values.items()}, Config, path)
    if config.masks is None and (config.images or config.lists):
        raise InputError(f'{path}: `images` and `lists` need `masks` too, as in: masks = "labels/{{split}}/*.png".')
    return config


def stated_splits(path: Path, config: Config, reader: Callable[[str], MaskFile]) -> dict[str, Callable[[], Listing]]:
    masks, images, lists = (_by_split(path, value) for value in (config.masks, config.images, config.lists))
    one_split = isinstance(config.masks, str) and "{split}" not in config.masks and not lists
    splits: dict[str, Callable[[], Listing]] = {}
    for split in ["train"] if one_split else lists or masks:
        for name in _SPLIT_FOLDERS[split] if split in masks and split not in splits else ():
            form = Form(
                masks[split], (images[split],) if split in images else (), {split: name}, lists=lists.get(split)
            )
            splits |= form.find_splits(path.parent, reader) if split not in splits else {}
        if split not in splits and (lists or not isinstance(config.masks, str)):
            missing = f"the list {lists[split]} or " if lists else ""
            raise InputError(
                f"{path}: nothing is found for {split} at {missing}{masks.get(split)}. "
                "Paths start at this file's folder."
            )
    if not splits:
        raise InputError(f'{path}: no image file matches masks = "{config.masks}". Paths start at this file\'s folder.')
    return splits


def _by_split(path: Path, value: str | dict[str, str] | None) -> dict[str, str]:
    if not isinstance(value, dict):
        return dict.fromkeys(SPLITS, value) if value else {}
    for name in (name for name in value if not split_named(name)):
        raise InputError(f"{path}: {unknown('split', name, SPLITS)}")
    return {str(split_named(name)): pattern for name, pattern in value.items()}


def stated_classes(path: Path, config: Config, layout: Layout) -> ClassTable | None:
    """None if it says nothing about classes. A class file beside the masks serves where `classes` is left out."""
    if not (config.classes or config.colours or config.remap or config.flip_pairs):
        return None
    colours = {name: parse_colour(str(colour)) for name, colour in config.colours.items()}
    for name in (name for name, colour in colours.items() if colour is None):
        raise InputError(f"{path}: the colour of '{name}' is not like [128, 64, 0] or \"#804000\".")
    if isinstance(config.classes, list) or (colours and not config.classes):
        names = list(config.classes or [])
        for name in (name for name in colours if names and name not in names and heading(name) not in VOID_NAMES):
            raise InputError(f"{path}: [colours]: {unknown('class', name, names)}")
        names += [name for name in colours if name not in names]
        table = build_table(path, [Row(line, name, colour=colours.get(name)) for line, name in enumerate(names, 1)])
    elif class_file := path.parent / config.classes if config.classes else find_class_file(layout.class_folders):
        table = read_class_table(class_file)
    elif len(layout.encodings) == 1:
        (table,) = layout.encodings.values()
    else:
        raise InputError(f"{path}: `remap` and `flip_pairs` need `classes`. List the class names.")

    def train_id(target: int | str) -> int:
        if isinstance(target, int) and not 0 <= target < len(table):
            raise InputError(f"{path}: {target} is not a class id, as these run from 0 to {len(table) - 1}.")
        try:
            return target if isinstance(target, int) else table.id_of(target)
        except InputError as error:
            raise InputError(f"{path}: {error}") from error

    remap = {}
    for value, target in config.remap.items():
        if (number := parse_number(value)) is None:
            raise InputError(f"{path}: [remap] maps stored numbers to classes, and '{value}' is no number.")
        remap[number] = IGNORE if target == "ignore" else train_id(target)
    # With values beyond the table's, the masks follow another numbering, and a class's own number may mean anything.
    renumbered = {own for number, own in remap.items() if number not in table.numbers and own != IGNORE}
    numbers = {
        number: own for number, own in table.numbers.items() if not renumbered or own not in remap.values()
    } | remap
    by_name = {
        colour: train_id(name)
        for name, colour in colours.items()
        if isinstance(config.classes, str) and colour is not None
    }
    pairs = [(train_id(left), train_id(right)) for left, right in config.flip_pairs]
    if len({member for pair in pairs for member in pair}) < 2 * len(pairs):
        raise InputError(f"{path}: a class stands twice in `flip_pairs`. Each has one mirror image.")
    unused = set(table.numbers.values()) - set(numbers.values())  # merged into another class, or ignored
    return replace(table, numbers=numbers, colours=table.colours | by_name, flip_pairs=pairs).without(unused)
