"""Class names as a prior. It changes no stage of training: `name_model` turns on the work of `ltss_train.names`."""

from typing import Any, ClassVar

from ltss_train.methods.base import Method, Stages, no_effect
from ltss_train.names.prior import NAME_MODEL


class Names(Method, frozen=True):
    presets: ClassVar[dict[str, Any]] = {"name_model": NAME_MODEL}

    def apply(self, stages: Stages) -> None:
        if not stages.settings.name_model:
            no_effect("names", "`name_model` is empty")
