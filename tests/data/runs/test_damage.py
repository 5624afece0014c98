"""A stored file that is damaged, or a disk that is full, gives an error and never other numbers."""

import errno
import os
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import torch

from helpers import STORED, TINY_FLAGS, counts_of, quick_run, refusal
from ltss_data import Evaluation, InputError
from ltss_data.stats.parquet import read_counts, write_counts
from ltss_train import resume
from ltss_train.tensor_files import read_tensors, write_tensors


def readings_after_flips(path, read, flips=400):
    """What each flipped bit gives that is not refused."""
    data, readings = path.read_bytes(), []
    for bit in np.random.default_rng(0).choice(8 * len(data), flips, replace=False).tolist():
        damaged = bytearray(data)
        damaged[bit // 8] ^= 1 << bit % 8
        path.write_bytes(damaged)
        with suppress(InputError):
            readings.append(read())
    assert len(readings) < 0.9 * flips
    return readings


def test_a_flipped_bit_never_changes_counts():
    counts, path = counts_of([0, 1], [1, 2], [], [0, 3]), Path("counts.parquet")
    write_counts(path, counts)
    for read in readings_after_flips(path, lambda: read_counts(path)):
        assert (read.fingerprint(), read.names) == (counts.fingerprint(), counts.names)


def test_a_flipped_bit_never_changes_the_counts_of_0_2_0():
    path = Path(shutil.copy(STORED / "0.2.0/counts.parquet", "."))
    expected = read_counts(path).fingerprint()
    assert {read.fingerprint() for read in readings_after_flips(path, lambda: read_counts(path))} == {expected}


def test_a_flipped_bit_never_changes_scores():
    def state(evaluation):
        weights = {level: values.tolist() for level, values in evaluation.weights.items()}
        return [column.tolist() for column in evaluation.confusion.columns()], evaluation.names, weights

    evaluation = Evaluation.load(STORED / "0.2.0/query/eval/val")
    evaluation.save("scores", evaluation.scores())
    for read in readings_after_flips(Path("scores/confusion.parquet"), lambda: Evaluation.load("scores")):
        assert state(read) == state(evaluation)


def test_a_flipped_bit_never_changes_weights():
    weights, path = torch.arange(200.0).view(10, 20), Path("last.safetensors")
    write_tensors(path, {"weights": weights, "count": torch.tensor(3)}, {"step": 5})

    def is_intact():
        tensors, notes = read_tensors(path)
        return torch.equal(tensors["weights"], weights) and notes == {"step": 5}

    assert all(readings_after_flips(path, is_intact, 200))


@pytest.mark.parametrize("victim", [".safetensors", ".jsonl", ".ltss"])  # the last is TensorBoard's
def test_a_run_goes_on_after_a_full_disk(scenes, monkeypatch, victim):
    real_open, writes = Path.open, []

    def open_on_a_disk_that_fills(path, mode="r", *more, **options):
        if path.suffix == victim and mode in ("r+b", "ab"):
            writes.append(path)
            if len(writes) > 3:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return real_open(path, mode, *more, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", open_on_a_disk_that_fills)
        flags = "--model", "semantic-fpn", "--steps", 5, "--set", "save_every=1"
        message = refusal("train", scenes, *TINY_FLAGS, *flags, "--out", "run")
    assert "No space left" in message and "ltss train --resume run" in message
    assert not list(Path("run").glob(".*.safetensors"))
    resumed, unbroken = (
        read_tensors(run.weights_file())[0] for run in (resume("run"), quick_run(scenes, "b", steps=5))
    )
    assert all(torch.equal(resumed[name], unbroken[name]) for name in unbroken)


def test_tensorboard_reads_the_losses(trained):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(trained.folder / "tensorboard")).Reload().Scalars("train/loss")
    logged = [record for record in trained.metrics() if record["kind"] == "train"]
    assert [event.step for event in events] == [record["step"] for record in logged]
    assert [event.value for event in events] == pytest.approx([record["loss"] for record in logged])
