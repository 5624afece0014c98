"""RankSeg (He et al., 2022) on Segmenter: rank the classes for the image, and let its pixels choose among the best."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ltss_train.models.hints import Hints
from ltss_train.models.layers import map_of, tokens_of
from ltss_train.models.outputs import PixelOutput
from ltss_train.models.segmenter import Segmenter, head_block
from ltss_train.settings import Settings

POOLED_SIDE = 8
UNCHOSEN_LOGIT = -100.0


class RankSeg(Segmenter):
    def __init__(self, settings: Settings, classes: int) -> None:
        kept = min(settings.kept_classes, classes)
        super().__init__(settings, classes, compared=kept)  # so the norm's terms belong to ranks
        self.kept, width = kept, self.backbone.width
        self.ranking = nn.Sequential(head_block(width, settings.dropout), nn.LayerNorm(width))
        self.class_ranking_weight = nn.Parameter(nn.init.trunc_normal_(torch.empty(classes, width), std=0.02))
        self.class_ranking_bias = nn.Parameter(torch.zeros(classes))

    def forward(self, images: Tensor, hints: Hints | None = None) -> PixelOutput:
        patches, grid = self.backbone(images)
        patches, classes = self.entry(patches), len(self.class_tokens)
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
