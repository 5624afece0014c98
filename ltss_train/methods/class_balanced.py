"""Class-balanced weights (Cui et al., 2019): the inverse of each class's effective number of images."""

from typing import Annotated

import msgspec
import numpy as np
import torch

from ltss_train.methods.base import Method, Stages


def class_balanced_weights(images: np.ndarray, beta: float = 0.999) -> np.ndarray:
    """(1 − β)/(1 − βⁿ), with mean 1 over the present classes, and 0 for an absent one."""
    weights = (images > 0) * (1 - beta) / (1 - beta ** np.maximum(images, 1))
    return weights / weights[images > 0].mean()


class ClassBalanced(Method, frozen=True):
    changes = ("class weights",)

    beta: Annotated[float, msgspec.Meta(ge=0, lt=1)] = 0.999  # the nearer to 1, the more a rare class weighs

    def apply(self, stages: Stages) -> None:
        weights = class_balanced_weights(stages.split.counts.weights("image"), self.beta)
        stages.class_loss.weights[: len(weights)] = torch.from_numpy(weights)
