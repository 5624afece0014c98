"""MaskFormer (Cheng et al., 2021): a plain FPN for the mask features, and DETR's decoder on the coarsest map."""

from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ltss_data.labels.classes import ClassTable
from ltss_train.losses.outputs import QueryOutput
from ltss_train.models.backbone import pyramid_backbone
from ltss_train.models.families import DecoderSpec
from ltss_train.models.heads import HEADS
from ltss_train.models.layers import Attention, FeedForward, caffe_conv, conv_block, mlp, sine_positions
from ltss_train.models.spec import Presets
from ltss_train.ops.maps import tokens_of
from ltss_train.settings import NonNegative, Share


class MaskFormerSpec(DecoderSpec):
    presets: ClassVar[Presets] = {
        "standard": {"decoder_layers": 6, "points": 0, "weight_decay": 1e-4},
        "small": {"dropout": 0},
    }

    dropout: Share = 0.1  # the rate of dropout in the head
    focal_masks: bool = True
    class_weight: NonNegative = 1.0
    mask_weight: NonNegative = 20.0
    dice_weight: NonNegative = 1.0

    def build(self, classes: ClassTable) -> nn.Module:
        return MaskFormer(self, classes)


class FpnDecoder(nn.Module):
    def __init__(self, channels: list[int], width: int) -> None:
        super().__init__()
        self.stem = conv_block(channels[-1], width, 3, groups=32)
        self.laterals = nn.ModuleList(conv_block(inputs, width, 1, groups=32)[:2] for inputs in channels[-2::-1])
        self.smooths = nn.ModuleList(conv_block(width, width, 3, groups=32) for _ in self.laterals)
        self.mask_projection = caffe_conv(width, width, 3)

    def forward(self, pyramid: list[Tensor]) -> Tensor:
        features = self.stem(pyramid[-1])
        for lateral, smooth, level in zip(self.laterals, self.smooths, pyramid[-2::-1]):
            features = smooth(lateral(level) + F.interpolate(features, level.shape[2:]))
        return self.mask_projection(features)


class DetrLayer(nn.Module):
    def __init__(self, settings: MaskFormerSpec) -> None:
        super().__init__()
        self.self_attention = Attention(settings.width, settings.heads, settings.dropout)
        self.cross_attention = Attention(settings.width, settings.heads, settings.dropout)
        self.feed_forward = FeedForward(settings.width, settings.decoder_ffn, settings.dropout)

    def forward(self, queries: Tensor, positions: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        queries = self.self_attention.among(queries, positions)
        return self.feed_forward(self.cross_attention(queries, positions, keys, values))


class MaskFormer(nn.Module):
    def __init__(self, settings: MaskFormerSpec, classes: ClassTable) -> None:
        super().__init__()
        width = settings.width
        self.backbone = pyramid_backbone(settings)
        self.pixel_decoder = FpnDecoder(self.backbone.channels, width)
        self.projection = caffe_conv(self.backbone.channels[-1], width, 1)
        self.query_positions = nn.Embedding(settings.queries, width)
        self.layers = nn.ModuleList(DetrLayer(settings) for _ in range(settings.decoder_layers))
        self.norm = nn.LayerNorm(width)
        self.class_head = HEADS[settings.head](width, len(classes) + 1)
        self.mask_head = mlp(width, width, width, width)

    def forward(self, images: Tensor) -> QueryOutput:
        pyramid = self.backbone(images)
        values = tokens_of(self.projection(pyramid[-1]))
        keys = values + sine_positions(*pyramid[-1].shape[2:], values.shape[2], values.device)
        positions = self.query_positions.weight
        states = [positions.new_zeros(len(images), *positions.shape)]
        for layer in self.layers:
            states.append(layer(states[-1], positions, keys, values))
        normed = self.norm(torch.stack(states[1:]))
        return QueryOutput(self.class_head(normed), self.mask_head(normed), self.pixel_decoder(pyramid))
