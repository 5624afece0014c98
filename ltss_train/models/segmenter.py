"""Segmenter (Strudel et al., 2021): patches are compared with learned class tokens, after two blocks together."""

import torch
import torch.nn.functional as F
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from ltss_train.models.heads import COSINE_SCALE
from ltss_train.models.hints import Hints
from ltss_train.models.outputs import PixelOutput
from ltss_train.models.vit import Vit
from ltss_train.settings import Settings


def normal_start(module: nn.Module) -> nn.Module:
    for layer in module.modules():
        if isinstance(layer, nn.Linear):
            nn.init.trunc_normal_(layer.weight, std=0.02)
            nn.init.zeros_(layer.bias)
    return module


def head_block(width: int, dropout: float) -> nn.Module:
    return normal_start(Block(width, max(1, width // 64), qkv_bias=True, proj_drop=dropout, attn_drop=dropout))


class Segmenter(nn.Module):
    def __init__(self, settings: Settings, classes: int, compared: int | None = None) -> None:
        super().__init__()
        self.backbone = Vit(settings)
        width = self.backbone.width
        self.entry = normal_start(nn.Linear(width, width))
        self.class_tokens = nn.Parameter(nn.init.trunc_normal_(torch.empty(classes, width), std=0.02))
        self.blocks = nn.Sequential(*(head_block(width, settings.dropout) for _ in range(settings.decoder_layers)))
        self.norm = nn.LayerNorm(width)
        self.patch_projection = nn.Parameter(torch.randn(width, width) / width**0.5)
        self.token_projection = nn.Parameter(torch.randn(width, width) / width**0.5)
        # A margin is meant for cosines, which a norm would rescale pixel by pixel. Of two values a norm leaves a sign.
        compared = compared or classes
        self.class_norm = nn.LayerNorm(compared) if settings.head != "cosine" and compared > 2 else None

    def forward(self, images: Tensor, hints: Hints | None = None) -> PixelOutput:
        patches, grid = self.backbone(images)
        logits = self.compare(self.entry(patches), self.class_tokens.expand(len(images), -1, -1))
        return PixelOutput(logits.unflatten(1, grid))

    def compare(self, patches: Tensor, class_tokens: Tensor) -> Tensor:
        """(B, h·w, D) and (B, K, D) → (B, h·w, K)"""
        tokens = self.norm(self.blocks(torch.cat([patches, class_tokens], dim=1)))
        patches, class_tokens = tokens.split([patches.shape[1], class_tokens.shape[1]], dim=1)
        patches = F.normalize(patches @ self.patch_projection, dim=2)
        cosines = (patches @ F.normalize(class_tokens @ self.token_projection, dim=2).transpose(1, 2)).float()
        return COSINE_SCALE * cosines if self.class_norm is None else self.class_norm(cosines)
