from functools import partial

import pytest
import torch
from torch._dynamo.backends.common import aot_autograd

from helpers import SHRUNK
from ltss_train import plan, train
from ltss_train.engine.network import CastTogether
from ltss_train.precision import tuned_for_training
from networks import assert_same_weights

PLAIN = SHRUNK | {"steps": 2, "log_every": 1, "frozen_norm": True}


@pytest.fixture
def compile_with(monkeypatch):
    """Inductor would take minutes, and a C++ compiler. The tests of a real GPU use it."""
    yield lambda backend: monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend, fullgraph=True))
    torch.compiler.reset()


def test_the_network_is_one_graph_and_gives_the_same_losses(scenes, compile_with, caplog):
    graphs = []
    compile_with(lambda graph, inputs: graphs.append(graph) or graph)
    plain, compiled = ([own["loss"] for own in train(scenes, compile=on, **PLAIN).metrics()] for on in (False, True))
    assert compiled == pytest.approx(plain, rel=1e-4) and "could not" not in caplog.text
    assert len(graphs) == 1 and "ltss.deformable_attention" in graphs[0].code


def test_a_compiler_that_fails_on_the_backward_pass_leaves_the_plain_run(scenes, compile_with, caplog):
    def refuse(graph, inputs):
        raise RuntimeError("no C compiler")

    compile_with(aot_autograd(fw_compiler=lambda graph, inputs: graph, bw_compiler=refuse))
    assert_same_weights(*(train(scenes, model="semantic-fpn", compile=on, **PLAIN) for on in (False, True)))
    assert caplog.text.count("could not be compiled") == 1


@pytest.mark.parametrize(
    ("given", "device", "steps", "expected"),
    [
        (None, "cuda", 20_000, True),
        (None, "cuda", 200, False),
        (None, "cpu", 20_000, False),
        (False, "cuda", 20_000, False),
    ],
)
def test_only_long_runs_on_cuda_are_compiled_unasked(scenes, given, device, steps, expected):
    assert plan(scenes, compile=given, **SHRUNK).settings.compiles(torch.device(device), steps) == expected


def test_casting_together_is_casting_each():
    used, unused, frozen = torch.randn(4, requires_grad=True), torch.randn(2, requires_grad=True), torch.randn(4)
    narrow = CastTogether.apply(torch.bfloat16, used, unused, frozen)
    torch.testing.assert_close(narrow, tuple(own.bfloat16() for own in (used, unused, frozen)), atol=0, rtol=0)
    (narrow[0] * narrow[2]).sum().backward()
    assert used.grad.equal(frozen.bfloat16().float()) and unused.grad is None and not narrow[2].requires_grad


def test_a_programs_own_switches_come_back_after_a_step():
    def switches():
        return (
            torch.backends.cuda.matmul.allow_tf32,
            torch.backends.cudnn.benchmark,
            torch.get_float32_matmul_precision(),
        )

    with tuned_for_training():
        assert switches() == (True, True, "high")
    assert switches() == (False, False, "highest")
