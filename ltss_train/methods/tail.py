"""The recommended recipe: FM divided by its matches, repeats, a partial class prior and patches of tail classes."""

from typing import Annotated, Any, ClassVar, Self

import msgspec
import numpy as np

from ltss_data.counts import ClassCounts
from ltss_data.frequencies import frequencies_of
from ltss_train.data.patches import PatchPaste
from ltss_train.methods.balanced_softmax import BalancedSoftmax
from ltss_train.methods.base import Method, Stages
from ltss_train.methods.fm import FrequencyBasedMatcher
from ltss_train.methods.rfs import RepeatFactorSampling
from ltss_train.settings import NonNegative, Share


class Tail(Method, frozen=True):
    changes = ("matcher", "class loss")
    presets: ClassVar[dict[str, Any]] = {"mask_normaliser": "matches"}

    tau: NonNegative = 0.5
    patches: Annotated[float, msgspec.Meta(ge=0, le=20)] | None = None  # in a crop, on average
    repeat_below: Share | None = None  # RFS's threshold; by default the median frequency of the present classes

    def resolved(self, counts: ClassCounts) -> Self:
        frequencies = frequencies_of(counts)
        median = float(np.median(frequencies[frequencies > 0]))
        return msgspec.structs.replace(self, repeat_below=median) if self.repeat_below is None else self

    def apply(self, stages: Stages) -> None:
        if not stages.settings.methods.keys() & {"rfs", "cas"}:  # a sampler that the user names takes its place
            stages.sampler = RepeatFactorSampling(self.repeat_below).sampler(stages.split.counts)
        if not stages.per_pixel:
            FrequencyBasedMatcher().apply(stages)
        BalancedSoftmax(self.tau).apply(stages)
        patches = self.patches
        if patches is None:  # a crop with a patch never comes again, so it would miss a frozen backbone's cache
            patches = 0 if stages.settings.cache_gib else 1
        if patches:
            stages.pastes.append(PatchPaste(stages.split, stages.settings, patches))
