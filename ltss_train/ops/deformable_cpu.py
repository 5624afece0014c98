"""Deformable attention in one pass on the CPU: no sample is ever stored. Shapes are those of `deformable.py`."""

from typing import Any

import numpy as np
import torch
from numba import njit, prange
from torch import Tensor

from ltss_train.ops.cpu import arrays
from ltss_train.ops.vectors import add_scaled, dot, load, store, zeros

BORDER = 2  # of zeros around each level: a sample that is clamped into it has neither value nor slope
BLOCK = 32  # queries whose samples are located in one vectorised loop


def forward(values: Tensor, shapes: Any, locations: Tensor, weights: Tensor) -> Tensor:
    bordered, constants = _bordered(values, shapes, weights)
    out = weights.new_empty(*weights.shape[:3], values.shape[3])
    _forward(*arrays(bordered, locations.flatten(3), weights.flatten(3), out), *constants)
    return out.to(values.dtype)


def backward(values: Tensor, shapes: Any, locations: Tensor, weights: Tensor, upstream: Tensor) -> tuple[Tensor, ...]:
    bordered, constants = _bordered(values, shapes, weights)
    to_bordered = torch.zeros_like(bordered)
    to_values, to_locations, to_weights = (tensor.new_empty(tensor.shape) for tensor in (values, locations, weights))
    samples = (tensor.flatten(3) for tensor in (locations, weights, to_locations, to_weights))
    _backward(*arrays(bordered, to_bordered, upstream.float(), *samples), *constants)
    for inner, level in _levels(to_bordered, to_values, shapes):
        level.copy_(inner)
    return to_values, to_locations, to_weights


def _bordered(values: Tensor, shapes: Any, weights: Tensor) -> tuple[Tensor, tuple]:
    """The values as the kernels read them, and the kernels' constants."""
    batch, _, heads, depth = values.shape
    areas = [(height + 2 * BORDER) * (width + 2 * BORDER) for height, width in shapes]
    bordered = weights.new_zeros(batch, heads, sum(areas), depth)  # head by head, so that each fits the cache
    for inner, level in _levels(bordered, values, shapes):
        inner.copy_(level)
    # For each sample of a block: its level's height, width and first cell.
    frames = np.column_stack([shapes, np.cumsum([0, *areas[:-1]])]).repeat(weights.shape[4], axis=0)
    return bordered, (np.tile(frames.T, BLOCK).astype(np.int32, order="C"), (0,) * depth)


def _levels(bordered: Tensor, values: Tensor, shapes: Any) -> list[tuple[Tensor, Tensor]]:
    """Each level as a (B, M, h, w, D) view of both."""
    outer = [(height + 2 * BORDER, width + 2 * BORDER) for height, width in shapes]
    inner = [whole[:, :, BORDER:-BORDER, BORDER:-BORDER] for whole in _as_maps(bordered, outer)]
    return list(zip(inner, _as_maps(values.transpose(1, 2), shapes)))


def _as_maps(tokens: Tensor, shapes: Any) -> list[Tensor]:
    """(B, M, S, D) → (B, M, h, w, D) for each level"""
    levels = tokens.split([height * width for height, width in shapes], dim=2)
    return [level.unflatten(2, shape) for level, shape in zip(levels, shapes)]


@njit(inline="always")
def _position(coordinate: float, size: int) -> tuple[np.int32, float]:
    position = coordinate * np.float32(size) + np.float32(BORDER - 0.5)
    position = position if position > np.float32(0) else np.float32(0)  # NaN too
    position = position if position < np.float32(size + BORDER) else np.float32(size + BORDER)
    return np.int32(position), position - np.floor(position)


@njit(cache=True, fastmath={"contract"})
def _locate(locations: np.ndarray, head: int, frames: np.ndarray, cells: np.ndarray, work: np.ndarray) -> None:
    """For a block's samples: the top left cell, and in `work` the fractions to the right and down."""
    points = work[2:].reshape(-1)
    length = locations.shape[2]
    for query in range(len(locations)):
        for index in range(length):
            points[np.uint64(query * length + index)] = locations[query, head, index]
    for sample in range(len(locations) * length // 2):
        column, work[0, sample] = _position(points[2 * sample], frames[1, sample])
        row, work[1, sample] = _position(points[2 * sample + 1], frames[0, sample])
        cells[sample] = frames[2, sample] + row * np.int32(frames[1, sample] + 2 * BORDER) + column


@njit(cache=True, parallel=True, fastmath={"contract"})
def _forward(
    values: np.ndarray, locations: np.ndarray, weights: np.ndarray, out: np.ndarray, frames: np.ndarray, lanes: tuple
) -> None:
    batch, queries, heads, samples = weights.shape
    depth = len(lanes)
    for job in prange(batch * heads):
        image, head = np.int64(job) // heads, np.int64(job) % heads
        cells, work = np.empty_like(frames[0]), np.empty((4, frames.shape[1]), np.float32)
        for query in range(queries):
            if query % BLOCK == 0:
                _locate(locations[image, query : query + BLOCK], head, frames, cells, work)
            upper, lower = zeros(lanes), zeros(lanes)
            for sample in range(samples):
                slot = np.uint64(query % BLOCK * samples + sample)
                above = (np.int64(job) * values.shape[2] + cells[slot]) * depth
                below = above + (frames[1, slot] + 2 * BORDER) * depth
                weight = weights[image, query, head, sample]
                right, down = work[0, slot], work[1, slot]
                bottom = weight * down
                top = weight - bottom
                upper = add_scaled(upper, top - top * right, load(values, above, lanes))
                lower = add_scaled(lower, bottom - bottom * right, load(values, below, lanes))
                upper = add_scaled(upper, top * right, load(values, above + depth, lanes))
                lower = add_scaled(lower, bottom * right, load(values, below + depth, lanes))
            store(out, ((image * queries + query) * heads + head) * depth, add_scaled(upper, np.float32(1), lower))


@njit(inline="always")
def _pass_back(values: np.ndarray, to_values: np.ndarray, at: int, share: float, upstream: Any, lanes: tuple) -> float:
    """Adds a corner's share of the gradient to its value, and returns value · gradient."""
    store(to_values, at, add_scaled(load(to_values, at, lanes), share, upstream))
    return dot(load(values, at, lanes), upstream)


@njit(cache=True, parallel=True, fastmath={"contract"})
def _backward(
    values: np.ndarray,
    to_values: np.ndarray,
    upstream: np.ndarray,
    locations: np.ndarray,
    weights: np.ndarray,
    to_locations: np.ndarray,
    to_weights: np.ndarray,
    frames: np.ndarray,
    lanes: tuple,
) -> None:
    batch, queries, heads, samples = weights.shape
    depth = len(lanes)
    for job in prange(batch * heads):  # each job owns its values' gradient, so the sums are repeatable
        image, head = np.int64(job) // heads, np.int64(job) % heads
        cells, work = np.empty_like(frames[0]), np.empty((4, frames.shape[1]), np.float32)
        for query in range(queries):
            if query % BLOCK == 0:
                _locate(locations[image, query : query + BLOCK], head, frames, cells, work)
            gradient = load(upstream, ((image * queries + query) * heads + head) * depth, lanes)
            for sample in range(samples):
                slot = np.uint64(query % BLOCK * samples + sample)
                above = (np.int64(job) * values.shape[2] + cells[slot]) * depth
                below = above + (frames[1, slot] + 2 * BORDER) * depth
                weight = weights[image, query, head, sample]
                right, down = work[0, slot], work[1, slot]
                bottom = weight * down
                top = weight - bottom
                a = _pass_back(values, to_values, above, top - top * right, gradient, lanes)
                b = _pass_back(values, to_values, above + depth, top * right, gradient, lanes)
                c = _pass_back(values, to_values, below, bottom - bottom * right, gradient, lanes)
                d = _pass_back(values, to_values, below + depth, bottom * right, gradient, lanes)
                upper, lower = a + right * (b - a), c + right * (d - c)
                along_x = top * (b - a) + bottom * (d - c)
                along_y = weight * (lower - upper)
                to_weights[image, query, head, sample] = upper + down * (lower - upper)
                to_locations[image, query, head, 2 * sample] = np.float32(frames[1, slot]) * along_x
                to_locations[image, query, head, 2 * sample + 1] = np.float32(frames[0, slot]) * along_y
