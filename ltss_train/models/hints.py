"""What a model may know in training besides its images, and the queries that are guided by it.

B images, G groups of n guided queries, Q ordinary queries.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from ltss_data.labels.classes import IGNORE
from ltss_train.losses.noise import Noise
from ltss_train.losses.targets import Targets


class Hints(NamedTuple):
    targets: Targets
    classes: int
    slots: int  # n: the most targets in any image of the step. Slot i of a group is for the image's target i.
    noise: Noise
    progress: float  # the share of the run that is done


def noised_labels(hints: Hints, groups: int, noise: float) -> Tensor:
    """(B, G·n): each target's label, or with probability `noise` any label. Unused slots are IGNORE."""
    labels = hints.targets.padded_classes(hints.slots).repeat(1, groups)
    swap, choice = hints.noise.per_image(2, labels.shape[1]).unbind(1)
    any_label = (choice * hints.classes).long().clamp(max=hints.classes - 1)
    return torch.where((swap < noise) & (labels != IGNORE), any_label, labels)


def label_queries(labels: Tensor, embedding: nn.Embedding) -> Tensor:
    """(B, G·n, D), and zero in unused slots."""
    return embedding(labels.clamp(min=0)) * (labels != IGNORE)[..., None]


def who_sees_whom(hints: Hints, groups: int, queries: int) -> Tensor:
    """(1, G·n + Q, G·n + Q). Everyone sees the ordinary queries, and a guided one is seen only by its own group."""
    positions = torch.arange(groups * hints.slots + queries, device=hints.noise.device)
    group = (positions // hints.slots).clamp(max=groups)  # the ordinary queries count as one more group
    return ((group == groups) | (group == group[:, None]))[None]
