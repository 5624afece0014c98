"""Softmax equalisation loss (Tan et al., 2020): other classes' samples mostly leave the rare ones alone."""

import numpy as np
import torch
from torch import Tensor

from ltss_data.stats.measures import frequency_groups
from ltss_train.losses.classes import ClassLoss, cross_entropy
from ltss_train.losses.noise import Noise
from ltss_train.methods.base import Method, Stages, no_effect
from ltss_train.settings import Share


class EqualisationLoss(ClassLoss):
    rare: Tensor

    def __init__(self, sizes: np.ndarray, probability: float = 0.9, no_object_weight: float = 0.1) -> None:
        super().__init__(len(sizes), no_object_weight)
        self.probability = probability
        rare = [label for label in frequency_groups(sizes)["rare"] if sizes[label] > 0]
        self.register_buffer("rare", torch.tensor(rare, dtype=torch.int64), persistent=False)

    def per_query(self, logits: Tensor, labels: Tensor, noise: Noise) -> Tensor:
        draws = noise.per_image(len(logits), logits.shape[2], len(self.rare)).transpose(0, 1)
        truth = labels[..., None]
        leaves = (draws < self.probability) & (truth != self.rare) & (truth < self.classes)  # no-object keeps them
        return cross_entropy(logits.index_add(3, self.rare, torch.where(leaves, -torch.inf, 0.0)), labels)


class Equalisation(Method, frozen=True):
    changes = ("class loss",)

    probability: Share = 0.9  # the chance that a rare class leaves the softmax

    def apply(self, stages: Stages) -> None:
        loss = EqualisationLoss(stages.class_sizes(), self.probability, stages.settings.no_object_weight)
        stages.class_loss = loss
        if not len(loss.rare):
            no_effect("eql", "no present class is rare")
