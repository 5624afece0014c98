"""Feature maps and their tokens."""

import torch.nn.functional as F
from torch import Tensor


def tokens_of(feature_map: Tensor) -> Tensor:
    """(B, D, H, W) → (B, H·W, D); a view, if the map is channels-last."""
    return feature_map.permute(0, 2, 3, 1).flatten(1, 2)


def map_of(tokens: Tensor, shape: tuple[int, ...]) -> Tensor:
    return tokens.unflatten(1, shape).permute(0, 3, 1, 2)


def unfold_cells(tokens: Tensor, side: int) -> Tensor:
    """(B, h, w, side·side·D) → a channels-last map (B, D, side·h, side·w)"""
    return tokens.unflatten(3, (side, side, -1)).transpose(2, 3).flatten(3, 4).flatten(1, 2).movedim(3, 1)


def resize(feature_map: Tensor, size: tuple[int, ...]) -> Tensor:
    return F.interpolate(feature_map, size, mode="bilinear", align_corners=False)
