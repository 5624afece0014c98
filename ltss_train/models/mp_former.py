"""MP-Former (Zhang et al., 2023): in training, one more query for each target attends within its true mask."""

import torch
from torch import Tensor, nn

from ltss_data.labels.classes import ClassTable
from ltss_train.losses.outputs import QueryOutput
from ltss_train.models.families import DeformableSpec
from ltss_train.models.hints import Hints, label_queries, noised_labels, who_sees_whom
from ltss_train.models.mask2former import Mask2Former
from ltss_train.settings import Share


class MpFormerSpec(DeformableSpec):
    label_noise: Share = 0.2  # the share of guided queries that get a random class

    def build(self, classes: ClassTable) -> nn.Module:
        return MpFormer(self, classes)

    def guidance(self, hints: Hints) -> dict[str, Tensor]:
        labels = noised_labels(hints, 1, self.label_noise)
        return {
            "labels": labels,
            "masks": hints.targets.masks(hints.slots),
            "sees": who_sees_whom(hints, 1, self.queries),
        }


class MpFormer(Mask2Former):
    def __init__(self, settings: MpFormerSpec, classes: ClassTable) -> None:
        super().__init__(settings, classes)
        del self.query_positions  # the released decoder has none
        self.class_embedding = nn.Embedding(len(classes), settings.width)

    def forward(
        self, images: Tensor, labels: Tensor | None = None, masks: Tensor | None = None, sees: Tensor | None = None
    ) -> QueryOutput:
        """In training, the labels (B, n) and true masks (B, n, H, W) of the piloted queries."""
        ordinary = self.query_content.weight
        no_positions = ordinary.new_zeros(())
        if labels is None or masks is None:
            return self.decode(images, ordinary, no_positions)

        def touched_cells(size: torch.Size) -> Tensor:
            return masks.unflatten(2, (size[0], -1)).any(3).unflatten(3, (size[1], -1)).any(4).flatten(2)

        guided = label_queries(labels, self.class_embedding)
        queries = torch.cat([guided, ordinary.expand(len(images), -1, -1)], dim=1)
        return self.decode(images, queries, no_positions, sees=sees, pilot=touched_cells).with_guided(labels.shape[1])
