"""The recommended recipe: FM divided by its matches, a partial class prior, and patches of the tail classes."""

from typing import Annotated, Any, ClassVar

import msgspec
import numpy as np

from ltss_data.frequencies import frequencies_of
from ltss_train.data.patches import PatchPaste
from ltss_train.methods.balanced_softmax import BalancedSoftmax
from ltss_train.methods.base import Method, Stages
from ltss_train.methods.fm import FrequencyBasedMatcher
from ltss_train.methods.rfs import RepeatFactorSampling
from ltss_train.settings import NonNegative


class Tail(Method, frozen=True):
    changes = ("matcher", "class loss")
    presets: ClassVar[dict[str, Any]] = {"mask_normaliser": "matches"}

    tau: NonNegative = 0.5
    patches: Annotated[float, msgspec.Meta(ge=0, le=20)] | None = None  # in a crop, on average

    def apply(self, stages: Stages) -> None:
        if not stages.per_pixel:
            FrequencyBasedMatcher().apply(stages)
        # Points that are drawn by area^(−b) have already flattened the prior to its power 1 − b.
        BalancedSoftmax(self.tau * (1 - stages.per_pixel * stages.settings.point_balance)).apply(stages)
        # A crop with a patch never comes again, so it would miss a frozen backbone's cache.
        if self.patches is None and stages.settings.cache_gib:
            _repeat_the_rarer_half(stages)
        elif self.patches != 0:
            stages.pastes.append(PatchPaste(stages.split, stages.settings, self.patches or 1))


def _repeat_the_rarer_half(stages: Stages) -> None:
    if not stages.settings.methods.keys() & {"rfs", "cas"}:  # a sampler that the user names stays
        frequencies = frequencies_of(stages.split.counts)
        median = float(np.median(frequencies[frequencies > 0]))
        stages.sampler = RepeatFactorSampling(median).sampler(stages.split.counts)
