"""A model of your own. From this folder: ltss train DATASET --model toy_model:ToySpec --set channels=32"""

import torch.nn.functional as F
from torch import nn

from ltss_train import PixelOutput, PixelSpec, architecture
from ltss_train.models.heads import HEADS


class ToySpec(PixelSpec):
    channels: int = architecture(16)

    def build(self, classes):
        return Toy(self.channels, HEADS[self.head](self.channels, len(classes)))


class Toy(nn.Module):
    def __init__(self, channels, class_head):
        super().__init__()
        self.first = nn.Conv2d(3, channels, 4, stride=4)
        self.second = nn.Conv2d(channels, channels, 3, padding=1)
        self.class_head = class_head

    def forward(self, images):
        height, width = images.shape[2:]
        images = F.pad(images / 128 - 1, (0, -width % 32, 0, -height % 32))  # the output must cover this size
        features = self.second(self.first(images).relu()).relu()
        return PixelOutput(self.class_head(features.movedim(1, 3)))
