"""From what the user gave to the stages of a run, with every check that needs no weights or pictures."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from ltss_data.datasets.dataset import Split
from ltss_data.datasets.opening import DatasetLike, as_dataset
from ltss_data.masks.channels import ChannelFiles
from ltss_data.masks.nifti import is_volume
from ltss_data.prediction.label_files import pictures_in
from ltss_data.runs.run import Run
from ltss_data.support.errors import InputError
from ltss_data.support.progress import log
from ltss_train.data.tiles import samples_of
from ltss_train.methods import method_named, parse_method_names, short_name
from ltss_train.methods.base import Stages, no_effect
from ltss_train.methods.combining import build_stages
from ltss_train.models.heads import HEADS
from ltss_train.models.spec import ModelSpec
from ltss_train.models.weights import empty_model
from ltss_train.settings import Teaching
from ltss_train.setup.config import Given, Layer, read_config, users_layer
from ltss_train.setup.data_defaults import channels_for, flip_default, tell_of_flips, tile_default, with_mirror_pairs
from ltss_train.setup.resolving import resolve_settings
from ltss_train.setup.warm_start import Inheritance, inheritance


def plan(dataset: DatasetLike, split: str | None = None, config: str | Path | None = None, **settings: Any) -> Stages:
    """The resolved settings and the stages of a run, without loading any weights. Raises if it could not train."""
    data = with_mirror_pairs(as_dataset(dataset).split(split))
    if not len(data.counts.classes):
        raise InputError(f"{data.origin}: no mask holds a class, so there is nothing to learn.")
    from_file, from_flags = read_config(config), users_layer(settings)
    users = Given.of([from_file, from_flags])
    inherited = inheritance(users) if users.values.get("init") else Inheritance()
    _require_first_stage(users, inherited)
    fixed = inherited.fixed | _teaching_paths(users, data)
    layers = [flip_default(data), inherited.defaults, from_file, from_flags, fixed]
    layers.append(channels_for(data, Given.of(layers).values.get("bands", ())))

    given, whole = Given.of(layers), data
    data = samples_of(whole, 0)
    resolved = resolve_settings(given, data.counts)
    if side := tile_default(data, resolved, "tile_side" in given.values):
        data = samples_of(whole, side)
        resolved = resolve_settings(Given.of([*layers, {"tile_side": side}]), data.counts)
    tell_of_flips(data, resolved, "flip" in users.values)
    stages = build_stages(data, resolved)

    _require_enough_queries(data, stages.settings)
    _try_network(stages)
    is_benchmark = config is not None and not Path(config).is_file()  # whose settings are for all its runs
    _note_idle_settings(stages.settings, Given.of([from_flags]) if is_benchmark else users)
    for caution in stages.settings.cautions(has_pastes=bool(stages.pastes)):
        log.warning(caution)
    return stages


def _teaching_paths(users: Given, data: Split) -> Layer:
    paths = {key: Path(str(users.values[key])) for key in ("unlabelled", "teacher") if users.values.get(key)}
    if "unlabelled" in paths:
        files = pictures_in(paths["unlabelled"], skip_namesakes=True)
        if isinstance(data.pictures.get(data.ids[0]), ChannelFiles) or any(
            is_volume(file.path) for file in files.values()
        ):
            raise InputError("--unlabelled takes no volumes, and no pictures whose channels lie in several files.")
    if "teacher" in paths:
        teacher = Run.open(paths["teacher"])
        if not teacher.is_finished:
            raise InputError(f"The teacher is not finished. Continue it with `ltss train --resume {teacher.folder}`.")
        if teacher.record.classes.names != data.classes.names:
            raise InputError(f"{teacher.folder} has other classes than {data.origin}. Train a teacher on this data.")
    return {key: str(path.resolve()) for key, path in paths.items()}


def _require_first_stage(users: Given, inherited: Inheritance) -> None:
    for name in parse_method_names(users.values.get("method", "")):
        if method_named(name).second_stage and not inherited.is_run:
            raise InputError(f"{name} is a second stage. Pass --init with a finished run.")


def _require_enough_queries(data: Split, settings: ModelSpec) -> None:
    per_image = np.diff(data.counts.offsets)
    if not settings.per_pixel and per_image.max() > settings.query_count:
        raise InputError(
            f"{data.origin}: image {data.ids[per_image.argmax()]} has {per_image.max()} classes, and the model only "
            f"{settings.query_count} queries. Pass --set queries={per_image.max()} or more."
        )


def _try_network(stages: Stages) -> None:
    """On shapes alone, which takes no memory. A backbone that is built so tries itself on another size."""
    settings = stages.settings
    with torch.device("meta"):
        network = empty_model(settings, stages.split.classes)
    needs_head = settings.head != "linear" or any(method_named(name).second_stage for name in settings.methods)
    head = getattr(network, "class_head", None)
    if needs_head and settings.has_linear_classifier and not isinstance(head, HEADS[settings.head]):
        raise InputError(
            f"This run needs a head of the form '{settings.head}', and the network of {settings.model} has none. "
            "Build its `class_head` with ltss_train.models.heads.HEADS[self.head](width, outputs)."
        )


def _note_idle_settings(settings: ModelSpec, given: Given) -> None:
    methods = [method_named(name) for name in settings.methods]
    reasons = {}
    if settings.init:
        reasons["backbone_weights"] = "--init gives all the weights"
    if given.values.get("cache_gib") and not settings.cache_gib:
        reasons["cache_gib"] = "it needs frozen blocks, and no colour jitter, random scale or stochastic depth"
    if settings.eval_every > settings.steps:
        reasons["eval_every"] = "it is longer than the run, which is validated at its end only"
    if (settings.micro_batch or 0) >= settings.batch_size:
        reasons["micro_batch"] = "it is the whole batch"
    if not any("matcher" in method.changes for method in methods):
        reasons["mask_normaliser"] = "with one query for each target, matches and targets are as many"
    for method in methods:
        reasons |= method.ignores
    used = {*settings.keys(), "method"} - settings.unused_keys()
    reasons |= dict.fromkeys(given.values.keys() - used, f"{settings.model} on {settings.backbone} does not use it")

    if not settings.unlabelled:
        reasons |= dict.fromkeys(Teaching.keys(), "there is no --unlabelled")
        del reasons["unlabelled"]

    for name in sorted(given.tables.keys() - set(map(short_name, settings.methods))):
        log.warning(f"The settings of {name} have no effect, as it is not among the methods.")
    for key in given.values:
        if key in reasons:
            no_effect(f"`{key}`", reasons[key])
