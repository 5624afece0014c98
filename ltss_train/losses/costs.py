"""What it would cost to match each query to each target. L predictions, B images, Q queries, T targets, P points."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ltss_data.labels.classes import IGNORE
from ltss_train.losses.masks import focal_losses
from ltss_train.losses.targets import Targets
from ltss_train.ops.points import corners

LOWEST_LOGIT = -80.0  # its sigmoid is still a normal float32


def class_costs(class_logits: Tensor, targets: Targets, focal: bool) -> Tensor:
    """(L, B, Q, C + 1) → (L, B, Q, T)"""
    classes = targets.padded_classes().clamp(min=0)[:, None].expand(*class_logits.shape[:3], -1)
    if not focal:
        return -class_logits.float().softmax(3).gather(3, classes)
    if_positive, if_negative = focal_losses(class_logits.float().gather(3, classes))
    return if_positive - if_negative


def at_points(mask_logits: Tensor, label_maps: Tensor, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """mask_logits (B, h, w, L, Q) and points (B, L, P, 2) → logits (B, L, P, Q), and (B, L, P, 4) labels and shares"""
    batch, height, width, layers, queries = mask_logits.shape
    # With queries last, a point's logits are a weighted sum of four rows.
    pixels, shares = (part.movedim(0, -1) for part in corners(points, height, width))
    pixels = pixels + torch.arange(batch, device=points.device).view(-1, 1, 1, 1) * (height * width)
    rows = pixels * layers + torch.arange(layers, device=points.device).view(-1, 1, 1)
    table = mask_logits.reshape(-1, queries).float()
    logits = F.embedding_bag(rows.reshape(-1, 4), table, per_sample_weights=shares.reshape(-1, 4), mode="sum")
    pixels, shares = (part.movedim(0, -1) for part in corners(points, *label_maps.shape[1:]))
    labels = label_maps.flatten(1).gather(1, pixels.reshape(batch, -1)).view_as(pixels)
    return logits.view(*points.shape[:3], queries), labels, shares


def at_cells(mask_logits: Tensor, label_maps: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The same at every cell of the logits, each with the label of its first pixel."""
    stride = label_maps.shape[1] // mask_logits.shape[1]
    labels = label_maps[:, ::stride, ::stride].flatten(1)[:, None, :, None]
    return mask_logits.flatten(1, 2).transpose(1, 2).float(), labels, torch.ones(labels.shape, device=labels.device)


def truth_table(labels: Tensor, shares: Tensor, targets: Targets, classes: int, ignored_as_negative: bool) -> Tensor:
    """(B, L, T + 1, P): how much of each point is each target, and last how far the point counts."""
    padded = targets.padded_classes()
    batch, count = padded.shape
    # Each label's column among its image's targets; IGNORE indexes the table's end, and gets column T.
    columns = padded.new_empty(batch, classes + 1)
    columns.scatter_(1, padded % (classes + 1), torch.arange(count, device=padded.device).expand(batch, -1))
    columns[:, IGNORE] = count
    places = columns.gather(1, labels.flatten(1).long() % (classes + 1)).view(labels.shape)
    truth = shares.new_zeros(*shares.shape[:3], count + 1).scatter_add_(3, places, shares)
    truth[..., count] = 1 if ignored_as_negative else 1 - truth[..., count] / shares.sum(3)
    return truth.transpose(2, 3)


def mask_costs(logits: Tensor, truth: Tensor, focal: bool) -> tuple[Tensor, Tensor]:
    """logits (B, L, P, Q), which it overwrites → the cross-entropy or focal cost, and the dice cost: (L, B, Q, T)"""
    areas = truth.sum(3, keepdim=True)
    if focal:
        if_positive, if_negative = focal_losses(logits)
        sums = truth[:, :, -1:] @ if_negative + truth[:, :, :-1] @ (if_positive - if_negative)
        probabilities = logits.sigmoid_()
    else:
        # BCE(x, y) = softplus(x) − x·y, and softplus(x) = x − log σ(x), which is several times as fast.
        sums = -truth[:, :, :-1] @ logits
        probabilities = logits.clamp_(min=LOWEST_LOGIT).sigmoid()
        sums += truth[:, :, -1:] @ logits.sub_(probabilities.log())
    overlaps = truth @ probabilities
    dice = 1 - (2 * overlaps[:, :, :-1] + 1) / (overlaps[:, :, -1:] + areas[:, :, :-1] + 1)
    return (sums / areas[:, :, -1:].clamp(min=1)).permute(1, 0, 3, 2), dice.permute(1, 0, 3, 2)
