"""Multi-scale deformable attention (Zhu et al., 2021).

B images, S tokens over L levels, Q queries, M heads of D channels, and P points per level.
The fused kernels are operators of `torch.library`, so that a compiled network can call them.
"""

from types import ModuleType
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ltss_train.ops import deformable_cpu
from ltss_train.ops.kernel_check import kernel_works

Shapes = tuple[tuple[int, int], ...]  # each level's height and width


def deformable_attention(values: Tensor, shapes: Shapes, locations: Tensor, weights: Tensor) -> Tensor:
    """values (B, S, M, D), locations (B, Q, M, L, P, 2) as x and y in [0, 1], weights (B, Q, M, L, P) → (B, Q, M·D)"""
    has_kernel = values.is_cpu or (values.is_cuda and kernel_works(values.device.index))
    if has_kernel and not torch.compiler.is_exporting():
        return fused_deformable_attention(values, shapes, locations, weights)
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


def fused_deformable_attention(values: Tensor, shapes: Shapes, locations: Tensor, weights: Tensor) -> Tensor:
    sides = [side for shape in shapes for side in shape]
    return _forward(values, sides, locations.float(), weights.float()).flatten(2)


@torch.library.custom_op("ltss::deformable_attention", mutates_args=())
def _forward(values: Tensor, sides: list[int], locations: Tensor, weights: Tensor) -> Tensor:
    return _kernels(values).forward(values, _shapes(sides), locations, weights)


@torch.library.custom_op("ltss::deformable_attention_backward", mutates_args=())
def _backward(
    values: Tensor, sides: list[int], locations: Tensor, weights: Tensor, upstream: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    return _kernels(values).backward(values, _shapes(sides), locations, weights, upstream)


def _kernels(values: Tensor) -> ModuleType:
    if values.is_cpu:
        return deformable_cpu
    from ltss_train.ops import deformable_triton  # not every build of torch has Triton

    return deformable_triton


def _shapes(sides: list[int]) -> Shapes:
    return tuple(zip(sides[::2], sides[1::2]))


@_forward.register_fake
def _output(values: Tensor, sides: list[int], locations: Tensor, weights: Tensor) -> Tensor:
    return values.new_empty(*weights.shape[:3], values.shape[3])


@_backward.register_fake
def _gradients(
    values: Tensor, sides: list[int], locations: Tensor, weights: Tensor, upstream: Tensor
) -> tuple[Tensor, ...]:
    return tuple(tensor.new_empty(tensor.shape) for tensor in (values, locations, weights))


def _remember(ctx: Any, inputs: tuple, output: Tensor) -> None:
    values, ctx.sides, locations, weights = inputs
    ctx.save_for_backward(values, locations, weights)


def _differentiate(context: Any, upstream: Tensor) -> tuple[Tensor, None, Tensor, Tensor]:
    values, locations, weights = context.saved_tensors
    to_values, to_locations, to_weights = _backward(values, context.sides, locations, weights, upstream)
    return to_values, None, to_locations, to_weights


_forward.register_autograd(_differentiate, setup_context=_remember)
