"""The recommended recipe: FM divided by its matches, a partial class prior, and patches of the tail classes."""

from typing import Annotated, Any, ClassVar

import msgspec

from ltss_train.data.patches import PatchPaste
from ltss_train.methods.balanced_softmax import BalancedSoftmax
from ltss_train.methods.base import Method, Stages
from ltss_train.methods.fm import FrequencyBasedMatcher
from ltss_train.settings import NonNegative


class Tail(Method, frozen=True):
    changes = ("matcher", "class loss")
    presets: ClassVar[dict[str, Any]] = {"mask_normaliser": "matches"}

    tau: NonNegative = 0.5
    patches: Annotated[float, msgspec.Meta(ge=0, le=20)] | None = None  # in a crop, on average

    def apply(self, stages: Stages) -> None:
        if not stages.per_pixel:
            FrequencyBasedMatcher().apply(stages)
        BalancedSoftmax(self.tau).apply(stages)
        patches = self.patches
        if patches is None:  # a crop with a patch never comes again, so it would miss a frozen backbone's cache
            patches = 0 if stages.settings.cache_gib else 1
        if patches:
            stages.pastes.append(PatchPaste(stages.split, stages.settings, patches))
