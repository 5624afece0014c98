"""The losses' point sampling in one pass on the CPU. `losses/masks.py` has the plain versions and the shapes."""

import numpy as np
import torch
import torch.nn.functional as F
from numba import njit, prange
from torch import Tensor

from ltss_data.labels.classes import IGNORE
from ltss_train.ops.cpu import arrays, neighbours


def most_uncertain(
    masks: Tensor, draws: Tensor, candidates: int, count: int, label_maps: Tensor | None, images: Tensor
) -> Tensor:
    """(N, P, 2): `count` of each pair's first `candidates` draws, then the rest of its draws."""
    certainty = torch.empty(len(masks), candidates)
    out = torch.empty(len(masks), count + draws.shape[1] - candidates, 2)
    ignored = torch.zeros(0, 1, 1, dtype=torch.bool) if label_maps is None else label_maps == IGNORE
    # A border of zeros spares all range checks.
    _certainty(*arrays(F.pad(masks, (1, 1, 1, 1)), draws, ignored, images, certainty))
    limits = np.partition(certainty.numpy(), count - 1)[:, count - 1].copy()
    source, target = (points.view(torch.int64)[..., 0] for points in (draws, out))  # a point moves as one word
    _select(*arrays(source, certainty, target), limits, count)
    return out


@njit(cache=True, parallel=True)
def _certainty(masks: np.ndarray, draws: np.ndarray, ignored: np.ndarray, images: np.ndarray, out: np.ndarray) -> None:
    height, width = masks.shape[1] - 2, masks.shape[2] - 2
    for pair in prange(len(masks)):
        mask = masks[pair].reshape(-1)
        for point in range(out.shape[1]):
            x = draws[pair, point, 0] * np.float32(width) + np.float32(0.5)
            y = draws[pair, point, 1] * np.float32(height) + np.float32(0.5)
            column, row = np.int32(x), np.int32(y)
            right, down = x - np.float32(column), y - np.float32(row)
            above = np.uint64(row * (width + 2) + column)
            below = above + np.uint64(width + 2)
            one = np.uint64(1)
            upper = mask[above] + right * (mask[above + one] - mask[above])
            lower = mask[below] + right * (mask[below + one] - mask[below])
            out[pair, point] = abs(upper + down * (lower - upper))
        if len(ignored):
            void = ignored[images[pair]]
            for point in range(out.shape[1]):
                row = min(np.int32(draws[pair, point, 1] * np.float32(void.shape[0])), void.shape[0] - 1)
                column = min(np.int32(draws[pair, point, 0] * np.float32(void.shape[1])), void.shape[1] - 1)
                out[pair, point] = np.float32(np.inf) if void[np.uint64(row), np.uint64(column)] else out[pair, point]


@njit(cache=True, parallel=True)
def _select(draws: np.ndarray, certainty: np.ndarray, out: np.ndarray, limits: np.ndarray, count: int) -> None:
    candidates = certainty.shape[1]
    for pair in prange(len(draws)):
        source, target = draws[pair], out[pair]
        taken = 0
        for point in range(candidates):  # always written and only sometimes kept: a branch would be a coin toss
            target[np.uint64(taken)] = source[point]
            taken += certainty[pair, point] < limits[pair]
        for point in range(candidates):  # those at the limit, or any if it is NaN
            if taken < count and not (certainty[pair, point] < limits[pair] or certainty[pair, point] > limits[pair]):
                target[taken] = source[point]
                taken += 1
        target[count:] = source[candidates:]


def truth_at(label_maps: Tensor, images: Tensor, classes: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
    truth, known = torch.empty(2, *points.shape[:2])
    _truth_at(*arrays(label_maps, images, classes, points, truth, known))
    return truth, known


@njit(cache=True, parallel=True, error_model="numpy")
def _truth_at(
    label_maps: np.ndarray,
    images: np.ndarray,
    classes: np.ndarray,
    points: np.ndarray,
    truth: np.ndarray,
    known: np.ndarray,
) -> None:
    _, height, width = label_maps.shape
    for pair in prange(len(points)):
        labels = label_maps[images[pair]]
        pair_class = classes[pair]
        for point in range(points.shape[1]):
            x0, x1, left, right, _, _ = neighbours(points[pair, point, 0], width)
            y0, y1, top, bottom, _, _ = neighbours(points[pair, point, 1], height)
            inside, labelled, total = np.float32(0), np.float32(0), np.float32(0)
            for row, column, share in (
                (y0, x0, top * left),
                (y0, x1, top * right),
                (y1, x0, bottom * left),
                (y1, x1, bottom * right),
            ):
                label = labels[np.uint64(row), np.uint64(column)]
                inside += share * np.float32(label == pair_class)
                labelled += share * np.float32(label != IGNORE)
                total += share
            truth[pair, point], known[pair, point] = inside, labelled / total
