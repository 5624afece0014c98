"""How a dataset is to be read."""

import os
from collections.abc import Iterable
from typing import Any, Literal

import msgspec
from msgspec.structs import force_setattr

from ltss_data.labels.classes import ClassTable


class ReadOptions(msgspec.Struct, frozen=True, omit_defaults=True):
    format: str | None = None  # recognised from the layout if None
    classes: str | ClassTable | None = None  # a class file's path, or its table
    ignore: tuple[str, ...] = ()  # numbers, colours or class names; "none" makes 255 and 65535 ordinary values
    palette: Literal["index", "colour"] | None = None  # what holds the label in palette masks
    snap: bool = False  # a stray value becomes the nearest class
    skip_bad: bool = False  # unreadable masks are left out

    def __post_init__(self) -> None:
        """Python callers may give a Path, and numbers, RGB triples or a single value to ignore."""
        if isinstance(self.classes, os.PathLike | str):
            force_setattr(self, "classes", os.path.abspath(os.path.expanduser(self.classes)))
        given: Any = () if self.ignore is None else self.ignore
        values = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        texts = (",".join(map(str, value)) if isinstance(value, tuple | list) else str(value) for value in values)
        force_setattr(self, "ignore", tuple(texts))

    @property
    def ignored(self) -> list[str]:
        return [text for text in self.ignore if text.lower() != "none"]

    def overridden_by(self, other: "ReadOptions") -> "ReadOptions":
        return msgspec.structs.replace(
            self, **{name: value for name, value in msgspec.structs.asdict(other).items() if value}
        )
