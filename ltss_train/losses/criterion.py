"""The loss of a query-based segmenter: match every prediction to the targets, then score classes and masks."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ltss_train.losses.classes import ClassLoss
from ltss_train.losses.masks import choose_points, draws_for, mask_losses, sample_truth
from ltss_train.losses.matcher import Matcher, TermWeights, matching_costs
from ltss_train.losses.noise import Noise
from ltss_train.losses.targets import Targets, Totals
from ltss_train.models.layers import tokens_of
from ltss_train.models.outputs import QueryOutput
from ltss_train.ops.points import sample_maps

COST_BUDGET = {"cpu": 2**22, "cuda": 2**27}  # mask logits held at once while matching


class Pairs(NamedTuple):
    """N matched pairs, image by image."""

    layers: Tensor
    images: Tensor
    queries: Tensor
    classes: Tensor
    per_image: list[int]
    finite: bool  # whether all costs were


class QueryCriterion(nn.Module):
    def __init__(
        self,
        matcher: Matcher,
        class_loss: ClassLoss,
        weights: TermWeights = TermWeights(),  # noqa: B008
        points: int = 12_544,
        ignored_as_negative: bool = False,
        divide_by_matches: bool = False,
    ) -> None:
        super().__init__()
        self.matcher, self.class_loss, self.weights, self.points = matcher, class_loss, weights, points
        self.ignored_as_negative, self.divide_by_matches = ignored_as_negative, divide_by_matches

    def totals(self, targets: Targets, queries: int) -> Totals:
        """Known before the forward pass, as the number of matches does not depend on the model."""
        seen, matches = np.zeros((2, self.class_loss.classes), np.int64)
        for classes in targets.classes:
            seen[classes] += 1
            matches[classes] += self.matcher.copies(classes, queries)
        return Totals(queries * len(targets.classes), seen, matches)

    def forward(
        self, output: QueryOutput, targets: Targets, totals: Totals | None = None, noise: Noise | None = None
    ) -> dict[str, Tensor]:
        """The weighted terms, each summed over the predictions. Call it outside autocast: costs and losses are fp32."""
        logits = output.class_logits
        totals = totals or self.totals(targets, logits.shape[2])
        noise = noise or Noise.fresh(logits.shape[1], logits.device)
        pairs = self.match(output, targets, noise)
        labels = torch.full(logits.shape[:3], self.class_loss.classes, device=logits.device)
        labels[pairs.layers, pairs.images, pairs.queries] = pairs.classes
        cross_entropy, dice = self.mask_terms(output, targets, pairs, noise)
        masks = max(1, int((totals.matches if self.divide_by_matches else totals.targets).sum()))
        # A non-finite cost becomes a NaN loss and not an exception, so that all processes skip the step together.
        class_weight = self.weights.classes if pairs.finite else torch.nan
        return {
            "class": class_weight * self.class_loss(logits, labels, totals, noise),
            "mask": self.weights.mask * cross_entropy.sum() / masks,
            "dice": self.weights.dice * dice.sum() / masks,
        }

    @torch.no_grad()
    def costs(self, output: QueryOutput, targets: Targets, points: Tensor) -> Tensor:
        """points (B, L, P, 2) → (L, B, Q, T)"""
        layers, batch, queries, _ = output.class_logits.shape
        features, size = tokens_of(output.mask_features), output.mask_features.shape[2:]
        per_layer = batch * queries * max(size.numel(), points.shape[2])
        step = max(1, COST_BUDGET.get(points.device.type, 2**24) // per_layer)
        costs = []
        for chunk in (slice(start, start + step) for start in range(0, layers, step)):
            embeddings = output.mask_embeddings[chunk].transpose(0, 1).flatten(1, 2)
            masks = (features @ embeddings.transpose(1, 2)).view(batch, *size, -1, queries)
            costs.append(
                matching_costs(
                    output.class_logits[chunk], masks, targets, points[:, chunk], self.weights, self.ignored_as_negative
                )
            )
        return torch.cat(costs)

    def match(self, output: QueryOutput, targets: Targets, noise: Noise) -> Pairs:
        layers = len(output.class_logits)
        costs = self.costs(output, targets, noise.per_image(layers, self.points, 2)).cpu().numpy()  # the one wait
        finite = bool(np.isfinite(costs).all())
        costs = costs if finite else np.zeros_like(costs)
        columns = []
        for image, classes in enumerate(targets.classes):
            queries, matched = self.matcher.assign(costs[:, image, :, : len(classes)], classes)
            parts = np.broadcast_arrays(np.arange(layers)[:, None], image, queries, classes[matched])
            columns.append(np.reshape(parts, (4, -1)))
        indices = torch.from_numpy(np.concatenate(columns, axis=1)).to(noise.device, non_blocking=True)
        return Pairs(*indices, per_image=[part.shape[1] for part in columns], finite=finite)  # type: ignore[misc]

    def mask_terms(self, output: QueryOutput, targets: Targets, pairs: Pairs, noise: Noise) -> tuple[Tensor, Tensor]:
        embeddings = output.mask_embeddings[pairs.layers, pairs.images, pairs.queries].split(pairs.per_image)
        features = tokens_of(output.mask_features).unbind()
        masks = torch.cat([own @ pixels.T for own, pixels in zip(embeddings, features)]).float()
        masks = masks.unflatten(1, output.mask_features.shape[2:])  # (N, h, w)
        leave_out = targets.has_ignored and not self.ignored_as_negative
        draws = noise.uniform(pairs.per_image, draws_for(self.points), 2)
        points = choose_points(masks, draws, self.points, targets.label_maps if leave_out else None, pairs.images)
        truth, known = sample_truth(targets.label_maps, pairs.images, pairs.classes, points)
        return mask_losses(
            sample_maps(masks[:, None], points)[:, 0], truth, known if leave_out else torch.ones_like(known)
        )
