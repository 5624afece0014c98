"""Networks. Each maps images to logits and knows nothing of losses."""

from collections.abc import Callable

from torch import nn

from ltss_data.errors import unknown
from ltss_train.models.mask2former import Mask2Former
from ltss_train.settings import Settings

MODELS: dict[str, Callable[[Settings, int], nn.Module]] = {"mask2former": Mask2Former}


def build_model(settings: Settings, classes: int) -> nn.Module:
    if settings.model not in MODELS:
        raise unknown("model", settings.model, MODELS)
    return MODELS[settings.model](settings, classes)
