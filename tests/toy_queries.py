"""A user's own model with queries, and a method that works in the loader."""

import torch
import torch.nn.functional as F
from torch import nn

from ltss_train import Method, QueryOutput, QuerySpec


class ToyQuerySpec(QuerySpec):
    def build(self, classes):
        return ToyQueries(self.queries, len(classes))


class ToyQueries(nn.Module):
    def __init__(self, queries, classes, channels=16):
        super().__init__()
        self.pixels = nn.Conv2d(3, channels, 4, stride=4)
        self.queries = nn.Parameter(torch.randn(queries, channels))
        self.class_head = nn.Linear(channels, classes + 1)

    def forward(self, images):
        height, width = images.shape[2:]
        features = self.pixels(F.pad(images / 128 - 1, (0, -width % 32, 0, -height % 32)))
        queries = self.queries.expand(1, len(images), -1, -1)
        return QueryOutput(self.class_head(queries), queries, features)


class Blackout(Method):
    def apply(self, stages):
        stages.pastes.append(BlackCorner())


class BlackCorner:
    def __call__(self, crop, load, rng):
        crop.image[:16, :16] = 0

    def chances(self):
        return 0
