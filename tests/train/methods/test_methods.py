from functools import cache

import pytest
import torch
from safetensors.torch import load_file

from helpers import SHRUNK, first_batch, ltss, refusal
from ltss_train import plan, train
from ltss_train.methods import METHODS
from networks import flat_gradient

FIRST_STAGES = [name for name, method in METHODS.items() if name != "names" and not method.second_stage]


@pytest.fixture(scope="module")
def losses_under(scenes, tmp_path_factory):
    @cache
    def losses(method):
        quick = {"steps": 20, "log_every": 5, "warmup_steps": 2}
        run = train(scenes, out=tmp_path_factory.mktemp("method") / "run", method=method, **quick, **SHRUNK)
        assert run.progress()["skipped"] == 0
        return [record["loss"] for record in run.metrics()]

    return losses


@pytest.mark.parametrize(
    "method", [*FIRST_STAGES, "fm,rfs", "fm,copy-paste", "fm,seesaw", "fm,x-paste", "focal,class-balanced"]
)
def test_the_loss_falls_and_each_method_has_a_part_in_it(losses_under, method):
    for name in method.split(","):
        others = ",".join(other for other in method.split(",") if other != name) or "baseline"
        assert losses_under(method) != pytest.approx(losses_under(others), rel=1e-4), name
    for losses in map(losses_under, (method, "baseline")):
        assert losses[-1] < 0.9 * losses[0]


@pytest.mark.parametrize(
    ("method", "key", "value"),
    [
        ("fm", "s", 3),
        ("fm", "t", 1),
        ("fm", "rule", "release"),
        ("rfs", "t", 1),
        ("seesaw", "p", 0),
        ("seesaw", "q", 0),
        ("focal", "gamma", 1),
        ("eql", "probability", 0),
        ("balanced-softmax", "tau", 0.5),
        ("ldam", "max_margin", 0.1),
        ("tail", "tau", 1),
        ("tail", "patches", 0),
        ("class-balanced", "beta", 0.5),
    ],
)
def test_a_methods_setting_reaches_the_gradient(scenes, method, key, value):
    usual, changed = (
        flat_gradient(*first_batch(plan(scenes, method=method, **more, **SHRUNK)))
        for more in ({}, {method: {key: value}})
    )
    assert not usual.allclose(changed)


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
