"""Mask2Former (Cheng et al., 2022) for semantic segmentation."""

import torch
from torch import Tensor, nn

from ltss_train.models.backbone import Pyramid
from ltss_train.models.heads import HEADS
from ltss_train.models.layers import Attention, FeedForward, mlp, resize, sine_positions, tokens_of
from ltss_train.models.outputs import QueryOutput
from ltss_train.models.pixel_decoder import LEVELS, PixelDecoder
from ltss_train.settings import Settings


class DecoderLayer(nn.Module):
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.cross_attention = Attention(settings.width, settings.heads)
        self.self_attention = Attention(settings.width, settings.heads)
        self.feed_forward = FeedForward(settings.width, settings.decoder_ffn)

    def forward(self, queries: Tensor, positions: Tensor, keys: Tensor, values: Tensor, allowed: Tensor) -> Tensor:
        queries = self.cross_attention(queries, positions, keys, values, allowed)
        return self.feed_forward(self.self_attention(queries, positions, queries + positions, queries))


class Mask2Former(nn.Module):
    def __init__(self, settings: Settings, classes: int) -> None:
        super().__init__()
        width = settings.width
        self.backbone = Pyramid(settings)
        self.pixel_decoder = PixelDecoder(self.backbone.channels, settings)
        self.query_content = nn.Embedding(settings.queries, width)
        self.query_positions = nn.Embedding(settings.queries, width)
        self.level_vectors = nn.Embedding(LEVELS, width)
        self.layers = nn.ModuleList(DecoderLayer(settings) for _ in range(settings.decoder_layers))
        self.norm = nn.LayerNorm(width)
        self.class_head = HEADS[settings.head](width, classes + 1)
        self.mask_head = mlp(width, width, width, width)

    def forward(self, images: Tensor) -> QueryOutput:
        features, maps = self.pixel_decoder(self.backbone(images))
        values = [tokens_of(level) + vector.to(level.dtype) for level, vector in zip(maps, self.level_vectors.weight)]
        codes = [sine_positions(*level.shape[2:], level.shape[1], level.device).to(level.dtype) for level in maps]
        keys = [value + code for value, code in zip(values, codes)]
        # Resizing is linear, so shrinking the features once equals shrinking every layer's mask logits.
        shrunk = [resize(features.detach(), level.shape[2:]).flatten(2) for level in maps]

        queries = self.query_content.weight.expand(len(images), -1, -1)
        states = [self.norm(queries)]
        embeddings = [self.mask_head(states[-1])]
        for index, layer in enumerate(self.layers):
            level = index % LEVELS
            allowed = embeddings[-1].detach() @ shrunk[level] >= 0  # (B, Q, h·w)
            allowed |= ~allowed.any(2, keepdim=True)
            queries = layer(queries, self.query_positions.weight, keys[level], values[level], allowed)
            states.append(self.norm(queries))
            embeddings.append(self.mask_head(states[-1]))
        return QueryOutput(self.class_head(torch.stack(states)), torch.stack(embeddings), features)
