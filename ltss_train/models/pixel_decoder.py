"""Mask2Former's pixel decoder: a deformable encoder over three levels, and one FPN step to stride 4."""

import math

import torch
from torch import Tensor, nn

from ltss_train.models.families import DeformableSpec
from ltss_train.models.layers import (
    FeedForward,
    GroupNorm,
    LayerNorm,
    caffe_conv,
    constant,
    conv_block,
    sine_positions,
    xavier,
)
from ltss_train.ops.deformable import Shapes, deformable_attention
from ltss_train.ops.maps import map_of, resize, tokens_of

LEVELS, POINTS = 3, 4


class DeformableAttention(nn.Module):
    """Post-norm: LN(x + attention(x + positions, memory))."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.offsets = nn.Linear(width, heads * LEVELS * POINTS * 2)
        self.weights = nn.Linear(width, heads * LEVELS * POINTS)
        self.value, self.output = xavier(nn.Linear(width, width)), xavier(nn.Linear(width, width))
        self.norm = LayerNorm(width)
        # Each head starts by looking along its own direction, 1 to 4 pixels away.
        angles = torch.arange(heads) * (2 * math.pi / heads)
        directions = torch.stack([angles.cos(), angles.sin()], dim=1)
        directions /= directions.abs().amax(1, keepdim=True)
        rays = directions.view(heads, 1, 1, 2) * torch.arange(1, POINTS + 1).view(POINTS, 1)
        with torch.no_grad():
            for parameter in (self.offsets.weight, self.weights.weight, self.weights.bias):
                parameter.zero_()
            self.offsets.bias.copy_(rays.expand(-1, LEVELS, -1, -1).flatten())

    def forward(
        self, tokens: Tensor, positions: Tensor, memory: Tensor, shapes: Shapes, centres: Tensor, units: Tensor
    ) -> Tensor:
        """A sample lies at centres + offset·units; both broadcast to (B, Q, heads·LEVELS·POINTS·2)."""
        queries = tokens + positions
        layout = (self.heads, LEVELS, POINTS)
        locations = torch.addcmul(centres, self.offsets(queries), units).unflatten(2, (*layout, 2))
        weights = _softmax_by_head(self.weights(queries), self.heads).view(*queries.shape[:2], *layout)
        values = self.value(memory).unflatten(2, (self.heads, -1))
        return self.norm(tokens + self.output(deformable_attention(values, shapes, locations, weights)))


def _softmax_by_head(logits: Tensor, heads: int) -> Tensor:
    if not logits.is_cpu:
        return logits.unflatten(2, (heads, -1)).float().softmax(3)
    # A last axis of 12 is too short for a CPU to vectorise.
    turned = logits.flatten(0, 1).T.contiguous().unflatten(0, (heads, -1))
    return turned.softmax(1, dtype=torch.float32).flatten(0, 1).T.contiguous()


class EncoderLayer(nn.Module):
    def __init__(self, settings: DeformableSpec) -> None:
        super().__init__()
        self.attention = DeformableAttention(settings.width, settings.heads)
        self.feed_forward = FeedForward(settings.width, settings.encoder_ffn, norm=LayerNorm)

    def forward(self, tokens: Tensor, positions: Tensor, shapes: Shapes, centres: Tensor, units: Tensor) -> Tensor:
        return self.feed_forward(self.attention(tokens, positions, tokens, shapes, centres, units))


class PixelDecoder(nn.Module):
    def __init__(self, channels: list[int], settings: DeformableSpec) -> None:
        super().__init__()
        width = settings.width
        self.heads = settings.heads
        self.projections = nn.ModuleList(
            nn.Sequential(xavier(nn.Conv2d(inputs, width, 1)), GroupNorm(32, width)) for inputs in channels[:0:-1]
        )
        self.level_vectors = nn.Parameter(torch.randn(LEVELS, width))
        self.layers = nn.ModuleList(EncoderLayer(settings) for _ in range(settings.encoder_layers))
        self.lateral = nn.Sequential(caffe_conv(channels[0], width, 1, bias=False), GroupNorm(32, width))
        self.smooth = conv_block(width, width, 3, groups=32)
        self.mask_projection = caffe_conv(width, width, 1)

    def forward(self, pyramid: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """The mask features at stride 4, and the maps at strides 32, 16 and 8."""
        maps = [project(level) for project, level in zip(self.projections, pyramid[:0:-1])]
        shapes = tuple((level.shape[2], level.shape[3]) for level in maps)
        tokens = torch.cat([tokens_of(level) for level in maps], dim=1)
        codes = (sine_positions(*shape, tokens.shape[2], tokens.device) for shape in shapes)
        positions = torch.cat([code + vector for code, vector in zip(codes, self.level_vectors)]).to(tokens.dtype)
        centres, units = _sampling_frame(shapes, self.heads, tokens.device)
        for layer in self.layers:
            tokens = layer(tokens, positions, shapes, centres, units)
        levels = tokens.split([height * width for height, width in shapes], dim=1)
        maps = [map_of(level.contiguous(), shape) for level, shape in zip(levels, shapes)]
        finest = self.lateral(pyramid[0]) + resize(maps[-1], pyramid[0].shape[2:])
        return self.mask_projection(self.smooth(finest)), maps


@constant
def _sampling_frame(shapes: Shapes, heads: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Each token's own centre, and one pixel of the sampled level, as x and y for every sample."""
    grids = []
    for shape in shapes:
        rows, columns = ((torch.arange(side, device=device) + 0.5) / side for side in shape)
        grids.append(torch.cartesian_prod(rows, columns).flip(1))
    units = torch.stack([2 * grid[0] for grid in grids])  # the first centre lies half a pixel in
    return torch.cat(grids).repeat(1, heads * LEVELS * POINTS), units.repeat(heads, POINTS).flatten()
