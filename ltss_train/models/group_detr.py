"""Group DETR (Chen et al., 2023) on Mask2Former: more sets of queries in training, each matched on its own."""

import torch
from torch import Tensor, nn

from ltss_train.models.hints import Hints
from ltss_train.models.mask2former import Mask2Former
from ltss_train.models.outputs import QueryOutput
from ltss_train.settings import Settings


class GroupDetr(Mask2Former):
    def __init__(self, settings: Settings, classes: int) -> None:
        super().__init__(settings, classes)
        self.groups = settings.query_groups
        self.extra_content = nn.Embedding((self.groups - 1) * settings.queries, settings.width)
        self.extra_positions = nn.Embedding((self.groups - 1) * settings.queries, settings.width)

    def forward(self, images: Tensor, hints: Hints | None = None) -> QueryOutput:
        if not self.training:
            return super().forward(images)
        queries = torch.cat([self.query_content.weight, self.extra_content.weight])
        positions = torch.cat([self.query_positions.weight, self.extra_positions.weight])
        output = self.decode(images, queries, positions, self.groups)
        class_logits, embeddings = (  # (L, B, K·Q, ...) → (K·L, B, Q, ...)
            own.unflatten(2, (self.groups, -1)).movedim(2, 0).flatten(0, 1)
            for own in (output.class_logits, output.mask_embeddings)
        )
        return QueryOutput(class_logits, embeddings, output.mask_features, groups=self.groups)
