"""timm networks as feature pyramids."""

from pathlib import Path
from typing import Any

import timm
import torch
import torch.nn.functional as F
from timm.models.swin_transformer import SwinTransformerBlock
from torch import Tensor, nn

from ltss_data.errors import InputError, unknown
from ltss_train.models.frozen_norm import freeze_batch_norm
from ltss_train.settings import Settings

STRIDES = [4, 8, 16, 32]


def create_network(name: str, weights: str, **arguments: Any) -> Any:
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
        cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"
        if weights == "none":
            raise InputError(f"Backbone {name} cannot be built for this model ({cause}). Choose another.") from error
        source = (
            f"The pretrained weights of {name} could not be fetched"
            if weights == "pretrained"
            else f"{weights} does not fit {name}"
        )
        raise InputError(
            f"{source} ({cause}).\nPass --backbone-weights FILE with the model.safetensors of "
            f"huggingface.co/timm/{name}, "
            "or --backbone-weights none to start from random weights."
        ) from error


class Normalise(nn.Module):
    """RGB in 0…255 → the network's input, padded right and bottom with 0 to a multiple of `multiple`."""

    mean: Tensor
    std: Tensor

    def __init__(self, config: dict[str, Any], multiple: int) -> None:
        super().__init__()
        self.multiple = multiple
        for name in ("mean", "std"):
            self.register_buffer(name, 255 * torch.tensor(config[name]).view(3, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        padding = 0, -images.shape[3] % self.multiple, 0, -images.shape[2] % self.multiple
        return F.pad((images - self.mean) / self.std, padding).contiguous(memory_format=torch.channels_last)


class PaddedSwinBlock(SwinTransformerBlock):
    """Pads to whole windows before the shift, as Swin's own segmentation code does. timm pads after it."""

    def _attn(self, x: Tensor) -> Tensor:
        height, width = x.shape[1:3]
        padding = 0, 0, 0, -width % self.window_size[1], 0, -height % self.window_size[0]
        return super()._attn(F.pad(x, padding))[:, :height, :width]


class Pyramid(nn.Module):
    """Images (B, 3, H, W) → maps at strides 4, 8, 16 and 32."""

    def __init__(self, settings: Settings, **arguments: Any) -> None:
        super().__init__()
        self.is_swin = settings.backbone.startswith("swin_")
        if self.is_swin:
            arguments |= {"strict_img_size": False, "always_partition": True}
        if settings.drop_path:
            arguments["drop_path_rate"] = settings.drop_path
        arguments |= {"features_only": True, "out_indices": (-4, -3, -2, -1)}
        self.network = create_network(settings.backbone, settings.backbone_weights, **arguments)
        if self.network.feature_info.reduction()[:2] != STRIDES[:2]:
            raise InputError(
                f"{settings.model} needs a backbone with strides {STRIDES}, such as a ResNet, Swin or ConvNeXt."
            )
        self.channels: list[int] = self.network.feature_info.channels()
        self.normalise = Normalise(self.network.pretrained_cfg, STRIDES[-1])
        self.norms = nn.ModuleList(nn.LayerNorm(width) for width in self.channels if self.is_swin)
        for block in self.network.modules():
            if type(block) is SwinTransformerBlock:
                block.__class__ = PaddedSwinBlock
        if settings.frozen_norm:
            freeze_batch_norm(self.network)

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = self.network(self.normalise(images))
        return [norm(tokens).permute(0, 3, 1, 2) for norm, tokens in zip(self.norms, maps)] if self.is_swin else maps
