"""Multi-scale deformable attention (Zhu et al., 2021).

B images, S tokens over L levels, Q queries, M heads of D channels, and P points per level.
"""

import os

import torch
import torch.nn.functional as F
from torch import Tensor

from ltss_train.ops.deformable_cpu import FusedOnCpu

Shapes = tuple[tuple[int, int], ...]  # each level's height and width


def deformable_attention(values: Tensor, shapes: Shapes, locations: Tensor, weights: Tensor) -> Tensor:
    """values (B, S, M, D), locations (B, Q, M, L, P, 2) as x and y in [0, 1], weights (B, Q, M, L, P) → (B, Q, M·D)"""
    if values.device.type == "cpu":
        return FusedOnCpu.apply(values, shapes, locations.float(), weights.float())
    if os.environ.get("LTSS_TRITON") == "1":  # not the default until its tests have passed on a GPU
        from ltss_train.ops.deformable_triton import FusedInTriton

        return FusedInTriton.apply(values, shapes, locations.float(), weights.float())
    return plain_deformable_attention(values.float(), shapes, locations, weights)


def plain_deformable_attention(values: Tensor, shapes: Shapes, locations: Tensor, weights: Tensor) -> Tensor:
    batch, queries, heads = weights.shape[:3]
    grids = (2 * locations - 1).transpose(1, 2).flatten(0, 1)  # (B·M, Q, L, P, 2)
    weights = weights.transpose(1, 2).flatten(0, 1)
    maps = values.permute(0, 2, 3, 1).flatten(0, 1).split([height * width for height, width in shapes], dim=2)
    total = torch.zeros((), device=values.device)
    for level, shape in enumerate(shapes):
        samples = F.grid_sample(maps[level].unflatten(2, shape), grids[:, :, level], align_corners=False)
        total = total + (samples * weights[:, None, :, level]).sum(-1)  # (B·M, D, Q)
    return total.view(batch, heads * values.shape[3], queries).transpose(1, 2)
