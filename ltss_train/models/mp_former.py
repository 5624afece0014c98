"""MP-Former (Zhang et al., 2023): in training, one more query for each target attends within its true mask."""

import torch
from torch import Tensor, nn

from ltss_train.models.hints import Hints, label_queries, who_sees_whom
from ltss_train.models.mask2former import Mask2Former
from ltss_train.models.outputs import QueryOutput
from ltss_train.settings import Settings


class MpFormer(Mask2Former):
    def __init__(self, settings: Settings, classes: int) -> None:
        super().__init__(settings, classes)
        del self.query_positions  # the released decoder has none
        self.class_embedding = nn.Embedding(classes, settings.width)
        self.label_noise = settings.label_noise

    def forward(self, images: Tensor, hints: Hints | None = None) -> QueryOutput:
        ordinary = self.query_content.weight
        no_positions = ordinary.new_zeros(())
        if not (self.training and hints):
            return self.decode(images, ordinary, no_positions)
        masks = hints.targets.masks(hints.slots)

        def touched_cells(size: torch.Size) -> Tensor:
            return masks.unflatten(2, (size[0], -1)).any(3).unflatten(3, (size[1], -1)).any(4).flatten(2)

        guided = label_queries(hints, self.class_embedding, 1, self.label_noise)
        queries = torch.cat([guided, ordinary.expand(len(images), -1, -1)], dim=1)
        sees = who_sees_whom(hints, 1, len(ordinary))
        return self.decode(images, queries, no_positions, sees=sees, pilot=touched_cells).with_guided(hints.slots)
