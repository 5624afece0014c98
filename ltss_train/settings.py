"""Every setting of a run. The defaults are the `standard` preset; `presets.py` holds what the others change."""

from typing import Annotated, Any, Literal

import msgspec

Count = Annotated[int, msgspec.Meta(ge=1)]
Whole = Annotated[int, msgspec.Meta(ge=0)]
Positive = Annotated[float, msgspec.Meta(gt=0, le=1e12)]
NonNegative = Annotated[float, msgspec.Meta(ge=0, le=1e12)]
Share = Annotated[float, msgspec.Meta(ge=0, le=1)]


class Settings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    preset: str = "standard"
    methods: dict[str, dict[str, Any]] = {}  # each method's own settings; none is the baseline
    seed: Whole = 0

    model: str = "mask2former"
    backbone: str = "resnet50.tv_in1k"
    backbone_weights: str = "pretrained"  # or "none", or a file
    init: str | None = None  # a run or a transformers checkpoint to start from
    frozen_norm: bool = True
    drop_path: Share = 0.0
    width: Annotated[int, msgspec.Meta(ge=32, multiple_of=32)] = 256
    heads: Count = 8
    encoder_layers: Count = 6
    encoder_ffn: Count = 1024
    decoder_layers: Count = 9
    decoder_ffn: Count = 2048
    queries: Count = 100
    head: Literal["linear", "objectness", "cosine", "scaled"] = "linear"

    size: Annotated[int, msgspec.Meta(ge=32)] = 512  # the short side at inference, and at scale 1 in training
    max_size: Count = 2048  # the cap on the long side
    scales: tuple[Positive, Positive] = (0.5, 2.0)  # in steps of 0.1
    crop: tuple[Count, Count] = (512, 512)  # height and width
    colour_jitter: bool = True
    flip: bool = True

    class_weight: NonNegative = 2.0
    mask_weight: NonNegative = 5.0
    dice_weight: NonNegative = 5.0
    no_object_weight: NonNegative = 0.1
    points: Annotated[int, msgspec.Meta(ge=4)] = 12_544
    ignored_as_negative: bool = False
    mask_normaliser: Literal["targets", "matches"] = "targets"

    steps: Whole = 0  # resolved from `epochs` if 0
    epochs: Positive | None = 120
    batch_size: Count = 16  # images per optimiser step, over all processes
    lr: Positive = 1e-4
    backbone_lr_factor: NonNegative = 0.1
    weight_decay: NonNegative = 0.05
    clip_norm: Positive = 0.01
    warmup_steps: Whole = 0
    lr_power: NonNegative = 0.9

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
)
