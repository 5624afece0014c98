"""A method changes one stage of training. The loop sees the stages and never a method's name."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import msgspec
import numpy as np
from torch import nn

from ltss_data.counts import ClassCounts
from ltss_data.dataset import Split
from ltss_data.progress import log
from ltss_train.data.loader import Paste
from ltss_train.data.samplers import RepeatSampler, Sampler
from ltss_train.data.tiles import TileSplit
from ltss_train.losses.classes import ClassLoss
from ltss_train.losses.criterion import QueryCriterion, TermWeights
from ltss_train.losses.matcher import Matcher
from ltss_train.losses.pixels import PixelCriterion
from ltss_train.models import PIXEL_MODELS
from ltss_train.settings import Settings


@dataclass
class Stages:
    split: Split
    settings: Settings
    sampler: Sampler
    matcher: Matcher
    class_loss: ClassLoss
    pastes: list[Paste] = field(default_factory=list)
    prepare_model: Callable[[nn.Module], None] = lambda model: None  # once its first weights are loaded

    @property
    def images(self) -> Split:
        """`split` itself, or the whole images where that holds their tiles."""
        return self.split.whole if isinstance(self.split, TileSplit) else self.split

    @property
    def per_pixel(self) -> bool:
        return self.settings.model in PIXEL_MODELS

    def class_sizes(self) -> np.ndarray:
        """(C,) as the classifier meets the classes: in pixel shares if it sees pixels evenly, or else in images."""
        return self.split.counts.weights("pixel" if self.per_pixel and not self.settings.point_balance else "image")

    def criterion(self) -> QueryCriterion | PixelCriterion:
        own = self.settings
        if self.per_pixel:
            return PixelCriterion(
                self.class_loss,
                own.points,
                own.hardest_share,
                own.auxiliary_weight,
                own.ranking_weight,
                own.point_balance,
                own.pixel_dice_weight,
            )
        return QueryCriterion(
            self.matcher,
            self.class_loss,
            TermWeights(own.class_weight, own.mask_weight, own.dice_weight, own.box_weight, own.giou_weight),
            own.points,
            own.ignored_as_negative,
            own.mask_normaliser == "matches",
            own.focal_masks,
            own.focal_class_cost,
        )

    @classmethod
    def baseline(cls, split: Split, settings: Settings) -> "Stages":
        classes = len(split.classes)
        sampler = RepeatSampler(np.ones(len(split.ids)))
        return cls(
            split, settings, sampler, Matcher(np.ones(classes, int)), ClassLoss(classes, settings.no_object_weight)
        )


class Method(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A subclass's fields are its settings."""

    changes: ClassVar[tuple[str, ...]]  # two methods that change the same stage cannot be combined
    head: ClassVar[str | None] = None  # the class head that it needs
    presets: ClassVar[dict[str, Any]] = {}  # settings of the run that it changes, unless the user gives them
    second_stage: ClassVar[bool] = False  # whether it works on a finished run

    def resolved(self, counts: ClassCounts) -> Self:
        """With the defaults that depend on the data filled in."""
        return self

    def apply(self, stages: Stages) -> None:
        raise NotImplementedError


def no_effect(name: str, reason: str) -> None:
    log.warning(f"{name} has no effect: {reason}.")
