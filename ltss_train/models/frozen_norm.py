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
        for name, value in norm.state_dict().items():
            self.register_buffer(name, value)

    def forward(self, features: Tensor) -> Tensor:
        return features


class FoldingConv(nn.Conv2d):
    """Scales its weights, which are far fewer than its outputs."""

    norm: tuple[FoldedNorm]  # in a tuple, as its parent owns it

    def forward(self, features: Tensor) -> Tensor:
        (norm,) = self.norm
        scale = norm.weight * torch.rsqrt(norm.running_var + norm.eps)
        bias = norm.bias - norm.running_mean * scale
        return self._conv_forward(features, self.weight * scale.view(-1, 1, 1, 1), bias)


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
