"""RankSeg (He et al., 2022) on Segmenter: rank the classes for the image, and let its pixels choose among the best."""

from collections.abc import Collection
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ltss_data.labels.classes import ClassTable
from ltss_data.stats.counts import ClassCounts
from ltss_train.losses.classes import ClassLoss
from ltss_train.losses.matcher import Matcher
from ltss_train.losses.outputs import PixelOutput
from ltss_train.losses.pixels import PixelCriterion
from ltss_train.models.segmenter import Segmenter, SegmenterSpec, head_block
from ltss_train.models.spec import Presets
from ltss_train.ops.maps import map_of, tokens_of
from ltss_train.settings import Count, NonNegative, architecture

POOLED_SIDE = 8
RANKING_DECAY_FACTOR = 100  # on the multi-label parts
UNCHOSEN_LOGIT = -100.0


class RankSegSpec(SegmenterSpec):
    presets: ClassVar[Presets] = {"standard": {"weight_decay": 1e-6}}

    kept_classes: Count = architecture(50)  # how many classes an image's pixels choose among
    ranking_weight: NonNegative = 10.0  # the weight of the multi-label loss

    def build(self, classes: ClassTable) -> nn.Module:
        return RankSeg(self, classes)

    def criterion(self, matcher: Matcher, class_loss: ClassLoss) -> PixelCriterion:
        criterion = super().criterion(matcher, class_loss)
        criterion.ranking_weight = self.ranking_weight
        return criterion

    def fitted(self, counts: ClassCounts, chosen: Collection[str]) -> dict[str, Any]:
        return {"kept_classes": 150} if len(counts.names) > 150 else {}

    def weight_decay_of(self, parameter: str) -> float:
        return self.weight_decay * (RANKING_DECAY_FACTOR if "ranking" in parameter else 1)


class RankSeg(Segmenter):
    def __init__(self, settings: RankSegSpec, classes: ClassTable) -> None:
        kept = min(settings.kept_classes, len(classes))
        super().__init__(settings, classes, compared=kept)  # so the norm's terms belong to ranks
        self.kept = kept
        width = self.backbone.width
        self.ranking = nn.Sequential(head_block(width, settings.dropout), nn.LayerNorm(width))
        self.class_ranking_weight = nn.Parameter(nn.init.trunc_normal_(torch.empty(len(classes), width), std=0.02))
        self.class_ranking_bias = nn.Parameter(torch.zeros(len(classes)))

    def forward(self, images: Tensor) -> PixelOutput:
        patches, grid = self.backbone(images)
        patches = self.entry(patches)
        classes = len(self.class_tokens)
        pooled = tokens_of(F.adaptive_avg_pool2d(map_of(patches, grid), POOLED_SIDE))
        block, norm = self.ranking
        tokens = block(torch.cat([self.class_tokens.expand(len(images), -1, -1), pooled], dim=1))[:, :classes]
        presence = (norm(tokens) * self.class_ranking_weight).sum(2) + self.class_ranking_bias
        ranked = presence.topk(self.kept).indices  # (B, κ), the likeliest first
        scores = self.compare(patches, tokens.take_along_dim(ranked[..., None], dim=1))
        logits = scores.new_full((*scores.shape[:2], classes), UNCHOSEN_LOGIT)
        logits = logits.scatter(2, ranked[:, None].expand_as(scores), scores)
        kept = torch.zeros_like(presence, dtype=torch.bool).scatter(1, ranked, True)
        return PixelOutput(logits.unflatten(1, grid), presence_logits=presence, kept=kept)
