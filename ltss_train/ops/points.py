"""Bilinear sampling at points in [0, 1]², given as x and y, with zeros outside the map."""

import torch
import torch.nn.functional as F
from torch import Tensor


def sample_maps(maps: Tensor, points: Tensor) -> Tensor:
    """maps (N, K, H, W) and points (N, P, 2) → (N, K, P)"""
    return F.grid_sample(maps, 2 * points[:, None] - 1, align_corners=False)[:, :, 0]


def corners(points: Tensor, height: int, width: int) -> tuple[Tensor, Tensor]:
    """points (..., 2) → the flat indices (4, ...) of the pixels around each, and their weights (4, ...)"""
    x, y = points.unbind(-1)
    columns, column_weights = _neighbours(x, width)
    rows, row_weights = _neighbours(y, height)
    return (rows[:, None] * width + columns).flatten(0, 1), (row_weights[:, None] * column_weights).flatten(0, 1)


def _neighbours(coordinates: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Along one axis: the pixels (2, ...) on either side, and their weights, which are 0 outside the map."""
    steps = torch.arange(2, device=coordinates.device).view(2, *[1] * coordinates.dim())
    position = coordinates * size - 0.5
    pixels = position.floor() + steps
    inside = pixels.clamp(0, size - 1)
    return inside.long(), (1 - (position - pixels).abs()) * (inside == pixels)
