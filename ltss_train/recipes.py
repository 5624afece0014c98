"""The presets of every model, as changes to the defaults in `settings.py`, and which settings each model uses."""

from typing import Any

from ltss_train.models import MODELS, PIXEL_MODELS, QUERY_MODELS, VIT_MODELS
from ltss_train.models.vit import is_vit
from ltss_train.settings import Settings

PRESETS = ("standard", "paper", "small", "tiny", "best")
DINO_SMALL = "vit_small_patch14_reg4_dinov2.lvd142m"
DINO_BASE = "vit_base_patch14_reg4_dinov2.lvd142m"
ALL_BLOCKS = 100  # more than any ViT has

# What defines a model, at any size.
_ALWAYS: dict[str, dict[str, Any]] = {
    "maskformer": {"focal_masks": True, "class_weight": 1, "mask_weight": 20, "dice_weight": 1},
    "mask-dino": {"focal_class_cost": True, "class_weight": 4},
    "eomt": {"mask_normaliser": "matches"},
    "deeplabv3plus": {"hardest_share": 0.2},
    "segmenter": {"decoder_layers": 2},
    "rankseg": {"decoder_layers": 2},
    "probe": {"frozen_blocks": ALL_BLOCKS, "point_balance": 0.4, "pixel_dice_weight": 1}
    | {"backbone_lr_factor": 0.015, "layer_decay": 0.85},  # for blocks that a user thaws
}

_SGD = {"optimiser": "sgd", "backbone_lr_factor": 1, "clip_norm": 0, "points": 0}
_DEEPLAB = _SGD | {"frozen_norm": False, "sync_norm": True, "lr": 0.01, "weight_decay": 1e-4}
_SEGMENTER = _SGD | {
    "backbone": "vit_base_patch16_384.augreg_in21k_ft_in1k",
    "drop_path": 0.1,
    "lr": 1e-3,
    "final_lr_factor": 0.01,
    "weight_decay": 0,
    "batch_size": 8,
    "epochs": 64,
    "category_limit": 0.75,
    "tiled": True,
}
_PUBLISHED: dict[str, dict[str, Any]] = {
    "maskformer": {"decoder_layers": 6, "points": 0, "weight_decay": 1e-4},
    "mask-dino": {"lr_power": 0, "lr_drops": (135 / 160, 150 / 160)},
    "eomt": {
        "backbone": "vit_large_patch14_reg4_dinov2.lvd142m",
        "decoder_layers": 4,
        "backbone_lr_factor": 1,
        "layer_decay": 0.8,
        "decay_everything": True,
        "warmup_steps": 500,
        "backbone_warmup_steps": 1000,
        "epochs": 31,
        "redraw_empty": True,
        "tiled": True,
    },
    "deeplabv3plus": _DEEPLAB,
    "semantic-fpn": _DEEPLAB,
    "pspnet": _DEEPLAB | {"width": 512},
    "segmenter": _SEGMENTER,
    "rankseg": _SEGMENTER | {"weight_decay": 1e-6},
    "probe": {"backbone": DINO_BASE, "lr": 4e-3, "weight_decay": 0.1, "warmup_steps": 50, "epochs": 40},
}

_SMALL = {
    "backbone": "resnet18.a1_in1k",
    "frozen_norm": False,
    "width": 128,
    "heads": 4,
    "encoder_layers": 2,
    "encoder_ffn": 256,
    "decoder_layers": 3,
    "decoder_ffn": 512,
    "queries": 50,
    "size": 192,
    "max_size": 768,
    "scales": (1.0, 1.0),
    "colour_jitter": False,
    "points": 2048,
    "steps": 2200,
    "epochs": None,
    "batch_size": 4,
    "lr": 6e-4,
    "backbone_lr_factor": 1.0,
    "warmup_steps": 50,
    "save_every": 250,
}
_SMALL_PIXELS = {"points": 8192, "lr": 1e-3, "dropout": 0}
_SMALL_VIT = {"backbone": DINO_SMALL, "dropout": 0, "steps": 1500}
_SMALL_CHANGES: dict[str, dict[str, Any]] = {
    "maskformer": {"dropout": 0},
    "mask-dino": {"denoising_queries": 30},
    "group-detr": {"query_groups": 3},
    "eomt": _SMALL_VIT,
    "deeplabv3plus": _SMALL_PIXELS,
    "semantic-fpn": _SMALL_PIXELS,
    "pspnet": _SMALL_PIXELS | {"steps": 1500},
    "segmenter": _SMALL_PIXELS | _SMALL_VIT | {"lr": 6e-4},
    "rankseg": _SMALL_PIXELS | _SMALL_VIT | {"lr": 6e-4},
    "probe": {"backbone": DINO_SMALL, "width": 256, "lr": 4e-3, "weight_decay": 0.1},
}
_TINY = {
    "backbone": "test_resnet",
    "backbone_weights": "none",
    "width": 64,
    "encoder_layers": 1,
    "encoder_ffn": 128,
    "decoder_ffn": 128,
    "queries": 24,
    "size": 96,
    "max_size": 384,
    "points": 512,
    "steps": 1500,
    "lr": 2e-3,
    "eval_every": 0,
}


_BEST_ON_CPU = {
    "backbone": DINO_SMALL,
    "cache_gib": 5,
    "size": 352,
    "points": 4096,
    "point_balance": 0.4,
    "pixel_dice_weight": 1,
    "steps": 2400,
    "save_every": 500,
}
_BEST_CHANGES: dict[str, dict[str, Any]] = {
    "probe": {"backbone": DINO_BASE, "size": 448, "steps": 3000, "points": 2048, "eval_every": 0}
    | {"weight_decay": 0.5, "dropout": 0.25},  # in place of augmentation
    "deeplabv3plus": {"backbone": _SMALL["backbone"]},  # these two take no ViT
    "pspnet": {"backbone": _SMALL["backbone"]},
}
PROBE_LADDER: list[dict[str, Any]] = [  # ever cheaper changes to the best probe
    {},
    {"flip": False},
    {"flip": False, "size": 320},
    {"flip": False, "size": 320, "backbone": DINO_SMALL},
]


def default_choices(preset: str, on_gpu: bool, backbone: object) -> dict[str, Any]:
    if preset != "best":
        return {"model": "mask2former", "method": "baseline"}
    if backbone is None or is_vit(str(backbone)):
        return {"model": "eomt" if on_gpu else "probe", "method": "tail"}
    return {"model": "mask2former" if on_gpu else "semantic-fpn", "method": "tail"}


def preset_settings(preset: str, model: str, on_gpu: bool) -> dict[str, Any]:
    if preset == "best" and on_gpu:
        return preset_settings("standard", model, on_gpu)
    if preset == "best":
        return preset_settings("small", model, on_gpu) | _BEST_ON_CPU | _BEST_CHANGES.get(model, {})
    if preset in ("standard", "paper"):
        return _ALWAYS.get(model, {}) | _PUBLISHED.get(model, {}) | {"ignored_as_negative": preset == "paper"}
    small = _SMALL | _ALWAYS.get(model, {}) | _SMALL_CHANGES.get(model, {})
    if preset == "tiny":
        return small | _TINY | ({"backbone": "test_vit"} if model in VIT_MODELS else {})
    return small


_DEFORMABLE = {"mask2former", "mask-dino", "mp-former", "group-detr"}
_USERS = {
    key: set(models)
    for keys, models in {
        "queries class_weight mask_weight dice_weight no_object_weight": QUERY_MODELS,
        "focal_masks focal_class_cost ignored_as_negative mask_normaliser": QUERY_MODELS,
        "hardest_share point_balance pixel_dice_weight": PIXEL_MODELS,
        "width": MODELS.keys() - VIT_MODELS | {"probe"},
        "sync_norm": MODELS.keys() - VIT_MODELS,
        "encoder_layers encoder_ffn": _DEFORMABLE,
        "heads decoder_ffn": {*_DEFORMABLE, "maskformer"},
        "decoder_layers": {*QUERY_MODELS, *VIT_MODELS} - {"probe"},
        "dropout": {"maskformer", *PIXEL_MODELS} - {"semantic-fpn"},
        "query_groups": ["group-detr"],
        "label_noise": ["mask-dino", "mp-former"],
        "denoising_queries box_noise box_weight giou_weight": ["mask-dino"],
        "auxiliary_weight": ["pspnet"],
        "kept_classes ranking_weight": ["rankseg"],
    }.items()
    for key in keys.split()
}


def matters(key: str, settings: Settings) -> bool:
    if key in ("backbone_lr_factor", "backbone_warmup_steps", "layer_decay") and settings.frozen_blocks >= ALL_BLOCKS:
        return False
    if key in ("frozen_blocks", "cache_gib", "layer_decay"):
        return is_vit(settings.backbone)
    if key == "frozen_norm":
        return not is_vit(settings.backbone)
    return settings.model in _USERS.get(key, MODELS)
