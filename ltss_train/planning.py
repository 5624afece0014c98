"""From what the user gave to the stages of a run, with every check that needs no weights or pictures."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ltss_data.errors import InputError
from ltss_data.opening import DatasetLike, as_dataset
from ltss_data.progress import log
from ltss_train.checkpoints import empty_model
from ltss_train.config import read_config
from ltss_train.data.tiles import TileSplit
from ltss_train.data_defaults import flip_default, tell_of_flips, tile_default, with_mirror_pairs
from ltss_train.methods import METHODS, build_stages, parse_method_names
from ltss_train.methods.base import Stages, no_effect
from ltss_train.presets import resolve_settings
from ltss_train.processes import is_gpu
from ltss_train.recipes import matters
from ltss_train.settings import Settings
from ltss_train.warm_start import inherited_settings, require_same_model


def plan(dataset: DatasetLike, split: str | None = None, config: str | Path | None = None, **settings: Any) -> Stages:
    """The resolved settings and the stages of a run, without loading any weights. Raises if it could not train."""
    data = with_mirror_pairs(as_dataset(dataset).split(split))
    settings = {key: os.fspath(value) if isinstance(value, os.PathLike) else value for key, value in settings.items()}
    layers = [read_config(config), settings]
    given = layers[0] | layers[1]
    if (init := given.get("init")) is not None and Path(str(init)).exists():
        layers.append({"init": str(Path(str(init)).resolve())})
    layers.insert(0, inherited_settings(init and str(init), parse_method_names(given.get("method", ""))))
    if "method" in layers[0]:
        layers.append({"method": layers[0]["method"]})
    if not len(data.counts.classes):
        raise InputError(f"{data.origin}: no mask holds a class, so there is nothing to learn.")
    layers.insert(0, flip_default(data))
    resolved = resolve_settings(data.counts, *layers)
    if side := tile_default(data, resolved, any("tile_side" in layer for layer in layers)):
        data = TileSplit.of(data, side)
        resolved = resolve_settings(data.counts, *layers, {"tile_side": side})
    tell_of_flips(data, resolved, "flip" in given)
    stages = build_stages(data, resolved)
    per_image = np.diff(data.counts.offsets)
    if not stages.per_pixel and per_image.max() > stages.settings.queries:
        raise InputError(
            f"{data.origin}: image {data.ids[per_image.argmax()]} has {per_image.max()} classes, and the model only "
            f"{stages.settings.queries} queries. Pass --set queries={per_image.max()} or more."
        )
    require_same_model(stages.settings)
    _try_backbone(stages.settings, len(data.classes))
    is_benchmark = config is not None and not Path(config).is_file()  # whose settings are for all its runs
    _note_idle_settings(stages.settings, settings if is_benchmark else given)
    if _runs_a_large_vit_every_step(stages):
        log.warning(
            "With these settings nothing can be cached, so the ViT runs in every step. That may take hours on a CPU."
        )
    return stages


def _runs_a_large_vit_every_step(stages: Stages) -> bool:
    settings = stages.settings
    is_best_probe = (settings.preset, settings.model) == ("best", "probe") and not is_gpu(settings.device)
    return is_best_probe and (bool(stages.pastes) or not settings.cache_gib)


def _try_backbone(settings: Settings, classes: int) -> None:
    """On shapes alone, which takes no memory."""
    with torch.device("meta"):
        backbone = empty_model(settings, classes).get_submodule("backbone")
        try:
            backbone.eval()(torch.empty(1, 3, settings.crop[0] + 32, settings.crop[1]))
        except AssertionError as error:
            raise InputError(
                f"{settings.backbone} takes images of one size only ({error}). Choose another backbone."
            ) from error


def _note_idle_settings(settings: Settings, given: dict[str, Any]) -> None:
    idle = {
        "backbone_weights": (settings.init, "--init gives all the weights"),
        "cache_gib": (
            given.get("cache_gib") and not settings.cache_gib,
            "it needs a CPU, frozen blocks, and no colour jitter, random scale or stochastic depth",
        ),
        "eval_every": (
            settings.eval_every > settings.steps,
            "it is longer than the run, which is validated at its end only",
        ),
        "micro_batch": ((settings.micro_batch or 0) >= settings.batch_size, "it is the whole batch"),
        "no_object_weight": ("seesaw" in settings.methods, "seesaw does not weigh no-object"),
        "mask_normaliser": (not {"fm", "tail"} & {*settings.methods}, "without fm, matches and targets are as many"),
    }
    for name in sorted(given.keys() & METHODS.keys() - settings.methods.keys()):
        log.warning(f"The settings of {name} have no effect, as it is not among the methods.")
    idle |= {
        key: (True, f"{settings.model} on {settings.backbone} does not use it")
        for key in given
        if not matters(key, settings)
    }
    for key, (is_idle, reason) in idle.items():
        if is_idle and key in given:
            no_effect(f"`{key}`", reason)
