"""PSPNet (Zhao et al., 2017): pooling at four scales over a backbone at output stride 8."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from ltss_data.labels.classes import ClassTable
from ltss_train.losses.classes import ClassLoss
from ltss_train.losses.matcher import Matcher
from ltss_train.losses.outputs import PixelOutput
from ltss_train.losses.pixels import PixelCriterion
from ltss_train.models.backbone import Pyramid
from ltss_train.models.families import ConvolutionalSpec
from ltss_train.models.heads import pixel_head
from ltss_train.models.layers import caffe_conv, conv_block
from ltss_train.models.spec import Presets
from ltss_train.ops.maps import resize
from ltss_train.settings import NonNegative, Share


class PspNetSpec(ConvolutionalSpec):
    presets: ClassVar[Presets] = {
        "standard": {"width": 512},
        "small": {"dropout": 0, "steps": 1500},
        "best": {"backbone": "resnet18.a1_in1k"},  # it takes no ViT
    }

    dropout: Share = 0.1  # the rate of dropout in the head
    auxiliary_weight: NonNegative = 0.4  # the weight of the loss on the third stage

    def build(self, classes: ClassTable) -> nn.Module:
        return PspNet(self, classes)

    def criterion(self, matcher: Matcher, class_loss: ClassLoss) -> PixelCriterion:
        criterion = super().criterion(matcher, class_loss)
        criterion.auxiliary_weight = self.auxiliary_weight
        return criterion


class PspNet(nn.Module):
    def __init__(self, settings: PspNetSpec, classes: ClassTable) -> None:
        super().__init__()
        self.backbone = Pyramid(settings, output_stride=8)
        width = settings.width
        *_, third, deep = self.backbone.channels
        # One bin of one image has no statistics for a batch norm.
        whole = nn.Sequential(nn.AdaptiveAvgPool2d(1), caffe_conv(deep, width, 1), nn.ReLU())
        parts = (nn.Sequential(nn.AdaptiveAvgPool2d(bins), conv_block(deep, width, 1)) for bins in (2, 3, 6))
        self.pools = nn.ModuleList([whole, *parts])
        self.fuse = nn.Sequential(conv_block(deep + 4 * width, width, 3), nn.Dropout2d(settings.dropout))
        self.class_head = pixel_head(settings.head, width, len(classes), 0.01)
        self.auxiliary = nn.Sequential(conv_block(third, width // 2, 3), nn.Dropout2d(settings.dropout))
        auxiliary_kind = "cosine" if settings.head == "cosine" else "linear"
        self.class_auxiliary_head = pixel_head(auxiliary_kind, width // 2, len(classes), 0.01)

    def forward(self, images: Tensor) -> PixelOutput:
        *_, third, deep = self.backbone(images)
        pooled = [resize(pool(deep), deep.shape[2:]) for pool in self.pools]
        features = torch.cat([deep, *pooled], dim=1).contiguous(memory_format=torch.channels_last)
        logits = self.class_head(self.fuse(features).movedim(1, 3))
        if not self.training:
            return PixelOutput(logits)
        return PixelOutput(logits, self.class_auxiliary_head(self.auxiliary(third).movedim(1, 3)))
