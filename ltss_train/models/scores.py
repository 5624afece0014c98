"""Any model as one plain module."""

import torch.nn.functional as F
from torch import Tensor, nn

from ltss_train.models.networks import padded
from ltss_train.ops.maps import resize


class ClassScores(nn.Module):
    """Images (B, 3, H, W), RGB in 0…255 → (B, C, H, W) scores that add up to 1 at each pixel."""

    shift: Tensor

    def __init__(self, network: nn.Module, shift: Tensor) -> None:
        """`shift` (C,) is added to the class logits."""
        super().__init__()
        self.network = network
        self.register_buffer("shift", shift)

    def forward(self, images: Tensor) -> Tensor:
        logits, class_logits = self.network(images).last()
        height, width = images.shape[2:]
        logits = resize(logits.float().movedim(3, 1), (padded(height), padded(width)))[:, :, :height, :width]
        if class_logits is None:
            return (logits + self.shift[:, None, None]).softmax(1)
        mixing = (class_logits.float() + F.pad(self.shift, (0, 1))).softmax(2)[:, :, :-1]  # (B, Q, C)
        scores = (mixing.mT @ logits.sigmoid().flatten(2)).unflatten(2, (height, width))
        return F.normalize(scores, p=1, dim=1, eps=1e-37)
