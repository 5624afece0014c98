import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from helpers import LTSS, SHRUNK, TINY, TINY_FLAGS, invoke, ltss, photo, refusal, save, stripes, text_of, write
from ltss_data import InputError, Run, open_dataset
from ltss_train import resume, train
from ltss_train.engine.step import Learner
from ltss_train.models.mask2former import Mask2Former
from networks import assert_same_weights

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--master-addr", "127.0.0.1"]


def torchrun(*arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [*TORCHRUN, "--master-port", str(port), *map(str, arguments)]
    result = subprocess.run(
        command,
        capture_output=True,
        text=True,
        timeout=300,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else None,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_a_run_holds_what_it_needs(trained):
    assert {"run.json", "counts.parquet", "metrics.jsonl", "last.safetensors", "best.safetensors"} <= set(
        os.listdir(trained.folder)
    )
    assert trained.is_finished and trained.record.settings["methods"]["fm"]["t"] > 0
    validations = [record for record in trained.metrics() if record["kind"] == "val"]
    assert [record["step"] for record in validations] == [40, 80]
    board = EventAccumulator(str(trained.folder / "tensorboard")).Reload()
    assert board.Scalars("val/miou")[-1].value == pytest.approx(validations[-1]["miou"])
    assert trained.progress()["seen"][0] == 320 == trained.progress()["matched"][0] / 2


def test_a_killed_and_a_stopped_run_end_as_an_unbroken_one(scenes):
    flags = [
        "--method",
        "fm,rfs,copy-paste,seesaw",
        "--steps",
        "45",
        "--batch-size",
        "2",
        "--eval-every",
        "20",
        *TINY_FLAGS,
    ]
    flags += ["--set", "save_every=7", "--set", "log_every=1", "--set", "colour_jitter=true", "--set", "drop_path=0.2"]
    ltss("train", scenes, *flags, "--out", "unbroken")
    command, rng = [*LTSS, "train", str(scenes), *flags, "--out", "broken", "--resume"], np.random.default_rng(0)
    for step, number, workers in ((9, signal.SIGKILL, "0"), (22, signal.SIGTERM, "1")):
        process = subprocess.Popen(
            [*command, "--workers", workers], stderr=subprocess.PIPE, text=True, start_new_session=True
        )
        while process.poll() is None and not (
            Path("broken/run.json").exists() and len(Run.open("broken").metrics()) > step
        ):
            time.sleep(0.01)
        if number == signal.SIGKILL:
            time.sleep(rng.uniform(0, 0.1))
        os.killpg(process.pid, number)
        message = process.communicate()[1]
    assert process.returncode == 143 and "Stopped and saved" in message
    assert Run.open("broken").progress()["step"] == Run.open("broken").metrics()[-1]["step"] < 45
    assert "unfinished" in text_of("eval", "broken")
    assert "cannot change" in refusal("train", "broken", "--resume", "--lr", 1)
    ltss("train", "--resume")
    assert_same_weights("unbroken", "broken")
    assert [own.get("loss") for own in Run.open("unbroken").metrics()] == [
        own.get("loss") for own in Run.open("broken").metrics()
    ]


FIRST_GRADIENTS = """
import sys, torch
from ltss_train import plan
from ltss_train.data.loader import Batches
from ltss_train.processes import Processes
from ltss_train.engine.step import Learner
from ltss_train.engine.training import first_model

processes = Processes.join("cpu")
for method in ("fm,class-balanced,eql", "fm,seesaw"):
    settings = dict(preset="tiny", precision="fp32", frozen_norm=True, batch_size=5, micro_batch=int(sys.argv[3]))
    stages = plan(sys.argv[1], method=method, **settings)
    learner = Learner(first_model(stages), stages, processes)
    batch = next(Batches(stages.split, stages.settings, []).load(stages.sampler, 0, processes, 0))
    learner.gradients(0, batch, learner.totals(batch))
    if processes.is_first:
        torch.save([parameter.grad for parameter in learner.parameters], f"{sys.argv[2]}-{method}.pt")
"""


def test_two_processes_and_accumulation_give_one_processs_gradients(scenes, monkeypatch):
    torchrun(write("first.py", FIRST_GRADIENTS), scenes, "two", 2)
    monkeypatch.setattr(sys, "argv", ["", str(scenes), "one", "5"])
    exec(FIRST_GRADIENTS, {})
    for method in ("fm,class-balanced,eql", "fm,seesaw"):
        one, two = (torch.cat([own.flatten() for own in torch.load(f"{name}-{method}.pt")]) for name in ("one", "two"))
        assert (one - two).norm() < 1e-5 * one.norm()


SHORT_OF_MEMORY = """
import os, sys
from ltss_train import train
from ltss_train.models.mask2former import Mask2Former

def limited(self, images, forward=Mask2Former.forward):
    if len(images) > 1 and os.environ["RANK"] == "1":
        raise RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`")
    return forward(self, images)

Mask2Former.forward = limited
for out, micro_batch in (("found", None), ("told", 1)):
    train(sys.argv[1], out=out, micro_batch=micro_batch, steps=2, preset="tiny", device="cpu", precision="fp32")
"""


def test_two_processes_find_the_micro_batch_that_fits_both(scenes):
    torchrun(write("short.py", SHORT_OF_MEMORY), scenes)
    assert_same_weights("found", "told")


def test_torchrun_may_not_put_all_on_one_gpu(scenes, monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    assert "CUDA_VISIBLE_DEVICES" in refusal("train", scenes, "--device", "cuda:0")


def test_workers_do_without_shared_memory(scenes, monkeypatch, caplog):
    plenty = train(scenes, steps=2, workers=1, **SHRUNK)
    usage = shutil.disk_usage
    monkeypatch.setattr(
        shutil, "disk_usage", lambda path: usage(path)._replace(free=0 if path == "/dev/shm" else 2**40)
    )
    monkeypatch.setattr(torch.UntypedStorage, "_share_fd_cpu_", lambda self: os._exit(135))  # as a bus error ends one
    assert_same_weights(plenty, train(scenes, steps=2, workers=1, **SHRUNK))
    assert "--shm-size=1g" in caplog.text


def test_two_processes_train_and_score(scenes):
    shutil.copytree(scenes, "data")
    Path("data/annotations/val/val_0000.png").unlink()  # seven do not divide by two
    run = json.loads(
        torchrun("-m", "ltss_cli", "train", "data", "--steps", 4, "--eval-every", 2, *TINY_FLAGS, "--json")
    )["run"]
    assert Run.open(run).progress()["seen"][0] == 16
    two, one = (
        json.loads(torchrun("-m", "ltss_cli", "eval", "--device", "cpu", "--json")),
        ltss("eval", "--device", "cpu"),
    )
    assert (
        two["images"] == 7 and two["support"] == one["support"] and two["miou"] == pytest.approx(one["miou"], abs=0.01)
    )


def test_awkward_samples_train():
    mask, exif = stripes(0, 1), Image.Exif()
    exif[0x0112] = 6
    speck = mask.copy()
    speck[3, 3] = 2
    for name, labels in (
        ("grey", mask),
        ("cmyk", mask),
        ("turned", mask),
        ("deep", mask),
        ("speck", speck),
        ("void", mask * 0 + 255),
        ("dot", mask[:1, :2]),
    ):
        save(f"data/masks/{name}.png", labels)
        photo(f"data/images/{name}.jpg", labels)
    for name, mode in (("grey", "L"), ("cmyk", "CMYK")):
        Image.open(f"data/images/{name}.jpg").convert(mode).save(f"data/images/{name}.jpg")
    save("data/images/turned.jpg", np.rot90(mask * 255), exif=exif)
    save("data/images/deep.jpg", mask * 32896, np.uint16, format="PNG")
    for name, level in (("turned", 255), ("deep", 255)):
        assert np.array(open_dataset("data").split().sample(name)[0])[5, [2, -2], 0] == pytest.approx([0, level], abs=2)
    result = invoke("train", "data", "--method", "fm", "--steps", 7, "--batch-size", 1, *TINY_FLAGS, "--json")
    assert json.loads(result.stdout)["skipped"] == 0 and "ltss split" in result.stderr
    assert "ltss split" in refusal("eval")
    photo("data/images/grey.jpg", mask[:9])
    flags = ("--steps", 7, "--batch-size", 1, "--workers", 1, "--seed", 1, "--out", "run", *TINY_FLAGS)
    assert "grey.jpg: it is 24×9" in refusal("train", "data", *flags) and not Path("run").exists()
    photo("data/images/grey.jpg", mask)
    whole, begin = Path("data/images/grey.jpg").read_bytes(), Learner.__init__

    def begin_and_lose_a_picture(*arguments):
        Path("data/images/grey.jpg").write_bytes(b"")
        begin(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Learner, "__init__", begin_and_lose_a_picture)
        assert "grey.jpg: the file is empty" in refusal("train", "data", *flags)
    assert Run.open("run").progress()["step"] == Run.open("run").metrics()[-1]["step"] < 7  # it saved first
    Path("data/images/grey.jpg").write_bytes(whole)
    assert ltss("train", "data", "--resume", "--micro-batch", 1)["steps"] == 7
    assert Run.open("run").record.settings["micro_batch"] == 1


@pytest.fixture
def poison(monkeypatch):
    """Makes the forward passes with the given numbers non-finite."""
    forward, calls = Mask2Former.forward, []

    def install(numbers):
        def poisoned(self, images):
            calls.append(None)
            return forward(self, images * torch.nan if len(calls) in numbers else images)

        monkeypatch.setattr(Mask2Former, "forward", poisoned)

    return install


def test_a_non_finite_step_is_skipped_and_counted(scenes, poison):
    poison({2, 3})
    run = train(scenes, method="seesaw", steps=5, **TINY)
    assert run.progress()["skipped"] == 2
    weights = load_file(run.weights_file())
    assert (
        all(tensor.isfinite().all() for tensor in weights.values())
        and weights["backbone.network.bn1.num_batches_tracked"] == 3
    )


def test_a_run_of_them_stops_with_the_last_good_checkpoint(scenes, poison):
    poison(range(5, 15))
    with pytest.raises(InputError, match="10 steps in a row"):
        train(scenes, out="run", steps=15, save_every=2, **SHRUNK)
    assert Run.open("run").progress()["step"] == 4
    assert_same_weights(resume("run"), train(scenes, steps=15, **SHRUNK))


def test_short_memory_means_accumulation_and_then_a_message(scenes, monkeypatch):
    forward, room = Mask2Former.forward, 1

    def limited(self, images):
        if len(images) > room:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return forward(self, images)

    monkeypatch.setattr(Mask2Former, "forward", limited)
    assert_same_weights(*(train(scenes, steps=2, **more, **TINY) for more in ({}, {"micro_batch": 1})))
    room = 0
    assert "Out of memory" in refusal("train", scenes, *TINY_FLAGS)


def test_no_run_is_overwritten(scenes, trained):
    assert "exists already" in refusal("train", scenes, "--out", trained.folder, *TINY_FLAGS)
    assert "--resume" in refusal("train", trained.folder)
