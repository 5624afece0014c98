"""DeepLab-V3+ (Chen et al., 2018) at output stride 16, with ordinary convolutions as in detectron2."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from ltss_data.labels.classes import ClassTable
from ltss_train.losses.outputs import PixelOutput
from ltss_train.models.backbone import Pyramid
from ltss_train.models.families import ConvolutionalSpec
from ltss_train.models.heads import pixel_head
from ltss_train.models.layers import caffe_conv, conv_block
from ltss_train.models.spec import Presets
from ltss_train.ops.maps import resize
from ltss_train.settings import PositiveShare, Share

DILATIONS = (6, 12, 18)
DETAIL_WIDTH = 48


class DeepLabSpec(ConvolutionalSpec):
    presets: ClassVar[Presets] = {"small": {"dropout": 0}, "best": {"backbone": "resnet18.a1_in1k"}}  # it takes no ViT

    dropout: Share = 0.1  # the rate of dropout in the head
    hardest_share: PositiveShare = 0.2

    def build(self, classes: ClassTable) -> nn.Module:
        return DeepLabV3Plus(self, classes)


class DeepLabV3Plus(nn.Module):
    def __init__(self, settings: DeepLabSpec, classes: ClassTable) -> None:
        super().__init__()
        self.backbone = Pyramid(settings, output_stride=16)
        self.backbone.dilate_evenly()
        width = settings.width
        fine, *_, deep = self.backbone.channels
        self.branches = nn.ModuleList(
            [conv_block(deep, width, 1), *(conv_block(deep, width, 3, dilation) for dilation in DILATIONS)]
        )
        self.pooled = nn.Sequential(nn.AdaptiveAvgPool2d(1), caffe_conv(deep, width, 1), nn.ReLU())
        self.merge = nn.Sequential(conv_block(5 * width, width, 1), nn.Dropout(settings.dropout))
        self.detail = conv_block(fine, DETAIL_WIDTH, 1)
        self.fuse = nn.Sequential(conv_block(DETAIL_WIDTH + width, width, 3), conv_block(width, width, 3))
        self.class_head = pixel_head(settings.head, width, len(classes), 0.001)

    def forward(self, images: Tensor) -> PixelOutput:
        fine, *_, deep = self.backbone(images)
        branches = [branch(deep) for branch in self.branches]
        context = self.merge(torch.cat([*branches, resize(self.pooled(deep), deep.shape[2:])], dim=1))
        context = context.contiguous(memory_format=torch.channels_last)
        features = self.fuse(torch.cat([self.detail(fine), resize(context, fine.shape[2:])], dim=1))
        return PixelOutput(self.class_head(features.movedim(1, 3)))
