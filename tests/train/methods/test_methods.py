import math
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from helpers import TINY, ltss, refusal
from ltss_train import plan, train
from ltss_train.methods import METHODS
from networks import loss_of

FIRST_STAGES = [name for name, method in METHODS.items() if not method.second_stage]


@pytest.mark.parametrize(
    "method", ["baseline", *FIRST_STAGES, "fm,rfs", "fm,copy-paste", "fm,seesaw", "fm,x-paste", "focal,class-balanced"]
)
def test_the_loss_falls(scenes, method):
    run = train(scenes, method=method, steps=20, log_every=5, warmup_steps=2, batch_size=2, **TINY)
    losses = [record["loss"] for record in run.metrics()]
    assert losses[-1] < 0.9 * losses[0] and run.progress()["skipped"] == 0


@pytest.mark.parametrize(
    ("method", "changed"), [("crt", {"class_head.weight", "class_head.bias"}), ("lws", set()), ("tau-norm", set())]
)
def test_second_stages_change_only_the_classifier(scenes, trained, method, changed):
    second = train(scenes, method=method, init=str(trained.folder), device="cpu")
    before, after = (load_file(run.weights_file()) for run in (trained, second))
    assert {name for name in before if not torch.equal(before[name], after[name])} == changed
    assert second.progress()["step"] == (0 if method == "tau-norm" else 8)
    assert ("fm" in second.record.settings["methods"]) == (method != "tau-norm")
    if method == "lws":
        assert (after["class_head.scale"] != 1).all()
    if method == "tau-norm":
        torch.testing.assert_close(
            (after["class_head.scale"][:, None] * after["class_head.weight"]).norm(dim=1)[:-1], torch.ones(20)
        )
    assert ltss("eval", second.folder, "--device", "cpu")["miou"] >= 0


@pytest.mark.parametrize(
    ("method", "reason"),
    [
        ("rfs,cas", "the sampler"),
        ("seesaw,focal", "the class loss"),
        ("crt", "--init"),
        ("fm,tau-norm", "trains nothing"),
        ("seasaw", "Did you mean 'seesaw'"),
    ],
)
def test_what_cannot_work_is_refused(scenes, method, reason):
    assert reason in refusal("train", scenes, "--method", method, "--dry-run")


def test_the_method_that_the_docs_add(scenes, monkeypatch):
    code, module = (
        (Path(__file__).parents[3] / "docs/methods.md").read_text().split("```python\n")[1].split("```")[0],
        {},
    )
    exec(code, module)
    monkeypatch.setitem(METHODS, "smoothing", module["Smoothing"])
    loss = plan(scenes, method="fm,smoothing", smoothing={"amount": 1.0}, **TINY).class_loss
    assert loss_of(loss, [0.5] + [0.025] * 20, 0) == pytest.approx(-(math.log(0.5) + 20 * math.log(0.025)) / 21)
