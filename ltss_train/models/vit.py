"""timm's plain vision transformers as backbones."""

from collections.abc import Callable
from functools import partial

import timm
import torch
import torch.nn.functional as F
from timm.layers import Attention
from torch import Tensor, nn

from ltss_data.support.errors import InputError
from ltss_train.models.feature_cache import Frozen
from ltss_train.models.layers import WideLinear, conv_block
from ltss_train.models.networks import Normalise, create_network, padded, try_other_size
from ltss_train.ops.maps import map_of, unfold_cells
from ltss_train.settings import Settings

PATCH = 16  # weights of another patch size, such as DINOv2's 14, are resampled to it
ALL_BLOCKS = 100  # more than any ViT has
DINO_SMALL = "vit_small_patch14_reg4_dinov2.lvd142m"
DINO_BASE = "vit_base_patch14_reg4_dinov2.lvd142m"


def is_vit(name: str) -> bool:
    return timm.models.is_model_in_modules(name, ["vision_transformer", "deit"])


def patch_grid(images: Tensor) -> tuple[int, int]:
    rows, columns = (padded(side) // PATCH for side in images.shape[2:])
    return rows, columns


class AdaptiveAttention(Attention):
    """In bf16, the CPU's fused kernel takes twice as long as three plain operations."""

    @property  # type: ignore[misc]
    def fused_attn(self) -> bool:
        return not (torch.is_autocast_enabled("cpu") and self.qkv.weight.is_cpu)


class Vit(nn.Module):
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        needs = f"{settings.model} needs a plain ViT, such as vit_small_patch14_reg4_dinov2.lvd142m."
        if timm.is_model(settings.backbone) and not is_vit(settings.backbone):
            raise InputError(needs)
        network = create_network(
            settings.backbone,
            settings.backbone_weights,
            needs,
            in_chans=settings.input_channels,
            patch_size=PATCH,
            img_size=settings.crop,
            dynamic_img_size=True,
            num_classes=0,
            drop_path_rate=settings.drop_path,
        )
        if isinstance(network.norm, nn.Identity):  # a ViT that pools first has its final norm after that
            network.norm, network.fc_norm = network.fc_norm, network.norm
        network.attn_pool = None
        self.network = network
        self.normalise = Normalise(settings, network)
        self.width = network.embed_dim
        self.prefix = network.num_prefix_tokens
        self.frozen_blocks = settings.frozen_blocks
        # Stochastic depth would make the frozen blocks' output differ from one time to the next.
        self.is_repeatable = bool(settings.frozen_blocks) and not settings.drop_path
        self.name = settings.backbone
        for module in network.modules():
            if type(module) is Attention:
                module.__class__ = AdaptiveAttention
            elif type(module) is nn.Linear:
                module.__class__ = WideLinear
        for parameter, above in self.blocks_above().items():
            parameter.requires_grad_(len(network.blocks) - above > settings.frozen_blocks)
        if self.normalise.mean.is_meta:  # a plan, which has shapes alone, so a trial is free
            try_other_size(partial(self.first_blocks, count=1), settings, needs)

    def blocks_above(self) -> dict[nn.Parameter, int]:
        """For each parameter. The embeddings count as part of the first block, and the final norm of the last."""
        above = dict.fromkeys(self.parameters(), len(self.network.blocks) - 1)
        above |= dict.fromkeys(self.network.norm.parameters(), 0)
        for index, block in enumerate(reversed(self.network.blocks)):
            above |= dict.fromkeys(block.parameters(), index)
        return above

    def tokens(self, images: Tensor, blocks: int) -> tuple[Tensor, tuple[int, int]]:
        """Those after so many blocks (B, prefix + h·w, D), and the patch grid (h, w)."""
        frozen = min(blocks, self.frozen_blocks)
        tokens = self.cached(partial(self.first_blocks, count=frozen), f"{frozen} blocks", images)
        return self.network.blocks[frozen:blocks](tokens), patch_grid(images)

    def first_blocks(self, images: Tensor, count: int) -> Tensor:
        patches = self.network.patch_embed(self.normalise(images))
        return self.network.blocks[:count](self.network.norm_pre(self.network._pos_embed(patches)))

    def cached(self, function: Callable[[Tensor], Tensor], recipe: str, images: Tensor) -> Tensor:
        return Frozen(function, self, f"{self.name} {recipe}")(images) if self.is_repeatable else function(images)

    def forward(self, images: Tensor) -> tuple[Tensor, tuple[int, int]]:
        """The final patch tokens (B, h·w, D), and their grid."""
        tokens, grid = self.tokens(images, len(self.network.blocks))
        return self.network.norm(tokens)[:, self.prefix :], grid


class VitTaps(Vit):
    """The patch tokens after the last block and two blocks before, each standardised: (B, h·w, 2·D)"""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.network.norm = nn.Identity()
        self.is_frozen = self.frozen_blocks >= len(self.network.blocks)

    def taps(self, images: Tensor) -> Tensor:
        count = len(self.network.blocks) - 2
        earlier = self.first_blocks(images, count) if self.is_frozen else self.tokens(images, count)[0]
        both = torch.stack([earlier, self.network.blocks[-2:](earlier)], dim=2)[:, self.prefix :]
        taps = F.layer_norm(both, [self.width]).flatten(2)
        return taps.bfloat16() if self.is_frozen else taps  # so that twice as many fit the cache

    def forward(self, images: Tensor) -> tuple[Tensor, tuple[int, int]]:
        taps = self.cached(self.taps, "taps", images) if self.is_frozen else self.taps(images)
        if not torch.is_autocast_enabled("cpu"):
            taps = taps.float()
        return taps, patch_grid(images)


class VitPyramid(nn.Module):
    """Maps at strides 4 to 32 from a ViT's last tokens. The finest also gets detail straight from the image."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.vit = Vit(settings)
        width = self.vit.width
        self.channels = [width // 4, width // 2, width, width]
        self.quarters, self.halves = nn.Linear(width, 4 * width), nn.Linear(width, 2 * width)
        self.detail = nn.Sequential(
            conv_block(settings.input_channels, 32, 3, groups=8, stride=2),
            conv_block(32, width // 4, 3, groups=4, stride=2),
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        tokens, grid = self.vit(images)
        cells = tokens.unflatten(1, grid)
        patch_map = map_of(tokens.contiguous(), grid)
        finest = unfold_cells(self.quarters(cells), 4) + self.detail(self.vit.normalise(images))
        return [finest, unfold_cells(self.halves(cells), 2), patch_map, F.avg_pool2d(patch_map, 2)]
