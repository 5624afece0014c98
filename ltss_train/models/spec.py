"""What ltss needs to know of a model. A spec holds a run's settings, and each model has a subclass with its own."""

import math
from collections.abc import Collection
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor, nn

from ltss_data.labels.classes import ClassTable
from ltss_data.stats.counts import ClassCounts
from ltss_data.stats.measures import Level
from ltss_train.losses.classes import ClassLoss
from ltss_train.losses.criterion import QueryCriterion, TermWeights
from ltss_train.losses.matcher import Matcher
from ltss_train.losses.pixels import PixelCriterion
from ltss_train.models.hints import Hints
from ltss_train.models.vit import ALL_BLOCKS, is_vit
from ltss_train.settings import Count, NonNegative, PositiveShare, Settings, Share, Teaching, architecture

Presets = dict[str, dict[str, Any]]  # by preset: what a model changes in the shared one, and in its base classes'

STEPS_THAT_REPAY_COMPILING = 5000


class ModelSpec(Settings):
    """Derive from `QuerySpec` or `PixelSpec`."""

    per_pixel: ClassVar[bool]
    presets: ClassVar[Presets] = {}
    best_methods: ClassVar[str] = "tail"  # what `--preset best` trains it with
    needs_vit: ClassVar[bool] = False
    has_linear_classifier: ClassVar[bool] = True  # as `class_head`, which second stages rebalance
    exports_to_transformers: ClassVar[bool] = False
    has_many_small_layers: ClassVar[bool] = False  # so a GPU would wait while their weights are cast one by one
    # For a ViT under the CPU's presets, whose learning rate is a ResNet's and would undo it
    on_small_vit: ClassVar[dict[str, Any]] = {"frozen_blocks": 8, "backbone_lr_factor": 0.1, "layer_decay": 0.85}

    def build(self, classes: ClassTable) -> nn.Module:
        """It maps (B, 3, H, W) RGB in 0…255 to an output for the images padded right and bottom to multiples of 32.

        Its `backbone`, if it has one, is the pretrained part. Weights that belong to the classes are named `class_…`.
        Its `class_head` is one of `HEADS[self.head]`, as some methods choose its form.
        """
        raise NotImplementedError

    def criterion(self, matcher: Matcher, class_loss: ClassLoss) -> QueryCriterion | PixelCriterion:
        raise NotImplementedError

    def guidance(self, hints: Hints) -> dict[str, Tensor]:
        """Further arguments of the network's `forward` in training, such as noised targets."""
        return {}

    def fitted(self, counts: ClassCounts, chosen: Collection[str]) -> dict[str, Any]:
        """Changes that suit the data. The `chosen` keys, which the user set, stay as they are."""
        return {}

    def cautions(self, has_pastes: bool) -> list[str]:
        """What to warn of before training."""
        return []

    def compiles(self, device: torch.device, steps_left: int) -> bool:
        if self.compile is None:
            return device.type == "cuda" and steps_left >= STEPS_THAT_REPAY_COMPILING
        return self.compile

    def weight_decay_of(self, parameter: str) -> float:
        return self.weight_decay

    def unused_keys(self) -> set[str]:
        """The settings that it has, and that do nothing with this backbone."""
        unused = {"frozen_norm"} if is_vit(self.backbone) else {"frozen_blocks", "cache_gib", "layer_decay"}
        if self.frozen_blocks >= ALL_BLOCKS:
            unused |= {"backbone_lr_factor", "backbone_warmup_steps", "layer_decay"}
        if self.needs_vit:
            unused.add("sync_norm")
        if self.per_pixel:
            unused.add("no_object_weight")
        if not self.unlabelled:
            unused |= set(Teaching.keys())
        return unused

    @property
    def query_count(self) -> int:
        return 0

    @property
    def prior_level(self) -> Level:
        """How its classifier meets the classes: once an image, or by their pixels."""
        return "image"

    @property
    def prior_share(self) -> float:
        """The power of the class prior that its way of drawing samples leaves."""
        return 1

    def fitting_crop(self, sizes: np.ndarray) -> dict[str, Any]:
        """For images of these (N, 2) heights and widths."""
        aspects = sizes[:, 0] / sizes[:, 1]
        if self.stretch:  # the pixels of a 4:3 image at this size, in the shape that bends the images least
            area, aspect = 1.3 * self.size**2, float(np.exp(np.log(aspects).mean()).clip(0.25, 4))
            height = 32 * max(1, round(math.sqrt(area * aspect) / 32))
            width = 32 * max(1, round(area / height / 32))
            return {"crop": (height, width), "max_size": max(height, width, self.size)}
        aspect = float(np.median(aspects).clip(0.5, 2))
        sides = [self.size * max(1, ratio) for ratio in (aspect, 1 / aspect)]
        if not self.cache_gib:  # most of a typical image, so that little of a small budget is spent on padding
            return {"crop": tuple(32 * max(1, round(0.88 * side / 32)) for side in sides)}
        # All of every image, so that its crop is the same each time.
        if min(np.mean(aspects > 1), np.mean(aspects < 1)) > 0.02:  # the other way round, an image would never fit
            sides = [1.25 * self.size] * 2
        # Shrinking images by up to 1% is better than padding them with two more rows of tokens.
        crop = tuple(32 * math.ceil(max(self.size, 0.99 * side) / 32) for side in sides)
        return {"crop": crop, "max_size": max(crop)}


class QuerySpec(ModelSpec):
    """Its network returns a `QueryOutput`: a class and a mask for each query."""

    per_pixel = False
    presets: ClassVar[Presets] = {
        "paper": {"ignored_as_negative": True},
        "small": {"queries": 50, "decoder_layers": 3},
        "tiny": {"queries": 24},
    }

    queries: Count = architecture(100)  # the number of queries
    decoder_layers: Count = architecture(9)  # the number of decoder layers
    class_weight: NonNegative = 2.0  # the weight of the class loss
    mask_weight: NonNegative = 5.0  # the weight of the masks' pixel loss
    dice_weight: NonNegative = 5.0  # the weight of the masks' dice loss
    focal_masks: bool = False  # focal loss in place of the masks' cross-entropy
    focal_class_cost: bool = False  # whether matching uses a focal cost for classes
    ignored_as_negative: bool = False  # whether ignored pixels count as outside every mask
    mask_normaliser: Literal["targets", "matches"] = "targets"  # what mask losses are divided by

    def criterion(self, matcher: Matcher, class_loss: ClassLoss) -> QueryCriterion:
        return QueryCriterion(
            matcher,
            class_loss,
            self.term_weights(),
            self.points,
            self.ignored_as_negative,
            self.mask_normaliser == "matches",
            self.focal_masks,
            self.focal_class_cost,
        )

    def term_weights(self) -> TermWeights:
        return TermWeights(self.class_weight, self.mask_weight, self.dice_weight)

    @property
    def query_count(self) -> int:
        return self.queries


class PixelSpec(ModelSpec):
    """Its network returns a `PixelOutput`: class logits for each pixel, at any stride."""

    per_pixel = True
    presets: ClassVar[Presets] = {"best": {"point_balance": 0.4, "pixel_dice_weight": 1}}

    hardest_share: PositiveShare = 1.0  # the share of the pixels whose losses count, the hardest first
    point_balance: Share = 0.0  # a pixel is drawn in proportion to its target's area to the power of minus this
    pixel_dice_weight: NonNegative = 0.0  # the weight of a dice loss beside the cross-entropy

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.point_balance and not self.points:
            raise ValueError("`point_balance` is for drawn pixels, so it needs `points`")

    def criterion(self, matcher: Matcher, class_loss: ClassLoss) -> PixelCriterion:
        return PixelCriterion(
            class_loss, self.points, self.hardest_share, balance=self.point_balance, dice_weight=self.pixel_dice_weight
        )

    @property
    def prior_level(self) -> Level:
        return "image" if self.point_balance else "pixel"

    @property
    def prior_share(self) -> float:
        return 1 - self.point_balance  # points that are drawn by area^(−b) flatten the prior to its power 1 − b
