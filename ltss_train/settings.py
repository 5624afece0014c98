"""Every setting of a run. The defaults are the `standard` preset; `presets.py` holds what the others change."""

from typing import Annotated, Any, Literal

import msgspec

Count = Annotated[int, msgspec.Meta(ge=1)]
Whole = Annotated[int, msgspec.Meta(ge=0)]
Positive = Annotated[float, msgspec.Meta(gt=0, le=1e12)]
NonNegative = Annotated[float, msgspec.Meta(ge=0, le=1e12)]
Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
Rgb = tuple[float, float, float]


class Settings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    preset: str = "standard"
    methods: dict[str, dict[str, Any]] = {}  # each method's own settings; none is the baseline
    seed: Whole = 0

    model: str = "mask2former"
    backbone: str = "resnet50.tv_in1k"
    backbone_weights: str = "pretrained"  # or "none", or a file
    init: str | None = None  # a run or a transformers checkpoint to start from
    normalisation: tuple[Rgb, Rgb] | None = None  # the input's mean and std; by default those of `backbone`'s tag
    frozen_norm: bool = True
    sync_norm: bool = False  # batch-norm statistics over all GPUs
    drop_path: Share = 0.0
    frozen_blocks: Whole = 0  # a ViT's first blocks, and with them its embeddings
    cache_gib: NonNegative = 0.0  # for their output, on a CPU. It pays only if crops repeat exactly.
    width: Annotated[int, msgspec.Meta(ge=32, multiple_of=32)] = 256
    heads: Count = 8
    encoder_layers: Count = 6
    encoder_ffn: Count = 1024
    decoder_layers: Count = 9
    decoder_ffn: Count = 2048
    queries: Count = 100
    head: Literal["linear", "objectness", "cosine", "scaled"] = "linear"
    dropout: Share = 0.1  # in the heads that have any
    query_groups: Count = 11
    denoising_queries: Count = 100
    label_noise: Share = 0.2
    box_noise: Share = 0.4
    kept_classes: Count = 50

    size: Annotated[int, msgspec.Meta(ge=32)] = 512  # the short side at inference, and at scale 1 in training
    max_size: Count = 2048  # the cap on the long side
    scales: tuple[Positive, Positive] = (0.5, 2.0)  # in steps of 0.1
    crop: tuple[Count, Count] = (512, 512)  # height and width
    colour_jitter: bool = True
    flip: bool = True
    category_limit: Share = 1.0  # a crop is drawn again if one class has more of its labelled pixels than this
    redraw_empty: bool = False  # and if it has no labelled pixel
    tile_side: Whole = 0  # if not 0, images are cut into tiles of this many pixels, each of which counts as an image
    tiled: bool = False  # inference in evenly spaced windows of the crop's size

    class_weight: NonNegative = 2.0
    mask_weight: NonNegative = 5.0
    dice_weight: NonNegative = 5.0
    no_object_weight: NonNegative = 0.1
    box_weight: NonNegative = 5.0
    giou_weight: NonNegative = 2.0
    auxiliary_weight: NonNegative = 0.4
    ranking_weight: NonNegative = 10.0
    hardest_share: Annotated[float, msgspec.Meta(gt=0, le=1)] = 1.0  # of the pixels; only their losses count
    points: Whole = 12_544  # at which masks or pixels are scored; 0 is every pixel
    point_balance: Share = 0.0  # a pixel is drawn in proportion to its target's area to the power of minus this
    pixel_dice_weight: NonNegative = 0.0
    focal_masks: bool = False  # focal loss in place of the masks' cross-entropy
    focal_class_cost: bool = False
    ignored_as_negative: bool = False
    mask_normaliser: Literal["targets", "matches"] = "targets"

    steps: Whole = 0  # resolved from `epochs` if 0
    epochs: Positive | None = 120
    batch_size: Count = 16  # images per optimiser step, over all processes
    optimiser: Literal["adamw", "sgd"] = "adamw"
    lr: Positive = 1e-4
    backbone_lr_factor: NonNegative = 0.1
    layer_decay: Share = 1.0  # a ViT block's learning rate, as a share of the next one's
    weight_decay: NonNegative = 0.05
    decay_everything: bool = False  # norms and embeddings too
    clip_norm: NonNegative = 0.01  # 0 is no clipping
    warmup_steps: Whole = 0
    backbone_warmup_steps: Whole = 0  # if any, they follow the others, during which the backbone rests
    lr_power: NonNegative = 0.9
    final_lr_factor: Share = 0.0
    lr_drops: tuple[Share, ...] = ()  # shares of the run after which the learning rate falls to a tenth

    # These may change when a run is resumed.
    device: str = "auto"
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    micro_batch: Count | None = None  # images per forward pass; by default as many as fit
    workers: Whole | None = None
    eval_every: Whole = 10_000  # 0 is never
    save_every: Count = 1000
    log_every: Count = 20

    def __post_init__(self) -> None:
        if self.width % self.heads:
            raise ValueError(f"`width` ({self.width}) must be a multiple of `heads` ({self.heads})")
        if self.crop[0] % 32 or self.crop[1] % 32:
            raise ValueError(f"the sides of `crop` {list(self.crop)} must be multiples of 32")
        if 0 < self.tile_side < 32:
            raise ValueError("`tile_side` must be at least 32, or 0 for whole images")
        if self.point_balance and not self.points:
            raise ValueError("`point_balance` is for drawn pixels, so it needs `points`")
        if 0 < self.points < 4:
            raise ValueError("`points` must be at least 4, or 0 for every pixel")
        if not 0.1 <= self.scales[0] <= self.scales[1]:
            raise ValueError("`scales` must be the smallest scale, at least 0.1, and then the largest")


ARCHITECTURE = (
    "model",
    "backbone",
    "width",
    "heads",
    "encoder_layers",
    "encoder_ffn",
    "decoder_layers",
    "decoder_ffn",
    "queries",
    "query_groups",
    "kept_classes",
)

# Runs of format version 1 may lack these, so their defaults must never change.
_OPTIONAL = """
    cache_gib point_balance pixel_dice_weight tile_side
    sync_norm frozen_blocks dropout query_groups denoising_queries label_noise box_noise kept_classes category_limit
    redraw_empty tiled box_weight giou_weight auxiliary_weight ranking_weight hardest_share focal_masks focal_class_cost
    optimiser layer_decay decay_everything backbone_warmup_steps final_lr_factor lr_drops normalisation
"""


def stored_settings(settings: Settings) -> dict[str, Any]:
    """An optional setting is left out at its default, so that one recipe always has one record."""
    unset = {key for key in _OPTIONAL.split() if getattr(settings, key) == getattr(Settings(), key)}
    return {key: value for key, value in msgspec.to_builtins(settings).items() if key not in unset}
