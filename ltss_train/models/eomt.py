"""EoMT (Kerssies et al., 2025): no decoder. The queries join a ViT's tokens for its last blocks."""

import torch
import torch.nn.functional as F
from timm.layers import LayerNorm2d
from torch import Tensor, nn

from ltss_data.errors import InputError
from ltss_train.models.heads import HEADS
from ltss_train.models.hints import Hints
from ltss_train.models.layers import map_of, mlp, resize, unfold_cells
from ltss_train.models.outputs import QueryOutput
from ltss_train.models.vit import Vit
from ltss_train.settings import Settings


class Doubling(nn.ConvTranspose2d):
    """Its kernels do not overlap, so it is one matrix product."""

    def __init__(self, width: int) -> None:
        super().__init__(width, width, 2, stride=2)

    def forward(self, features: Tensor) -> Tensor:  # type: ignore[override]
        assert self.bias is not None
        return unfold_cells(
            F.linear(features.movedim(1, 3), self.weight.movedim(1, 3).flatten(1).T, self.bias.repeat(4)), 2
        )


def doubling_block(width: int) -> nn.Sequential:
    return nn.Sequential(
        Doubling(width),
        nn.GELU(),
        nn.Conv2d(width, width, 3, padding=1, groups=width, bias=False),
        LayerNorm2d(width),
    )


def masked_share(block: int, blocks: int, progress: float) -> float:
    """Of the queries in block 0, 1, … The run has blocks + 2 phases, and block k loses its masks in phase k + 1."""
    return (1 - min(1, max(0, progress * (blocks + 2) - block - 1))) ** 0.9


class Eomt(nn.Module):
    def __init__(self, settings: Settings, classes: int) -> None:
        super().__init__()
        self.backbone = Vit(settings)
        width, depth, self.joint_blocks = (
            self.backbone.width,
            len(self.backbone.network.blocks),
            settings.decoder_layers,
        )
        if self.joint_blocks > depth:
            raise InputError(f"`decoder_layers` is too high: {settings.backbone} has {depth} blocks.")
        self.query_content = nn.Embedding(settings.queries, width)
        self.enlarge = nn.Sequential(doubling_block(width), doubling_block(width))
        self.class_head = HEADS[settings.head](width, classes + 1)
        self.mask_head = mlp(width, width, width, width, activation=nn.GELU)

    def forward(self, images: Tensor, hints: Hints | None = None) -> QueryOutput:
        blocks = self.backbone.network.blocks
        tokens, grid = self.backbone.tokens(images, len(blocks) - self.joint_blocks)
        tokens = torch.cat([self.query_content.weight.expand(len(images), -1, -1), tokens], dim=1)
        predictions = []
        for index, block in enumerate(blocks[-self.joint_blocks :]):
            allowed = None
            if self.training:
                predictions.append(self.predict(tokens, grid))
                allowed = self.attention_mask(*predictions[-1][1:], grid, index, hints)
            tokens = block(tokens, attn_mask=allowed)
        class_logits, embeddings, features = zip(*predictions, self.predict(tokens, grid))
        return QueryOutput(torch.stack(class_logits), torch.stack(embeddings), features[-1], features[:-1])

    def predict(self, tokens: Tensor, grid: tuple[int, ...]) -> tuple[Tensor, Tensor, Tensor]:
        """Class logits, mask embeddings and mask features."""
        tokens, count = self.backbone.network.norm(tokens), self.query_content.num_embeddings
        queries, patches = tokens[:, :count], tokens[:, count + self.backbone.prefix :].contiguous()
        embeddings = self.mask_head(queries)
        features = self.enlarge(map_of(patches, grid)).to(embeddings.dtype)  # CUDA's autocast leaves a norm in fp32
        return self.class_head(queries), embeddings, features

    @torch.no_grad()
    def attention_mask(
        self, embeddings: Tensor, features: Tensor, grid: tuple[int, ...], block: int, hints: Hints | None
    ) -> Tensor | None:
        """(B, 1, tokens, tokens), to be added. It only keeps queries from the patches outside their masks."""
        share = masked_share(block, self.joint_blocks, hints.progress) if hints else 1
        if not share:
            return None
        allowed = embeddings @ resize(features, grid).flatten(2) > 0  # (B, Q, h·w)
        if hints:
            allowed |= hints.noise.per_image(allowed.shape[1], 1) >= share
        before = allowed.shape[1] + self.backbone.prefix
        penalties = torch.where(allowed, 0, -torch.inf).to(features.dtype)
        return F.pad(penalties, (before, 0, 0, self.backbone.prefix + allowed.shape[2]))[:, None]
