"""How a dataset is to be read."""

from typing import Literal

import msgspec

from ltss_data.classes import ClassTable


class ReadOptions(msgspec.Struct, frozen=True, omit_defaults=True):
    format: str | None = None  # recognised from the layout if None
    classes: str | ClassTable | None = None  # a class file's path, or its table
    ignore: tuple[str, ...] = ()  # numbers, colours or class names; "none" makes 255 and 65535 ordinary values
    palette: Literal["index", "colour"] | None = None  # what holds the label in palette masks
    snap: bool = False  # a stray value becomes the nearest class
    skip_bad: bool = False  # unreadable masks are left out

    @property
    def ignored(self) -> list[str]:
        return [text for text in self.ignore if text.lower() != "none"]

    def overridden_by(self, other: "ReadOptions") -> "ReadOptions":
        return msgspec.structs.replace(
            self, **{name: value for name, value in msgspec.structs.asdict(other).items() if value}
        )
