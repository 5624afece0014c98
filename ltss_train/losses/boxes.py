"""Distances between boxes given as centre x, centre y, width and height."""

import torch
from torch import Tensor


def box_losses(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """(..., 4) twice → the L1 distance, and 1 − generalised IoU."""
    lows = [box[..., :2] - 0.5 * box[..., 2:] for box in (first, second)]
    highs = [box[..., :2] + 0.5 * box[..., 2:] for box in (first, second)]
    overlap = _area((torch.minimum(*highs) - torch.maximum(*lows)).clamp(min=0))
    hull = _area(torch.maximum(*highs) - torch.minimum(*lows)).clamp(min=1e-12)
    union = (_area(first[..., 2:]) + _area(second[..., 2:]) - overlap).clamp(min=1e-12)
    return (first - second).abs().sum(-1), 2 - overlap / union - union / hull


def _area(sides: Tensor) -> Tensor:
    return sides[..., 0] * sides[..., 1]
