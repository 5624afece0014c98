"""The mask losses of N matched pairs, at P points each."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ltss_data.labels.classes import IGNORE
from ltss_train.ops.points import corners, sample_maps
from ltss_train.ops.points_cpu import most_uncertain, truth_at

OVERSAMPLING = 3
UNCERTAIN_SHARE = 0.75
FOCAL_ALPHA = 0.25


def draws_for(points: int) -> int:
    """How many uniform points `choose_points` needs."""
    return OVERSAMPLING * points + points - int(UNCERTAIN_SHARE * points)


@torch.no_grad()
def choose_points(
    masks: Tensor, draws: Tensor, points: int, label_maps: Tensor | None, images: Tensor, fused: bool = True
) -> Tensor:
    """(N, P, 2): the candidates whose logits are nearest to 0, and some uniform points.

    With `label_maps`, ignored pixels come last: nothing trains them, so they would stay uncertain and take every point.
    """
    if masks.is_cpu and fused:
        return most_uncertain(masks, draws, OVERSAMPLING * points, int(UNCERTAIN_SHARE * points), label_maps, images)
    candidates, uniform = draws[:, : OVERSAMPLING * points], draws[:, OVERSAMPLING * points :]
    certainty = sample_maps(masks[:, None], candidates)[:, 0].abs()
    if label_maps is not None:
        height, width = label_maps.shape[1:]
        rows = (candidates[..., 1] * height).long().clamp(max=height - 1)
        columns = (candidates[..., 0] * width).long().clamp(max=width - 1)
        certainty.masked_fill_(label_maps[images[:, None], rows, columns] == IGNORE, torch.inf)
    chosen = certainty.topk(points - uniform.shape[1], largest=False, sorted=False).indices
    return torch.cat([candidates.gather(1, chosen[..., None].expand(-1, -1, 2)), uniform], dim=1)


def sample_truth(
    label_maps: Tensor, images: Tensor, classes: Tensor, points: Tensor, fused: bool = True
) -> tuple[Tensor, Tensor]:
    """(N, P) twice: how much of each point is the pair's class, and how much of it is not ignored."""
    if points.is_cpu and fused:
        return truth_at(label_maps, images, classes, points)
    height, width = label_maps.shape[1:]
    pixels, shares = corners(points, height, width)
    labels = label_maps.flatten()[pixels + images[:, None] * (height * width)]
    truth = (shares * (labels == classes[:, None])).sum(0)
    known = (shares * (labels != IGNORE)).sum(0) / shares.sum(0)
    return truth, known


def focal_losses(logits: Tensor) -> tuple[Tensor, Tensor]:
    """The sigmoid focal loss with γ = 2, were the truth 1, and were it 0."""
    probabilities = logits.sigmoid()
    if_negative = F.softplus(logits)
    return (
        FOCAL_ALPHA * (1 - probabilities).square() * (if_negative - logits),
        (1 - FOCAL_ALPHA) * probabilities.square() * if_negative,
    )


def mask_losses(logits: Tensor, truth: Tensor, known: Tensor, focal: bool = False) -> tuple[Tensor, Tensor]:
    """(N,) binary cross-entropy or focal loss, and dice loss. With `known` all ones these are the originals'."""
    if focal:
        if_positive, if_negative = focal_losses(logits)
        losses = truth * if_positive + (known - truth) * if_negative
    else:
        losses = known * F.softplus(logits) - logits * truth
    probabilities = logits.sigmoid()
    dice = 1 - (2 * (probabilities * truth).sum(1) + 1) / ((probabilities * known).sum(1) + truth.sum(1) + 1)
    return losses.sum(1) / known.sum(1).clamp(min=1), dice
