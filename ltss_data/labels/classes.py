"""Class tables: the names of the classes, and the stored values that stand for each."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

import msgspec

from ltss_data.support.errors import InputError, unknown

if TYPE_CHECKING:
    import numpy as np

IGNORE = -1  # the train id of a pixel that is neither trained on nor scored


class ClassTable(msgspec.Struct, frozen=True, omit_defaults=True):
    names: list[str]  # by train id
    numbers: dict[int, int] = {}  # grey value or palette index → train id or IGNORE
    colours: dict[int, int] = {}  # R + 256·G + 65536·B → train id or IGNORE
    flip_pairs: list[tuple[int, int]] = []  # classes that a mirror turns into each other
    descriptions: dict[str, str] = {}  # by name: other words for a class, for a model that reads names

    @classmethod
    def numbered(cls, names: Iterable[str]) -> "ClassTable":
        names = list(names)
        return cls(names, {number: number for number in range(len(names))})

    def __len__(self) -> int:
        return len(self.names)

    @property
    def dtype(self) -> str:
        """Of label maps."""
        return "int16" if len(self) < 2**15 else "int32"

    def flipped_ids(self) -> "np.ndarray":
        """(C + 1,) each class's id in a mirrored image. The last entry keeps IGNORE, which indexes it."""
        import numpy as np  # only here, so that the command line starts without it

        ids = np.append(np.arange(len(self)), IGNORE).astype(self.dtype)
        for left, right in self.flip_pairs:
            ids[left], ids[right] = right, left
        return ids

    def id_of(self, name: str) -> int:
        if name in self.names:
            return self.names.index(name)
        caseless = [known.casefold() for known in self.names]
        if name.casefold() not in caseless:
            raise unknown("class", name, self.names)
        return caseless.index(name.casefold())

    def ignoring(self, values: Iterable[str]) -> "ClassTable":
        """Ignores stored numbers, colours or named classes. A class that no value stands for any more is dropped."""
        numbers, colours = dict(self.numbers), dict(self.colours)
        dropped = set()
        for text in values:
            number, colour = parse_number(text), parse_colour(text)
            mapping, value = (colours, colour) if number is None else (numbers, number)
            if value is None:
                dropped.add(self.id_of(text))
                continue
            train_id = mapping.get(value, IGNORE)
            mapping[value] = IGNORE
            if train_id not in mapping.values():
                dropped.add(train_id)
        return msgspec.structs.replace(self, numbers=numbers, colours=colours).without(dropped)

    def without(self, dropped: set[int]) -> "ClassTable":
        """The other classes close ranks, and the dropped ones' values are ignored."""
        kept = [train_id for train_id in range(len(self)) if train_id not in dropped]
        if not kept:
            raise InputError("Every class is ignored. Ignore fewer values.")
        new_id = {old: new for new, old in enumerate(kept)}
        return ClassTable(
            [self.names[train_id] for train_id in kept],
            {value: new_id.get(train_id, IGNORE) for value, train_id in self.numbers.items()},
            {value: new_id.get(train_id, IGNORE) for value, train_id in self.colours.items()},
            [(new_id[left], new_id[right]) for left, right in self.flip_pairs if left in new_id and right in new_id],
            self.descriptions,
        )


def name_key(name: str) -> str:
    """Equal for spellings of one name: 'Traffic light', 'traffic_light'."""
    return re.sub(r"(?<=\w)-(?=\w)|[\s_]+", " ", name).strip().casefold()


def is_background(name: str) -> bool:
    return name_key(name) in ("background", "bg")


def parse_number(text: str) -> int | None:
    match = re.fullmatch(r"\s*([-+]?[0-9]{1,10})(\.0+)?\s*", text)
    return int(match[1]) if match else None


def parse_colour(text: str) -> int | None:
    """From "#rrggbb", or three numbers such as "128,64,0" or "(128 64 0)"."""
    if match := re.fullmatch(r"\s*#([0-9a-fA-F]{6})\s*", text):
        return int.from_bytes(bytes.fromhex(match[1]), "little")
    match = re.fullmatch(r"\s*(?:rgb)?[(\[]?\s*([0-9]{1,3})[\s,;]+([0-9]{1,3})[\s,;]+([0-9]{1,3})\s*[)\]]?\s*", text)
    if match and all(int(channel) < 256 for channel in match.groups()):
        return int.from_bytes(bytes(map(int, match.groups())), "little")
    return None


def colour_name(colour: int) -> str:
    return "#" + colour.to_bytes(3, "little").hex()
