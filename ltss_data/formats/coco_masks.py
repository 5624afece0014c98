"""Masks that are painted from COCO annotations. They hold train ids, and VOID where nothing is known."""

from dataclasses import dataclass

import msgspec
import numpy as np
from numba import njit

from ltss_data import files
from ltss_data.masks.mask import Kind, Mask, UnreadableError, grey_mask, require_size
from ltss_data.masks.read import MaskFile, read_mask

VOID = 65535
MAX_OUTLINE = 20_000_000  # pixels along one polygon; the rasteriser's memory grows with it


class Rle(msgspec.Struct):
    size: tuple[int, int]
    counts: str | list[int]


_SHAPE = msgspec.json.Decoder(list[list[float] | float] | Rle | None)


@dataclass(slots=True)
class PaintedMask(MaskFile):
    """Larger shapes first, smaller on top."""

    state: int  # of the JSON files and the class table
    size: tuple[int, int]
    uncovered: int
    shapes: list[tuple[int, msgspec.Raw]]  # value, and the `segmentation` as JSON

    def stamp(self) -> int:
        return self.state

    def read(self) -> Mask:
        require_size(*self.size)
        shapes = [(runs, value) for value, shape in self.shapes if (runs := self._runs(shape)) is not None]
        columns = np.full(self.size[::-1], self.uncovered, np.uint16)  # runs go down the columns
        for runs, value in sorted(shapes, key=lambda shape: -shape[0][1::2].sum()):
            _paint(columns.reshape(-1), runs, value)
        return grey_mask(columns.T)

    def _runs(self, raw: msgspec.Raw) -> np.ndarray | None:
        try:
            shape = _SHAPE.decode(raw)
        except msgspec.DecodeError as error:
            raise UnreadableError(f"a segmentation is neither polygons nor RLE ({error})") from error
        if isinstance(shape, list):
            shape = self._rasterise(shape)
        if shape is None:
            return None
        if shape.size != self.size:
            raise UnreadableError(f"an RLE's size is {list(shape.size)}, and the image's {list(self.size)}")
        if isinstance(shape.counts, str):
            runs = _expand(np.frombuffer(shape.counts.encode(), np.uint8))
        else:
            runs = np.array(shape.counts, float).clip(-1, 2**40).astype(np.int64)
        area = self.size[0] * self.size[1]
        if runs.sum() != area or runs.min() < 0 or runs.max() > area:
            raise UnreadableError("an RLE's runs do not add up to the image's size")
        return runs

    def _rasterise(self, parts: list) -> Rle | None:
        from pycocotools import mask as coco

        parts = [parts] if parts and isinstance(parts[0], float) else parts
        polygons = [part for part in parts if isinstance(part, list) and len(part) >= 6]
        for polygon in polygons:
            if len(polygon) % 2:
                raise UnreadableError("a polygon has an odd number of coordinates")
            reach = max(max(polygon), -min(polygon))
            if (
                reach * len(polygon) > MAX_OUTLINE
                and reach + np.abs(np.diff(np.reshape(polygon, (-1, 2)), axis=0)).sum() > MAX_OUTLINE
            ):
                raise UnreadableError(f"a polygon reaches {reach:g}, far outside the image")
        return (
            Rle(self.size, coco.merge(coco.frPyObjects(polygons, *self.size))["counts"].decode()) if polygons else None
        )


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
        return hash((self.state, files.stamp(self.path)))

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
