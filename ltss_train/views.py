"""From a model's outputs to a label map, a tile at a time, so that memory does not grow with classes × pixels."""

from dataclasses import dataclass
from functools import lru_cache, reduce
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

Span = tuple[int, int]  # start and stop
Tile = tuple[Span, Span]  # rows and columns
Size = tuple[int, int]

TILE_SIDE = {"cpu": 48, "cuda": 128}  # in the pixels that the model saw
_ENDS = torch.amin, torch.amax


@lru_cache(maxsize=4096)
def _axis_weights(source: int, target: int, span: Span, device: torch.device) -> tuple[Span, Tensor]:
    positions = ((torch.arange(*span, dtype=torch.float64) + 0.5) * (source / target) - 0.5).clamp(0, source - 1)
    needed = int(positions[0].floor()), int(positions[-1].ceil()) + 1
    return needed, (1 - (positions[:, None] - torch.arange(*needed)).abs()).clamp(min=0).float().to(device)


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


@dataclass(frozen=True)
class Canvas:
    """The image at one size, mirrored or not, covered by one view or by overlapping ones."""

    size: Size
    views: list[View]
    mirrored_classes: Tensor | None  # (C,) if it is mirrored

    def probabilities(self, shift: Tensor) -> list[Tensor]:
        """(Q, C) for each view that has queries. `shift` (C,) is added to the class logits."""
        classes = slice(-1) if self.mirrored_classes is None else self.mirrored_classes
        logits = (view.class_logits for view in self.views if view.class_logits is not None)
        return [(own + F.pad(shift, (0, 1))).softmax(1)[:, classes].contiguous() for own in logits]

    def factors(self, tile: Tile, probabilities: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Masks (rows, columns, K) and probabilities (K, C), whose product is the tile's class scores."""
        parts = self._parts(tile)
        if len(self.views) == 1:
            return parts[0], probabilities[0]
        return torch.cat(list(parts.values()), dim=2), torch.cat([probabilities[index] for index in parts])

    def pixel_logits(self, tile: Tile, shift: Tensor) -> Tensor:
        """(rows, columns, C)"""
        logits = reduce(torch.add, self._parts(tile).values(), shift)
        return logits if self.mirrored_classes is None else logits[..., self.mirrored_classes]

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


def label_map(canvases: list[Canvas], size: Size, shift: Tensor) -> Tensor:
    """(H, W): the argmax of the canvases' scores, each resized to `size`, added up. Per-pixel scores are logits."""
    labels = torch.empty(size, dtype=torch.int32, device=shift.device)
    probabilities = [canvas.probabilities(shift) for canvas in canvases]
    enlargement = min(3.0, *(size[0] / canvas.size[0] for canvas in canvases))
    side = max(4, int(TILE_SIDE[shift.device.type] * enlargement))
    rows, columns = ([(at, min(at + side, length)) for at in range(0, length, side)] for length in size)
    for tile in product(rows, columns):
        resizings = [Resizing.of(canvas.size, size, tile, shift.device) for canvas in canvases]
        if probabilities[0]:
            factors = [canvas.factors(own.needed, p) for canvas, own, p in zip(canvases, resizings, probabilities)]
            candidates = _possible_winners(factors)
            scores = (masks @ mixing[:, candidates] for masks, mixing in factors)
        else:
            logits = [canvas.pixel_logits(own.needed, shift) for canvas, own in zip(canvases, resizings)]
            lowest, highest = (reduce(torch.add, (end(own, (0, 1)) for own in logits)) for end in _ENDS)
            candidates = torch.nonzero(~(highest < lowest.max()))[:, 0]
            scores = (own[..., candidates] for own in logits)
        if len(candidates) > 1:
            total = reduce(torch.add, (resize(own) for resize, own in zip(resizings, scores)))
            candidates = candidates[_argmax(total)]
        labels[_slices(tile)] = candidates
    return labels


def _possible_winners(factors: list[tuple[Tensor, Tensor]]) -> Tensor:
    """The classes that could beat the tile's leader somewhere, were each mask at its most favourable value."""
    lowest, highest = (torch.cat([end(masks.flatten(0, 1), 0) for masks, _ in factors]) for end in _ENDS)
    mixing = torch.cat([own for _, own in factors])
    leads = mixing - mixing[:, ((lowest + highest) @ mixing).argmax(), None]
    return torch.nonzero(~(lowest @ leads + (highest - lowest) @ leads.clamp(min=0) < 0))[:, 0]


def _argmax(scores: Tensor) -> Tensor:
    """Over the last axis. NumPy's is vectorised, and torch's on the CPU is not."""
    return torch.from_numpy(scores.numpy().argmax(-1)) if scores.is_cpu else scores.argmax(-1)


def _slices(tile: Tile) -> tuple[slice, slice]:
    return slice(*tile[0]), slice(*tile[1])


def _within(tile: Tile, outer: Tile) -> Tile:
    rows, columns = ((start - origin, stop - origin) for (start, stop), (origin, _) in zip(tile, outer))
    return rows, columns
