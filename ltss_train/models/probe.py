"""A light head on a frozen ViT. Nothing in the ViT learns, so a CPU need run it only once on each image."""

import math
from collections.abc import Collection
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ltss_data.labels.classes import ClassTable
from ltss_data.stats.counts import ClassCounts
from ltss_train.losses.outputs import PixelOutput
from ltss_train.models.heads import pixel_head
from ltss_train.models.spec import PixelSpec, Presets
from ltss_train.models.vit import ALL_BLOCKS, DINO_BASE, DINO_SMALL, VitTaps
from ltss_train.ops.maps import map_of, resize, tokens_of, unfold_cells
from ltss_train.processes import is_gpu
from ltss_train.settings import NonNegative, Share, Whole, Width, architecture

PASSES = 10  # over the images, under `best`
MOST_ENLARGEMENT = 4  # of small pictures: a token is then 4 of their pixels across, and the head's output 1


class ProbeSpec(PixelSpec):
    needs_vit = True
    best_methods = "tail,names"
    on_small_vit: ClassVar[dict[str, Any]] = {}
    presets: ClassVar[Presets] = {
        "standard": {"backbone": DINO_BASE, "lr": 4e-3, "weight_decay": 0.1, "warmup_steps": 50, "epochs": 40},
        "small": {"backbone": DINO_SMALL, "lr": 4e-3, "weight_decay": 0.1, "backbone_lr_factor": 0.015},
        "tiny": {"width": 64},
        "best": {
            "backbone": DINO_BASE,
            "size": 448,
            "flip": False,  # it would double the features to make, and has shown no gain
            "steps": 1500,
            "points": 2048,
            "weight_decay": 0.5,  # this and the dropout stand in for augmentation
            "dropout": 0.25,
        },
    }

    width: Width = architecture(256)  # the channels of the head or decoder
    dropout: Share = 0.1  # the rate of dropout in the head
    point_balance: Share = 0.4
    pixel_dice_weight: NonNegative = 1.0
    frozen_blocks: Whole = ALL_BLOCKS
    backbone_lr_factor: NonNegative = 0.015  # for blocks that a user thaws
    layer_decay: Share = 0.85

    def build(self, classes: ClassTable) -> nn.Module:
        return Probe(self, classes)

    def fitted(self, counts: ClassCounts, chosen: Collection[str]) -> dict[str, Any]:
        if self.preset != "best":
            return {}
        changes, crops = {}, len(counts) * (2 if self.flip else 1)
        if "epochs" not in chosen:
            changes["steps"] = max(self.steps, PASSES * crops // self.batch_size)
        if counts.sizes is not None:
            enlarged = MOST_ENLARGEMENT * np.median(counts.sizes.min(axis=1))
            changes["size"] = min(self.size, 32 * math.ceil(enlarged / 32))
        return changes

    def cautions(self, has_pastes: bool) -> list[str]:
        if self.preset != "best" or is_gpu(self.device) or (self.cache_gib and not has_pastes):
            return []
        return ["With these settings nothing can be cached, so the ViT runs in every step, for hours on a CPU."]


class Affinity(nn.Module):
    """Each token hears from those that look like it, so that the parts of one thing agree on its class."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.look = nn.Linear(width, width // 4)
        self.message = nn.Linear(width, width)
        self.log_sharpness = nn.Parameter(torch.tensor(2.5))

    def forward(self, tokens: Tensor) -> Tensor:
        looks = F.normalize(self.look(F.gelu(tokens)), dim=2)
        attention = ((looks * self.log_sharpness.exp()) @ looks.mT).softmax(2)
        return tokens + self.message(attention @ tokens)


class Probe(nn.Module):
    def __init__(self, settings: ProbeSpec, classes: ClassTable) -> None:
        super().__init__()
        width = settings.width
        fine = max(16, width // 8)
        self.backbone = VitTaps(settings)
        self.entry = nn.Linear(2 * self.backbone.width, width)
        self.affinity = Affinity(width)
        self.neighbours = nn.Sequential(
            nn.Conv2d(width, width, 5, padding=2, groups=width), nn.GELU(), nn.Conv2d(width, width, 1)
        )
        self.norm = nn.LayerNorm(width)
        self.dropout = nn.Dropout2d(settings.dropout)
        self.coarse = nn.Conv2d(width, 2 * fine, 1)
        self.quarters = nn.Linear(width, 16 * fine)
        self.detail = nn.Sequential(
            nn.Conv2d(settings.input_channels, fine, 6, 4, 1), nn.ReLU(inplace=True), nn.Conv2d(fine, fine, 1)
        )
        self.gate = nn.Conv2d(width, fine, 1)
        self.refine = nn.Sequential(
            nn.ReLU(inplace=True),
            nn.Conv2d(fine, fine, 3, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(fine, 2 * fine, 1),
        )
        self.class_head = pixel_head(settings.head, 2 * fine, len(classes), 0.1)

    def forward(self, images: Tensor) -> PixelOutput:
        taps, grid = self.backbone(images)
        tokens = self.affinity(self.entry(taps))
        tokens = tokens + tokens_of(self.neighbours(map_of(tokens, grid)))
        cells = self.dropout(map_of(F.gelu(self.norm(tokens)), grid))
        # A token cannot place an edge within its patch, so it picks from the image's own detail, at stride 4.
        detail = self.detail(self.backbone.normalise(images))
        gate = resize(1 + self.gate(cells), detail.shape[2:])
        fine = unfold_cells(self.quarters(cells.movedim(1, 3)), 4) + gate * detail
        features = resize(self.coarse(cells), fine.shape[2:]) + self.refine(fine)
        looks = taps[..., self.backbone.width :].unflatten(1, grid)
        return PixelOutput(self.class_head(features.movedim(1, 3)), looks=looks)
