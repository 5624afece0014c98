"""MaskFormer (Cheng et al., 2021): a plain FPN for the mask features, and DETR's decoder on the coarsest map."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ltss_train.models.backbone import pyramid_backbone
from ltss_train.models.heads import HEADS
from ltss_train.models.hints import Hints
from ltss_train.models.layers import Attention, FeedForward, caffe_conv, conv_block, mlp, sine_positions, tokens_of
from ltss_train.models.outputs import QueryOutput
from ltss_train.settings import Settings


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
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.self_attention = Attention(settings.width, settings.heads, settings.dropout)
        self.cross_attention = Attention(settings.width, settings.heads, settings.dropout)
        self.feed_forward = FeedForward(settings.width, settings.decoder_ffn, settings.dropout)

    def forward(self, queries: Tensor, positions: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        queries = self.self_attention.among(queries, positions)
        return self.feed_forward(self.cross_attention(queries, positions, keys, values))


class MaskFormer(nn.Module):
    def __init__(self, settings: Settings, classes: int) -> None:
        super().__init__()
        width = settings.width
        self.backbone = pyramid_backbone(settings)
        self.pixel_decoder = FpnDecoder(self.backbone.channels, width)
        self.projection = caffe_conv(self.backbone.channels[-1], width, 1)
        self.query_positions = nn.Embedding(settings.queries, width)
        self.layers = nn.ModuleList(DetrLayer(settings) for _ in range(settings.decoder_layers))
        self.norm = nn.LayerNorm(width)
        self.class_head = HEADS[settings.head](width, classes + 1)
        self.mask_head = mlp(width, width, width, width)

    def forward(self, images: Tensor, hints: Hints | None = None) -> QueryOutput:
        pyramid = self.backbone(images)
        values = tokens_of(self.projection(pyramid[-1]))
        keys = values + sine_positions(*pyramid[-1].shape[2:], values.shape[2], values.device)
        positions = self.query_positions.weight
        states = [positions.new_zeros(len(images), *positions.shape)]
        for layer in self.layers:
            states.append(layer(states[-1], positions, keys, values))
        normed = self.norm(torch.stack(states[1:]))
        return QueryOutput(self.class_head(normed), self.mask_head(normed), self.pixel_decoder(pyramid))
