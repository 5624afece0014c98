"""Balanced softmax (Ren et al., 2020): the class prior is added in training, so the model need not learn it."""

import numpy as np
from torch import Tensor

from ltss_data.stats.frequencies import log_prior
from ltss_train.losses.classes import ClassLoss, cross_entropy
from ltss_train.losses.noise import Noise
from ltss_train.methods.base import Method, Stages
from ltss_train.settings import NonNegative


class BalancedSoftmaxLoss(ClassLoss):
    prior: Tensor

    def __init__(self, sizes: np.ndarray, tau: float = 1.0, no_object_weight: float = 0.1) -> None:
        super().__init__(len(sizes), no_object_weight)
        self.keep_per_class("prior", tau * log_prior(sizes))

    def per_query(self, logits: Tensor, labels: Tensor, noise: Noise) -> Tensor:
        return cross_entropy(logits + self.prior[: logits.shape[-1]], labels)


class BalancedSoftmax(Method, frozen=True):
    changes = ("class loss",)

    tau: NonNegative = 1.0  # the strength, where 0 is none

    def apply(self, stages: Stages) -> None:
        stages.class_loss = BalancedSoftmaxLoss(stages.class_sizes(), self.tau, stages.settings.no_object_weight)
