"""Batch norm with fixed statistics and affine terms. The names of the weights do not change."""

from itertools import pairwise

import torch
from timm.layers import freeze_batch_norm_2d
from timm.models.resnet import BasicBlock, Bottleneck
from torch import Tensor, nn


class FoldedNorm(nn.Module):
    """Holds the terms that the convolution before it applies."""

    weight: Tensor
    bias: Tensor
    running_mean: Tensor
    running_var: Tensor

    def __init__(self, norm: nn.BatchNorm2d) -> None:
        super().__init__()
        self.eps = norm.eps
        self.kept: tuple = None, None, None  # a key, the terms, and the buffers that they came from
        for name, value in norm.state_dict().items():
            self.register_buffer(name, value)

    def terms(self, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """The scale and the shift. They are worked out again only once a buffer has been moved or written to."""
        sources = self.weight, self.bias, self.running_mean, self.running_var
        if torch.compiler.is_compiling() or sources[0].is_inference():  # such tensors do not count their writes
            return self._fold(dtype)
        key = dtype, sources[0].device, [(id(source), source._version) for source in sources]
        if key != self.kept[0]:
            with torch.inference_mode(False):  # training may use what scoring made
                self.kept = key, self._fold(dtype), sources
        return self.kept[1]

    def _fold(self, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        scale = self.weight * torch.rsqrt(self.running_var + self.eps)
        return scale.view(-1, 1, 1, 1).to(dtype), (self.bias - self.running_mean * scale).to(dtype)

    def forward(self, features: Tensor) -> Tensor:
        return features


class FoldingConv(nn.Conv2d):
    """Scales its weights, which are far fewer than its outputs."""

    norm: tuple[FoldedNorm]  # in a tuple, as its parent owns it

    def forward(self, features: Tensor) -> Tensor:
        scale, shift = self.norm[0].terms(self.weight.dtype)
        return self._conv_forward(features, self.weight * scale, shift)


def freeze_batch_norm(network: nn.Module) -> None:
    for parent in list(network.modules()):
        # Only these are known to run their children in the order in which they hold them.
        if parent is network or type(parent) in (BasicBlock, Bottleneck, nn.Sequential):
            for (_, conv), (name, norm) in pairwise(list(parent.named_children())):
                if type(conv) is nn.Conv2d and conv.bias is None and type(norm) is nn.BatchNorm2d:
                    folded = FoldedNorm(norm)
                    setattr(parent, name, folded)
                    conv.__class__ = FoldingConv
                    vars(conv)["norm"] = (folded,)
    freeze_batch_norm_2d(network)
