"""timm networks as feature pyramids."""

from typing import Any

import torch.nn.functional as F
from timm.models.resnet import BasicBlock, Bottleneck
from timm.models.swin_transformer import SwinTransformerBlock
from torch import Tensor, nn

from ltss_data.support.errors import InputError
from ltss_train.models.frozen_norm import freeze_batch_norm
from ltss_train.models.networks import Normalise, create_network, padded, try_other_size
from ltss_train.models.vit import VitPyramid, is_vit
from ltss_train.settings import Settings

STRIDES = [4, 8, 16, 32]


class PaddedSwinBlock(SwinTransformerBlock):
    """Pads to whole windows before the shift, as Swin's own segmentation code does. timm pads after it."""

    def _attn(self, x: Tensor) -> Tensor:
        height, width = x.shape[1:3]
        padding = 0, 0, 0, padded(width, self.window_size[1]) - width, 0, padded(height, self.window_size[0]) - height
        return super()._attn(F.pad(x, padding))[:, :height, :width]


def _timm_arguments(settings: Settings, output_stride: int) -> dict[str, Any]:
    arguments: dict[str, Any] = {"features_only": True, "out_indices": (-4, -3, -2, -1)}
    arguments["in_chans"] = settings.input_channels  # timm spreads the first layer's weights over them
    if output_stride < STRIDES[-1]:
        arguments["output_stride"] = output_stride
    if settings.backbone.startswith(("swin_", "swinv2_")):
        arguments |= {"strict_img_size": False, "always_partition": True}
    if settings.drop_path:
        arguments["drop_path_rate"] = settings.drop_path
    return arguments


class Pyramid(nn.Module):
    """Images (B, 3, H, W) → maps at strides 4, 8, 16 and 32. Dilation keeps them within `output_stride`."""

    def __init__(self, settings: Settings, output_stride: int = 32) -> None:
        super().__init__()
        strides = [min(stride, output_stride) for stride in STRIDES]
        examples = "a ResNet, Swin or ConvNeXt, or a plain ViT" if strides == STRIDES else "a ResNet or ConvNeXt"
        needs = f"{settings.model} needs a backbone with strides {strides}, such as {examples}."
        arguments = _timm_arguments(settings, output_stride)
        self.network = create_network(settings.backbone, settings.backbone_weights, needs, **arguments)
        if self.network.feature_info.reduction() != strides:
            raise InputError(needs)
        self.channels: list[int] = self.network.feature_info.channels()
        self.normalise = Normalise(settings, self.network)
        self.is_channels_last = getattr(self.network, "output_fmt", None) == "NHWC"
        self.norms = nn.ModuleList()
        if settings.backbone.startswith("swin_"):  # its own segmentation code normalises each stage
            self.norms.extend(nn.LayerNorm(width) for width in self.channels)
        for block in self.network.modules():
            if type(block) is SwinTransformerBlock:
                block.__class__ = PaddedSwinBlock
        if settings.frozen_norm:
            freeze_batch_norm(self.network)
        if self.normalise.mean.is_meta:  # a plan, which has shapes alone, so a trial is free
            maps = try_other_size(self.eval(), settings, needs)
            if [features.shape[:-2] for features in maps] != [(1, channels) for channels in self.channels]:
                raise InputError(f"{settings.backbone} does not give the feature maps that it declares.\n{needs}")

    def dilate_evenly(self) -> None:
        """timm leaves a ResNet stage's first block at the previous stage's dilation, and detectron2 does not."""
        for stage in self.network.children():
            if isinstance(stage, nn.Sequential) and isinstance(stage[-1], BasicBlock | Bottleneck):
                for layer in stage.modules():
                    if isinstance(layer, nn.Conv2d) and layer.kernel_size == (3, 3):
                        layer.dilation = layer.padding = stage[-1].conv2.dilation

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = self.network(self.normalise(images))
        if self.norms:
            maps = [norm(tokens) for norm, tokens in zip(self.norms, maps)]
        return [tokens.permute(0, 3, 1, 2) for tokens in maps] if self.is_channels_last else maps


def pyramid_backbone(settings: Settings) -> Pyramid | VitPyramid:
    return VitPyramid(settings) if is_vit(settings.backbone) else Pyramid(settings)
