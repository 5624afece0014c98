"""The one place where a run's settings are decided.

From weakest to strongest: the spec's defaults, the preset, the methods' presets, what suits the backbone and the
data, and last what was given.
"""

import math
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from ltss_data.runs.runtime import RUNTIME_KEYS
from ltss_data.stats.counts import ClassCounts
from ltss_data.support.config_files import convert
from ltss_data.support.errors import InputError, some
from ltss_train.methods import method_named, parse_method_names, short_name
from ltss_train.methods.combining import require_fit
from ltss_train.models import spec_named
from ltss_train.models.spec import ModelSpec
from ltss_train.models.vit import is_vit
from ltss_train.processes import is_gpu
from ltss_train.settings import PATH_KEYS
from ltss_train.setup.config import LENGTHS, Given
from ltss_train.setup.presets import default_methods, default_model, preset_chain, preset_values

# timm's own default for these names is other weights than the recipe's.
_RECIPE_WEIGHTS = {
    "resnet50": "resnet50.tv_in1k",
    "resnet101": "resnet101.tv_in1k",
    "swin_large_patch4_window12_384": "swin_large_patch4_window12_384.ms_in22k",
}
_SWIN_LARGE = {"size": 640, "max_size": 2560, "crop": (640, 640)}
_FROM_SCRATCH = {
    "frozen_norm": False,
    "frozen_blocks": 0,
    "backbone_lr_factor": 1.0,
    "layer_decay": 1.0,
    "backbone_warmup_steps": 0,
}


def stated_settings(given: Given) -> ModelSpec:
    """All that needs no data."""
    on_gpu = is_gpu(str(given.values.get("device", "auto")))
    preset = given.values.get("preset", "standard" if on_gpu else "small")
    chain = preset_chain(preset)
    model = given.values.get("model", default_model(preset, given.values.get("backbone")))
    spec = spec_named(model)
    methods = parse_method_names(given.values.get("method", default_methods(preset, spec)))
    given.require_known(methods)
    require_fit(model, methods)

    values = preset_values(chain, spec)
    for name in methods:
        values |= {key: value for key, value in method_named(name).presets.items() if key in spec.keys()}  # noqa: SIM118
    if given.values.keys() & LENGTHS:
        values |= {"steps": 0, "epochs": None}
    if spec.per_pixel and given.values.get("points") in (0, "0"):  # every pixel is scored, so none is drawn
        values["point_balance"] = 0
    values |= given.settings_for(spec) | {"preset": preset, "model": model}
    values["methods"] = {name: given.tables.get(short_name(name), {}) for name in methods}
    settings = convert(values, spec, "Settings")
    if preset in ("standard", "paper"):
        return replace(settings, backbone=_RECIPE_WEIGHTS.get(settings.backbone, settings.backbone))
    return settings


def resolve_settings(given: Given, counts: ClassCounts) -> ModelSpec:
    chosen = given.values.keys()

    def suggest(settings: ModelSpec, changes: dict[str, Any]) -> ModelSpec:
        settings = replace(settings, **{key: value for key, value in changes.items() if key not in chosen})
        return settings if _crops_repeat(settings) else replace(settings, cache_gib=0)

    settings = stated_settings(given)
    settings = suggest(settings, _for_backbone(settings))
    settings = suggest(settings, settings.fitted(counts, chosen))
    settings = suggest(settings, _for_image_sizes(settings, counts, chosen))
    return replace(settings, steps=_length(settings, len(counts), chosen))


def _is_full_size(settings: ModelSpec) -> bool:
    return preset_chain(settings.preset)[0] == "standard"


def _crops_repeat(settings: ModelSpec) -> bool:
    """Whether frozen blocks would ever give the same output twice."""
    varies = settings.drop_path or settings.colour_jitter or settings.scales[0] != settings.scales[1]
    return bool(settings.frozen_blocks) and is_vit(settings.backbone) and not varies


def _for_backbone(settings: ModelSpec) -> dict[str, Any]:
    changes: dict[str, Any] = {}
    if _is_full_size(settings):
        changes |= {"drop_path": 0.3} if settings.backbone.startswith("swin") else {}
        changes |= _SWIN_LARGE if settings.backbone.startswith("swin_large") else {}
    elif is_vit(settings.backbone):
        changes |= settings.on_small_vit
    if settings.backbone_weights == "none" and not settings.init:  # there are no statistics or features to preserve
        changes |= _FROM_SCRATCH
    return changes


def _for_image_sizes(settings: ModelSpec, counts: ClassCounts, chosen: Collection[str]) -> dict[str, Any]:
    if settings.cache_gib and "crop" in chosen:  # whole images must fit it, or no crop would come twice
        return {"size": min(settings.size, *settings.crop), "max_size": max(settings.crop)}
    if _is_full_size(settings) or counts.sizes is None:
        return {}
    return settings.fitting_crop(counts.sizes)


def _length(settings: ModelSpec, images: int, chosen: Collection[str]) -> int:
    labelled_share = 1 - settings.unlabelled_share if settings.unlabelled else 1
    steps = settings.steps or math.ceil((settings.epochs or 0) * images / labelled_share / settings.batch_size)
    if settings.preset == "best" and LENGTHS.isdisjoint(chosen):  # so that it does not end in the warm-up
        steps = max(steps, 3 * (settings.warmup_steps + settings.backbone_warmup_steps))
    if not steps:
        raise InputError("Settings: `steps` must be at least 1.")
    return steps


def resumed_settings(saved: ModelSpec, given: Given, counts: ClassCounts) -> ModelSpec:
    """What is given may repeat the run's settings, and change only those of its runtime."""
    spec, names = type(saved), parse_method_names(given.values.get("method", list(saved.methods)))
    given.require_known(names)
    if any(method_named(name).second_stage for name in names):  # it inherits its matcher
        names += [name for name in saved.methods if method_named(name).changes == ("matcher",)]
    values, methods = given.settings_for(spec), {}
    for name in names:
        method = convert(saved.methods.get(name, {}) | given.tables.get(short_name(name), {}), method_named(name), name)
        methods[name] = msgspec.to_builtins(method.resolved(counts))
    if _RECIPE_WEIGHTS.get(str(values.get("backbone"))) == saved.backbone:
        del values["backbone"]
    for key in PATH_KEYS:
        if values.get(key) and str(Path(values[key]).resolve()) == getattr(saved, key):
            del values[key]
    settings = convert(msgspec.to_builtins(saved) | values | {"methods": methods}, spec, "Settings")
    before, after = (msgspec.json.decode(msgspec.json.encode(each)) for each in (saved, settings))  # tuples as lists
    changed = [key for key in before if before[key] != after[key]]
    if fixed := [key for key in changed if key not in RUNTIME_KEYS]:
        raise InputError(f"{some(fixed)} cannot change on --resume. Start a new run from this one with --init.")
    return replace(saved, **{key: getattr(settings, key) for key in RUNTIME_KEYS})
