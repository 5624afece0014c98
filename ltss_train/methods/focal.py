"""Focal loss (Lin et al., 2017): cross-entropy × (1 − p)^γ."""

from torch import Tensor

from ltss_train.losses.classes import ClassLoss, cross_entropy
from ltss_train.losses.noise import Noise
from ltss_train.methods.base import Method, Stages
from ltss_train.settings import NonNegative


class FocalLoss(ClassLoss):
    def __init__(self, classes: int, gamma: float = 2.0, no_object_weight: float = 0.1) -> None:
        super().__init__(classes, no_object_weight)
        self.gamma = gamma

    def per_query(self, logits: Tensor, labels: Tensor, noise: Noise) -> Tensor:
        losses = cross_entropy(logits, labels)
        missed = -(-losses).expm1()  # 1 − p
        return losses * missed.clamp(min=1e-12) ** self.gamma  # 0^γ has no gradient for γ < 1


class Focal(Method, frozen=True):
    changes = ("class loss",)

    gamma: NonNegative = 2.0  # the higher, the less an easy sample counts

    def apply(self, stages: Stages) -> None:
        stages.class_loss = FocalLoss(stages.class_loss.classes, self.gamma, stages.settings.no_object_weight)
