"""Label-distribution-aware margins (Cao et al., 2019), on a cosine classifier."""

import numpy as np
from torch import Tensor

from ltss_train.losses.classes import ClassLoss, cross_entropy
from ltss_train.losses.noise import Noise
from ltss_train.methods.base import Method, Stages
from ltss_train.models.heads import COSINE_SCALE
from ltss_train.settings import NonNegative


class LdamLoss(ClassLoss):
    margins: Tensor

    def __init__(self, sizes: np.ndarray, max_margin: float = 0.5, no_object_weight: float = 0.1) -> None:
        super().__init__(len(sizes), no_object_weight)
        margins = np.where(sizes > 0, sizes, np.inf) ** -0.25
        self.keep_per_class("margins", COSINE_SCALE * max_margin * margins / margins.max())

    def per_query(self, logits: Tensor, labels: Tensor, noise: Noise) -> Tensor:
        return cross_entropy(logits.scatter_add(-1, labels[..., None], -self.margins[labels][..., None]), labels)


class Ldam(Method, frozen=True):
    changes = ("class loss", "class head")
    head = "cosine"

    max_margin: NonNegative = 0.5  # the margin of the rarest class

    def apply(self, stages: Stages) -> None:
        stages.class_loss = LdamLoss(stages.class_sizes(), self.max_margin, stages.settings.no_object_weight)
