"""A ViT's matrix products in 8-bit integers.

A few of DINOv2's tokens are far larger than the rest. The usual single scale for a whole tensor would round all
others to nothing, so each token is divided by its own peak first.
"""

import torch
from torch import Tensor, nn
from torch.onnx.ops import symbolic, symbolic_multi_out

from ltss_train.models.layers import WideLinear

HIGHEST_WEIGHT = 63  # without VNNI, a CPU adds pairs of products in 16 bits, which full bytes would overflow


class Int8Linear(nn.Module):
    """It can be traced, and not run."""

    weights: Tensor  # (inputs, outputs) int8
    steps: Tensor  # (outputs,) what a unit of them is worth

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        steps = layer.weight.detach().abs().amax(1).clamp(min=1e-12) / HIGHEST_WEIGHT
        self.register_buffer("steps", steps)
        self.register_buffer("weights", (layer.weight.detach().T / steps).round().to(torch.int8).contiguous())
        self.bias = layer.bias

    def forward(self, tokens: Tensor) -> Tensor:
        peaks = torch.maximum(tokens.amax(-1, keepdim=True), -tokens.amin(-1, keepdim=True)).clamp(min=1e-12)
        dtypes, shapes = (torch.uint8, torch.float32, torch.uint8), (tokens.shape, (), ())
        levels, step, zero = symbolic_multi_out("DynamicQuantizeLinear", [tokens / peaks], dtypes=dtypes, shapes=shapes)
        shape = *tokens.shape[:-1], len(self.steps)
        sums = symbolic("MatMulInteger", [levels, self.weights, zero], dtype=torch.int32, shape=shape)
        products = sums.float() * (step * self.steps) * peaks
        return products if self.bias is None else products + self.bias


def to_int8(model: nn.Module) -> int:
    """Gives the number of layers that it replaced."""
    paths = [path for path, layer in model.named_modules() if isinstance(layer, WideLinear)]
    for path in paths:
        layer = model.get_submodule(path)
        assert isinstance(layer, WideLinear)
        model.set_submodule(path, Int8Linear(layer))
    return len(paths)
