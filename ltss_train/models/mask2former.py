"""Mask2Former (Cheng et al., 2022) for semantic segmentation."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from ltss_data.labels.classes import ClassTable
from ltss_train.losses.outputs import QueryOutput
from ltss_train.models.backbone import pyramid_backbone
from ltss_train.models.families import DeformableSpec
from ltss_train.models.heads import HEADS
from ltss_train.models.layers import Attention, FeedForward, mlp, sine_positions
from ltss_train.models.pixel_decoder import LEVELS, PixelDecoder
from ltss_train.ops.maps import resize, tokens_of


class Mask2FormerSpec(DeformableSpec):
    exports_to_transformers = True

    def build(self, classes: ClassTable) -> nn.Module:
        return Mask2Former(self, classes)


class DecoderLayer(nn.Module):
    def __init__(self, settings: DeformableSpec) -> None:
        super().__init__()
        self.cross_attention = Attention(settings.width, settings.heads)
        self.self_attention = Attention(settings.width, settings.heads)
        self.feed_forward = FeedForward(settings.width, settings.decoder_ffn)

    def forward(
        self,
        queries: Tensor,
        positions: Tensor,
        keys: Tensor,
        values: Tensor,
        allowed: Tensor,
        sees: Tensor | None,
        groups: int,
    ) -> Tensor:
        queries = self.cross_attention(queries, positions, keys, values, allowed)
        # Self-attention stays within a group, as if each were an image of its own.
        grouped = queries.unflatten(1, (groups, -1)).flatten(0, 1)
        grouped_positions = positions.expand_as(queries).unflatten(1, (groups, -1)).flatten(0, 1)
        return self.feed_forward(self.self_attention.among(grouped, grouped_positions, sees).view_as(queries))


class Mask2Former(nn.Module):
    def __init__(self, settings: DeformableSpec, classes: ClassTable) -> None:
        super().__init__()
        width = settings.width
        self.backbone = pyramid_backbone(settings)
        self.pixel_decoder = PixelDecoder(self.backbone.channels, settings)
        self.query_content = nn.Embedding(settings.queries, width)
        self.query_positions = nn.Embedding(settings.queries, width)
        self.level_vectors = nn.Embedding(LEVELS, width)
        self.layers = nn.ModuleList(DecoderLayer(settings) for _ in range(settings.decoder_layers))
        self.norm = nn.LayerNorm(width)
        self.class_head = HEADS[settings.head](width, len(classes) + 1)
        self.mask_head = mlp(width, width, width, width)

    def forward(self, images: Tensor) -> QueryOutput:
        return self.decode(images, self.query_content.weight, self.query_positions.weight)

    def decode(
        self,
        images: Tensor,
        queries: Tensor,  # (Q, D) or (B, Q, D)
        positions: Tensor,
        groups: int = 1,
        sees: Tensor | None = None,  # (1, Q, Q) for self-attention
        pilot: Callable[[torch.Size], Tensor] | None = None,  # a level's size → the first queries' attention masks
    ) -> QueryOutput:
        features, maps = self.pixel_decoder(self.backbone(images))
        values = [tokens_of(level) + vector.to(level.dtype) for level, vector in zip(maps, self.level_vectors.weight)]
        codes = [sine_positions(*level.shape[2:], level.shape[1], level.device).to(level.dtype) for level in maps]
        keys = [value + code for value, code in zip(values, codes)]
        # Resizing is linear, so shrinking the features once equals shrinking every layer's mask logits.
        shrunk = [resize(features.detach(), level.shape[2:]).flatten(2) for level in maps]
        piloted = [pilot(level.shape[2:]) for level in maps] if pilot else []

        queries = queries.expand(len(images), -1, -1)
        states = [self.norm(queries)]
        for index, layer in enumerate(self.layers):
            level = index % LEVELS
            allowed = self.mask_head(states[-1]).detach() @ shrunk[level] >= 0  # (B, Q, h·w)
            if piloted:
                allowed[:, : piloted[level].shape[1]] = piloted[level]
            allowed |= ~allowed.any(2, keepdim=True)
            queries = layer(queries, positions, keys[level], values[level], allowed, sees, groups)
            states.append(self.norm(queries))
        stacked = torch.stack(states)  # one pass through the heads has a tenth of the operators to differentiate
        return QueryOutput(self.class_head(stacked), self.mask_head(stacked), features)
