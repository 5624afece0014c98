"""The recommended recipe: FM divided by its matches, a partial class prior, and patches of the tail classes."""

from typing import Annotated, Any, ClassVar

import msgspec
import numpy as np

from ltss_data.stats.frequencies import frequencies_of
from ltss_train.data.patches import PatchPaste
from ltss_train.methods.balanced_softmax import BalancedSoftmax
from ltss_train.methods.base import Method, Stages
from ltss_train.methods.fm import FrequencyBasedMatcher
from ltss_train.methods.rfs import RepeatFactorSampling
from ltss_train.settings import NonNegative


class Tail(Method, frozen=True):
    changes = ("matcher", "class loss")
    offers = ("sampler",)
    presets: ClassVar[dict[str, Any]] = {"mask_normaliser": "matches"}

    tau: NonNegative = 0.5  # the strength, where 0 is none
    patches: Annotated[float, msgspec.Meta(ge=0, le=20)] | None = None  # the mean number of patches in a crop

    def apply(self, stages: Stages) -> None:
        if not stages.settings.per_pixel:
            self.matching().apply(stages)
        BalancedSoftmax(self.tau * stages.settings.prior_share).apply(stages)
        # A crop with a patch never comes again, so it would miss a frozen backbone's cache.
        if self.patches is None and stages.settings.cache_gib:
            frequencies = frequencies_of(stages.split.counts)
            median = float(np.median(frequencies[frequencies > 0]))
            stages.sampler = RepeatFactorSampling(median).sampler(stages.split.counts)
        elif self.patches != 0:
            stages.pastes.append(PatchPaste(stages.split, stages.settings, self.patches or 1))

    def matching(self) -> Method:
        return FrequencyBasedMatcher()
