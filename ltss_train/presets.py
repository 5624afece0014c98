"""The order in which settings apply: the preset, then a TOML file, then flags."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch

from ltss_data.config_files import convert
from ltss_data.counts import ClassCounts
from ltss_data.errors import InputError, some, unknown
from ltss_data.run import RESUMABLE
from ltss_train.config import merge
from ltss_train.methods import METHODS, parse_method_names, require_fit
from ltss_train.models.vit import PATCH, is_vit
from ltss_train.processes import is_gpu, uses_bf16
from ltss_train.recipes import DINO_SMALL, PRESETS, PROBE_LADDER, default_choices, preset_settings
from ltss_train.settings import Settings

# timm's own default for these names is other weights than the recipe's.
_RECIPE_WEIGHTS = {
    "resnet50": "resnet50.tv_in1k",
    "resnet101": "resnet101.tv_in1k",
    "swin_large_patch4_window12_384": "swin_large_patch4_window12_384.ms_in22k",
}
_SWIN_LARGE = {"size": 640, "max_size": 2560, "crop": (640, 640)}
_GENTLE_VIT = {"frozen_blocks": 8, "backbone_lr_factor": 0.1, "layer_decay": 0.85}  # a ResNet's rate would undo it
_FROM_SCRATCH = {
    "frozen_norm": False,
    "frozen_blocks": 0,
    "backbone_lr_factor": 1.0,
    "layer_decay": 1.0,
    "backbone_warmup_steps": 0,
}


def resumed_settings(saved: Settings, counts: ClassCounts, *layers: Mapping[str, Any]) -> Settings:
    chosen, options = merge(layers)
    names = parse_method_names(chosen.pop("method", list(saved.methods)))
    if any(METHODS[name].second_stage for name in names):  # it inherits its matcher
        names += [name for name in saved.methods if METHODS[name].changes == ("matcher",)]
    given = {name: convert(saved.methods.get(name, {}) | options.get(name, {}), METHODS[name], name) for name in names}
    methods = {name: msgspec.to_builtins(method.resolved(counts)) for name, method in given.items()}
    if _RECIPE_WEIGHTS.get(str(chosen.get("backbone"))) == saved.backbone:
        del chosen["backbone"]
    if chosen.get("init") and str(Path(chosen["init"]).resolve()) == saved.init:
        del chosen["init"]
    settings = convert(msgspec.to_builtins(saved) | chosen | {"methods": methods}, Settings, "Settings")
    changed = [key for key in Settings.__struct_fields__ if getattr(settings, key) != getattr(saved, key)]
    if fixed := [key for key in changed if key not in RESUMABLE]:
        raise InputError(f"{some(fixed)} cannot change on --resume. Start a new run from this one with --init.")
    return settings


def stated_settings(*layers: Mapping[str, Any]) -> Settings:
    """All that needs no data. A layer holds settings, `method`, and a table of settings under any method's name."""
    chosen, options = merge(layers)
    if "steps" in chosen or "epochs" in chosen:
        chosen = {"steps": 0, "epochs": None} | chosen
    on_gpu = is_gpu(str(chosen.get("device", "auto")))
    preset = chosen.setdefault("preset", "standard" if on_gpu else "small")
    if not isinstance(preset, str) or preset not in PRESETS:
        raise unknown("preset", str(preset), PRESETS)
    chosen = default_choices(preset, on_gpu, chosen.get("backbone")) | chosen
    names = parse_method_names(chosen.pop("method"))
    require_fit(chosen["model"], names)
    values = preset_settings(preset, chosen["model"], on_gpu)
    for name in names:
        values |= METHODS[name].presets
    if chosen.get("points") in (0, "0"):  # every pixel is scored, so none is drawn
        values["point_balance"] = 0
    chosen["methods"] = {name: options.get(name, {}) for name in names}
    settings = convert(values | chosen, Settings, "Settings")
    if preset in ("standard", "paper"):
        return msgspec.structs.replace(settings, backbone=_RECIPE_WEIGHTS.get(settings.backbone, settings.backbone))
    return settings


def resolve_settings(counts: ClassCounts, *layers: Mapping[str, Any]) -> Settings:
    settings, (chosen, _) = stated_settings(*layers), merge(layers)
    for derive in (_for_backbone, _affordable, _for_data):
        settings = _unless_chosen(settings, derive(settings, counts, chosen), chosen)
        if not _crops_repeat(settings):
            settings = msgspec.structs.replace(settings, cache_gib=0)
    steps = settings.steps or math.ceil((settings.epochs or 0) * len(counts) / settings.batch_size)
    if settings.preset == "best" and not chosen.keys() & {"steps", "epochs"}:
        steps = max(steps, 3 * (settings.warmup_steps + settings.backbone_warmup_steps))  # a small dataset's epochs
    if not steps:
        raise InputError("Settings: `steps` must be at least 1.")
    return msgspec.structs.replace(settings, steps=steps)


def _unless_chosen(settings: Settings, changes: dict[str, Any], chosen: Mapping[str, Any]) -> Settings:
    return msgspec.structs.replace(settings, **{key: value for key, value in changes.items() if key not in chosen})


def _is_full_size(settings: Settings) -> bool:
    return settings.preset in ("standard", "paper") or (settings.preset == "best" and is_gpu(settings.device))


def _crops_repeat(settings: Settings) -> bool:
    """Whether frozen blocks would ever give the same output twice, on a device that has the cache."""
    varies = settings.drop_path or settings.colour_jitter or settings.scales[0] != settings.scales[1]
    return bool(settings.frozen_blocks) and is_vit(settings.backbone) and not varies and not is_gpu(settings.device)


def _for_backbone(settings: Settings, counts: ClassCounts, chosen: Mapping[str, Any]) -> dict[str, Any]:
    derived: dict[str, Any] = {}
    if _is_full_size(settings):
        derived |= {"drop_path": 0.3} if settings.backbone.startswith("swin") else {}
        derived |= _SWIN_LARGE if settings.backbone.startswith("swin_large") else {}
    elif is_vit(settings.backbone) and settings.model != "probe":
        derived |= _GENTLE_VIT
    if settings.backbone_weights == "none" and not settings.init:  # there are no statistics or features to preserve
        derived |= _FROM_SCRATCH
    return derived


def _affordable(settings: Settings, counts: ClassCounts, chosen: Mapping[str, Any]) -> dict[str, Any]:
    """The strongest probe whose tokens all fit the cache, which also bounds the time to make them, and its length."""
    if (settings.preset, settings.model) != ("best", "probe") or not settings.cache_gib or counts.sizes is None:
        return {}
    budget = settings.cache_gib * 2**30
    if not uses_bf16(torch.device("cpu"), settings.precision):  # a token then takes over twice as long to make
        budget /= 2
    for changes in PROBE_LADDER[: -1 if "backbone_weights" in chosen else None]:  # a file fits one backbone only
        own = _unless_chosen(settings, changes, chosen)
        crop = own.crop if "crop" in chosen else _fitting_crop(own, counts.sizes)["crop"]
        token_bytes = 2 * 2 * (384 if own.backbone == DINO_SMALL else 768)  # two taps in bf16
        crops = len(counts) * (1 + own.flip)
        if crops * math.prod(crop) // PATCH**2 * token_bytes <= budget:
            break
    steps = int(np.clip(10 * crops / settings.batch_size, settings.steps // 2, settings.steps))  # ten passes
    return changes if "epochs" in chosen else changes | {"steps": steps}


def _for_data(settings: Settings, counts: ClassCounts, chosen: Mapping[str, Any]) -> dict[str, Any]:
    derived: dict[str, Any] = {}
    if settings.cache_gib and "crop" in chosen:  # whole images must fit it, or no crop would come twice
        derived |= {"size": min(settings.size, *settings.crop), "max_size": max(settings.crop)}
    elif not _is_full_size(settings) and counts.sizes is not None:
        derived |= _fitting_crop(settings, counts.sizes)
    if settings.model == "rankseg" and len(counts.names) > 150:
        derived["kept_classes"] = 150
    return derived


def _fitting_crop(settings: Settings, sizes: np.ndarray) -> dict[str, Any]:
    aspects = sizes[:, 0] / sizes[:, 1]
    aspect = float(np.median(aspects).clip(0.5, 2))
    sides = [settings.size * max(1, ratio) for ratio in (aspect, 1 / aspect)]
    if not settings.cache_gib:  # most of a typical image, so that little of a small budget is spent on padding
        return {"crop": tuple(32 * max(1, round(0.88 * side / 32)) for side in sides)}
    # All of every image, so that its crop is the same each time.
    if min(np.mean(aspects > 1), np.mean(aspects < 1)) > 0.02:  # the other way round, an image would never fit
        sides = [1.25 * settings.size] * 2
    # Shrinking images by up to 1% is better than padding them with two more rows of tokens.
    crop = tuple(32 * math.ceil(max(settings.size, 0.99 * side) / 32) for side in sides)
    return {"crop": crop, "max_size": max(crop)}
