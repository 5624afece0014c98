"""A method changes one stage of training. The loop sees the stages and never a method's name."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import msgspec
import numpy as np
from torch import nn

from ltss_data.datasets.dataset import Split
from ltss_data.stats.counts import ClassCounts
from ltss_data.support.progress import log
from ltss_train.data.extras import Extra, JoinedSampler, JoinedSplit
from ltss_train.data.loader import Paste
from ltss_train.data.samplers import RepeatSampler, Sampler
from ltss_train.data.tiles import TileSplit
from ltss_train.losses.classes import ClassLoss
from ltss_train.losses.matcher import Matcher
from ltss_train.models.spec import ModelSpec


@dataclass(slots=True)
class Stages:
    split: Split
    settings: ModelSpec
    sampler: Sampler
    matcher: Matcher
    class_loss: ClassLoss  # with the class weights
    pastes: list[Paste] = field(default_factory=list)
    model_changes: list[Callable[[nn.Module], None]] = field(default_factory=list)  # once its first weights are loaded

    @classmethod
    def baseline(cls, split: Split, settings: ModelSpec) -> "Stages":
        classes = len(split.classes)
        sampler = RepeatSampler(np.ones(len(split.ids)))
        matcher = Matcher(np.ones(classes, int))
        return cls(split, settings, sampler, matcher, ClassLoss(classes, settings.no_object_weight))

    @property
    def images(self) -> Split:
        """`split` itself, or the whole images where that holds their tiles."""
        return self.split.whole if isinstance(self.split, TileSplit) else self.split

    def joined(self, extra: Extra) -> "Stages":
        """For the loop alone: its split has more rows than its counts."""
        return replace(self, split=JoinedSplit.of(self.split, extra.split), sampler=JoinedSampler(self.sampler, extra))

    def class_sizes(self) -> np.ndarray:
        """(C,) as the classifier meets the classes: in pixel shares if it sees pixels evenly, or else in images."""
        return self.split.counts.weights(self.settings.prior_level)


class Method(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A subclass's fields are its settings."""

    # Of "sampler", "matcher", "class loss", "class weights" and "class head". No two methods may change the same.
    changes: ClassVar[tuple[str, ...]] = ()
    offers: ClassVar[tuple[str, ...]] = ()  # stages that it changes only if no other method does
    head: ClassVar[str | None] = None  # the class head that it needs
    presets: ClassVar[dict[str, Any]] = {}  # settings of the run that it changes, unless the user gives them
    ignores: ClassVar[dict[str, str]] = {}  # settings of the run that it makes idle, and why
    second_stage: ClassVar[bool] = False  # whether it works on a finished run
    trains: ClassVar[bool] = True

    def resolved(self, counts: ClassCounts) -> Self:
        """With the defaults that depend on the data filled in."""
        return self

    def apply(self, stages: Stages) -> None:
        """Changes the baseline's stages. Each method gets its own, so none can undo another's work."""
        raise NotImplementedError

    def matching(self) -> "Method | None":
        """The method that gives its matcher and nothing else, which a second stage carries on with."""
        return self if self.changes == ("matcher",) else None


def no_effect(name: str, reason: str) -> None:
    log.warning(f"{name} has no effect: {reason}.")
