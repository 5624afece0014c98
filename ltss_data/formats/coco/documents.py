"""A COCO JSON file, as the many tools that write one spell it."""

import json
import posixpath
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from ltss_data.support import files, sources
from ltss_data.support.errors import InputError

Id = int | float | str
NULL = msgspec.Raw(b"null")


def key_of(identifier: Id | None) -> str:
    """The same text for 7, 7.0, "7" and "7.0"."""
    return str(identifier) if isinstance(identifier, int) else re.sub(r"^(-?\d+)\.0+$", r"\1", str(identifier).strip())


class Category(msgspec.Struct):
    id: Id
    name: str | int | float
    frequency: Any = None
    supercategory: Any = None


class Picture(msgspec.Struct, gc=False):
    id: Id
    height: float | str | None = None
    width: float | str | None = None
    file_name: str | int | None = None
    coco_url: Any = None

    @property
    def size(self) -> tuple[int, int] | None:
        """Height and width. Tools that do not know them write nothing, null, "", 0 or -1."""
        with suppress(ValueError, OverflowError):
            height, width = (int(float(side or 0)) for side in (self.height, self.width))
            if height > 0 and width > 0:
                return height, width
        return None

    def path(self, format: str) -> str:
        """LVIS's own `file_name` is missing or obsolete."""
        if isinstance(self.coco_url, str) and self.coco_url and (format == "lvis" or not self.file_name):
            return "/".join(self.coco_url.split("/")[-2:])
        return posixpath.normpath(str(self.file_name or key_of(self.id)).strip().replace("\\", "/"))


class Segment(msgspec.Struct, gc=False):
    id: int
    category_id: Id


class Annotation(msgspec.Struct, gc=False):
    image_id: Id
    category_id: Id | None = None
    segmentation: msgspec.Raw = NULL  # these two are decoded when they are painted
    bbox: msgspec.Raw = NULL
    file_name: str | None = None
    segments_info: list[Segment] | None = None


class COCO(msgspec.Struct):
    images: list[Picture]
    categories: list[Category]
    annotations: list[Annotation]


@dataclass(frozen=True)
class Document:
    path: Path
    stamp: int
    content: COCO

    @classmethod
    def read(cls, path: Path) -> "Document":
        stamp, text = sources.stamp(str(path)), files.read_text(path)
        try:
            return cls(path, stamp, _decode(text))
        except (msgspec.DecodeError, json.JSONDecodeError) as error:
            raise InputError(f"{path}: not a valid COCO file: {error}. Correct it, or export it again.") from error

    @property
    def format(self) -> str:
        if any(annotation.segments_info is not None for annotation in self.content.annotations[:1]):
            return "coco-panoptic"
        is_lvis = any(category.frequency in ("r", "c", "f") for category in self.content.categories)
        return "lvis" if is_lvis else "coco-json"

    @property
    def is_stuff(self) -> bool:
        categories = {(key_of(category.id), category.name) for category in self.content.categories}
        return {("92", "banner"), ("183", "other")} <= categories or self.path.name.startswith("stuff_")


def _decode(text: str) -> COCO:
    try:
        return msgspec.json.decode(text, type=COCO, strict=False)
    except msgspec.ValidationError:
        raise
    except msgspec.DecodeError:  # Python writes NaN and Infinity, which JSON lacks
        document = json.loads(text, parse_constant=lambda _: None)
        return msgspec.json.decode(json.dumps(document), type=COCO, strict=False)
