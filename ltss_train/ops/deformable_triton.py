"""Deformable attention in one Triton kernel: no sample is ever stored. Shapes are those of `deformable.py`."""

from functools import lru_cache

import torch
import triton
import triton.language as tl
from torch import Tensor

from ltss_train.processes import upload

QUERIES_PER_PROGRAM = 32
WARPS = 4


@triton.jit(do_not_specialize=["tokens", "queries"])
def kernel(  # type: ignore[no-untyped-def]
    values,
    shapes,
    locations,
    weights,
    outputs,  # written going forward; going backward, their gradient
    to_values,
    to_locations,
    to_weights,
    tokens,
    queries,
    HEADS: tl.constexpr,
    DEPTH: tl.constexpr,
    LEVELS: tl.constexpr,
    POINTS: tl.constexpr,
    LANES: tl.constexpr,  # DEPTH, rounded up to a power of two
    BLOCK: tl.constexpr,
    BACKWARD: tl.constexpr,
):
    """A program takes neighbouring queries of one image and head, which sample neighbouring values."""
    query = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    lane = tl.arange(0, LANES)
    image, head = tl.program_id(1).to(tl.int64) // HEADS, tl.program_id(1) % HEADS
    exists = query < queries
    row = (image * queries + query) * HEADS + head
    active = exists[:, None] & (lane < DEPTH)[None, :]
    output = outputs + row[:, None] * DEPTH + lane[None, :]
    total = tl.load(output, active, 0.0).to(tl.float32) if BACKWARD else tl.zeros((BLOCK, LANES), tl.float32)
    start = image * tokens
    for level in tl.static_range(LEVELS):
        height, width = tl.load(shapes + 2 * level), tl.load(shapes + 2 * level + 1)
        for point in range(POINTS):
            sample = (row * LEVELS + level) * POINTS + point
            weight = tl.load(weights + sample, exists, 0.0)
            x = tl.load(locations + 2 * sample, exists, 0.0) * width - 0.5
            y = tl.load(locations + 2 * sample + 1, exists, 0.0) * height - 0.5
            left, top = tl.floor(x), tl.floor(y)
            sampled, along_x, along_y = tl.zeros_like(x), tl.zeros_like(x), tl.zeros_like(x)
            for corner in tl.static_range(4):
                column, line = left + corner % 2, top + corner // 2
                across, down = 1 - tl.abs(x - column), 1 - tl.abs(y - line)
                inside = active & ((column >= 0) & (column < width) & (line >= 0) & (line < height))[:, None]
                token = start + line.to(tl.int32) * width + column.to(tl.int32)
                at = (token * HEADS + head)[:, None] * DEPTH + lane[None, :]
                value = tl.load(values + at, inside, 0.0).to(tl.float32)
                share = (weight * across * down)[:, None]
                if BACKWARD:
                    tl.atomic_add(to_values + at, share * total, inside, sem="relaxed")
                    product = tl.sum(value * total, 1)
                    sampled += across * down * product
                    along_x += (corner % 2 * 2 - 1) * down * product
                    along_y += (corner // 2 * 2 - 1) * across * product
                else:
                    total += share * value
            if BACKWARD:
                tl.store(to_weights + sample, sampled, exists)
                tl.store(to_locations + 2 * sample, weight * width * along_x, exists)
                tl.store(to_locations + 2 * sample + 1, weight * height * along_y, exists)
        start += height * width
    if not BACKWARD:
        tl.store(output, total, active)


@lru_cache(maxsize=256)
def _on_device(shapes: tuple, device: torch.device) -> Tensor:
    return upload(torch.tensor(shapes, dtype=torch.int32), device)


def _launch(
    values: Tensor, shapes: tuple, locations: Tensor, weights: Tensor, outputs: Tensor, *gradients: Tensor
) -> None:
    batch, queries, heads, levels, points = weights.shape
    _, tokens, _, depth = values.shape
    read = values.contiguous(), _on_device(shapes, values.device), locations.contiguous(), weights.contiguous()
    written = gradients or (weights,) * 3  # going forward, stand-ins that the kernel never touches
    sizes = tokens, queries, heads, depth, levels, points, triton.next_power_of_2(depth), QUERIES_PER_PROGRAM
    programs = triton.cdiv(queries, QUERIES_PER_PROGRAM), batch * heads
    with torch.cuda.device_of(values):  # Triton launches on the current card
        kernel[programs](*read, outputs, *written, *sizes, bool(gradients), num_warps=WARPS)


def forward(values: Tensor, shapes: tuple, locations: Tensor, weights: Tensor) -> Tensor:
    outputs = values.new_empty(*weights.shape[:3], values.shape[3])
    _launch(values, shapes, locations, weights, outputs)
    return outputs


def backward(values: Tensor, shapes: tuple, locations: Tensor, weights: Tensor, upstream: Tensor) -> tuple[Tensor, ...]:
    to_values = weights.new_zeros(values.shape)
    to_locations, to_weights = locations.new_empty(locations.shape), weights.new_empty(weights.shape)
    _launch(values, shapes, locations, weights, upstream.contiguous(), to_values, to_locations, to_weights)
    return to_values.to(values.dtype), to_locations, to_weights
