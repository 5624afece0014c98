"""Masks that are painted from COCO annotations. They hold train ids, and VOID where nothing is known."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import repeat

import msgspec
import numpy as np
from numba import njit

from ltss_data.formats.coco.documents import NULL
from ltss_data.formats.coco.shapes import Polygons, Rle, Size, are_fractions, box_of, lie_outside, rasterise, shape_of
from ltss_data.masks.figures import frame_around
from ltss_data.masks.mask import Kind, Mask, UnreadableError, grey_mask, require_size
from ltss_data.masks.read import MaskFile, read_mask
from ltss_data.masks.regions import Patch
from ltss_data.support import sources

VOID = 65535


@dataclass(slots=True)
class PaintedMask(MaskFile):
    """Larger shapes first, smaller on top. Beneath them, a box without an outline is VOID."""

    state: int  # of the JSON files and the class table
    size: Size | None
    uncovered: int
    shapes: list[tuple[int, msgspec.Raw]]  # value, and the `segmentation` as JSON
    boxes: Sequence[msgspec.Raw] = ()  # the `bbox` of each shape
    in_fractions: bool = False  # coordinates run from 0 to 1

    def stamp(self) -> int:
        return hash((self.state, self.size or 0))

    def read(self) -> Mask:
        if self.size is None:
            raise UnreadableError("it states no height and width, and no picture gives them")
        require_size(*self.size)
        outlines, boxes = self._shapes(self.size)
        layers = [(checked_runs(rle, self.size), value) for rle, value in outlines]
        layers.sort(key=lambda layer: -layer[0][1::2].sum())
        columns = np.full(self.size[::-1], self.uncovered, np.uint16)  # runs go down the columns
        for runs, value in [(checked_runs(box, self.size), VOID) for box in boxes] + layers:
            _paint(columns.reshape(-1), runs, value)
        return grey_mask(columns.T)

    def paints_nothing(self) -> bool:
        """False for a mask that cannot be read, as reading it gives the cause."""
        if self.size is None:
            return False
        try:
            require_size(*self.size)
            outlines, _ = self._shapes(self.size)
        except UnreadableError:
            return False
        return all(rle.is_empty and rle.size == self.size for rle, _ in outlines)

    def _shapes(self, size: Size) -> tuple[list[tuple[Rle, int]], list[Rle]]:
        """The outlines with their values, and the boxes of the annotations that have none."""
        outlines, boxes, outside = [], [], False
        for (value, segmentation), bbox in zip(self.shapes, self.boxes or repeat(NULL)):
            if value == VOID:
                continue
            shape = shape_of(segmentation)
            if isinstance(shape, Rle):
                outlines.append((shape, value))
            elif shape:
                polygons = self._in_pixels(shape, size)
                rle = rasterise(polygons, size)
                outlines.append((rle, value))
                outside = outside or (rle.is_empty and lie_outside(polygons, size))
            elif box := box_of(bbox):
                boxes.append(rasterise(_scaled(box, size) if are_fractions(box) else box, size))
        if outside and all(rle.is_empty for rle, _ in outlines):
            raise UnreadableError(f"its polygons lie outside its {size[1]}×{size[0]} pixels; state the size they fit")
        return outlines, boxes

    def _in_pixels(self, polygons: Polygons, size: Size) -> Polygons:
        if self.in_fractions:
            return _scaled(polygons, size)
        if are_fractions(polygons) and any(coordinate % 1 for coordinate in polygons[0]):
            raise UnreadableError("a polygon's coordinates run from 0 to 1, and others are in pixels; use one unit")
        return polygons


def _scaled(polygons: Polygons, size: Size) -> Polygons:
    return [(np.reshape(polygon, (-1, 2)) * size[::-1]).ravel().tolist() for polygon in polygons]


def polygon_patch(points: np.ndarray, size: Size) -> Patch:
    """(N, 2) x and y → the pixels that COCO's rasteriser gives them."""
    top, left, frame = frame_around(points, size)
    counts = str(rasterise([(points - (left, top)).ravel().tolist()], frame).counts)
    runs = _expand(np.frombuffer(counts.encode(), np.uint8))
    inside = np.zeros(frame[::-1], bool)
    _paint(inside.reshape(-1), runs, True)
    return Patch(top, left, inside.T)


def checked_runs(rle: Rle, size: Size) -> np.ndarray:
    if rle.size != size:
        raise UnreadableError(f"an RLE's size is {list(rle.size)}, and the image's {list(size)}")
    if isinstance(rle.counts, str):
        runs = _expand(np.frombuffer(rle.counts.encode(), np.uint8))
    else:
        runs = np.array(rle.counts, float).clip(-1, 2**40).astype(np.int64)
    area = size[0] * size[1]
    if runs.sum() != area or runs.min() < 0 or runs.max() > area:
        raise UnreadableError("an RLE's runs do not add up to the image's size")
    return runs


@njit(cache=True, nogil=True)
def _expand(text: np.ndarray) -> np.ndarray:
    """A compressed RLE's runs: signed groups of 5 bits, from the fourth run on relative to the run two before."""
    runs = np.empty(len(text), np.int64)
    count, number, bits = 0, 0, 0
    for character in text:
        code = int(np.int64(character)) - 48
        number, bits = number | (code & 31) << bits, min(bits + 5, 55)
        if not code & 32:
            runs[count] = number - ((code & 16) >> 4 << bits) + (runs[count - 2] if count > 2 else 0)
            count, number, bits = count + 1, 0, 0
    return runs[:count]


@njit(cache=True, nogil=True)
def _paint(pixels: np.ndarray, runs: np.ndarray, value: int) -> None:
    at = 0
    for index, run in enumerate(runs):
        if index % 2:
            pixels[at : at + run] = value
        at += run


@dataclass(slots=True)
class PanopticMask(MaskFile):
    state: int
    segments: dict[int, int]  # segment id → value

    def stamp(self) -> int:
        return hash((self.state, sources.stamp(self.path)))

    def read(self) -> Mask:
        mask = read_mask(self.path)
        if mask.kind not in (Kind.COLOUR, Kind.PALETTE):
            raise UnreadableError("a panoptic mask must be RGB")

        def values(codes: np.ndarray) -> np.ndarray:
            ids = (codes & 0xFFFFFF).tolist()
            if unlisted := set(ids) - self.segments.keys() - {0}:
                raise UnreadableError(f"its segment {min(unlisted)} is not in the JSON file")
            return np.array([self.segments.get(segment, VOID) for segment in ids], np.uint16)

        return grey_mask(mask.relabel(values))
