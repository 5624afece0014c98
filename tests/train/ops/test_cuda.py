"""These need a GPU, and no download. `make gpu` runs them."""

import copy
import signal

import pytest
import torch

from ltss_data import open_dataset
from ltss_train import Inference, Predictor, plan, resume, train
from ltss_train.data.loader import Batches
from ltss_train.engine.step import Learner
from ltss_train.engine.training import first_model
from ltss_train.losses.noise import Noise
from ltss_train.methods import METHODS
from ltss_train.models import MODELS
from ltss_train.processes import Processes
from triton_check import check_against_plain

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
PAPER = {"preset": "paper", "backbone_weights": "none", "frozen_norm": True, "device": "cuda", "eval_every": 0}


@pytest.fixture
def exact_fp32(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@pytest.fixture(scope="module")
def first_stage(scenes, tmp_path_factory):
    from ltss_data import Workspace

    return train(scenes, steps=4, workspace=Workspace(tmp_path_factory.mktemp("first")), **PAPER)


@pytest.mark.parametrize("method", ["baseline", *METHODS, "fm,rfs", "fm,copy-paste", "fm,seesaw", "fm,x-paste"])
def test_the_paper_preset_under_mixed_precision(scenes, first_stage, method):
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


def test_the_triton_kernel():
    check_against_plain("cuda", queries=700)


def test_cuda_gives_the_cpus_labels(scenes, trained, exact_fp32):
    picture, _ = open_dataset(scenes).split("val").sample("val_0000")
    inference = Inference(sliding=True, flip=True, scales=(1, 2))
    cpu, cuda = (Predictor.load(trained, device=device, inference=inference)(picture) for device in ("cpu", "cuda"))
    assert (cpu == cuda).mean() > 0.999
