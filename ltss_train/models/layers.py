"""Parts that several models share."""

import math
from collections.abc import Callable
from functools import lru_cache, wraps
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ltss_train.precision import mkl_is_held_back


def constant[T](function: Callable[..., T]) -> Callable[..., T]:
    """For tensors that depend on shapes alone. They are remembered, unless a compiler is to fuse them."""
    remembered = lru_cache(maxsize=32)(torch.inference_mode(False)(function))  # training may use what scoring made

    @wraps(function)
    def choose(*arguments: object) -> T:
        return function(*arguments) if torch.compiler.is_compiling() else remembered(*arguments)

    return choose


@constant
def sine_positions(height: int, width: int, channels: int, device: torch.device) -> Tensor:
    """(H·W, channels): the code of the row, then that of the column."""
    rows, columns = (2 * math.pi * torch.arange(1, n + 1, device=device) / (n + 1e-6) for n in (height, width))
    return sine_code(torch.cartesian_prod(rows, columns), channels // 2)


def sine_code(angles: Tensor, channels: int) -> Tensor:
    """(..., K) → (..., K·channels), sine and cosine in turn."""
    phases = angles[..., None] / 10000 ** (torch.arange(0, channels, 2, device=angles.device) / channels)
    return torch.stack([phases.sin(), phases.cos()], dim=-1).flatten(-3)


class WideLinear(nn.Linear):
    """For a ViT's large products. Where MKL is held back they go to oneDNN, as 1×1 convolutions."""

    def forward(self, tokens: Tensor) -> Tensor:
        is_fp32 = tokens.is_cpu and tokens.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        if torch.compiler.is_compiling() or not (is_fp32 and mkl_is_held_back()):
            return super().forward(tokens)
        column = tokens.reshape(1, -1, 1, self.in_features).permute(0, 3, 1, 2)
        products = torch.mkldnn_convolution(column, self.weight[..., None, None], self.bias, [0, 0], [1, 1], [1, 1], 1)
        return products.permute(0, 2, 3, 1).reshape(*tokens.shape[:-1], self.out_features)


class LayerNorm(nn.LayerNorm):
    """Keeps its input's type on CUDA, as on a CPU. Autocast would give fp32, and double what the next layers read."""

    def forward(self, tokens: Tensor) -> Tensor:
        return _in_own_type(F.layer_norm, tokens, self.normalized_shape, self)


class GroupNorm(nn.GroupNorm):
    """Likewise."""

    def forward(self, features: Tensor) -> Tensor:
        return _in_own_type(F.group_norm, features, self.num_groups, self)


def _in_own_type(normalise: Callable[..., Tensor], inputs: Tensor, over: object, norm: LayerNorm | GroupNorm) -> Tensor:
    if not inputs.is_cuda:
        return normalise(inputs, over, norm.weight, norm.bias, norm.eps)
    with torch.autocast("cuda", enabled=False):  # the kernels still add up in fp32
        return normalise(inputs, over, norm.weight.to(inputs.dtype), norm.bias.to(inputs.dtype), norm.eps)


def xavier(layer: nn.Linear | nn.Conv2d, gain: float = 1, zero_bias: bool = True) -> nn.Module:
    nn.init.xavier_uniform_(layer.weight, gain)
    if zero_bias and layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer


def caffe_conv(
    inputs: int, outputs: int, kernel: int, bias: bool = True, dilation: int = 1, stride: int = 1
) -> nn.Conv2d:
    """Weights from U(±√(3 / fan_in)), and a zero bias."""
    layer = nn.Conv2d(inputs, outputs, kernel, stride, padding=dilation * (kernel // 2), dilation=dilation, bias=bias)
    nn.init.kaiming_uniform_(layer.weight, a=1)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer


def conv_block(
    inputs: int, outputs: int, kernel: int, dilation: int = 1, groups: int | None = None, stride: int = 1
) -> nn.Sequential:
    """Convolution, batch norm or a norm over `groups`, and ReLU."""
    norm = GroupNorm(groups, outputs) if groups else nn.BatchNorm2d(outputs)
    return nn.Sequential(caffe_conv(inputs, outputs, kernel, False, dilation, stride), norm, nn.ReLU(inplace=True))


def mlp(*widths: int, activation: type[nn.Module] = nn.ReLU) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), activation()]
    return nn.Sequential(*layers[:-1])


class FeedForward(nn.Module):
    """Post-norm: LN(x + FFN(x))."""

    def __init__(self, width: int, hidden: int, dropout: float = 0, norm: type[nn.LayerNorm] = nn.LayerNorm) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.expand = xavier(nn.Linear(width, hidden), zero_bias=False)
        self.reduce = xavier(nn.Linear(hidden, width), zero_bias=False)
        self.norm = norm(width)

    def forward(self, tokens: Tensor) -> Tensor:
        hidden = self.dropout(self.expand(tokens.flatten(0, 1)).relu_())
        return self.norm(tokens + self.dropout(self.reduce(hidden)).view_as(tokens))


def attend(query: Tensor, key: Tensor, value: Tensor, allowed: Tensor | None, dropout: float) -> Tensor:
    """With so few queries, the CPU's fused kernel takes longer to differentiate than three plain operations."""
    if not (query.is_cpu and query.requires_grad):
        return F.scaled_dot_product_attention(query, key, value, allowed, dropout)
    scores = (query * query.shape[3] ** -0.5) @ key.transpose(2, 3)
    if allowed is not None:
        scores += torch.where(allowed, 0, -torch.inf).to(scores.dtype)
    return F.dropout(scores.softmax(3), dropout) @ value


class Attention(nn.Module):
    """Post-norm: LN(x + attention(x + positions, keys, values))."""

    def __init__(self, width: int, heads: int, dropout: float = 0) -> None:
        super().__init__()
        self.heads, self.dropout = heads, dropout
        # The gain gives the three the bounds of one Xavier matrix of 3·width × width.
        self.query, self.key, self.value = (xavier(nn.Linear(width, width), gain=0.5**0.5) for _ in range(3))
        self.output = xavier(nn.Linear(width, width))
        self.norm = nn.LayerNorm(width)

    def forward(
        self, tokens: Tensor, positions: Tensor, keys: Tensor, values: Tensor, allowed: Tensor | None = None
    ) -> Tensor:
        """tokens (B, Q, D), keys and values (B, S, D), allowed (B or 1, Q, S)"""
        projected = self.query(tokens + positions), self.key(keys), self.value(values)
        query, key, value = (part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in projected)
        dropout = self.dropout if self.training else 0
        mixed = attend(query, key, value, None if allowed is None else allowed[:, None], dropout)
        return self.norm(tokens + F.dropout(self.output(mixed.transpose(1, 2).flatten(2)), dropout))

    def among(self, tokens: Tensor, positions: Tensor, allowed: Tensor | None = None) -> Tensor:
        """Self-attention."""
        return self(tokens, positions, tokens + positions, tokens, allowed)
