"""The masks and pictures of known datasets that take more than decoding."""

import re
from dataclasses import dataclass
from functools import cache
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ltss_data.formats.core.layout import Files
from ltss_data.labels.classes import ClassTable
from ltss_data.masks.mask import Kind, Mask, UnreadableError, grey_mask
from ltss_data.masks.pictures import PictureFile
from ltss_data.masks.read import MaskFile, read_bytes, read_mask
from ltss_data.support import sources
from ltss_data.support.errors import InputError

if TYPE_CHECKING:
    from PIL import Image

ADE_SHORT_SIDE = 512


@cache
def download_table(name: str) -> ClassTable:
    """A known dataset's classes, by the values in its download."""
    lines = (resources.files("ltss_data.formats") / "tables" / f"{name}.txt").read_text("utf-8").splitlines()[1:]
    rows = [line.split(" ", 1) for line in lines]
    return ClassTable([row[1] for row in rows], {int(row[0]): train_id for train_id, row in enumerate(rows)})


def shrunk_shape(height: int, width: int) -> tuple[int, int]:
    short = max(ADE_SHORT_SIDE, min(height, width))
    return round(ADE_SHORT_SIDE * height / short), round(ADE_SHORT_SIDE * width / short)


@cache
def _ade_train_ids() -> np.ndarray:
    numbers, table = download_table("ade20k-full").numbers, np.full(26 * 256, 65535, np.uint16)
    table[list(numbers)] = list(numbers.values())
    return table


class AdeFullMask(MaskFile):
    """A download's `_seg.png`, shrunk and mapped to the 847 classes. A prepared mask passes unchanged."""

    __slots__ = ()

    def read(self) -> Mask:
        mask = read_mask(self.path)
        if mask.kind is not Kind.COLOUR:
            return mask
        pixels = mask.pixels
        for axis, size in enumerate(shrunk_shape(*pixels.shape[:2])):  # OpenCV's nearest, with its rounding
            pixels = pixels.take((np.arange(size) * (1 / (size / pixels.shape[axis]))).astype(int), axis, mode="clip")
        return grey_mask(_ade_train_ids()[(pixels[..., 0] // 10).astype(np.uint16) * 256 + pixels[..., 1]])


class AdeFullPicture(PictureFile):
    __slots__ = ()

    def upright(self, image: "Image.Image", mask_size: tuple[int, int] | None) -> "Image.Image":
        """Never turned, and shrunk like its mask: bilinear without anti-aliasing, as the published data was."""
        from PIL import Image

        height, width = shrunk_shape(image.height, image.width)
        scaling = (image.width / width, 0, 0, 0, image.height / height, 0)
        return image.convert("RGB").transform(
            (width, height), Image.Transform.AFFINE, scaling, Image.Resampling.BILINEAR
        )


def first_channel(path: str) -> np.ndarray:
    pixels = read_mask(path).pixels
    return pixels[..., 0] if pixels.ndim == 3 else pixels


class FirstChannelMask(MaskFile):
    __slots__ = ()

    def read(self) -> Mask:
        return grey_mask(first_channel(self.path))


@dataclass(slots=True)
class PeopleMask(MaskFile):
    """MHP's one file per person. Where people overlap, the last one wins."""

    people: list[str]
    expected: int

    def stamp(self) -> int:
        return hash(tuple(map(sources.stamp, self.people)))

    def read(self) -> Mask:
        if len(self.people) != self.expected:
            raise UnreadableError(f"its name says {self.expected} people, and {len(self.people)} have a file")
        merged = None
        for path in self.people:
            try:
                person = first_channel(path)
            except UnreadableError as error:
                raise UnreadableError(f"{Path(path).name}: {error}") from error
            if merged is not None and merged.shape != person.shape:
                raise UnreadableError(f"{Path(path).name} has another size")
            merged = person if merged is None else np.where(person > 0, person, merged)
        assert merged is not None
        return grey_mask(merged)


PERSON_STEM = r"(.+)_([0-9]{2})_([0-9]{2})"


def gather_people(found: Files) -> dict[str, MaskFile]:
    masks: dict[str, PeopleMask] = {}
    for stem, path in sorted(zip(found.stems, found.paths)):
        if not (parts := re.fullmatch(PERSON_STEM, stem)):
            raise InputError(f"{path}: not named IMAGE_PEOPLE_PERSON like MHP-v2's other masks. Move it away.")
        masks.setdefault(parts[1], PeopleMask(path, [], int(parts[2]))).people.append(path)
    return dict(sorted(masks.items()))


class MhpPicture(PictureFile):
    """The download has truncated JPEGs. With an end marker added, the decoder keeps what there is."""

    __slots__ = ()

    def data(self) -> bytes:
        return read_bytes(self.path) + b"\xff\xd9"
