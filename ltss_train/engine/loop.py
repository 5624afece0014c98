"""The training loop."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from itertools import islice
from pathlib import Path

from ltss_data.datasets.dataset import Split
from ltss_data.runs.run import CHECKPOINT_FILE, Run
from ltss_data.scoring.evaluation import Evaluation
from ltss_data.support.errors import InputError
from ltss_data.support.files import WriteError, write_json
from ltss_data.support.parallel import available_cores
from ltss_data.support.progress import Advance, log, track
from ltss_data.support.text import number
from ltss_train.data.loader import Batch, Batches
from ltss_train.engine.checkpoints import save_checkpoint
from ltss_train.engine.filling import fill_cache
from ltss_train.engine.journal import Journal, Progress
from ltss_train.engine.optimiser import lr_factor
from ltss_train.engine.step import Learner
from ltss_train.methods.base import Stages
from ltss_train.models.feature_cache import caching
from ltss_train.names.prior import with_names
from ltss_train.prediction.predictor import Inference, Predictor
from ltss_train.tensor_files import write_tensors

MAX_SKIPPED_IN_A_ROW = 10


class Stopped(KeyboardInterrupt):
    """A signal ended the run, after it was saved."""

    def __init__(self, run: Run, step: int, signal_number: int) -> None:
        super().__init__(f"Stopped and saved at step {step:,}. Continue with: ltss train --resume {run.folder}")
        self.exit_code = 128 + signal_number


def fit(run: Run, learner: Learner, stages: Stages, progress: Progress, val: Split | None, features: Path) -> None:
    """From `progress.step` to the end. A run is finished once it has last weights and no checkpoint."""
    settings = learner.settings
    pays = learner.device.type == "cpu" and not stages.pastes  # a crop with a paste never comes again
    with caching(features, settings.cache_gib if pays else 0) as cache:
        if cache:
            fill_cache(cache, learner, stages, progress.step)
            learner.processes.gather(None)
        _fit(run, learner, stages, progress, val)


def _fit(run: Run, learner: Learner, stages: Stages, progress: Progress, val: Split | None) -> None:
    settings, processes = learner.settings, learner.processes
    interval = settings.eval_every if val else settings.steps + 1
    loader = Batches(stages.split, settings, stages.pastes)
    with (
        _resumable_if_full(run),
        closing(loader.load(stages.sampler, progress.step, processes, _workers(learner))) as batches,
        track("Training", settings.steps, progress.step) as advance,
    ):
        journal = Journal(run, progress, processes)
        if not settings.steps:
            _save(run, learner, progress)
        # Each validation follows a checkpoint, so a signal may cut it short: resuming does it again.
        while True:
            finished = progress.step == settings.steps
            if val and (finished or (progress.step and progress.step % interval == 0)):
                _validate(run, learner, val, journal)
            if finished:
                break
            _train(run, learner, islice(batches, interval - progress.step % interval), journal, advance)
        if processes.is_first:
            _save_weights(run, learner, progress)  # the run may have been killed between its last checkpoint and these
            (run.folder / CHECKPOINT_FILE).unlink(missing_ok=True)
    processes.gather(None)


def _train(run: Run, learner: Learner, batches: Iterator[Batch], journal: Journal, advance: Advance) -> None:
    """Saves at intervals, after the last of these batches, and before it stops for a signal or a bad file."""
    settings, processes, progress = learner.settings, learner.processes, journal.progress

    def flush() -> None:
        if journal.pending:
            record = journal.flush(settings.lr * lr_factor(progress.step - 1, settings), settings.batch_size)
            advance(0, f"loss {number(record['loss'], 2)} · {record['images_per_second']:.1f} images/s")
        _require_finite(run, progress, settings.steps)

    save_is_due, stop, failure = False, False, None
    with _held_signals() as signals:
        while not stop:
            try:
                batch = next(batches, None)
            except InputError as error:
                batch, failure = None, error
            if processes.any(batch is None):
                break
            assert batch is not None
            totals = learner.totals(batch)
            journal.add(learner.step(progress.step, batch, totals), totals)
            advance()
            save_is_due |= progress.step % settings.save_every == 0
            if save_is_due or progress.step % settings.log_every == 0 or progress.step == 1:
                flush()
            if save_is_due and not progress.skipped_in_a_row:
                _save(run, learner, progress)
                save_is_due = False
            stop = processes.any(bool(signals))
        flush()
        _save(run, learner, progress)
        processes.raise_together(failure)  # it also waits for the save: torchrun ends all processes once one has left
        if processes.any(bool(signals)):
            raise Stopped(run, progress.step, signals[0] if signals else signal.SIGTERM)


def _save(run: Run, learner: Learner, progress: Progress) -> None:
    if learner.processes.is_first:
        save_checkpoint(run.folder / CHECKPOINT_FILE, learner, asdict(progress))
        _save_weights(run, learner, progress)


@contextmanager
def _resumable_if_full(run: Run) -> Iterator[None]:
    try:
        yield
    except WriteError as error:
        raise InputError(
            f"{error} Make room, and continue from the last checkpoint with: ltss train --resume {run.folder}"
        ) from error


def _save_weights(run: Run, learner: Learner, progress: Progress) -> None:
    write_tensors(run.folder / "last.safetensors", learner.model.state_dict(), {"step": progress.step})
    write_json(run.folder / "progress.json", progress)


def _validate(run: Run, learner: Learner, val: Split, journal: Journal) -> None:
    step, weights = journal.progress.step, run.counts.distribution().weights
    learner.processes.copy_from_first(learner.model.buffers())  # each has its own batch-norm statistics
    inference = Inference(precision=learner.settings.precision)
    predictor = Predictor(with_names(learner.model, run), learner.settings, val.classes, inference)
    (confusion,) = predictor.confusions(val, learner.processes, [None])
    scores = Evaluation(confusion, val.classes.names, weights, resamples=0).scores()
    groups = {f"{level}_{name}": score for level in scores["groups"] for name, score in scores[level].items()}
    earlier = [record["miou"] or 0 for record in run.metrics() if record["kind"] == "val" and record["step"] < step]
    if learner.processes.is_first and (scores["miou"] or 0) > max(earlier, default=-1):
        write_tensors(run.folder / "best.safetensors", learner.model.state_dict(), {"step": step})
    journal.lap()
    journal.write({"miou": scores["miou"], **groups}, "val")
    by_group = ", ".join(f"{name} {number(scores['image'][name], 1)}" for name in ("rare", "common", "frequent"))
    log.info(f"Step {step:,}: val mIoU {scores['miou'] or 0:.1f}; {by_group}")


def _require_finite(run: Run, progress: Progress, steps: int) -> None:
    if progress.skipped_in_a_row >= min(MAX_SKIPPED_IN_A_ROW, steps):
        raise InputError(
            f"{run.folder}: the loss was not finite for {progress.skipped_in_a_row} steps in a row, up to step "
            f"{progress.step:,}. The last good checkpoint is intact. "
            "Resume with --precision fp32, or start again with a lower --lr."
        )


def _workers(learner: Learner) -> int:
    """On a CPU the step needs every core, and loading is a small part of it."""
    if learner.settings.workers is not None:
        return learner.settings.workers
    cores = available_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return min(12, cores - 1) if learner.device.type == "cuda" else cores // 8


@contextmanager
def _held_signals() -> Iterator[list[int]]:
    """Collects SIGINT and SIGTERM, so that the step can end and be saved. A second Ctrl-C interrupts at once."""
    received: list[int] = []

    def hold(number: int, frame: object) -> None:
        under_torchrun = "WORLD_SIZE" in os.environ  # which repeats signals
        if number == signal.SIGINT and number in received and not under_torchrun:
            raise KeyboardInterrupt
        received.append(number)

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, hold) for number in numbers}
    try:
        yield received
    finally:
        for held, handler in previous.items():
            signal.signal(held, handler)
