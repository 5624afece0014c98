"""Starting and resuming runs."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import filelock
import msgspec
import torch
from torch import nn

from ltss_data.dataset import Dataset, Split
from ltss_data.errors import InputError, plural
from ltss_data.files import write_json
from ltss_data.opening import DatasetLike, as_dataset
from ltss_data.progress import log
from ltss_data.run import CHECKPOINT_FILE, RECORD_FILE, Run
from ltss_data.workspace import Workspace
from ltss_train.checkpoints import empty_model, load_checkpoint, settings_of
from ltss_train.config import read_config
from ltss_train.journal import Progress
from ltss_train.loop import fit
from ltss_train.methods import build_stages
from ltss_train.methods.base import Stages
from ltss_train.models import build_model
from ltss_train.planning import plan
from ltss_train.presets import resumed_settings
from ltss_train.processes import Processes
from ltss_train.settings import stored_settings
from ltss_train.step import Learner
from ltss_train.warm_start import load_initial_weights


def train(
    dataset: DatasetLike,
    *,
    split: str | None = None,
    out: str | Path | None = None,
    config: str | Path | None = None,
    workspace: Workspace | None = None,
    on_start: Callable[[Run], None] | None = None,
    **settings: Any,
) -> Run:
    """Trains a new run. `settings` are those of `Settings`, `method`, and a dict under any method's name."""
    processes = Processes.join(str((read_config(config) | settings).get("device", "auto")))
    with processes.first_goes_first():
        dataset = as_dataset(dataset, workspace)
        split = split or dataset.main_split
        stages = plan(dataset, split, config, **settings)
        val = _checked_splits(dataset, split, stages, processes)
        model = _first_model(stages)
        created = None
        if processes.is_first:
            model_name = [stages.settings.model] * (stages.settings.model != "mask2former")
            name = "-".join([dataset.name, *model_name, *(stages.settings.methods or ["baseline"])])
            folder = Path(out) if out else (workspace or Workspace()).new_path("runs", name)
            dataset.refuse_output(folder)
            created = Run.create(folder, dataset, split, stored_settings(stages.settings))
    run = processes.gather(created)[0]  # the others need not see its folder
    assert run is not None
    if on_start and processes.is_first:
        on_start(run)
    with _locked(run, processes):
        fit(run, Learner(model, stages, processes), stages, _no_progress(stages), val)
    return run


def resume(
    run: Run | str | Path, dataset: DatasetLike | None = None, config: str | Path | None = None, **changes: Any
) -> Run:
    """Continues exactly from the last checkpoint. Settings may be repeated, but only RESUMABLE ones may change."""
    run = Run.of(run)
    settings = resumed_settings(settings_of(run), run.counts, read_config(config), changes)
    checkpoint = run.folder / CHECKPOINT_FILE
    if run.is_finished:
        log.info(f"{run.folder} is finished.")
        return run
    processes = Processes.join(settings.device)
    with _locked(run, processes):
        with processes.first_goes_first():
            dataset, split = as_dataset(dataset) if dataset else run.dataset(), run.record.data.split
            if dataset.split(split).counts.fingerprint() != run.counts.fingerprint():
                raise InputError(
                    f"{dataset.split(split).origin} has changed since {run.folder} began, so it cannot be resumed."
                )
            stages = build_stages(dataset.split(split), settings)
            val = _checked_splits(dataset, split, stages, processes)
            model = _first_model(stages, empty=checkpoint.exists())
        learner = Learner(model, stages, processes)
        progress = Progress(**load_checkpoint(checkpoint, learner)) if checkpoint.exists() else _no_progress(stages)
        if processes.is_first:
            write_json(
                run.folder / RECORD_FILE, msgspec.structs.replace(run.record, settings=stored_settings(settings))
            )
        log.info(f"Resuming at step {progress.step:,} of {settings.steps:,}.")
        fit(run, learner, stages, progress, val)
    return run


def _checked_splits(dataset: Dataset, split: str, stages: Stages, processes: Processes) -> Split | None:
    """Finds now what would stop the run later, and returns the validation split."""
    settings = stages.settings
    stages.split.require_pictures()
    if settings.batch_size < processes.count:
        raise InputError(
            f"--batch-size {settings.batch_size} is over all {processes.count} processes, and each needs an image."
        )
    if settings.sync_norm and processes.device.type == "cuda" and settings.batch_size % processes.count:
        raise InputError(f"With `sync_norm`, --batch-size must be a multiple of the {processes.count} processes.")
    methods = ", ".join(settings.methods) or "baseline"
    log.info(
        f"Preset {settings.preset} on {processes.device}: {settings.model}, {settings.backbone}, {methods}; "
        f"{settings.steps:,} steps of {plural(settings.batch_size, 'image')}, drawn from {len(stages.split.ids):,}."
    )
    if settings.cache_gib:
        log.info("Steps are far slower until the ViT has seen each image once, so the time left is too long at first.")
    if "val" not in dataset.split_names or split == "val":
        log.warning("There is no val split to score this run on. `ltss split` makes one.")
        return None
    if not settings.eval_every:
        return None
    val = dataset.split("val")
    val.require_pictures()
    return val


def _first_model(stages: Stages, empty: bool = False) -> nn.Module:
    settings, classes = stages.settings, stages.split.classes
    torch.manual_seed(settings.seed)
    model = empty_model(settings, len(classes)) if empty or settings.init else build_model(settings, len(classes))
    if settings.init and not empty:
        load_initial_weights(model, settings, classes.names)
    stages.prepare_model(model)
    return model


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
