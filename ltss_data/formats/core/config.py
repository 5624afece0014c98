"""ltss.toml: a dataset that states its own layout and classes."""

from pathlib import Path

import msgspec
from msgspec.structs import replace

from ltss_data.formats.core.layout import Layout
from ltss_data.labels.class_files import VOID_NAMES, Row, build_table, find_class_file, read_class_table
from ltss_data.labels.classes import IGNORE, ClassTable, parse_colour, parse_number
from ltss_data.support.config_files import convert, read_toml
from ltss_data.support.errors import InputError, unknown
from ltss_data.support.text import heading

FILE_NAME = "ltss.toml"


class Config(msgspec.Struct, forbid_unknown_fields=True):
    format: str | None = None
    masks: str | dict[str, str] | None = None  # a glob, a folder or a JSON file; or one for each split
    images: str | dict[str, str] | None = None
    lists: dict[str, str] = {}
    classes: str | list[str] | None = None
    ignore: int | str | list[int | str] = []
    colours: dict[str, str | list[int | str | list[int]]] = {}  # one colour, or several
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


def _stated_colours(path: Path, config: Config) -> dict[int, str]:
    """The class of each colour. A class may have a list of them."""
    name_of: dict[int, str] = {}
    for name, stated in config.colours.items():
        is_one = isinstance(stated, str) or all(isinstance(part, int) for part in stated)
        for text in [stated] if is_one else stated:
            if (colour := parse_colour(str(text))) is None:
                raise InputError(
                    f"{path}: the colour of '{name}' is not like [128, 64, 0] or \"#804000\", or a list of such."
                )
            if name_of.setdefault(colour, name) != name:
                raise InputError(f"{path}: '{name_of[colour]}' and '{name}' have the colour {text}. Give it to one.")
    return name_of


def stated_classes(path: Path, config: Config, layout: Layout) -> ClassTable | None:
    """None if it says nothing about classes. A class file beside the masks serves where `classes` is left out."""
    if not (config.classes or config.colours or config.remap or config.flip_pairs):
        return None
    name_of = _stated_colours(path, config)
    colours = {name: colour for colour, name in name_of.items()}  # one of each class, which the others follow
    if isinstance(config.classes, list) or (colours and not config.classes):
        names = list(config.classes or [])
        for name in colours:
            if names and name not in names and heading(name) not in VOID_NAMES:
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
        if number in remap:
            raise InputError(f"{path}: [remap] has the value {number} twice. Keep one.")
        remap[number] = IGNORE if target == "ignore" else train_id(target)
    # With values beyond the table's, the masks follow another numbering, and a class's own number may mean anything.
    renumbered = any(number not in table.numbers and label != IGNORE for number, label in remap.items())
    numbers = {
        number: label for number, label in table.numbers.items() if not renumbered or label not in remap.values()
    } | remap
    if isinstance(config.classes, str):
        by_name = {colour: train_id(name) for colour, name in name_of.items()}
    else:
        by_name = {colour: table.colours[colours[name]] for colour, name in name_of.items()}
    pairs = [(train_id(left), train_id(right)) for left, right in config.flip_pairs]
    if len({member for pair in pairs for member in pair}) < 2 * len(pairs):
        raise InputError(f"{path}: a class stands twice in `flip_pairs`. Each has one mirror image.")
    unused = set(table.numbers.values()) - set(numbers.values())  # merged into another class, or ignored
    return replace(table, numbers=numbers, colours=table.colours | by_name, flip_pairs=pairs).without(unused)
