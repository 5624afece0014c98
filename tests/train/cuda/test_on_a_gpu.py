"""These need a GPU, and no download. `make gpu` runs them."""

import copy
import os
import signal
import subprocess
import sys
from dataclasses import replace

import pytest
import torch

from ltss_data import open_dataset
from ltss_data.runs.run import Run
from ltss_train import Inference, Predictor, plan, resume, train
from ltss_train.data.loader import Batches
from ltss_train.engine.step import Learner
from ltss_train.engine.training import first_model
from ltss_train.losses.noise import Noise
from ltss_train.methods import METHODS
from ltss_train.models import MODELS
from ltss_train.ops.kernel_check import compare_with_plain, kernel_works
from ltss_train.processes import Processes

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
PAPER = {
    "preset": "paper",
    "backbone_weights": "none",
    "frozen_norm": True,
    "device": "cuda",
    "eval_every": 0,
    "workers": 2,
}


@pytest.fixture
def exact_fp32(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@pytest.fixture(scope="module")
def first_stage(scenes, tmp_path_factory):
    from ltss_data import Workspace

    return train(scenes, steps=4, workspace=Workspace(tmp_path_factory.mktemp("first")), **PAPER)


@pytest.mark.parametrize("method", ["baseline", *METHODS, "fm,rfs", "fm,copy-paste", "fm,seesaw", "fm,x-paste"])
def test_the_paper_preset_under_mixed_precision(scenes, first_stage, tiny_name_model, method):
    if method in METHODS and METHODS[method].second_stage:
        run = train(scenes, method=method, init=str(first_stage.folder), device="cuda")
    else:
        run = train(scenes, method=method, steps=12, log_every=4, **PAPER)
        assert run.metrics()[-1]["loss"] < run.metrics()[0]["loss"]
    assert run.is_finished and run.progress()["skipped"] == 0


@pytest.mark.parametrize("model", MODELS)
def test_every_models_published_recipe(scenes, model):
    run = train(scenes, model=model, steps=6, batch_size=4, **PAPER | {"frozen_norm": False, "eval_every": 6})
    assert run.progress()["skipped"] == 0 and run.metrics()[-1]["miou"] is not None


@pytest.mark.parametrize("model", MODELS)
def test_cuda_gives_the_cpus_losses_and_gradients(scenes, exact_fp32, monkeypatch, model):
    uniform = Noise.uniform

    def drawn_on_the_cpu(self, rows, *shape):
        return uniform(Noise(range(len(rows)), torch.device("cpu")), rows, *shape).to(self.device)

    monkeypatch.setattr(Noise, "uniform", drawn_on_the_cpu)
    stages = plan(
        scenes,
        model=model,
        method="" if MODELS[model].per_pixel else "fm",
        preset="tiny",
        precision="fp32",
        frozen_norm=True,
        dropout=0,  # which each device draws in its own way
    )
    model, results = first_model(stages), []
    for device in ("cpu", "cuda"):
        processes = Processes.join(device)
        learner = Learner(copy.deepcopy(model), stages, processes)
        batch = next(Batches(stages.split, stages.settings, []).load(stages.sampler, 0, processes, 0))
        loss = sum(learner.gradients(0, batch, learner.totals(batch)).values())
        results.append((loss.item(), torch.cat([parameter.grad.flatten().cpu() for parameter in learner.parameters])))
    (cpu_loss, cpu_gradient), (loss, gradient) = results
    assert loss == pytest.approx(cpu_loss, rel=1e-3) and (gradient - cpu_gradient).norm() < 1e-2 * cpu_gradient.norm()


@pytest.mark.parametrize("backbone", ["resnet50", "swin_large_patch4_window12_384"])
def test_validation_stopping_and_resuming(scenes, backbone, monkeypatch):
    step = Learner.step

    def interrupted(self, index, *arguments):
        if index == 2:
            signal.raise_signal(signal.SIGTERM)
        return step(self, index, *arguments)

    monkeypatch.setattr(Learner, "step", interrupted)
    with pytest.raises(KeyboardInterrupt):
        train(scenes, out="run", method="fm", backbone=backbone, steps=4, **PAPER | {"eval_every": 2})
    assert [record["step"] for record in resume("run").metrics() if record["kind"] == "val"] == [2, 4]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_the_triton_kernel(dtype):
    compare_with_plain("cuda", dtype=dtype)
    assert kernel_works(0)


def gradient_of(model, stages, **changes):
    stages, processes = replace(stages, settings=replace(stages.settings, **changes)), Processes.join("cuda")
    learner = Learner(copy.deepcopy(model), stages, processes)
    batch = next(Batches(stages.split, stages.settings, []).load(stages.sampler, 0, processes, 0))
    loss = sum(learner.gradients(0, batch, learner.totals(batch)).values())
    assert bool(learner.network.compiled) == bool(stages.settings.compile)
    return loss.item(), torch.cat([parameter.grad.flatten() for parameter in learner.parameters]) / learner.loss_scale


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_narrow_types_give_nearly_the_gradient_of_fp32(scenes, exact_fp32, precision):
    stages = plan(scenes, preset="tiny", device="cuda", frozen_norm=True, points=0)
    model = first_model(stages)
    (exact_loss, exact), (loss, gradient) = (gradient_of(model, stages, precision=own) for own in ("fp32", precision))
    assert loss == pytest.approx(exact_loss, rel=0.02) and torch.cosine_similarity(exact, gradient, 0) > 0.95


@pytest.mark.parametrize("model", ["mask2former", "mask-dino", "eomt", "deeplabv3plus"])
def test_compiling_changes_no_gradient(scenes, exact_fp32, model):
    tiny = {"model": model, "preset": "tiny", "device": "cuda", "points": 0}
    stages = plan(scenes, precision="fp32", **tiny)
    first = first_model(stages)
    (plain_loss, plain), (loss, gradient) = (gradient_of(first, stages, compile=own) for own in (False, True))
    assert loss == pytest.approx(plain_loss, rel=1e-3) and (gradient - plain).norm() < 2e-2 * plain.norm()


def test_fp16_learns(scenes):
    run = train(scenes, precision="fp16", steps=30, log_every=10, batch_size=4, **PAPER)
    assert run.progress()["skipped"] < 8 and run.metrics()[-1]["loss"] < 0.8 * run.metrics()[0]["loss"]


def test_a_small_card_accumulates(scenes, caplog):
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(4 * 2**30 / torch.cuda.mem_get_info()[1])
    try:
        assert train(scenes, steps=2, **PAPER).is_finished and "accumulating" in caplog.text
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


TWO_ON_ONE_CARD = """
import os, sys, torch.distributed, ltss_train
os.environ["LOCAL_RANK"] = "0"
torch.distributed.init_process_group("gloo")  # NCCL wants a card for each
ltss_train.train(sys.argv[1], model=sys.argv[2], out="two", preset="tiny", device="cuda", steps=3, log_every=1,
                 sync_norm=True, precision=sys.argv[3], workers=0)
"""


@pytest.mark.parametrize(("model", "precision"), [("mask2former", "bf16"), ("semantic-fpn", "fp32")])
def test_two_processes_give_the_losses_of_one(scenes, tmp_path, model, precision):
    (tmp_path / "two.py").write_text(TWO_ON_ONE_CARD)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "2"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([*torchrun, "two.py", scenes, model, precision], env=environment, check=True)
    one = train(scenes, model=model, preset="tiny", device="cuda", steps=3, log_every=1, precision=precision, workers=0)
    losses = [[record["loss"] for record in run.metrics()] for run in (one, Run.open("two"))]
    assert losses[1] == pytest.approx(losses[0], rel=0.03)


def test_cuda_gives_the_cpus_labels(scenes, trained, exact_fp32):
    picture, _ = open_dataset(scenes).split("val").sample("val_0000")
    inference = Inference(sliding=True, flip=True, scales=(1, 2), precision="fp32")
    cpu, cuda = (Predictor.load(trained, device=device, inference=inference)(picture) for device in ("cpu", "cuda"))
    assert (cpu == cuda).mean() > 0.999
