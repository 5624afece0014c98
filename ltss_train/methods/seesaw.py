"""Seesaw loss (Wang et al., 2021): a class pushes rarer ones down less, unless it is mistaken for them."""

import math
from typing import ClassVar

import torch
from torch import Tensor

from ltss_train.losses.classes import ClassLoss, cross_entropy
from ltss_train.losses.noise import Noise
from ltss_train.losses.targets import Totals
from ltss_train.methods.base import Method, Stages
from ltss_train.processes import upload
from ltss_train.settings import NonNegative


class SeesawLoss(ClassLoss):
    """The mean seesaw cross-entropy of matched queries, plus the mean objectness cross-entropy of all."""

    matched: Tensor

    def __init__(self, classes: int, p: float = 1.2, q: float = 1.0) -> None:
        super().__init__(classes)
        self.p, self.q = p, q
        self.register_buffer("matched", torch.zeros(classes, dtype=torch.int64))

    def forward(
        self, logits: Tensor, labels: Tensor, totals: Totals | None = None, noise: Noise | None = None
    ) -> Tensor:
        counts = self.label_counts(labels, totals)
        is_object = labels < self.classes
        classes, no_object = logits.float().split(self.classes, dim=-1)
        objectness = cross_entropy(torch.cat([no_object, classes.logsumexp(-1, keepdim=True)], -1), is_object.long())
        # The counts grow before each prediction's loss.
        growth = torch.arange(1, len(logits) + 1, device=logits.device).view(-1, 1, 1, 1) * counts[:-1]
        seesaw = self.seesaw(classes, labels.clamp(max=self.classes - 1), self.matched + growth) * is_object
        if totals is None:
            self.matched += len(logits) * counts[:-1].long()
        return seesaw.sum() / counts[:-1].sum().clamp(min=1) + objectness.sum() / counts.sum()

    def per_pixel(self, logits: Tensor, labels: Tensor, totals: Totals, noise: Noise) -> Tensor:
        growth = upload(totals.pixels, logits.device)
        return self.seesaw(logits, labels, self.matched + growth)

    def seesaw(self, logits: Tensor, labels: Tensor, seen: Tensor) -> Tensor:
        with torch.no_grad():
            truth = labels[..., None]
            log_n = seen.clamp(min=1).log().expand_as(logits)
            log_p = logits.log_softmax(-1)
            mitigation = self.p * (log_n - log_n.gather(-1, truth)).clamp(max=0)
            compensation = self.q * (log_p - log_p.gather(-1, truth).clamp(min=math.log(0.01))).clamp(min=0)
        return cross_entropy(logits + mitigation + compensation, labels)

    def advance(self, totals: Totals, predictions: int) -> None:
        self.matched += upload(predictions * totals.matches + totals.pixels, self.matched.device)


class Seesaw(Method, frozen=True):
    changes = ("class loss", "class weights", "class head")
    head = "objectness"
    ignores: ClassVar[dict[str, str]] = {"no_object_weight": "seesaw does not weigh no-object"}

    p: NonNegative = 1.2  # the exponent of the mitigation factor
    q: NonNegative = 1.0  # the exponent of the compensation factor

    def apply(self, stages: Stages) -> None:
        stages.class_loss = SeesawLoss(stages.class_loss.classes, self.p, self.q)
