"""From a model's outputs to a label map, a tile at a time, so that memory does not grow with classes × pixels."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial, reduce
from itertools import product
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ltss_train.processes import upload

Span = tuple[int, int]  # start and stop
Tile = tuple[Span, Span]  # rows and columns
Size = tuple[int, int]

CPU_TILE, GPU_TILE = 48, 256  # sides, in the pixels that the model saw


@lru_cache(maxsize=4096)
def _axis_weights(source: int, target: int, span: Span, device: torch.device) -> tuple[Span, Tensor]:
    positions = ((torch.arange(*span, dtype=torch.float64) + 0.5) * (source / target) - 0.5).clamp(0, source - 1)
    needed = int(positions[0].floor()), int(positions[-1].ceil()) + 1
    weights = (1 - (positions[:, None] - torch.arange(*needed)).abs()).clamp(min=0)
    return needed, upload(weights.float(), device)


@dataclass(frozen=True)
class Resizing:
    """One tile of a bilinear resize: the source tile that it needs, and how to get there from it."""

    needed: Tile
    matrices: tuple[Tensor, Tensor] | None

    @classmethod
    def of(cls, source: Size, target: Size, tile: Tile, device: torch.device) -> "Resizing":
        if source == target:
            return cls(tile, None)
        (rows, down), (columns, across) = (_axis_weights(*axis, device) for axis in zip(source, target, tile))
        return cls((rows, columns), (down, across))

    def __call__(self, values: Tensor) -> Tensor:
        """(rows, columns, K) of the needed tile."""
        if self.matrices is None:
            return values
        down, across = self.matrices
        return (down @ (across @ values).flatten(1)).view(len(down), len(across), -1)


@dataclass(frozen=True)
class View:
    """One forward pass."""

    logits: Tensor  # (h, w, K) of the queries' masks, or of a per-pixel model's classes
    class_logits: Tensor | None  # (Q, C + 1) if there are queries
    padded: Size  # what the logits cover
    window: Tile  # where it lies on its canvas

    def values(self, tile: Tile) -> Tensor:
        """(rows, columns, K) mask probabilities, or class logits."""
        height, width, _ = self.logits.shape
        resizing = Resizing.of((height, width), self.padded, tile, self.logits.device)
        logits = resizing(self.logits[_slices(resizing.needed)])
        return logits if self.class_logits is None else logits.sigmoid()


class QueryScores(NamedTuple):
    """A tile's class scores, as a product that is worked out only for the classes that could win."""

    masks: Tensor  # (rows, columns, K)
    mixing: Tensor  # (K, C) each mask's class probabilities

    def of(self, classes: Tensor | slice, resize: Resizing) -> Tensor:
        mixing = self.mixing[:, classes]
        masks_are_fewer = len(mixing) < mixing.shape[1]  # both steps are linear, so either may come first
        return resize(self.masks) @ mixing if masks_are_fewer else resize(self.masks @ mixing)

    @staticmethod
    def possible_winners(parts: list["QueryScores"]) -> Tensor:
        """The classes that could beat the tile's leader somewhere, were each mask at its most favourable value."""
        lowest = torch.cat([part.masks.flatten(0, 1).amin(0) for part in parts])
        highest = torch.cat([part.masks.flatten(0, 1).amax(0) for part in parts])
        mixing = torch.cat([part.mixing for part in parts])
        leader = ((lowest + highest) @ mixing).argmax()
        leads = mixing - mixing[:, leader, None]
        best_case = lowest @ leads + (highest - lowest) @ leads.clamp(min=0)
        return torch.nonzero(~(best_case < 0))[:, 0]  # a NaN rules nothing out

    @staticmethod
    def probabilities(mean: Tensor) -> Tensor:
        return F.normalize(mean, p=1, dim=2, eps=1e-37)


class PixelScores(NamedTuple):
    logits: Tensor  # (rows, columns, C)

    def of(self, classes: Tensor | slice, resize: Resizing) -> Tensor:
        return resize(self.logits[..., classes])

    @staticmethod
    def possible_winners(parts: list["PixelScores"]) -> Tensor:
        """The classes whose highest value reaches what some class has everywhere."""
        lowest = _added(part.logits.amin((0, 1)) for part in parts)
        highest = _added(part.logits.amax((0, 1)) for part in parts)
        return torch.nonzero(~(highest < lowest.max()))[:, 0]

    @staticmethod
    def probabilities(mean: Tensor) -> Tensor:
        return mean.softmax(2)


@dataclass(frozen=True)
class Canvas:
    """The image at one size, mirrored or not, covered by one view or by overlapping ones."""

    size: Size
    views: list[View]
    mirrored_classes: Tensor | None  # (C,) if it is mirrored

    def scorer(self, shift: Tensor) -> Callable[[Tile], QueryScores | PixelScores]:
        """`shift` (C,) is added to the class logits."""
        class_logits = [view.class_logits for view in self.views if view.class_logits is not None]
        if not class_logits:
            return partial(self._pixel_scores, shift)
        classes = slice(-1) if self.mirrored_classes is None else self.mirrored_classes
        mixings = [(logits + F.pad(shift, (0, 1))).softmax(1)[:, classes].contiguous() for logits in class_logits]
        return partial(self._query_scores, mixings)

    def _query_scores(self, mixings: list[Tensor], tile: Tile) -> QueryScores:
        parts = self._parts(tile)
        if len(self.views) == 1:
            return QueryScores(parts[0], mixings[0])
        return QueryScores(torch.cat(list(parts.values()), dim=2), torch.cat([mixings[index] for index in parts]))

    def _pixel_scores(self, shift: Tensor, tile: Tile) -> PixelScores:
        logits = _added([shift, *self._parts(tile).values()])
        return PixelScores(logits if self.mirrored_classes is None else logits[..., self.mirrored_classes])

    def _parts(self, tile: Tile) -> dict[int, Tensor]:
        """For each view that reaches the tile, its values divided by the number of views at each pixel."""
        if self.mirrored_classes is not None:
            tile = tile[0], (self.size[1] - tile[1][1], self.size[1] - tile[1][0])
        parts = self._averaged(tile) if len(self.views) > 1 else {0: self.views[0].values(tile)}
        return parts if self.mirrored_classes is None else {index: part.flip(1) for index, part in parts.items()}

    def _averaged(self, tile: Tile) -> dict[int, Tensor]:
        cover, parts = self.views[0].logits.new_zeros(*(stop - start for start, stop in tile), 1), {}
        for index, view in enumerate(self.views):
            rows, columns = ((max(a[0], b[0]), min(a[1], b[1])) for a, b in zip(tile, view.window))
            if rows[0] < rows[1] and columns[0] < columns[1]:
                place = _slices(_within((rows, columns), tile))
                parts[index] = cover.new_zeros(*cover.shape[:2], view.logits.shape[2])
                parts[index][place] = view.values(_within((rows, columns), view.window))
                cover[place] += 1
        return {index: part / cover for index, part in parts.items()}


class TileScores(NamedTuple):
    """What the canvases say of one tile of the result, each at its own size."""

    tile: Tile
    parts: list[Any]  # all QueryScores, or all PixelScores
    resizings: list[Resizing]

    def total(self, classes: Tensor | slice) -> Tensor:
        return _added(part.of(classes, resize) for part, resize in zip(self.parts, self.resizings))

    def probabilities(self) -> Tensor:
        return self.parts[0].probabilities(self.total(slice(None)) / len(self.parts))


def _tile_scores(canvases: list[Canvas], size: Size, shift: Tensor) -> Iterator[TileScores]:
    scorers = [canvas.scorer(shift) for canvas in canvases]
    enlargement = min(size[0] / canvas.size[0] for canvas in canvases)
    side = max(4, int(CPU_TILE * min(3, enlargement) if shift.is_cpu else GPU_TILE * min(1, enlargement)))
    rows, columns = ([(at, min(at + side, length)) for at in range(0, length, side)] for length in size)
    for tile in product(rows, columns):
        resizings = [Resizing.of(canvas.size, size, tile, shift.device) for canvas in canvases]
        yield TileScores(tile, [score(resizing.needed) for score, resizing in zip(scorers, resizings)], resizings)


def label_map(canvases: list[Canvas], size: Size, shift: Tensor) -> Tensor:
    """(H, W): the argmax of the canvases' scores, each resized to `size`, added up. Per-pixel scores are logits."""
    labels = torch.empty(size, dtype=torch.int32, device=shift.device)
    for scores in _tile_scores(canvases, size, shift):
        labels[_slices(scores.tile)] = _winners(scores)
    return labels


def _winners(scores: TileScores) -> Tensor:
    if not scores.parts[0][0].is_cpu:  # a GPU scores every class sooner than the host could learn which to leave out
        return scores.total(slice(None)).argmax(2)
    candidates = scores.parts[0].possible_winners(scores.parts)
    if len(candidates) == 1:
        return candidates
    return candidates[torch.from_numpy(scores.total(candidates).numpy().argmax(2))]  # torch's is not vectorised


def probability_map(canvases: list[Canvas], size: Size, shift: Tensor) -> Tensor:
    """(H, W, C), whose argmax is the label map."""
    probabilities = shift.new_empty(*size, len(shift))
    for scores in _tile_scores(canvases, size, shift):
        probabilities[_slices(scores.tile)] = scores.probabilities()
    return probabilities


def confidence_map(canvases: list[Canvas], size: Size, shift: Tensor) -> Tensor:
    """(H, W): the largest probability."""
    confidence = shift.new_empty(size)
    for scores in _tile_scores(canvases, size, shift):
        confidence[_slices(scores.tile)] = scores.probabilities().amax(2)
    return confidence


def _added(tensors: Iterable[Tensor]) -> Tensor:
    return reduce(torch.add, tensors)


def _slices(tile: Tile) -> tuple[slice, slice]:
    return slice(*tile[0]), slice(*tile[1])


def _within(tile: Tile, outer: Tile) -> Tile:
    rows, columns = ((start - origin, stop - origin) for (start, stop), (origin, _) in zip(tile, outer))
    return rows, columns
