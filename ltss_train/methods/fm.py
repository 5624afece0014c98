"""The frequency-based matcher (Li et al., 2024): the rarer a class, the more queries its targets are matched to."""

from typing import Literal, Self

from msgspec.structs import replace

from ltss_data.stats.counts import ClassCounts
from ltss_data.stats.frequencies import frequencies_of, queries_per_class, tail_threshold
from ltss_train.losses.matcher import Matcher
from ltss_train.methods.base import Method, Stages, no_effect
from ltss_train.settings import Positive, Share


class FrequencyBasedMatcher(Method, frozen=True):
    changes = ("matcher",)

    t: Share | None = None  # by default the largest frequency among common classes
    s: Positive = 2.0  # the queries of a frequent class
    rule: Literal["paper", "release"] = "paper"  # paper for its Equation 3, or release for its code
    level: Literal["image", "pixel"] = "image"  # whether frequencies count images or pixels

    def resolved(self, counts: ClassCounts) -> Self:
        return replace(self, t=tail_threshold(frequencies_of(counts, self.level))) if self.t is None else self

    def matcher(self, counts: ClassCounts) -> Matcher:
        frequencies = frequencies_of(counts, self.level)
        t = self.resolved(counts).t or 0
        return Matcher(queries_per_class(frequencies, t, self.s, self.rule), frequencies)

    def apply(self, stages: Stages) -> None:
        stages.matcher = self.matcher(stages.split.counts)
        if stages.matcher.queries_per_class.max() == 1:
            no_effect("fm", "every class gets one query")
