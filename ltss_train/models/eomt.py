"""EoMT (Kerssies et al., 2025): no decoder. The queries join a ViT's tokens for its last blocks."""

from typing import ClassVar, Literal

import torch
import torch.nn.functional as F
from timm.layers import LayerNorm2d
from torch import Tensor, nn

from ltss_data.labels.classes import ClassTable
from ltss_data.support.errors import InputError
from ltss_train.losses.outputs import QueryOutput
from ltss_train.models.heads import HEADS
from ltss_train.models.hints import Hints
from ltss_train.models.layers import mlp
from ltss_train.models.spec import Presets, QuerySpec
from ltss_train.models.vit import DINO_SMALL, Vit
from ltss_train.ops.maps import map_of, resize, unfold_cells


class EomtSpec(QuerySpec):
    needs_vit = True
    presets: ClassVar[Presets] = {
        "standard": {
            "backbone": "vit_large_patch14_reg4_dinov2.lvd142m",
            "decoder_layers": 4,  # the blocks that the queries join
            "backbone_lr_factor": 1,
            "layer_decay": 0.8,
            "decay_everything": True,
            "warmup_steps": 500,
            "backbone_warmup_steps": 1000,
            "epochs": 31,
            "redraw_empty": True,
            "tiled": True,
        },
        "small": {"backbone": DINO_SMALL, "steps": 1500},
    }

    mask_normaliser: Literal["targets", "matches"] = "matches"

    def build(self, classes: ClassTable) -> nn.Module:
        return Eomt(self, classes)

    def guidance(self, hints: Hints) -> dict[str, Tensor]:
        shares = (masked_share(block, self.decoder_layers, hints.progress) for block in range(self.decoder_layers))
        freed = [hints.noise.per_image(self.queries, 1) >= share for share in shares if share]
        if not freed:
            return {"freed": torch.empty(0, dtype=torch.bool, device=hints.noise.device)}
        return {"freed": torch.stack(freed)}


class Doubling(nn.ConvTranspose2d):
    """Its kernels do not overlap, so it is one matrix product."""

    def __init__(self, width: int) -> None:
        super().__init__(width, width, 2, stride=2)

    def forward(self, features: Tensor) -> Tensor:  # type: ignore[override]
        assert self.bias is not None
        cells = F.linear(features.movedim(1, 3), self.weight.movedim(1, 3).flatten(1).T, self.bias.repeat(4))
        return unfold_cells(cells, 2)


def doubling_block(width: int) -> nn.Sequential:
    return nn.Sequential(
        Doubling(width),
        nn.GELU(),
        nn.Conv2d(width, width, 3, padding=1, groups=width, bias=False),
        LayerNorm2d(width),
    )


def masked_share(block: int, blocks: int, progress: float) -> float:
    """Of the queries in block 0, 1, … The run has blocks + 2 phases, and block k loses its masks in phase k + 1."""
    through_phase = min(1, max(0, progress * (blocks + 2) - block - 1))
    return (1 - through_phase) ** 0.9


class Eomt(nn.Module):
    def __init__(self, settings: EomtSpec, classes: ClassTable) -> None:
        super().__init__()
        self.backbone = Vit(settings)
        self.joint_blocks = settings.decoder_layers
        width = self.backbone.width
        depth = len(self.backbone.network.blocks)
        if self.joint_blocks > depth:
            raise InputError(f"`decoder_layers` is too high: {settings.backbone} has {depth} blocks.")
        self.query_content = nn.Embedding(settings.queries, width)
        self.enlarge = nn.Sequential(doubling_block(width), doubling_block(width))
        self.class_head = HEADS[settings.head](width, len(classes) + 1)
        self.mask_head = mlp(width, width, width, width, activation=nn.GELU)

    def forward(self, images: Tensor, freed: Tensor | None = None) -> QueryOutput:
        """In training, `freed` (K, B, Q, 1) says which queries of the last K blocks attend beyond their masks.

        All those of the blocks before do. Without it, none does.
        """
        blocks = self.backbone.network.blocks
        tokens, grid = self.backbone.tokens(images, len(blocks) - self.joint_blocks)
        tokens = torch.cat([self.query_content.weight.expand(len(images), -1, -1), tokens], dim=1)
        predictions = []
        for index in range(-self.joint_blocks, 0):
            penalties = None
            if self.training:
                predictions.append(self.predict(tokens, grid))
                _, mask_embeddings, mask_features = predictions[-1]
                if freed is None:
                    penalties = self.attention_mask(mask_embeddings, mask_features, grid, None)
                elif -index <= len(freed):
                    penalties = self.attention_mask(mask_embeddings, mask_features, grid, freed[index])
            tokens = blocks[index](tokens, attn_mask=penalties)
        class_logits, embeddings, features = zip(*predictions, self.predict(tokens, grid))
        return QueryOutput(torch.stack(class_logits), torch.stack(embeddings), features[-1], features[:-1])

    def predict(self, tokens: Tensor, grid: tuple[int, ...]) -> tuple[Tensor, Tensor, Tensor]:
        """Class logits, mask embeddings and mask features."""
        tokens = self.backbone.network.norm(tokens)
        count = self.query_content.num_embeddings
        queries, patches = tokens[:, :count], tokens[:, count + self.backbone.prefix :].contiguous()
        embeddings = self.mask_head(queries)
        features = self.enlarge(map_of(patches, grid)).to(embeddings.dtype)  # CUDA's autocast leaves a norm in fp32
        return self.class_head(queries), embeddings, features

    @torch.no_grad()
    def attention_mask(
        self, embeddings: Tensor, features: Tensor, grid: tuple[int, ...], freed: Tensor | None
    ) -> Tensor:
        """(B, 1, tokens, tokens), to be added. It only keeps queries from the patches outside their masks."""
        allowed = embeddings @ resize(features, grid).flatten(2) > 0  # (B, Q, h·w)
        if freed is not None:
            allowed |= freed
        before = allowed.shape[1] + self.backbone.prefix
        penalties = torch.where(allowed, 0, -torch.inf).to(features.dtype)
        return F.pad(penalties, (before, 0, 0, self.backbone.prefix + allowed.shape[2]))[:, None]
