"""The presets, as changes to the defaults in `settings.py`. A model's own changes to them are in its file."""

from typing import Any

from ltss_data.support.errors import unknown
from ltss_train.methods import NO_METHOD
from ltss_train.models.spec import ModelSpec
from ltss_train.models.vit import DINO_SMALL, is_vit

PRESETS: dict[str, dict[str, Any]] = {
    "standard": {},
    "paper": {},
    "small": {
        "backbone": "resnet18.a1_in1k",
        "frozen_norm": False,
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
    },
    "tiny": {
        "backbone": "test_resnet",
        "backbone_weights": "none",
        "size": 96,
        "max_size": 384,
        "points": 512,
        "steps": 1500,
        "lr": 2e-3,
        "eval_every": 0,
    },
    "best": {"backbone": DINO_SMALL, "cache_gib": 50, "size": 352, "points": 4096, "steps": 2400, "save_every": 500},
}
_BUILDS_ON = {"paper": "standard", "tiny": "small", "best": "small"}

DEFAULT_MODEL = "mask2former"


def preset_chain(preset: object) -> list[str]:
    """The presets that apply in turn."""
    if not isinstance(preset, str) or preset not in PRESETS:
        raise unknown("preset", str(preset), PRESETS)
    return [_BUILDS_ON[preset], preset] if preset in _BUILDS_ON else [preset]


def default_model(preset: str, backbone: object) -> str:
    if preset != "best":
        return DEFAULT_MODEL
    return "probe" if backbone is None or is_vit(str(backbone)) else "semantic-fpn"


def default_methods(preset: str, spec: type[ModelSpec]) -> str:
    return spec.best_methods if preset == "best" else NO_METHOD


def preset_values(chain: list[str], spec: type[ModelSpec]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for preset in chain:
        values |= PRESETS[preset]
        if preset == "tiny" and spec.needs_vit:
            values["backbone"] = "test_vit"
        for cls in reversed(spec.__mro__):
            values |= vars(cls).get("presets", {}).get(preset, {})
    return values
