"""Segmenter (Strudel et al., 2021): patches are compared with learned class tokens, after two blocks together."""

from typing import ClassVar

import torch
import torch.nn.functional as F
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from ltss_data.labels.classes import ClassTable
from ltss_train.losses.outputs import PixelOutput
from ltss_train.models.families import SGD
from ltss_train.models.heads import COSINE_SCALE
from ltss_train.models.spec import PixelSpec, Presets
from ltss_train.models.vit import DINO_SMALL, Vit
from ltss_train.settings import Count, Share, architecture


def normal_start(module: nn.Module) -> nn.Module:
    for layer in module.modules():
        if isinstance(layer, nn.Linear):
            nn.init.trunc_normal_(layer.weight, std=0.02)
            nn.init.zeros_(layer.bias)
    return module


def head_block(width: int, dropout: float) -> nn.Module:
    return normal_start(Block(width, max(1, width // 64), qkv_bias=True, proj_drop=dropout, attn_drop=dropout))


class SegmenterSpec(PixelSpec):
    needs_vit = True
    has_linear_classifier = False  # its class tokens pass through the decoder
    presets: ClassVar[Presets] = {
        "standard": {
            **SGD,
            "backbone": "vit_base_patch16_384.augreg_in21k_ft_in1k",
            "drop_path": 0.1,
            "lr": 1e-3,
            "final_lr_factor": 0.01,
            "weight_decay": 0,
            "batch_size": 8,
            "epochs": 64,
            "category_limit": 0.75,
            "tiled": True,
        },
        "small": {"backbone": DINO_SMALL, "points": 8192, "dropout": 0, "steps": 1500},
    }

    decoder_layers: Count = architecture(2)  # the number of decoder layers
    dropout: Share = 0.1  # the rate of dropout in the head

    def build(self, classes: ClassTable) -> nn.Module:
        return Segmenter(self, classes)


class Segmenter(nn.Module):
    def __init__(self, settings: SegmenterSpec, classes: ClassTable, compared: int | None = None) -> None:
        super().__init__()
        self.backbone = Vit(settings)
        width = self.backbone.width
        self.entry = normal_start(nn.Linear(width, width))
        self.class_tokens = nn.Parameter(nn.init.trunc_normal_(torch.empty(len(classes), width), std=0.02))
        self.blocks = nn.Sequential(*(head_block(width, settings.dropout) for _ in range(settings.decoder_layers)))
        self.norm = nn.LayerNorm(width)
        self.patch_projection = nn.Parameter(torch.randn(width, width) / width**0.5)
        self.token_projection = nn.Parameter(torch.randn(width, width) / width**0.5)
        # A margin is meant for cosines, which a norm would rescale pixel by pixel. Of two values a norm leaves a sign.
        compared = compared or len(classes)
        self.class_norm = nn.LayerNorm(compared) if settings.head != "cosine" and compared > 2 else None

    def forward(self, images: Tensor) -> PixelOutput:
        patches, grid = self.backbone(images)
        logits = self.compare(self.entry(patches), self.class_tokens.expand(len(images), -1, -1))
        return PixelOutput(logits.unflatten(1, grid))

    def compare(self, patches: Tensor, class_tokens: Tensor) -> Tensor:
        """(B, h·w, D) and (B, K, D) → (B, h·w, K)"""
        tokens = self.norm(self.blocks(torch.cat([patches, class_tokens], dim=1)))
        patches, class_tokens = tokens.split([patches.shape[1], class_tokens.shape[1]], dim=1)
        patches = F.normalize(patches @ self.patch_projection, dim=2)
        class_tokens = F.normalize(class_tokens @ self.token_projection, dim=2)
        cosines = (patches @ class_tokens.transpose(1, 2)).float()
        return COSINE_SCALE * cosines if self.class_norm is None else self.class_norm(cosines)
