"""The settings that every model has, by concern. A model's own are in its file, and `Settings` has all side by side.

The defaults are those of the `standard` preset.
"""

from dataclasses import dataclass, field, fields
from typing import Annotated, Any, Literal, dataclass_transform

import msgspec

from ltss_data.runs.runtime import Count as Count
from ltss_data.runs.runtime import Runtime
from ltss_data.runs.runtime import Whole as Whole

Positive = Annotated[float, msgspec.Meta(gt=0, le=1e12)]
NonNegative = Annotated[float, msgspec.Meta(ge=0, le=1e12)]
Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
PositiveShare = Annotated[float, msgspec.Meta(gt=0, le=1)]
Width = Annotated[int, msgspec.Meta(ge=32, multiple_of=32)]
Rgb = tuple[float, float, float]

PATH_KEYS = "init", "unlabelled", "teacher"  # a run records them in full


def architecture[T](default: T) -> T:
    """Marks a setting that the weights depend on, so that `--init` takes it from the run that it starts from."""
    return field(default=default, metadata={"architecture": True})


@dataclass_transform(kw_only_default=True, frozen_default=True)
class Section:
    """Each subclass is a frozen dataclass, whose fields are keys of `--set` and of config files."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, kw_only=True)(cls)

    def __post_init__(self) -> None:
        """Raises ValueError where settings do not go together."""

    @classmethod
    def keys(cls) -> list[str]:
        return [setting.name for setting in fields(cls)]  # type: ignore[arg-type]


class BackboneSettings(Section):
    backbone: str = architecture("resnet50.tv_in1k")  # a timm model's name
    backbone_weights: str = "pretrained"  # "pretrained", "none", or a file
    normalisation: tuple[Rgb, Rgb] | None = architecture(None)  # the input's mean and std; by default the backbone's
    bands: tuple[Count, ...] = architecture(())  # the pictures' bands to use, counted from 1; by default all
    # The number of bands, where grey counts as three
    input_channels: Annotated[int, msgspec.Meta(ge=2, le=512)] = architecture(3)
    channel_files: Whole = 0  # the files of one picture, if they are named CASE_0000, CASE_0001, … as for nnU-Net
    frozen_norm: bool = True  # whether the backbone's batch norm keeps its statistics
    sync_norm: bool = False  # whether batch norm takes its statistics over all GPUs
    drop_path: Share = 0.0  # the rate of stochastic depth
    frozen_blocks: Whole = 0  # how many of a ViT's first blocks do not learn, with its embeddings
    cache_gib: NonNegative = 0.0  # the disk for frozen features on a CPU, which pays only if crops repeat exactly


class ImageSettings(Section):
    size: Annotated[int, msgspec.Meta(ge=32)] = 512  # the short side at inference, and at scale 1 in training
    max_size: Count = 2048  # the cap on the long side
    scales: tuple[Positive, Positive] = (0.5, 2.0)  # the range of random scales, in steps of 0.1
    crop: tuple[Count, Count] = (512, 512)  # the height and width of a training crop
    stretch: bool = False  # at scale 1 every image takes the crop's shape, so that nothing is padded or cut off
    colour_jitter: bool = True  # random brightness, contrast, saturation and hue
    flip: bool = True  # whether half of the images are mirrored
    category_limit: Share = 1.0  # a crop is drawn again if one class has more of its labelled pixels than this
    redraw_empty: bool = False  # whether a crop without a labelled pixel is drawn again
    tile_side: Whole = 0  # if not 0, images are cut into tiles of this many pixels, each of which counts as an image
    tiled: bool = False  # whether to predict in evenly spaced windows of the crop's size

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.crop[0] % 32 or self.crop[1] % 32:
            raise ValueError(f"the sides of `crop` {list(self.crop)} must be multiples of 32")
        if 0 < self.tile_side < 32:
            raise ValueError("`tile_side` must be at least 32, or 0 for whole images")
        if not 0.1 <= self.scales[0] <= self.scales[1]:
            raise ValueError("`scales` must be the smallest scale, at least 0.1, and then the largest")


class ClassifierSettings(Section):
    head: Literal["linear", "objectness", "cosine", "scaled"] = "linear"  # the kind of class head; methods set it
    name_model: str = ""  # a SigLIP 2 that reads the class names, by hub name or folder. `--method names` sets it
    no_object_weight: NonNegative = 0.1  # the loss weight of queries without a target
    points: Whole = 12_544  # the pixels at which a loss is computed; 0 is every pixel

    def __post_init__(self) -> None:
        super().__post_init__()
        if 0 < self.points < 4:
            raise ValueError("`points` must be at least 4, or 0 for every pixel")


class Schedule(Section):
    steps: Whole = 0  # the run's length in optimiser steps; with 0 it follows from `epochs`
    epochs: Positive | None = 120  # the run's length in passes over the images
    batch_size: Count = 16  # images per optimiser step, over all processes
    optimiser: Literal["adamw", "sgd"] = "adamw"  # adamw or sgd
    lr: Positive = 1e-4  # the highest learning rate
    backbone_lr_factor: NonNegative = 0.1  # the backbone's learning rate, as a share of `lr`
    layer_decay: Share = 1.0  # a ViT block's learning rate, as a share of the next one's
    weight_decay: NonNegative = 0.05  # the optimiser's weight decay
    decay_everything: bool = False  # whether norms and embeddings decay too
    clip_norm: NonNegative = 0.01  # the largest gradient norm; 0 is no clipping
    warmup_steps: Whole = 0  # steps over which the learning rate rises
    backbone_warmup_steps: Whole = 0  # the backbone's own warm-up; it rests until the other has ended
    lr_power: NonNegative = 0.9  # the exponent of the learning rate's decay
    final_lr_factor: Share = 0.0  # the last learning rate, as a share of `lr`
    lr_drops: tuple[Share, ...] = ()  # shares of the run after which the learning rate falls to a tenth


class Teaching(Section):
    unlabelled: str = ""  # a folder of photos without masks, to learn from too
    teacher: str = ""  # the run that labels those photos; by default one with the same settings is trained first
    unlabelled_count: Annotated[int, msgspec.Meta(ge=0, le=10_000)] = 1000  # how many photos to choose; 0 is all
    unlabelled_share: Annotated[float, msgspec.Meta(gt=0, le=0.99)] = 0.5  # the unlabelled photos' share of the samples
    # The sizes at which the teacher sees a photo
    teacher_scales: tuple[Annotated[float, msgspec.Meta(ge=0.1, le=8)], ...] = (1.0, 1.5)
    teacher_flip: bool = True  # whether the teacher also sees the mirror image
    teacher_confidence: Share = 0.7  # a less sure pixel is ignored, unless it is in its class's surer half

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.teacher and not self.unlabelled:
            raise ValueError("a `teacher` needs photos to label: pass --unlabelled with their folder")


class Choices(Section):
    preset: str = "standard"  # standard, paper, small, tiny or best
    model: str = architecture("")  # the segmenter; by default mask2former
    methods: dict[str, dict[str, Any]] = field(default_factory=dict)  # each one's own settings; none is the baseline
    init: str | None = None  # a run or a transformers checkpoint to start from
    seed: Whole = 0  # the same seed gives the same run


class Settings(Runtime, Teaching, Schedule, ClassifierSettings, ImageSettings, BackboneSettings, Choices):
    @classmethod
    def architecture_keys(cls) -> list[str]:
        """A subclass may give such a setting another default without marking it again."""
        declared = (setting for base in cls.__mro__ if "__dataclass_fields__" in vars(base) for setting in fields(base))
        return list(dict.fromkeys(setting.name for setting in declared if setting.metadata.get("architecture")))
