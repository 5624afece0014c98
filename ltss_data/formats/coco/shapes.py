"""The shapes of COCO annotations: polygons, run lengths and boxes."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress

import msgspec
import numpy as np

from ltss_data.formats.coco.documents import Annotation
from ltss_data.masks.mask import UnreadableError

MAX_OUTLINE = 20_000_000  # pixels along one polygon; the rasteriser's memory grows with it
MAX_FRACTION = 1.5  # coordinates from 0 to 1 overshoot the edge at times

Size = tuple[int, int]  # height and width
Polygons = list[list[float]]  # each is x, y, x, y, …


class Rle(msgspec.Struct):
    size: Size
    counts: str | list[int]

    @property
    def is_empty(self) -> bool:
        if isinstance(self.counts, str):  # every character of a number but the last has bit 32 set
            return all(ord(character) - 48 & 32 for character in self.counts[:-1])
        return not any(self.counts[1::2])


_SEGMENTATION = msgspec.json.Decoder(list[list[float] | float] | Rle | None, strict=False)
_BOX = msgspec.json.Decoder(tuple[float, float, float, float], strict=False)


def shape_of(segmentation: msgspec.Raw) -> Polygons | Rle:
    """An empty list if it has no outline."""
    try:
        parts = _SEGMENTATION.decode(segmentation) or []
    except msgspec.DecodeError as error:
        raise UnreadableError(f"a segmentation is neither polygons nor RLE ({error})") from error
    if isinstance(parts, Rle):
        return parts
    if all(isinstance(part, float) for part in parts):  # one polygon, without the list around it
        parts = [parts]
    elif not all(isinstance(part, list) for part in parts):
        raise UnreadableError("a segmentation mixes numbers and lists")
    if all(len(part) == 2 for part in parts):  # one polygon, as a list of points
        parts = [[coordinate for point in parts for coordinate in point]]
    polygons = [part for part in parts if len(part) >= 6]
    if any(len(polygon) % 2 for polygon in polygons):
        raise UnreadableError("a polygon has an odd number of coordinates")
    return polygons


def readable_shapes(annotations: Iterable[Annotation]) -> Iterator[Polygons | Rle]:
    for annotation in annotations:
        with suppress(UnreadableError):  # painting it gives the cause
            if shape := shape_of(annotation.segmentation):
                yield shape


def box_of(bbox: msgspec.Raw) -> Polygons:
    try:
        left, top, width, height = _BOX.decode(bbox)
    except msgspec.DecodeError:
        return []
    return [[left, top, left + width, top, left + width, top + height, left, top + height]]


def are_fractions(polygons: Polygons) -> bool:
    return all(max(polygon) <= MAX_FRACTION and min(polygon) >= 1 - MAX_FRACTION for polygon in polygons)


def fit(shapes: list[Polygons | Rle], size: Size) -> bool:
    """Whether they could have been drawn on an image of this size, by a hand that slips over the edge."""
    bottom, right = (1.02 * side + 1 for side in size)
    return all(
        shape.size == size
        if isinstance(shape, Rle)
        else all(max(polygon[::2]) <= right and max(polygon[1::2]) <= bottom for polygon in shape)
        for shape in shapes
    )


def lie_outside(polygons: Polygons, size: Size) -> bool:
    height, width = size
    return all(
        min(xs) >= width or min(ys) >= height or max(xs) < 0 or max(ys) < 0
        for xs, ys in ((polygon[::2], polygon[1::2]) for polygon in polygons)
    )


def rasterise(polygons: Polygons, size: Size) -> Rle:
    from pycocotools import mask as coco

    for polygon in polygons:
        reach = max(max(polygon), -min(polygon))
        if not math.isfinite(sum(polygon)):
            raise UnreadableError("a polygon has a coordinate that is not a number")
        if (
            reach * len(polygon) > MAX_OUTLINE
            and reach + np.abs(np.diff(np.reshape(polygon, (-1, 2)), axis=0)).sum() > MAX_OUTLINE
        ):
            raise UnreadableError(f"a polygon reaches {reach:g}, far outside the image")
    parts = coco.frPyObjects(polygons, *size)
    return Rle(size, (coco.merge(parts) if len(parts) > 1 else parts[0])["counts"].decode())
