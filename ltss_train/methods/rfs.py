"""Repeat factor sampling (Gupta et al., 2019): images with rare classes are shown more often."""

from typing import Self

import numpy as np
from msgspec.structs import replace

from ltss_data.stats.counts import ClassCounts
from ltss_data.stats.frequencies import class_repeat_factors, frequencies_of, tail_threshold
from ltss_train.data.samplers import RepeatSampler
from ltss_train.methods.base import Method, Stages, no_effect
from ltss_train.settings import Share


class RepeatFactorSampling(Method, frozen=True):
    changes = ("sampler",)

    t: Share | None = None  # by default the largest frequency among common classes

    def resolved(self, counts: ClassCounts) -> Self:
        return replace(self, t=tail_threshold(frequencies_of(counts))) if self.t is None else self

    def sampler(self, counts: ClassCounts) -> RepeatSampler:
        """An image's factor is the largest of its classes'."""
        class_factors = class_repeat_factors(frequencies_of(counts), self.resolved(counts).t or 0)
        factors = np.ones(len(counts))
        np.maximum.at(factors, counts.rows, class_factors[counts.classes])
        return RepeatSampler(factors)

    def apply(self, stages: Stages) -> None:
        stages.sampler = sampler = self.sampler(stages.split.counts)
        if sampler.factors.max() == 1:
            no_effect("rfs", f"no class is rarer than t = {self.t:g}")
