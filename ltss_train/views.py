"""From a model's outputs to a label map, a tile at a time, so that memory does not grow with classes × pixels."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, reduce
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

Span = tuple[int, int]  # start and stop
Tile = tuple[Span, Span]  # rows and columns
Size = tuple[int, int]
Scorer = Callable[[Tile], Tensor]  # → (rows, columns, C)

TILE_SIDE = {"cpu": 48, "cuda": 256}  # in the pixels that the model saw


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

    logits: Tensor  # (h, w, Q) of masks, or (h, w, C) of a per-pixel model
    class_logits: Tensor | None  # (Q, C + 1)
    padded: Size  # what the logits cover
    window: Tile  # where it lies on its canvas

    def scorer(self, shift: Tensor) -> Scorer:
        """`shift` (C,) is added to the class logits."""
        mixing = (
            None
            if self.class_logits is None
            else (self.class_logits + F.pad(shift, (0, 1))).softmax(1)[:, :-1].contiguous()
        )

        def scores(tile: Tile) -> Tensor:
            resizing = Resizing.of((self.logits.shape[0], self.logits.shape[1]), self.padded, tile, self.logits.device)
            logits = resizing(self.logits[_slices(resizing.needed)])
            return (logits + shift).softmax(2) if mixing is None else logits.sigmoid() @ mixing

        return scores


@dataclass(frozen=True)
class Canvas:
    """The image at one size, mirrored or not, covered by one view or by overlapping ones."""

    size: Size
    views: list[View]
    mirrored_classes: Tensor | None  # (C,) if it is mirrored

    def scorer(self, shift: Tensor) -> Scorer:
        scorers = [view.scorer(shift) for view in self.views]

        def averaged(tile: Tile) -> Tensor:
            if len(scorers) == 1:
                return scorers[0](tile)
            total = shift.new_zeros(*(stop - start for start, stop in tile), len(shift))
            cover = total.new_zeros(*total.shape[:2], 1)
            for view, scorer in zip(self.views, scorers):
                rows, columns = ((max(a[0], b[0]), min(a[1], b[1])) for a, b in zip(tile, view.window))
                if rows[0] < rows[1] and columns[0] < columns[1]:
                    place = _slices(_within((rows, columns), tile))
                    total[place] += scorer(_within((rows, columns), view.window))
                    cover[place] += 1
            return total / cover

        def upright(tile: Tile) -> Tensor:
            if self.mirrored_classes is None:
                return averaged(tile)
            rows, (left, right) = tile
            return averaged((rows, (self.size[1] - right, self.size[1] - left))).flip(1)[..., self.mirrored_classes]

        return upright


def label_map(canvases: list[Canvas], size: Size, shift: Tensor) -> Tensor:
    """(H, W): the argmax of the canvases' scores, each resized to `size`, added up."""
    labels = torch.empty(size, dtype=torch.int32, device=shift.device)
    scorers = [canvas.scorer(shift) for canvas in canvases]
    enlargement = min(3.0, *(size[0] / canvas.size[0] for canvas in canvases))
    side = max(4, int(TILE_SIDE[shift.device.type] * enlargement))
    rows, columns = ([(at, min(at + side, length)) for at in range(0, length, side)] for length in size)
    for tile in product(rows, columns):
        resizings = [Resizing.of(canvas.size, size, tile, shift.device) for canvas in canvases]
        scores = [scorer(resizing.needed) for scorer, resizing in zip(scorers, resizings)]
        # Resizing averages, so a class whose highest score is under another's lowest wins nowhere in the tile.
        highest, lowest = (
            reduce(torch.add, (end(own.flatten(0, 1), 0) for own in scores)) for end in (torch.amax, torch.amin)
        )
        candidates = torch.nonzero(~(highest < lowest.max()))[:, 0]
        if len(candidates) == 1:
            labels[_slices(tile)] = candidates[0]
            continue
        if len(candidates) < len(shift) / 2:
            scores = [own[..., candidates] for own in scores]
        else:
            candidates = torch.arange(len(shift), device=shift.device)
        labels[_slices(tile)] = candidates[
            _argmax(reduce(torch.add, (resize(own) for resize, own in zip(resizings, scores))))
        ]
    return labels


def _argmax(scores: Tensor) -> Tensor:
    """Over the last axis. NumPy's is vectorised, and torch's on the CPU is not."""
    return torch.from_numpy(scores.numpy().argmax(-1)) if scores.is_cpu else scores.argmax(-1)


def _slices(tile: Tile) -> tuple[slice, slice]:
    return slice(*tile[0]), slice(*tile[1])


def _within(tile: Tile, outer: Tile) -> Tile:
    rows, columns = ((start - origin, stop - origin) for (start, stop), (origin, _) in zip(tile, outer))
    return rows, columns
