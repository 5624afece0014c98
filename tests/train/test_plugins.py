"""Models and methods from outside the package do all that the built-in ones do."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from helpers import TINY, TINY_FLAGS, ltss, refusal, text_of, write
from ltss_data import InputError, Run
from ltss_train import PixelSpec, Predictor, evaluate, plan, plan_sweep, resume, run_sweep, train
from ltss_train.engine.step import Learner
from ltss_train.tensor_files import read_tensors
from networks import assert_same_weights
from toy_method import SmoothedLoss, ToyMethod
from toy_model import Toy, ToySpec
from toy_queries import ToyQuerySpec

PIXELS, QUERIES, METHOD = "toy_model:ToySpec", "toy_queries:ToyQuerySpec", "toy_method:ToyMethod"
FLAGS = {
    PIXELS: ("--model", PIXELS, "--set", "channels=8", "--method", f"rfs,{METHOD}"),
    QUERIES: ("--model", QUERIES, "--method", f"fm,{METHOD}"),
}


@pytest.fixture(scope="module", params=FLAGS)
def toy_run(request, scenes, tmp_path_factory):
    root = tmp_path_factory.mktemp("toy")
    flags = *FLAGS[request.param], "--set", "toy-method.amount=0.2", "--steps", 3, *TINY_FLAGS
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        return Run.open(root / ltss("train", scenes, *flags, "--out", "run")["run"])


def weights_of(run):
    return read_tensors(run.weights_file())[0]


def test_the_toy_model_learns(scenes):
    run = train(scenes, model=ToySpec, steps=60, warmup_steps=0, lr=0.01, **TINY)
    assert run.folder.name == "scenes-toy-spec-baseline" and min(evaluate(run).scores()["iou"][:2]) > 70


def test_flags_config_files_and_python_plan_the_same_run(scenes):
    flags = "--model", PIXELS, "--method", f"{METHOD},rfs", "--set", "channels=8", "--set", "toy-method.amount=0.2"
    text = f'model = "{PIXELS}"\nmethod = ["rfs", "{METHOD}"]\nchannels = 8\n[toy-method]\namount = 0.2'
    stated = ltss("train", scenes, *flags, *TINY_FLAGS, "--dry-run")["settings"]
    assert (stated["model"], stated["channels"], stated["methods"][METHOD]) == (PIXELS, 8, {"amount": 0.2})
    assert ltss("train", scenes, "--config", write("run.toml", text), *TINY_FLAGS, "--dry-run")["settings"] == stated
    assert "toy-method.amount = 0.2" in text_of("train", scenes, *flags, "--dry-run")

    from_file = plan(scenes, config="run.toml", **TINY)
    assert isinstance(from_file.class_loss, SmoothedLoss) and from_file.class_loss.amount == 0.2
    for methods in (
        {"method": ["rfs", ToyMethod(amount=0.2)]},
        {"method": [ToyMethod, "rfs"], "toy_method": {"amount": 0.2}},
        {"method": [ToyMethod(amount=0.9), "rfs"], "toy-method.amount": 0.2},
    ):
        assert plan(scenes, model=ToySpec, channels=8, **methods, **TINY).settings == from_file.settings


def test_classes_from_a_function_or_a_notebook(scenes):
    def define(width):
        class Local(ToySpec):
            channels: int = width

        return Local

    define(4)
    run = train(scenes, model=define(6), steps=1, **TINY)
    assert Predictor.load(run).model.first.out_channels == 6


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--model", "toy_modle:ToySpec"), "No module is named 'toy_modle'"),
        (("--model", "toy_model:ToySpek"), "nothing named 'ToySpek'"),
        (("--model", "toy_model:Toy"), "not a subclass"),
        (("--method", PIXELS), "not a subclass"),
        (("--model", PIXELS, "--set", "chanels=8"), "Did you mean 'channels'"),
        (("--model", PIXELS, "--set", "channels=many"), "channels"),
        (("--model", PIXELS, "--method", "fm"), "no queries"),
        (("--method", METHOD, "--set", "toy-method.amout=1"), "Did you mean 'amount'"),
        (("--method", f"{METHOD},focal"), "each replaces the class loss"),
        (("--model", QUERIES, "--method", "seesaw"), "needs a head of the form 'objectness'"),
    ],
)
def test_mistakes_are_named(scenes, flags, cause):
    assert cause in refusal("train", scenes, *flags, *TINY_FLAGS, "--dry-run")


def test_a_second_stage_needs_a_class_head(scenes):
    class Headless(PixelSpec):
        def build(self, classes):
            return torch.nn.Sequential(Toy(4, torch.nn.Linear(4, len(classes))))

    first = train(scenes, model=Headless, steps=1, **TINY)
    with pytest.raises(InputError, match="`class_head`"):
        plan(scenes, init=first.folder, method="crt")


@pytest.mark.parametrize("model", [ToySpec, ToyQuerySpec])
def test_they_train_in_bf16(scenes, model):
    assert train(scenes, model=model, steps=1, **TINY | {"precision": "bf16"}).progress()["skipped"] == 0


def test_every_command_takes_their_runs(scenes, toy_run):
    folder = toy_run.folder
    scores = ltss("eval", folder, "--miou-rule", "truth")
    predictions = ltss("predict", folder, scenes / "images/val")["out"]
    assert ltss("eval", scenes, "--predictions", predictions, "--miou-rule", "truth")["iou"] == scores["iou"]
    assert ltss("calibrate", folder)["rows"][0]["scores"]["miou"] == scores["miou"]
    assert ltss("predict", folder, scenes / "images/val/val_0000.jpg", "--calibrated", "--out", "one")["images"] == 1
    assert ltss("compare", folder)["rows"][0]["scores"]["miou"] == scores["miou"]
    assert "data:image/" in Path(ltss("report", folder)["report"]).read_text()


def test_init_takes_their_architecture_and_weights(scenes, toy_run):
    second = train(scenes, init=toy_run.folder, steps=1, lr=1e-12, **TINY)
    assert second.record.settings["model"] == toy_run.record.settings["model"]
    torch.testing.assert_close(weights_of(second), weights_of(toy_run))


@pytest.mark.parametrize("method", ["crt", "lws", "tau-norm"])
def test_second_stages_change_only_their_class_head(scenes, method):
    first = train(scenes, model=ToySpec, channels=8, method=ToyMethod, steps=1, **TINY)
    old, new = weights_of(first), weights_of(train(scenes, init=first.folder, method=method, device="cpu"))
    assert {key.partition(".")[0] for key in new if key not in old or not new[key].equal(old[key])} == {"class_head"}


def test_they_resume_exactly(scenes, toy_run, monkeypatch):
    step = Learner.step

    def interrupted(self, index, *arguments):
        if index == 2:
            raise KeyboardInterrupt
        return step(self, index, *arguments)

    settings = toy_run.record.settings
    given = {"model": settings["model"], "method": list(settings["methods"]), "toy-method.amount": 0.2}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Learner, "step", interrupted)
        train(scenes, out="broken", steps=3, channels=8, save_every=1, **given, **TINY)
    assert "cannot change" in refusal("train", "broken", "--resume", "--set", "toy-method.amount=0.3")
    assert_same_weights(resume("broken"), toy_run)


def test_a_sweep_mixes_them_with_each_other(scenes):
    axes = f'model = ["{PIXELS}", "{QUERIES}"]\nmethod = ["baseline", "{METHOD}"]\ntoy-method.amount = [0.1, 0.3]'
    write("grid.toml", f'preset = "tiny"\ndevice = "cpu"\nsteps = 1\nchannels = 8\n{axes}')
    run_sweep(plan_sweep("grid.toml", scenes))
    rows = ltss("sweep", "grid.toml", scenes, "--dry-run")["runs"]
    assert {row["state"] for row in rows} == {"finished"}
    settings = {row["name"].partition("/")[2]: Run.open(row["run"]).record.settings for row in rows}
    assert len(settings) == 6 and settings["toy-spec-baseline-seed0"]["channels"] == 8
    assert settings["toy-query-spec-toy-method-amount0.3-seed0"]["methods"] == {METHOD: {"amount": 0.3}}


COMMANDS = """
import json, sys
from helpers import invoke

results = []
for command in json.loads(sys.argv[1]):
    result = invoke(*command)
    results.append([result.exit_code, result.stderr, sorted({"toy_model", "toy_method"} & sys.modules.keys())])
print(json.dumps(results))
"""


def test_a_stored_run_imports_nothing_until_its_module_is_named(scenes):
    train(scenes, out="model", model=ToySpec, steps=1, **TINY)
    train(scenes, out="method", model="semantic-fpn", method=ToyMethod, steps=1, **TINY)
    data, picture = str(scenes), str(scenes / "images/val/val_0000.jpg")

    def scoring(run):
        return [["predict", run, picture], *([name, run] for name in ("compare", "eval", "calibrate", "report"))]

    allowed = [*scoring("method"), ["train", data, "--init", "method", "--dry-run"]]
    refused = [*scoring("model"), ["train", "model", "--resume"], ["train", data, "--init", "model"]]
    named = [["eval", "model", "--plugin", "toy_model"]]
    child = subprocess.run(
        [sys.executable, "-c", COMMANDS, json.dumps(allowed + refused + named)],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
    )
    assert child.returncode == 0, child.stderr
    *unasked, asked = json.loads(child.stdout)
    for command, (code, message, imported) in zip(allowed + refused, unasked, strict=True):
        assert not imported, command
        assert code == 0 if command in allowed else "--plugin toy_model" in message, (command, message)
    assert (asked[0], asked[2]) == (0, ["toy_model"])


def test_a_module_in_the_working_folder_is_found(scenes, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    write("nearby.py", "from toy_model import ToySpec\n\nclass Nearby(ToySpec):\n    channels: int = 5\n")
    assert ltss("train", scenes, "--model", "nearby:Nearby", "--dry-run")["settings"]["channels"] == 5
