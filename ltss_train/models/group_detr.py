"""Group DETR (Chen et al., 2023) on Mask2Former: more sets of queries in training, each matched on its own."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from ltss_data.labels.classes import ClassTable
from ltss_train.losses.outputs import QueryOutput
from ltss_train.models.families import DeformableSpec
from ltss_train.models.mask2former import Mask2Former
from ltss_train.models.spec import Presets
from ltss_train.settings import Count, architecture


class GroupDetrSpec(DeformableSpec):
    presets: ClassVar[Presets] = {"small": {"query_groups": 3}}

    query_groups: Count = architecture(11)  # the sets of queries in training

    def build(self, classes: ClassTable) -> nn.Module:
        return GroupDetr(self, classes)


class GroupDetr(Mask2Former):
    def __init__(self, settings: GroupDetrSpec, classes: ClassTable) -> None:
        super().__init__(settings, classes)
        self.groups = settings.query_groups
        self.extra_content = nn.Embedding((self.groups - 1) * settings.queries, settings.width)
        self.extra_positions = nn.Embedding((self.groups - 1) * settings.queries, settings.width)

    def forward(self, images: Tensor) -> QueryOutput:
        if not self.training:
            return super().forward(images)
        queries = torch.cat([self.query_content.weight, self.extra_content.weight])
        positions = torch.cat([self.query_positions.weight, self.extra_positions.weight])
        output = self.decode(images, queries, positions, self.groups)
        class_logits = self.groups_first(output.class_logits)
        embeddings = self.groups_first(output.mask_embeddings)
        return QueryOutput(class_logits, embeddings, output.mask_features, groups=self.groups)

    def groups_first(self, per_query: Tensor) -> Tensor:
        """(L, B, K·Q, ...) → (K·L, B, Q, ...)"""
        return per_query.unflatten(2, (self.groups, -1)).movedim(2, 0).flatten(0, 1)
