"""Deformable attention in one pass on the CPU: no sample is ever stored. Shapes are those of `deformable.py`."""

from typing import Any

import numpy as np
import torch
from numba import njit, prange
from torch import Tensor

from ltss_train.ops.cpu import arrays, neighbours
from ltss_train.ops.vectors import add_scaled, dot, load, store, zeros


class FusedOnCpu(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, shapes: Any, locations: Tensor, weights: Tensor) -> Tensor:
        values = values.transpose(1, 2).contiguous()  # (B, M, S, D): a head's values fit the cache
        context.save_for_backward(values, locations, weights)
        context.shapes, context.lanes = np.array(shapes), (0,) * values.shape[3]
        out = values.new_empty(*weights.shape[:3], values.shape[3])
        _forward(*arrays(values, locations, weights, out), context.shapes, context.lanes)
        return out.flatten(2)

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor, None, Tensor, Tensor]:
        inputs = context.saved_tensors
        to_values, to_locations, to_weights = (tensor.new_zeros(tensor.shape) for tensor in inputs)
        _backward(*arrays(*inputs, upstream, to_values, to_locations, to_weights), context.shapes, context.lanes)
        return to_values.transpose(1, 2), None, to_locations, to_weights


@njit(cache=True, parallel=True, fastmath={"contract"})
def _forward(
    values: np.ndarray, locations: np.ndarray, weights: np.ndarray, out: np.ndarray, shapes: np.ndarray, lanes: tuple
) -> None:
    batch, queries, heads, levels, points = weights.shape
    depth = len(lanes)
    for job in prange(batch * heads):
        image, head = np.int64(job) // heads, np.int64(job) % heads
        for query in range(queries):
            total, start = zeros(lanes), np.int64(job) * values.shape[2]
            for level in range(levels):
                height, width = shapes[level, 0], shapes[level, 1]
                for point in range(points):
                    weight = weights[image, query, head, level, point]
                    x0, x1, left, right, _, _ = neighbours(locations[image, query, head, level, point, 0], width)
                    y0, y1, top, bottom, _, _ = neighbours(locations[image, query, head, level, point, 1], height)
                    for row, share in ((start + y0 * width, weight * top), (start + y1 * width, weight * bottom)):
                        total = add_scaled(total, share * left, load(values, (row + x0) * depth, lanes))
                        total = add_scaled(total, share * right, load(values, (row + x1) * depth, lanes))
                start += height * width
            store(out, ((image * queries + query) * heads + head) * depth, total)


@njit(inline="always")
def _pass_back(
    values: np.ndarray, to_values: np.ndarray, token: int, share: float, upstream: Any, lanes: tuple
) -> float:
    """Adds a corner's share of the gradient to its value, and returns value · gradient."""
    at = token * len(lanes)
    store(to_values, at, add_scaled(load(to_values, at, lanes), share, upstream))
    return dot(load(values, at, lanes), upstream)


@njit(cache=True, parallel=True, fastmath={"contract"})
def _backward(
    values: np.ndarray,
    locations: np.ndarray,
    weights: np.ndarray,
    upstream: np.ndarray,
    to_values: np.ndarray,
    to_locations: np.ndarray,
    to_weights: np.ndarray,
    shapes: np.ndarray,
    lanes: tuple,
) -> None:
    batch, queries, heads, levels, points = weights.shape
    for job in prange(batch * heads):  # each job owns its values' gradient, so the sums are repeatable
        image, head = np.int64(job) // heads, np.int64(job) % heads
        for query in range(queries):
            gradient = load(upstream, ((image * queries + query) * heads + head) * len(lanes), lanes)
            start = np.int64(job) * values.shape[2]
            for level in range(levels):
                height, width = shapes[level, 0], shapes[level, 1]
                for point in range(points):
                    weight = weights[image, query, head, level, point]
                    x, y = (
                        locations[image, query, head, level, point, 0],
                        locations[image, query, head, level, point, 1],
                    )
                    x0, x1, left, right, has_left, has_right = neighbours(x, width)
                    y0, y1, top, bottom, has_top, has_bottom = neighbours(y, height)
                    above, below = start + y0 * width, start + y1 * width
                    a = _pass_back(values, to_values, above + x0, weight * top * left, gradient, lanes)
                    b = _pass_back(values, to_values, above + x1, weight * top * right, gradient, lanes)
                    c = _pass_back(values, to_values, below + x0, weight * bottom * left, gradient, lanes)
                    d = _pass_back(values, to_values, below + x1, weight * bottom * right, gradient, lanes)
                    upper, lower = left * a + right * b, left * c + right * d
                    along_x = has_right * (top * b + bottom * d) - has_left * (top * a + bottom * c)
                    along_y = has_bottom * lower - has_top * upper
                    to_weights[image, query, head, level, point] = top * upper + bottom * lower
                    to_locations[image, query, head, level, point, 0] = weight * np.float32(width) * along_x
                    to_locations[image, query, head, level, point, 1] = weight * np.float32(height) * along_y
                start += height * width
