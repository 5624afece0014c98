"""The class loss that every long-tail loss is a change to."""

import numpy as np
import torch
from torch import Tensor, nn

from ltss_train.losses.noise import Noise
from ltss_train.losses.targets import Totals
from ltss_train.processes import upload


class ClassLoss(nn.Module):
    """Σ w·CE / Σ w, where no-object weighs 0.1, summed over the L predictions."""

    weights: Tensor

    def __init__(self, classes: int, no_object_weight: float = 0.1) -> None:
        super().__init__()
        self.classes = classes
        self.register_buffer("weights", torch.tensor([1.0] * classes + [no_object_weight]), persistent=False)

    def keep_per_class(self, name: str, values: np.ndarray) -> None:
        """As a buffer with one entry for each logit: no-object gets 0."""
        self.register_buffer(name, torch.zeros_like(self.weights), persistent=False)
        self.get_buffer(name)[: self.classes] = torch.from_numpy(values)

    def forward(
        self, logits: Tensor, labels: Tensor, totals: Totals | None = None, noise: Noise | None = None
    ) -> Tensor:
        """logits (L, B, Q, C + 1) and labels (L, B, Q), C for no object. `totals` is for a part of a batch."""
        noise = noise or Noise.fresh(logits.shape[1], logits.device)
        losses = self.per_query(logits.float(), labels, noise) * self.weights[labels]
        return losses.sum() / (self.label_counts(labels, totals) @ self.weights).clamp(min=1e-12)

    def per_query(self, logits: Tensor, labels: Tensor, noise: Noise) -> Tensor:
        return cross_entropy(logits, labels)

    def per_pixel(self, logits: Tensor, labels: Tensor, totals: Totals, noise: Noise) -> Tensor:
        """logits (B, P, C) and labels (B, P). A pixel is a query that always has an object."""
        return self.per_query(logits[None], labels[None], noise)[0]

    def advance(self, totals: Totals, predictions: int) -> None:
        """Called after each optimiser step, for a loss that keeps counts."""

    def label_counts(self, labels: Tensor, totals: Totals | None) -> Tensor:
        """(C + 1,) queries with each label, in one prediction of the whole batch."""
        if totals is None:
            return labels[0].flatten().bincount(minlength=self.classes + 1).float()
        counts = torch.tensor([*totals.matches.tolist(), totals.queries - totals.matches.sum()], dtype=torch.float32)
        return upload(counts, labels.device)


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """(..., K) and (...) → (...). Unlike torch's, it is fast whichever axis lies last in memory."""
    return logits.logsumexp(-1) - logits.gather(-1, labels[..., None])[..., 0]
