"""timm networks, their weights and their input."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ltss_data.support.errors import InputError, unknown
from ltss_train.settings import BackboneSettings, Settings

PADDING_MULTIPLE = 32


def padded(side: int, multiple: int = PADDING_MULTIPLE) -> int:
    """In this form, a tracer sees that the result is a multiple."""
    return (side + multiple - 1) // multiple * multiple


def brief(error: BaseException) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line[:200]}"


def create_network(name: str, weights: str, needs: str, **arguments: Any) -> Any:
    """`weights` is "pretrained", "none" or a local file. It never falls back on random weights."""
    if not timm.is_model(name):
        raise unknown("backbone", name, timm.list_models())
    if weights not in ("pretrained", "none"):
        if not Path(weights).is_file():
            raise InputError(f"{weights}: no such file. --backbone-weights takes a timm checkpoint, or none.")
        arguments["pretrained_cfg_overlay"] = {"file": weights, "custom_load": False}
    try:
        return timm.create_model(name, pretrained=weights != "none", **arguments)
    except Exception as error:  # the hub, the network and the loaders each have their own types
        cause = brief(error)
        if weights == "none" or isinstance(error, TypeError | AssertionError):  # it does not take these arguments
            raise InputError(f"Backbone {name} cannot be built for this model ({cause}).\n{needs}") from error
        if weights == "pretrained":
            problem = f"The pretrained weights of {name} could not be fetched"
        else:
            problem = f"{weights} does not fit {name}"
        raise InputError(
            f"{problem} ({cause}).\nPass --backbone-weights FILE with the model.safetensors of "
            f"huggingface.co/timm/{name}, or --backbone-weights none to start from random weights."
        ) from error


def try_other_size[T](network: Callable[[Tensor], T], settings: Settings, needs: str) -> T:
    height, width = settings.crop
    try:
        return network(torch.empty(1, settings.input_channels, height + 32, width))
    except Exception as error:  # each network fails in its own way
        raise InputError(f"{settings.backbone} does not take images of any size ({brief(error)}).\n{needs}") from error


class Normalise(nn.Module):
    """RGB in 0…255 → the network's input, padded right and bottom with 0 to a multiple of 32."""

    mean: Tensor
    std: Tensor

    def __init__(self, settings: BackboneSettings, network: Any) -> None:
        super().__init__()
        self.statistics = settings.normalisation or (network.pretrained_cfg["mean"], network.pretrained_cfg["std"])
        for name, values in zip(("mean", "std"), self.statistics):
            levels = values if settings.input_channels == 3 else [sum(values) / 3] * settings.input_channels
            self.register_buffer(name, 255 * torch.tensor(levels).view(-1, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        height, width = images.shape[2:]
        padding = 0, padded(width) - width, 0, padded(height) - height
        return F.pad((images - self.mean) / self.std, padding).contiguous(memory_format=torch.channels_last)
