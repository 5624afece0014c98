"""A light head on a frozen ViT. Nothing in the ViT learns, so a CPU need run it only once on each image."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ltss_train.models.heads import pixel_head
from ltss_train.models.hints import Hints
from ltss_train.models.layers import map_of, resize, tokens_of, unfold_cells
from ltss_train.models.outputs import PixelOutput
from ltss_train.models.vit import VitTaps
from ltss_train.settings import Settings


class Affinity(nn.Module):
    """Each token hears from those that look like it, so that the parts of one thing agree on its class."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.look, self.message = nn.Linear(width, width // 4), nn.Linear(width, width)
        self.log_sharpness = nn.Parameter(torch.tensor(2.5))

    def forward(self, tokens: Tensor) -> Tensor:
        looks = F.normalize(self.look(F.gelu(tokens)), dim=2)
        return tokens + self.message(((looks * self.log_sharpness.exp()) @ looks.mT).softmax(2) @ tokens)


class Probe(nn.Module):
    def __init__(self, settings: Settings, classes: int) -> None:
        super().__init__()
        width, fine = settings.width, max(16, settings.width // 8)
        self.backbone = VitTaps(settings)
        self.entry, self.affinity = nn.Linear(2 * self.backbone.width, width), Affinity(width)
        self.neighbours = nn.Sequential(
            nn.Conv2d(width, width, 5, padding=2, groups=width), nn.GELU(), nn.Conv2d(width, width, 1)
        )
        self.norm, self.dropout = nn.LayerNorm(width), nn.Dropout2d(settings.dropout)
        self.coarse, self.quarters = nn.Conv2d(width, 2 * fine, 1), nn.Linear(width, 16 * fine)
        self.detail = nn.Sequential(nn.Conv2d(3, fine, 6, 4, 1), nn.ReLU(inplace=True), nn.Conv2d(fine, fine, 1))
        self.gate = nn.Conv2d(width, fine, 1)
        self.refine = nn.Sequential(
            nn.ReLU(inplace=True),
            nn.Conv2d(fine, fine, 3, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(fine, 2 * fine, 1),
        )
        self.class_head = pixel_head(settings.head, 2 * fine, classes, 0.1)

    def forward(self, images: Tensor, hints: Hints | None = None) -> PixelOutput:
        taps, grid = self.backbone(images)
        tokens = self.affinity(self.entry(taps))
        tokens = tokens + tokens_of(self.neighbours(map_of(tokens, grid)))
        cells = self.dropout(map_of(F.gelu(self.norm(tokens)), grid))
        # A token cannot place an edge within its patch, so it picks from the image's own detail, at stride 4.
        detail = self.detail(self.backbone.normalise(images))
        gate = resize(1 + self.gate(cells), detail.shape[2:])
        fine = unfold_cells(self.quarters(cells.movedim(1, 3)), 4) + gate * detail
        features = resize(self.coarse(cells), fine.shape[2:]) + self.refine(fine)
        return PixelOutput(self.class_head(features.movedim(1, 3)))
