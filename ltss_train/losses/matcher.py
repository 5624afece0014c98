"""Hungarian matching in which a class may take several queries: the frequency-based matcher, and plain matching.

L predictions, B images, Q queries, T targets, P points.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from ltss_data.classes import IGNORE
from ltss_data.errors import InputError
from ltss_train.losses.targets import Targets
from ltss_train.ops.points import corners


class TermWeights(NamedTuple):
    classes: float = 2
    mask: float = 5
    dice: float = 5


@dataclass(frozen=True)
class Matcher:
    queries_per_class: np.ndarray  # (C,); all ones is plain one-to-one matching
    frequencies: np.ndarray | None = None  # (C,); decides who gives up copies when queries run short

    def copies(self, classes: np.ndarray, queries: int) -> np.ndarray:
        """How many queries each target takes. All keep one; the most frequent classes give up their extras first."""
        if len(classes) > queries:
            raise InputError(f"An image has {len(classes)} classes and the model {queries} queries. Raise `queries`.")
        extras = self.queries_per_class[classes] - 1
        rarest_first = np.argsort(-extras if self.frequencies is None else self.frequencies[classes], kind="stable")
        granted = np.minimum(extras[rarest_first].cumsum(), queries - len(classes))
        extras[rarest_first] = np.diff(granted, prepend=0)
        return extras + 1

    def assign(self, costs: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """costs (..., Q, T) → the matched queries (..., M), and the target (M,) of each."""
        targets = np.repeat(np.arange(len(classes)), self.copies(classes, costs.shape[-2]))
        queries = np.empty((*costs.shape[:-2], len(targets)), np.int64)
        for index in np.ndindex(costs.shape[:-2]):
            queries[index] = linear_sum_assignment(costs[index].T[targets])[1]
        return queries, targets


def matching_costs(
    class_logits: Tensor,  # (L, B, Q, C + 1)
    mask_logits: Tensor,  # (B, h, w, L, Q)
    targets: Targets,
    points: Tensor,  # (B, L, P, 2)
    weights: TermWeights,
    ignored_as_negative: bool,
) -> Tensor:
    """(L, B, Q, T)"""
    batch, height, width, layers, queries = mask_logits.shape
    device, classes = points.device, targets.padded_classes()

    # With queries last, a point's logits are a weighted sum of four rows.
    pixels, shares = (part.movedim(0, -1) for part in corners(points, height, width))
    pixels = pixels + torch.arange(batch, device=device).view(-1, 1, 1, 1) * (height * width)
    rows = pixels * layers + torch.arange(layers, device=device).view(-1, 1, 1)
    table = mask_logits.reshape(-1, queries).float()
    logits = F.embedding_bag(rows.reshape(-1, 4), table, per_sample_weights=shares.reshape(-1, 4), mode="sum")
    logits = logits.view(*points.shape[:3], queries)  # (B, L, P, Q)

    # Each label's column among its image's targets; IGNORE indexes the table's end, and gets column T.
    count = classes.shape[1]
    columns = torch.empty((batch, class_logits.shape[3]), dtype=torch.long, device=device)
    columns.scatter_(1, classes % columns.shape[1], torch.arange(count, device=device).expand(batch, -1))
    columns[:, IGNORE] = count
    pixels, shares = (part.movedim(0, -1) for part in corners(points, *targets.label_maps.shape[1:]))
    labels = targets.label_maps.flatten(1).gather(1, pixels.reshape(batch, -1)).long() % columns.shape[1]
    truth = logits.new_zeros(*points.shape[:3], count + 1).scatter_add_(
        3, columns.gather(1, labels).view_as(pixels), shares
    )
    truth[..., count] = (
        1 if ignored_as_negative else 1 - truth[..., count] / shares.sum(3)
    )  # now how far the point counts
    truth = truth.transpose(2, 3)  # (B, L, T + 1, P)

    # BCE(x, y) = softplus(x) − x·y
    areas = truth.sum(3, keepdim=True)
    cross_entropy = (truth[:, :, count:] @ F.softplus(logits) - truth[:, :, :count] @ logits) / areas[
        :, :, count:
    ].clamp(min=1)
    overlaps = truth @ logits.sigmoid_()
    dice = 1 - (2 * overlaps[:, :, :count] + 1) / (overlaps[:, :, count:] + areas[:, :, :count] + 1)
    probabilities = (
        class_logits.float().softmax(3).gather(3, classes.clamp(min=0)[:, None].expand(layers, -1, queries, -1))
    )
    return (weights.mask * cross_entropy + weights.dice * dice).permute(1, 0, 3, 2) - weights.classes * probabilities
