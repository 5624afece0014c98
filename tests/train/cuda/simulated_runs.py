"""Every model, method and command, with real numbers on the simulated GPU. `test_simulated.py` runs this."""

import copy
from pathlib import Path

import pytest
import torch

import ltss_train
from helpers import ltss, write
from ltss_data import Run
from ltss_data.datasets.synthetic import write_scenes
from ltss_train import Inference, Predictor, plan, resume, train
from ltss_train.data.loader import Batches
from ltss_train.engine.step import FIRST_LOSS_SCALE, Learner
from ltss_train.engine.training import first_model
from ltss_train.methods import METHODS
from ltss_train.models import MODELS
from ltss_train.processes import Processes
from simulated_cuda import gpu

SMALL = {"preset": "tiny", "size": 64, "batch_size": 2, "decoder_layers": 1, "workers": 0, "frozen_norm": True}
QUICK = SMALL | {"device": "cuda", "steps": 2}


@pytest.fixture(autouse=True)
def fused_kernel(monkeypatch):
    """The operator runs the CPU's kernel on the tensors within."""
    monkeypatch.setattr("ltss_train.ops.kernel_check._passes", lambda card: True)


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    return write_scenes(tmp_path_factory.mktemp("data") / "scenes", train=30, val=4)


@pytest.mark.parametrize("model", MODELS)
def test_every_model_trains_and_validates(scenes, model):
    with gpu() as card:
        run = train(scenes, model=model, **QUICK | {"eval_every": 2})
    assert card.launches and run.progress()["skipped"] == 0 and run.metrics()[-1]["miou"] is not None


@pytest.mark.parametrize("method", METHODS)
def test_every_method_trains_with_one_wait_a_step(scenes, tiny_name_model, method):
    first = {"init": str(train(scenes, **QUICK | {"device": "cpu"}).folder)} if METHODS[method].second_stage else {}
    with gpu() as card:
        run = train(scenes, method=method, **first, **QUICK)
    waits = [
        count for place, count in card.waits.items() if any(map(place.__contains__, files_of("losses", "methods")))
    ]
    assert run.progress()["skipped"] == 0 and sum(waits) <= 2, card.waits


def files_of(*packages):
    return [f" {path.name}:" for name in packages for path in (Path(ltss_train.__file__).parent / name).glob("*.py")]


def gradient_of(model, stages, device):
    processes = Processes.join(device)
    learner = Learner(model, stages, processes)
    batch = next(Batches(stages.split, stages.settings, []).load(stages.sampler, 0, processes, 0))
    learner.gradients(0, batch, learner.totals(batch))
    return torch.cat([(parameter.grad / learner.loss_scale).flatten().cpu() for parameter in learner.parameters])


@pytest.mark.parametrize(
    ("precision", "fused", "tolerance"), [("fp32", True, 1e-4), ("fp32", False, 1e-4), ("fp16", True, 0.1)]
)
def test_it_gives_the_cpus_gradient(scenes, monkeypatch, precision, fused, tolerance):
    monkeypatch.setattr("ltss_train.ops.kernel_check._passes", lambda card: fused)
    exact, other = (plan(scenes, method="fm", points=0, precision=own, **SMALL) for own in ("fp32", precision))
    model = first_model(exact)
    for parameter in model.parameters():  # at first, samples lie on pixel centres, where the slope jumps
        parameter.data += 0.01 * torch.randn_like(parameter)
    expected = gradient_of(copy.deepcopy(model), exact, "cpu")
    with gpu() as card:
        gradient = gradient_of(model, other, "cuda")
    assert (gradient - expected).norm() < tolerance * expected.norm()
    assert bool(card.launches["deformable_attention"]) == fused


def test_a_card_without_bf16_scales_its_loss_and_resumes_with_that_scale(scenes, monkeypatch):
    step, scales = Learner.step, []

    def watched(self, index, *arguments):
        if index == 2 and len(scales) == 2:
            scales.append(None)
            raise KeyboardInterrupt
        overflows = self.parameters[0].register_hook(lambda gradient: gradient * (torch.inf if index == 1 else 1))
        assert self.network.dtype == torch.float16
        scales.append(self.loss_scale.item())
        terms = step(self, index, *arguments)
        overflows.remove()
        return terms

    monkeypatch.setattr(Learner, "step", watched)
    with gpu(capability=(7, 5)):
        with pytest.raises(KeyboardInterrupt):
            train(scenes, out="run", **QUICK | {"steps": 3, "save_every": 1})
        assert resume("run").is_finished
    assert scales[0] == FIRST_LOSS_SCALE < scales[1] == scales[3]  # no checkpoint follows a skipped step
    assert scales[4] == scales[3] / 2 and Run.open("run").progress()["skipped"] == 1


def test_it_gives_the_cpus_labels(scenes):
    run, inference = train(scenes, **QUICK | {"device": "cpu"}), Inference(sliding=True, flip=True, scales=(1, 2))
    picture = scenes / "images/val/val_0000.jpg"
    expected = Predictor.load(run, device="cpu", inference=inference)(picture)
    with gpu():
        assert (Predictor.load(run, device="cuda", inference=inference)(picture) == expected).mean() > 0.999


def test_every_command(scenes):
    settings = "".join(f"{key} = {value!r}\n".replace("True", "true") for key, value in QUICK.items())
    write("settings.toml", settings)
    write("grid.toml", settings + 'methods = ["baseline", "fm"]')
    with gpu() as card:
        run = ltss("train", scenes, "--config", "settings.toml")["run"]
        for command in (
            ["eval"],
            ["calibrate"],
            ["predict", run, scenes / "images/val", "--out", "labels"],
            ["mine", run, write_scenes("pool", train=3, val=1, seed=5) / "images/train", "--confidence"],
            ["train", scenes, "--config", "settings.toml", "--teacher", run, "--unlabelled", "pool/images"],
            ["check", train(scenes, model="probe", preset="tiny", frozen_blocks=100, steps=1, workers=0).folder],
            ["sweep", "grid.toml", scenes],
            ["compare", ltss("train", scenes, "--config", "settings.toml", "--seed", 1)["run"], run],
            ["report", ltss("train", scenes, "--config", "settings.toml", "--seed", 2)["run"], "--out", "run.html"],
        ):
            card.reset()
            ltss(*command)
            assert card.launches, command
        on_gpu = ltss("eval", run)
    assert on_gpu["miou"] == pytest.approx(ltss("eval", run, "--device", "cpu")["miou"], abs=0.05)
