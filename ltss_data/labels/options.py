"""How a dataset is to be read."""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal

import msgspec
from msgspec.structs import force_setattr

from ltss_data.labels.classes import ClassTable
from ltss_data.support.plugins import name_of

if TYPE_CHECKING:
    from ltss_data.formats.core.format import Format

    FormatLike = str | type[Format]
else:
    FormatLike = str  # as it is stored


class ReadOptions(msgspec.Struct, frozen=True, omit_defaults=True):
    format: FormatLike | None = None  # recognised if None; a name never imports anything
    classes: str | ClassTable | None = None  # a class file's path, or its table
    ignore: tuple[str, ...] = ()  # numbers, colours or class names; "none" makes 255 and 65535 ordinary values
    palette: Literal["index", "colour"] | None = None  # what holds the label in palette masks
    snap: bool = False  # a stray value becomes the nearest class
    skip_bad: bool = False  # unreadable masks are left out
    photos: str | None = None  # the folder of the pictures, for an export that came without them

    def __post_init__(self) -> None:
        """Python callers may give a Format's class, a Path, and numbers, RGB triples or a single value to ignore."""
        force_setattr(self, "format", self.format_name)
        for key in ("classes", "photos"):
            if isinstance(path := getattr(self, key), os.PathLike | str):
                force_setattr(self, key, os.path.abspath(os.path.expanduser(path)))
        given: Any = () if self.ignore is None else self.ignore
        values = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        texts = (",".join(map(str, value)) if isinstance(value, tuple | list) else str(value) for value in values)
        force_setattr(self, "ignore", tuple(texts))

    @property
    def format_name(self) -> str | None:
        return name_of(self.format, {}) if isinstance(self.format, type) else self.format

    @property
    def ignored(self) -> list[str]:
        return [text for text in self.ignore if text.lower() != "none"]

    def overridden_by(self, other: "ReadOptions") -> "ReadOptions":
        return msgspec.structs.replace(
            self, **{name: value for name, value in msgspec.structs.asdict(other).items() if value}
        )
