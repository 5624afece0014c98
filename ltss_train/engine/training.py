"""Starting and resuming runs."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import filelock
import msgspec
import torch
from torch import nn

from ltss_data.datasets.dataset import Dataset
from ltss_data.datasets.extent import folders_of
from ltss_data.datasets.opening import DatasetLike, as_dataset
from ltss_data.datasets.workspace import Workspace, WorkspaceLike
from ltss_data.runs.leaks import trained_on
from ltss_data.runs.run import CHECKPOINT_FILE, NAMES_FILE, RECORD_FILE, Run
from ltss_data.runs.runtime import RUNTIME_KEYS
from ltss_data.support.errors import InputError, plural
from ltss_data.support.files import write_json
from ltss_data.support.outputs import require_new, require_outside
from ltss_data.support.progress import log
from ltss_train.data.tiles import samples_of
from ltss_train.engine.checkpoints import load_checkpoint
from ltss_train.engine.journal import Progress
from ltss_train.engine.loop import fit
from ltss_train.engine.step import Learner
from ltss_train.engine.training_data import (
    require_bands,
    require_unchanged,
    scaling_for,
    stages_on,
    training_pictures,
    validation_split,
    with_extras,
)
from ltss_train.methods import NO_METHOD, short_name
from ltss_train.methods.base import Stages
from ltss_train.methods.combining import build_stages
from ltss_train.mining.pool import require_new_photo, teaching_checksum
from ltss_train.models.feature_cache import caching, feature_folder
from ltss_train.models.weights import empty_model, settings_of
from ltss_train.names.prior import NamePrior, write_prior
from ltss_train.names.trust import fit_prior, is_telling, words_for
from ltss_train.processes import Processes
from ltss_train.settings import Teaching
from ltss_train.setup.config import Given, Layer, read_config, users_layer
from ltss_train.setup.planning import plan
from ltss_train.setup.presets import DEFAULT_MODEL
from ltss_train.setup.resolving import resumed_settings
from ltss_train.setup.warm_start import load_initial_weights
from ltss_train.teaching.pseudo_labels import write_pseudo_labels
from ltss_train.teaching.teacher import Teacher


def train(
    dataset: DatasetLike,
    *,
    split: str | None = None,
    out: str | Path | None = None,
    config: str | Path | None = None,
    workspace: WorkspaceLike = None,
    on_start: Callable[[Run], None] | None = None,
    **settings: Any,
) -> Run:
    """Trains a new run.

    `settings` are the keys of the model's spec, `method`, and a dict under any method's name. `model` and `method` take
    names or classes.
    """
    processes = Processes.join(str((read_config(config) | settings).get("device", "auto")))
    with processes.first_goes_first():
        dataset = as_dataset(dataset, workspace)
        split = split or dataset.main_split
        stages = plan(dataset, split, config, **settings)
        _announce(stages, processes)
        if out and processes.is_first:  # the others come later, and would find the folder that it made
            photos = [Path(stages.settings.unlabelled)] if stages.settings.unlabelled else []
            require_outside(Path(out), [*folders_of(dataset), *photos])
            require_new(Path(out), "Choose another --out, or continue it with --resume.")
        init, identities = stages.settings.init, training_pictures(dataset, stages.images)
        images = replace(stages.images, scaling=scaling_for(stages))
        require_bands(images, stages.settings.input_channels)
        stages = stages_on(stages, dataset, images, identities)
        seen = identities + (trained_on(init, dataset) if init else [])
        if stages.settings.unlabelled and not stages.settings.teacher:
            require_new_photo(Path(stages.settings.unlabelled), dataset)
    teacher = None
    if stages.settings.unlabelled:
        options = {"split": split, "config": config, "workspace": workspace}
        first = Run.of(stages.settings.teacher or _train_teacher(dataset, out, users_layer(settings), **options))
        teacher = Teacher.of(first, dataset, stages.settings, processes)
        known = {(each.picture, bool(each.mask)) for each in seen}  # mining asks which photos have had a true mask
        taught = teacher.photos + trained_on(first.folder, dataset)
        seen += [each for each in taught if (each.picture, bool(each.mask)) not in known]
    with processes.first_goes_first():
        val = validation_split(dataset, split, stages, seen)
        model = first_model(stages)
        created = None
        if processes.is_first:
            folder = Path(out) if out else Workspace.of(workspace).new_path("runs", _run_name(dataset, stages))
            prior = _name_prior(stages, dataset, processes)  # first, so that a failed download leaves no run
            stored, teaching = msgspec.to_builtins(stages.settings), teaching_checksum(stages.settings)
            created = Run.create(folder, dataset, split, images, stored, seen, teaching)
            if stages.settings.name_model:
                write_prior(folder / NAMES_FILE, prior)
            if teacher:
                write_pseudo_labels(created, teacher.photos, teacher.label_maps(stages.settings.teacher_confidence))
            del prior
    del teacher
    run = processes.gather(created)[0]  # the others need not see its folder
    assert run is not None
    if on_start and processes.is_first:
        on_start(run)
    with _locked(run, processes):
        with processes.first_goes_first():
            stages = with_extras(stages, run, dataset)
        fit(run, Learner(model, stages, processes), stages, _no_progress(stages), val, feature_folder(dataset))
    return run


def _train_teacher(dataset: Dataset, student: str | Path | None, given: Layer, **options: Any) -> Run:
    """The same recipe on the labelled images alone. One that lies beside the student's folder is carried on with."""
    settings: Layer = {key: given[key] for key in given.keys() - set(Teaching.keys())} | {"unlabelled": ""}
    folder = Path(f"{Path(student)}-teacher") if student else None
    log.info("Training a teacher on the labelled images first. Next time, --teacher RUN spares this.")
    if folder and (folder / RECORD_FILE).is_file():
        return resume(folder, dataset, options["config"], **settings)
    return train(dataset, out=folder, **options, **settings)


def resume(
    run: Run | str | Path, dataset: DatasetLike | None = None, config: str | Path | None = None, **changes: Any
) -> Run:
    """Continues exactly from the last checkpoint. Settings may be repeated, but only those of `Runtime` may change."""
    run = Run.of(run)
    given = Given.of([read_config(config), users_layer(changes)])  # first, as it imports the plugins that it names
    settings = resumed_settings(settings_of(run), given, run.counts)
    checkpoint = run.folder / CHECKPOINT_FILE
    if run.is_finished:
        log.info(f"{run.folder} is finished.")
        return run
    if not checkpoint.exists() and (run.folder / "last.safetensors").exists():
        raise InputError(
            f"{run.folder} stopped at step {run.progress().get('step', 0):,} of {settings.steps:,}, and its "
            f"{CHECKPOINT_FILE} is gone. Restore that, or start a new run from its weights with --init {run.folder}."
        )
    processes = Processes.join(settings.device)
    with _locked(run, processes):
        with processes.first_goes_first():
            dataset, split = as_dataset(dataset) if dataset else run.dataset(), run.record.data.split
            images = run.reading(dataset.split(split))
            identities, seen = training_pictures(dataset, images), trained_on(run.folder, dataset)
            require_unchanged(run, images, identities, seen)
            stages = build_stages(samples_of(images, settings.tile_side), settings)
            _announce(stages, processes)
            stages = stages_on(stages, dataset, images, identities)
            val = validation_split(dataset, split, stages, seen)
            model = first_model(stages, empty=checkpoint.exists())
            if settings.name_model and not (run.folder / NAMES_FILE).exists():
                write_prior(run.folder / NAMES_FILE, _name_prior(stages, dataset, processes))
            stages = with_extras(stages, run, dataset)
        learner = Learner(model, stages, processes)
        progress = Progress(**load_checkpoint(checkpoint, learner)) if checkpoint.exists() else _no_progress(stages)
        if processes.is_first:
            stored = run.record.settings | {key: getattr(settings, key) for key in RUNTIME_KEYS}
            write_json(run.folder / RECORD_FILE, msgspec.structs.replace(run.record, settings=stored))
        log.info(f"Resuming at step {progress.step:,} of {settings.steps:,}.")
        fit(run, learner, stages, progress, val, feature_folder(dataset))
    return run


def _run_name(dataset: Dataset, stages: Stages) -> str:
    model, methods = stages.settings.model, stages.settings.methods or [NO_METHOD]
    parts = [*methods] if model == DEFAULT_MODEL else [model, *methods]
    return "-".join([dataset.name, *map(short_name, parts), *(["student"] if stages.settings.unlabelled else [])])


def _announce(stages: Stages, processes: Processes) -> None:
    settings = stages.settings
    if settings.batch_size < processes.count:
        raise InputError(
            f"--batch-size {settings.batch_size} is over all {processes.count} processes, and each needs an image."
        )
    if settings.sync_norm and processes.device.type == "cuda" and settings.batch_size % processes.count:
        raise InputError(f"With `sync_norm`, --batch-size must be a multiple of the {processes.count} processes.")
    methods = ", ".join(settings.methods) or "baseline"
    unit = "tile" if settings.tile_side else "slice" if stages.images.has_volumes else None
    drawn_from = plural(len(stages.split.ids), unit) if unit else f"{len(stages.split.ids):,}"
    log.info(
        f"Preset {settings.preset} on {processes.device}: {settings.model}, {settings.backbone}, {methods}; "
        f"{settings.steps:,} steps of {plural(settings.batch_size, 'image')}, drawn from {drawn_from}."
    )


def first_model(stages: Stages, empty: bool = False) -> nn.Module:
    settings, classes = stages.settings, stages.split.classes
    torch.manual_seed(settings.seed)
    model = empty_model(settings, classes) if empty or settings.init else settings.build(classes)
    if settings.init and not empty:
        load_initial_weights(model, settings, classes.names)
    for change in stages.model_changes:
        change(model)
    return model


def _name_prior(stages: Stages, dataset: Dataset, processes: Processes) -> NamePrior | None:
    has_words = any(map(is_telling, words_for(stages.split.classes)))
    if not (
        stages.settings.name_model and has_words and stages.settings.input_channels == 3
    ):  # SigLIP knows only photos
        return None
    with caching(feature_folder(dataset), stages.settings.cache_gib):
        return fit_prior(stages.split, stages.settings, processes.device)


def _no_progress(stages: Stages) -> Progress:
    return Progress([0] * len(stages.split.classes), [0] * len(stages.split.classes))


@contextmanager
def _locked(run: Run, processes: Processes) -> Iterator[None]:
    lock = filelock.FileLock(run.folder / ".lock", blocking=False)
    with ExitStack() as held:
        with processes.first_goes_first():
            try:
                held.enter_context(lock if processes.is_first else nullcontext())
            except filelock.Timeout as error:
                raise InputError(
                    f"{run.folder} is being trained by another command. Wait for it, or stop it."
                ) from error
        yield
