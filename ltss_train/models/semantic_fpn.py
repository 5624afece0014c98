"""Semantic FPN (Kirillov et al., 2019): every level of an FPN is brought to stride 4, and they are added up."""

import math

import torch.nn.functional as F
from torch import Tensor, nn

from ltss_data.labels.classes import ClassTable
from ltss_train.losses.outputs import PixelOutput
from ltss_train.models.backbone import pyramid_backbone
from ltss_train.models.families import ConvolutionalSpec
from ltss_train.models.heads import pixel_head
from ltss_train.models.layers import caffe_conv, conv_block


def scale_head(width: int, doublings: int) -> nn.Sequential:
    """The FPN's own 3×3, and then a block before each doubling, or one if there is none."""
    head = nn.Sequential(caffe_conv(width, width, 3))
    for index in range(max(1, doublings)):
        inputs = width if index == 0 else width // 2
        head.append(conv_block(inputs, width // 2, 3, groups=math.gcd(32, width // 2)))
        if doublings:
            head.append(nn.Upsample(scale_factor=2, mode="bilinear"))
    return head


class SemanticFpnSpec(ConvolutionalSpec):
    def build(self, classes: ClassTable) -> nn.Module:
        return SemanticFpn(self, classes)


class SemanticFpn(nn.Module):
    def __init__(self, settings: SemanticFpnSpec, classes: ClassTable) -> None:
        super().__init__()
        self.backbone = pyramid_backbone(settings)
        self.laterals = nn.ModuleList(caffe_conv(inputs, settings.width, 1) for inputs in self.backbone.channels)
        self.scale_heads = nn.ModuleList(scale_head(settings.width, level) for level in range(len(self.laterals)))
        self.class_head = pixel_head(settings.head, settings.width // 2, len(classes), 0.01)

    def forward(self, images: Tensor) -> PixelOutput:
        levels = [lateral(level) for lateral, level in zip(self.laterals, self.backbone(images))]
        for index in reversed(range(len(levels) - 1)):
            levels[index] = levels[index] + F.interpolate(levels[index + 1], scale_factor=2)
        finest, *others = (head(level) for head, level in zip(self.scale_heads, levels))
        return PixelOutput(self.class_head(sum(others, finest).movedim(1, 3)))
