"""Mask DINO (Li et al., 2023) for semantic segmentation: queries carry boxes, and learn to restore noised ones."""

import math
from typing import ClassVar

import torch
from torch import Tensor, nn

from ltss_data.labels.classes import IGNORE, ClassTable
from ltss_train.losses.criterion import TermWeights
from ltss_train.losses.outputs import QueryOutput
from ltss_train.models.backbone import pyramid_backbone
from ltss_train.models.families import DeformableSpec
from ltss_train.models.heads import HEADS
from ltss_train.models.hints import Hints, label_queries, noised_labels, who_sees_whom
from ltss_train.models.layers import Attention, FeedForward, mlp, sine_code
from ltss_train.models.pixel_decoder import LEVELS, POINTS, DeformableAttention, PixelDecoder
from ltss_train.models.spec import Presets
from ltss_train.ops.deformable import Shapes
from ltss_train.ops.maps import tokens_of
from ltss_train.settings import Count, NonNegative, Share

EDGE = 1e-5  # keeps the logit of a box's 0 or 1 finite


class MaskDinoSpec(DeformableSpec):
    presets: ClassVar[Presets] = {
        "standard": {"lr_power": 0, "lr_drops": (135 / 160, 150 / 160)},
        "small": {"denoising_queries": 30},
    }

    denoising_queries: Count = 100  # how many queries restore noised targets in training
    label_noise: Share = 0.2  # the share of guided queries that get a random class
    box_noise: Share = 0.4  # how far a denoising box moves, as a share of its size
    box_weight: NonNegative = 5.0  # the weight of the boxes' L1 loss
    giou_weight: NonNegative = 2.0  # the weight of the boxes' overlap loss
    class_weight: NonNegative = 4.0
    focal_class_cost: bool = True

    def build(self, classes: ClassTable) -> nn.Module:
        return MaskDino(self, classes)

    def term_weights(self) -> TermWeights:
        return super().term_weights()._replace(box=self.box_weight, giou=self.giou_weight)

    def guidance(self, hints: Hints) -> dict[str, Tensor]:
        groups = max(1, self.denoising_queries // hints.slots)
        labels = noised_labels(hints, groups, self.label_noise)
        boxes = hints.targets.boxes(hints.slots).repeat(1, groups, 1)
        reach = self.box_noise * torch.cat([boxes[..., 2:] / 2, boxes[..., 2:]], dim=2)
        shifts = (2 * hints.noise.per_image(*boxes.shape[1:]) - 1) * reach
        noised = (boxes + shifts).clamp(EDGE, 1 - EDGE)
        noised = torch.where((labels != IGNORE)[..., None], noised, 0.5)  # an unused slot's logits are zero
        return {"labels": labels, "noised_boxes": noised, "sees": who_sees_whom(hints, groups, self.queries)}


class BoxDecoderLayer(nn.Module):
    def __init__(self, settings: MaskDinoSpec) -> None:
        super().__init__()
        self.self_attention = Attention(settings.width, settings.heads)
        self.cross_attention = DeformableAttention(settings.width, settings.heads)
        self.feed_forward = FeedForward(settings.width, settings.decoder_ffn)

    def forward(
        self, queries: Tensor, positions: Tensor, boxes: Tensor, memory: Tensor, shapes: Shapes, sees: Tensor | None
    ) -> Tensor:
        queries = self.self_attention.among(queries, positions, sees)
        samples = self.cross_attention.heads * LEVELS * POINTS
        centres, sizes = (half.repeat(1, 1, samples) for half in boxes.chunk(2, dim=2))
        queries = self.cross_attention(queries, positions, memory, shapes, centres, sizes / (2 * POINTS))
        return self.feed_forward(queries)


class MaskDino(nn.Module):
    def __init__(self, settings: MaskDinoSpec, classes: ClassTable) -> None:
        super().__init__()
        width = settings.width
        self.backbone = pyramid_backbone(settings)
        self.pixel_decoder = PixelDecoder(self.backbone.channels, settings)
        self.query_content = nn.Embedding(settings.queries, width)
        self.query_boxes = nn.Embedding(settings.queries, 4)  # as logits
        self.class_embedding = nn.Embedding(len(classes), width)
        self.position_head = mlp(2 * width, width, width)
        self.layers = nn.ModuleList(BoxDecoderLayer(settings) for _ in range(settings.decoder_layers))
        self.norm = nn.LayerNorm(width)
        self.class_head = HEADS[settings.head](width, len(classes) + 1)
        self.mask_head = mlp(width, width, width, width)
        self.box_head = mlp(width, width, width, 4)
        for parameter in self.box_head[-1].parameters():
            nn.init.zeros_(parameter)

    def forward(
        self,
        images: Tensor,
        labels: Tensor | None = None,
        noised_boxes: Tensor | None = None,
        sees: Tensor | None = None,
    ) -> QueryOutput:
        """In training, the labels (B, G·n) and boxes (B, G·n, 4) of the denoising queries."""
        queries = self.query_content.weight.expand(len(images), -1, -1)
        boxes = self.query_boxes.weight.expand(len(images), -1, -1).sigmoid()
        if labels is None or noised_boxes is None:
            return self.decode(images, queries, boxes, None)
        queries = torch.cat([label_queries(labels, self.class_embedding), queries], dim=1)
        output = self.decode(images, queries, torch.cat([noised_boxes, boxes], dim=1), sees)
        return output.with_guided(labels.shape[1], first_layer=1)

    def decode(self, images: Tensor, queries: Tensor, boxes: Tensor, sees: Tensor | None) -> QueryOutput:
        features, maps = self.pixel_decoder(self.backbone(images))
        memory = torch.cat([tokens_of(level) for level in maps], dim=1)
        shapes = tuple((level.shape[2], level.shape[3]) for level in maps)
        states = [queries]
        supervised = [boxes]
        reference = boxes
        for layer in self.layers:
            centres, sizes = reference.chunk(2, dim=2)
            codes = sine_code(2 * math.pi * torch.cat([centres.flip(2), sizes], dim=2), queries.shape[2] // 2)
            queries = layer(queries, self.position_head(codes), reference, memory, shapes, sees)
            states.append(self.norm(queries))
            # The loss reaches the previous layer's box through `boxes`, and no further: `reference` is detached.
            supervised.append(self.moved(boxes, states[-1]))
            boxes = self.moved(reference, queries)
            reference = boxes.detach()
        normed = self.norm(torch.stack(states))  # a second time, as the original does
        return QueryOutput(self.class_head(normed), self.mask_head(normed), features, boxes=torch.stack(supervised))

    def moved(self, boxes: Tensor, queries: Tensor) -> Tensor:
        return (boxes.logit(EDGE) + self.box_head(queries)).sigmoid()
