"""The loss of a per-pixel segmenter. B images, P pixels, C classes."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ltss_data.classes import IGNORE
from ltss_train.losses.classes import ClassLoss
from ltss_train.losses.noise import Noise
from ltss_train.losses.targets import Targets, Totals
from ltss_train.models.layers import resize, tokens_of
from ltss_train.models.outputs import PixelOutput

PRESENCE_MARGIN = 0.05


class PixelCriterion(nn.Module):
    def __init__(
        self,
        class_loss: ClassLoss,
        points: int = 0,
        hardest_share: float = 1,
        auxiliary_weight: float = 0.4,
        ranking_weight: float = 10,
    ) -> None:
        super().__init__()
        self.class_loss, self.points, self.hardest_share = class_loss, points, hardest_share
        self.auxiliary_weight, self.ranking_weight = auxiliary_weight, ranking_weight

    def totals(self, targets: Targets, queries: int = 0) -> Totals:
        return Totals.of(targets, self.class_loss.classes, with_pixels=True)

    def forward(
        self, output: PixelOutput, targets: Targets, totals: Totals | None = None, noise: Noise | None = None
    ) -> dict[str, Tensor]:
        """The weighted terms. Call it outside autocast."""
        totals = totals or self.totals(targets)
        noise = noise or Noise.fresh(len(output.logits), output.logits.device)
        terms = {"class": self.pixel_term(output.logits, output.kept, targets, totals, noise)}
        if output.auxiliary_logits is not None:
            auxiliary = self.pixel_term(output.auxiliary_logits, None, targets, totals, noise)
            terms["auxiliary"] = self.auxiliary_weight * auxiliary
        if output.presence_logits is not None:
            losses = presence_losses(output.presence_logits.float(), targets.presence(self.class_loss.classes))
            terms["ranking"] = self.ranking_weight * losses.mean(1).sum() / totals.images
        return terms

    def pixel_term(self, logits: Tensor, kept: Tensor | None, targets: Targets, totals: Totals, noise: Noise) -> Tensor:
        logits, labels = self.at_pixels(logits.float().movedim(3, 1), targets.label_maps, noise)
        counted, labels = labels != IGNORE, labels.clamp(min=0)
        if kept is not None:
            counted &= kept.gather(1, labels)
        weights = self.class_loss.weights
        losses = self.class_loss.per_pixel(logits, labels, totals, noise) * (weights[labels] * counted)
        if self.hardest_share < 1:  # of all pixels in this forward pass, the ignored ones included
            hardest = losses.flatten().topk(max(1, int(self.hardest_share * losses.numel())), sorted=False).values
            return hardest.mean() * len(labels) / totals.images
        total_weight = torch.from_numpy(totals.pixels).to(weights, non_blocking=True) @ weights[:-1]
        return losses.sum() * (targets.label_maps.numel() / labels.numel()) / total_weight.clamp(min=1e-12)

    def at_pixels(self, logits: Tensor, label_maps: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
        """(B, C, h, w) → the enlarged logits (B, P, C) and the labels (B, P), at all pixels or at random ones."""
        height, width = label_maps.shape[1:]
        if not 0 < self.points < height * width:
            return tokens_of(resize(logits, (height, width))), label_maps.flatten(1).long()
        sides = torch.tensor([width, height]).to(logits.device, non_blocking=True)
        pixels = (noise.per_image(self.points, 2) * sides).long().minimum(sides - 1)
        grid = (2 * pixels[:, None] + 1) / sides - 1
        sampled = F.grid_sample(logits.contiguous(), grid, padding_mode="border", align_corners=False)
        labels = label_maps.flatten(1).gather(1, pixels[..., 1] * width + pixels[..., 0])
        return tokens_of(sampled), labels.long()


def presence_losses(logits: Tensor, present: Tensor) -> Tensor:
    """RankSeg's asymmetric loss: −log p if present, and otherwise −m²·log(1 − m) with m = max(p − 0.05, 0)."""
    excess = (logits.sigmoid() - PRESENCE_MARGIN).clamp(min=0)
    return torch.where(present, F.softplus(-logits), -(excess**2) * (-excess).log1p())
