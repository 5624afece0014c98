"""The loss of a query-based segmenter: match every prediction to the targets, then score classes and masks."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ltss_data.labels.classes import IGNORE
from ltss_train.losses.boxes import box_losses
from ltss_train.losses.classes import ClassLoss
from ltss_train.losses.costs import at_cells, at_points, class_costs, mask_costs, truth_table
from ltss_train.losses.masks import choose_points, draws_for, mask_losses, sample_truth
from ltss_train.losses.matcher import Matcher
from ltss_train.losses.noise import Noise
from ltss_train.losses.outputs import QueryOutput
from ltss_train.losses.targets import Targets, Totals
from ltss_train.ops.maps import resize, tokens_of
from ltss_train.ops.points import sample_maps
from ltss_train.processes import upload

CPU_BUDGET, GPU_BUDGET = 2**22, 2**27  # mask logits held at once while matching


class TermWeights(NamedTuple):
    classes: float = 2
    mask: float = 5
    dice: float = 5
    box: float = 5
    giou: float = 2


class Pairs(NamedTuple):
    """N matched pairs, image by image and within an image prediction by prediction."""

    layers: Tensor
    images: Tensor
    queries: Tensor
    targets: Tensor  # among their image's
    classes: Tensor
    per_image: list[int]
    finite: bool  # whether all costs were

    @classmethod
    def of(cls, matches: list[tuple[np.ndarray, np.ndarray]], targets: Targets, finite: bool = True) -> "Pairs":
        """From each image's queries (L, M), and the target (M,) of each."""
        columns = []
        for image, (queries, matched) in enumerate(matches):
            layers = np.arange(len(queries))[:, None]
            fields = np.broadcast_arrays(layers, image, queries, matched, targets.classes[image][matched])
            columns.append(np.reshape(fields, (len(fields), -1)))
        indices = upload(np.concatenate(columns, axis=1), targets.label_maps.device)
        return cls(*indices, per_image=[part.shape[1] for part in columns], finite=finite)  # type: ignore[misc]


class QueryCriterion(nn.Module):
    def __init__(
        self,
        matcher: Matcher,
        class_loss: ClassLoss,
        weights: TermWeights = TermWeights(),  # noqa: B008
        points: int = 12_544,  # 0 is every pixel
        ignored_as_negative: bool = False,
        divide_by_matches: bool = False,
        focal_masks: bool = False,
        focal_class_cost: bool = False,
    ) -> None:
        super().__init__()
        self.matcher = matcher
        self.class_loss = class_loss
        self.weights = weights
        self.points = points
        self.ignored_as_negative = ignored_as_negative
        self.divide_by_matches = divide_by_matches
        self.focal_masks = focal_masks
        self.focal_class_cost = focal_class_cost

    def totals(self, targets: Targets, queries: int) -> Totals:
        """Known before the forward pass, as the number of matches does not depend on the model."""
        totals = Totals.of(targets, self.class_loss.classes)
        for classes in targets.classes:
            totals.matches[classes] += self.matcher.copies(classes, queries)
        return replace(totals, queries=queries * totals.images)

    def forward(
        self, output: QueryOutput, targets: Targets, totals: Totals | None = None, noise: Noise | None = None
    ) -> dict[str, Tensor]:
        """The weighted terms, each summed over the predictions. Call it outside autocast: costs and losses are fp32."""
        # Autocast gives a bare parameter or a norm in fp32, and a convolution in bf16.
        output = output._replace(mask_embeddings=output.mask_embeddings.to(output.mask_features.dtype))
        logits = output.class_logits
        totals = totals or self.totals(targets, logits.shape[2])
        noise = noise or Noise.fresh(logits.shape[1], logits.device)
        terms = self.terms(output, targets, self.match(output, targets, noise), totals, noise)
        if output.guided is not None:
            terms["guided"] = self.guided_loss(output.guided, targets, totals, noise)
        return terms

    def terms(
        self, output: QueryOutput, targets: Targets, pairs: Pairs, totals: Totals, noise: Noise
    ) -> dict[str, Tensor]:
        logits = output.class_logits
        weights = self.weights
        matched = pairs.layers, pairs.images, pairs.queries
        labels = torch.full(logits.shape[:3], self.class_loss.classes, device=logits.device)
        labels[matched] = pairs.classes
        mask, dice = self.mask_terms(output, targets, pairs, noise)
        losses = {"mask": weights.mask * mask, "dice": weights.dice * dice}
        if output.boxes is not None:
            distance, giou = box_losses(output.boxes[matched], targets.boxes()[pairs.images, pairs.targets])
            losses |= {"box": weights.box * distance, "giou": weights.giou * giou}
        per_class = totals.matches if self.divide_by_matches else totals.targets
        masks = max(1, int(per_class.sum()))
        # A non-finite cost becomes a NaN loss and not an exception, so that all processes skip the step together.
        class_weight = weights.classes if pairs.finite else torch.nan
        terms = {"class": class_weight * self.class_loss(logits, labels, totals, noise)}
        terms |= {name: per_pair.sum() / masks for name, per_pair in losses.items()}
        return {name: term / output.groups for name, term in terms.items()}

    def guided_loss(self, output: QueryOutput, targets: Targets, totals: Totals, noise: Noise) -> Tensor:
        """Nothing is matched: slot i of every group has its image's target i, or else no object."""
        count = output.class_logits.shape[2]
        slots = np.arange(count) % totals.slots
        used = [np.flatnonzero(slots < len(classes)) for classes in targets.classes]
        matches = [(np.tile(queries, (output.predictions, 1)), slots[queries]) for queries in used]
        pairs = Pairs.of(matches, targets)
        copies = totals.targets * (count // totals.slots)
        totals = replace(totals, queries=count * totals.images, targets=copies, matches=copies)
        return torch.stack(list(self.terms(output, targets, pairs, totals, noise).values())).sum()

    def match(self, output: QueryOutput, targets: Targets, noise: Noise) -> Pairs:
        points = noise.per_image(output.predictions, self.points, 2)
        costs = self.costs(output, targets, points).cpu().numpy()  # the one wait
        finite = bool(np.isfinite(costs).all())
        if not finite:
            costs = np.zeros_like(costs)
        matches = [
            self.matcher.assign(costs[:, image, :, : len(classes)], classes)
            for image, classes in enumerate(targets.classes)
        ]
        return Pairs.of(matches, targets, finite)

    @torch.no_grad()
    def costs(self, output: QueryOutput, targets: Targets, points: Tensor) -> Tensor:
        """points (B, L, P, 2) → (L, B, Q, T)"""
        _, batch, queries, _ = output.class_logits.shape
        size = output.mask_features.shape[2:]
        weights = self.weights
        logits_per_layer = batch * queries * max(size.numel(), points.shape[2])
        step = max(1, (CPU_BUDGET if points.is_cpu else GPU_BUDGET) // logits_per_layer)
        costs = weights.classes * class_costs(output.class_logits, targets, self.focal_class_cost)
        for layers, features in output.features_by_layer():
            for start in layers[::step]:
                chunk = slice(start, min(start + step, layers.stop))
                embeddings = output.mask_embeddings[chunk].transpose(0, 1).flatten(1, 2)
                masks = (tokens_of(features) @ embeddings.transpose(1, 2)).view(batch, *size, -1, queries)
                if self.points:
                    logits, labels, shares = at_points(masks, targets.label_maps, points[:, chunk])
                else:
                    logits, labels, shares = at_cells(masks, targets.label_maps)
                truth = truth_table(labels, shares, targets, self.class_loss.classes, self.ignored_as_negative)
                mask, dice = mask_costs(logits, truth, self.focal_masks)
                costs[chunk] += weights.mask * mask + weights.dice * dice
        if output.boxes is not None:
            distance, giou = box_losses(output.boxes[:, :, :, None], targets.boxes()[:, None])
            costs += weights.box * distance + weights.giou * giou
        return costs

    def mask_terms(self, output: QueryOutput, targets: Targets, pairs: Pairs, noise: Noise) -> tuple[Tensor, Tensor]:
        masks = matched_masks(output, pairs)
        label_maps = targets.label_maps
        leave_out = targets.has_ignored and not self.ignored_as_negative
        if self.points:
            draws = noise.uniform(pairs.per_image, draws_for(self.points), 2)
            points = choose_points(masks, draws, self.points, label_maps if leave_out else None, pairs.images)
            logits = sample_maps(masks[:, None], points)[:, 0]
            truth, known = sample_truth(label_maps, pairs.images, pairs.classes, points)
        else:
            logits = resize(masks[:, None], label_maps.shape[1:]).flatten(1)
            labels = label_maps.flatten(1)[pairs.images]
            truth = (labels == pairs.classes.to(labels)[:, None]).float()
            known = (labels != IGNORE).float()
        return mask_losses(logits, truth, known if leave_out else torch.ones_like(known), self.focal_masks)


def matched_masks(output: QueryOutput, pairs: Pairs) -> Tensor:
    """(N, h, w) logits"""
    embeddings = output.mask_embeddings[pairs.layers, pairs.images, pairs.queries].split(pairs.per_image)
    parts = [(layers, tokens_of(features).unbind()) for layers, features in output.features_by_layer()]
    masks = []
    for image, image_embeddings in enumerate(embeddings):
        per_layer = len(image_embeddings) // output.predictions
        for layers, pixels in parts:
            chosen = image_embeddings[per_layer * layers.start : per_layer * layers.stop]
            masks.append(F.linear(pixels[image], chosen).T)
    return torch.cat(masks).float().unflatten(1, output.mask_features.shape[2:])
