"""Bilinear sampling at points in [0, 1]², given as x and y, with zeros outside the map."""

import torch
import torch.nn.functional as F
from torch import Tensor


def sample_maps(maps: Tensor, points: Tensor) -> Tensor:
    """maps (N, K, H, W) and points (N, P, 2) → (N, K, P)"""
    return F.grid_sample(maps, 2 * points[:, None] - 1, align_corners=False)[:, :, 0]


def corners(points: Tensor, height: int, width: int) -> tuple[Tensor, Tensor]:
    """points (..., 2) → the flat indices (4, ...) of the pixels around each, and their weights (4, ...)"""
    steps = torch.arange(2, device=points.device).view(2, *[1] * (points.dim() - 1))
    sides = []
    for coordinate, size in zip(points.unbind(-1), (width, height)):
        position = coordinate * size - 0.5
        pixels = position.floor() + steps
        inside = pixels.clamp(0, size - 1)
        sides.append((inside.long(), (1 - (position - pixels).abs()) * (inside == pixels)))
    (columns, column_weights), (rows, row_weights) = sides
    return (rows[:, None] * width + columns).flatten(0, 1), (row_weights[:, None] * column_weights).flatten(0, 1)
