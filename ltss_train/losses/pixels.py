"""The loss of a per-pixel segmenter. B images, P pixels, C classes."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ltss_data.labels.classes import IGNORE
from ltss_train.losses.classes import ClassLoss
from ltss_train.losses.noise import Noise
from ltss_train.losses.outputs import PixelOutput
from ltss_train.losses.targets import Targets, Totals
from ltss_train.ops.maps import resize, tokens_of
from ltss_train.processes import upload

LOGITS_AT_ONCE = 2**28  # 1 GiB
PRESENCE_MARGIN = 0.05
SMALLEST_AREA = 16  # in pixels; a target below it is drawn no more densely

_recomputed = partial(checkpoint, use_reentrant=False, preserve_rng_state=False, determinism_check="none")


class PixelCriterion(nn.Module):
    def __init__(
        self,
        class_loss: ClassLoss,
        points: int = 0,
        hardest_share: float = 1,
        auxiliary_weight: float = 0.4,
        ranking_weight: float = 10,
        balance: float = 0,
        dice_weight: float = 0,
    ) -> None:
        super().__init__()
        self.class_loss = class_loss
        self.points = points
        self.hardest_share = hardest_share
        self.auxiliary_weight = auxiliary_weight
        self.ranking_weight = ranking_weight
        self.balance = balance
        self.dice_weight = dice_weight

    def totals(self, targets: Targets, queries: int = 0) -> Totals:
        return Totals.of(targets, self.class_loss.classes, with_pixels=True)

    def forward(
        self, output: PixelOutput, targets: Targets, totals: Totals | None = None, noise: Noise | None = None
    ) -> dict[str, Tensor]:
        """The weighted terms. Call it outside autocast."""
        totals = totals or self.totals(targets)
        noise = noise or Noise.fresh(len(output.logits), output.logits.device)
        terms = self.pixel_terms(output.logits, output.kept, targets, totals, noise)
        if output.auxiliary_logits is not None:
            auxiliary = self.pixel_terms(output.auxiliary_logits, None, targets, totals, noise)["class"]
            terms["auxiliary"] = self.auxiliary_weight * auxiliary
        if output.presence_logits is not None:
            losses = presence_losses(output.presence_logits.float(), targets.presence(self.class_loss.classes))
            terms["ranking"] = self.ranking_weight * losses.mean(1).sum() / totals.images
        return terms

    def pixel_terms(
        self, logits: Tensor, kept: Tensor | None, targets: Targets, totals: Totals, noise: Noise
    ) -> dict[str, Tensor]:
        losses, areas, dice = self.in_pieces(logits, kept, targets.label_maps, totals, noise)
        if self.hardest_share < 1:
            hardest = max(1, int(self.hardest_share * losses.numel()))
            losses = losses.flatten().topk(hardest, sorted=False).values
        if self.hardest_share < 1 or self.balance:  # a mean over this forward pass, with its ignored pixels
            terms = {"class": losses.mean() * len(logits) / totals.images}
        else:
            weights = self.class_loss.weights
            total_weight = upload(totals.pixels, weights.device).to(weights) @ weights[:-1]
            terms = {"class": (losses * areas).sum() / total_weight.clamp(min=1e-12)}
        if self.dice_weight:
            terms["dice"] = self.dice_weight * dice.sum() / max(1, totals.targets.sum())
        return terms

    def in_pieces(
        self, logits: Tensor, kept: Tensor | None, label_maps: Tensor, totals: Totals, noise: Noise
    ) -> tuple[Tensor, ...]:
        """`per_image`, for a few images at a time if their enlarged logits are many. Those are then never stored."""
        pixels = label_maps[0].numel()
        count = max(1, LOGITS_AT_ONCE // (min(pixels, self.points or pixels) * logits.shape[3]))
        if count >= len(logits):
            return self.per_image(logits, kept, label_maps, totals, noise)

        def piece(own_logits: Tensor, images: slice, rewind: Callable[[], None]) -> tuple[Tensor, ...]:
            rewind()  # the backward pass works it out again, and must draw the same
            own_kept = None if kept is None else kept[images]
            return self.per_image(own_logits, own_kept, label_maps[images], totals, noise[images])

        pieces = []
        for index, own_logits in enumerate(logits.split(count)):
            images = slice(index * count, (index + 1) * count)
            pieces.append(_recomputed(piece, own_logits, images, noise[images].bookmark()))
        return tuple(torch.cat(parts) for parts in zip(*pieces))

    def per_image(
        self, logits: Tensor, kept: Tensor | None, label_maps: Tensor, totals: Totals, noise: Noise
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The weighted class losses (B, P), the pixels (B, P) that each stands for, and the dice losses (B, C)."""
        logits, labels, areas = self.at_pixels(logits.float().movedim(3, 1), label_maps, noise)
        counted = labels != IGNORE
        labels = labels.clamp(min=0)
        if kept is not None:
            counted &= kept.gather(1, labels)
        losses = self.class_loss.per_pixel(logits, labels, totals, noise) * (self.class_loss.weights[labels] * counted)
        dice = dice_losses(logits.mT.softmax(1), labels, areas * counted) if self.dice_weight else losses.new_empty(0)
        return losses, areas if isinstance(areas, Tensor) else losses.new_full((len(losses), 1), areas), dice

    def at_pixels(self, logits: Tensor, label_maps: Tensor, noise: Noise) -> tuple[Tensor, Tensor, Tensor | float]:
        """(B, C, h, w) → the enlarged logits (B, P, C), their labels (B, P), and the pixels that each stands for."""
        height, width = label_maps.shape[1:]
        labels = label_maps.flatten(1).long()
        if not (self.balance or 0 < self.points < height * width):
            return tokens_of(resize(logits, (height, width))), labels, 1.0
        pixels, areas = self.draw(labels, noise.per_image(self.points))
        rows, columns = pixels // width, pixels % width
        grid = torch.stack([(2 * columns + 1) / width, (2 * rows + 1) / height], dim=2) - 1
        sampled = F.grid_sample(logits.contiguous(), grid[:, None], padding_mode="border", align_corners=False)
        return tokens_of(sampled), labels.gather(1, pixels), areas

    def draw(self, labels: Tensor, uniform: Tensor) -> tuple[Tensor, Tensor | float]:
        """One pixel from each of P strata of equal weight. labels (B, H·W) and uniform (B, P) → pixels and areas"""
        if labels.is_mps:  # which has no float64
            pixels, areas = self.draw(labels.cpu(), uniform.cpu())
            return pixels.to(labels.device), areas.to(labels.device) if isinstance(areas, Tensor) else areas
        count = labels.shape[1]
        shares = (torch.arange(self.points, device=labels.device) + uniform.double()) / self.points
        if not self.balance:
            return (shares * count).long(), count / self.points
        sizes = uniform.new_zeros(len(labels), self.class_loss.classes + 1)
        sizes.scatter_add_(1, labels - IGNORE, uniform.new_ones(()).expand_as(labels))
        density = (sizes.clamp(min=SMALLEST_AREA) ** -self.balance).gather(1, labels - IGNORE) * (labels != IGNORE)
        running = density.cumsum(1, dtype=torch.float64)
        pixels = torch.searchsorted(running, shares * running[:, -1:], right=True).clamp(max=count - 1)
        stratum = running[:, -1:].float() / self.points
        return pixels, stratum / density.gather(1, pixels).clamp(min=1e-12)


def dice_losses(probabilities: Tensor, labels: Tensor, areas: Tensor) -> Tensor:
    """probabilities (B, C, P), labels and areas (B, P) → (B, C), which is 0 for a class that the image lacks"""
    zeros = probabilities.new_zeros(probabilities.shape[:2])
    true = zeros.scatter_add(1, labels, areas)
    overlap = zeros.scatter_add(1, labels, probabilities.gather(1, labels[:, None])[:, 0] * areas)
    predicted = (probabilities @ areas[..., None])[..., 0]
    return (1 - 2 * overlap / (predicted + true).clamp(min=1e-6)) * (true > 0)


def presence_losses(logits: Tensor, present: Tensor) -> Tensor:
    """RankSeg's asymmetric loss: −log p if present, and otherwise −m²·log(1 − m) with m = max(p − 0.05, 0)."""
    excess = (logits.sigmoid() - PRESENCE_MARGIN).clamp(min=0)
    return torch.where(present, F.softplus(-logits), -(excess**2) * (-excess).log1p())
