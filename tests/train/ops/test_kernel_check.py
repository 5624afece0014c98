import subprocess
from contextlib import nullcontext
from importlib.util import find_spec

import pytest
import torch

from ltss_train.ops import deformable_cpu, kernel_check

pytestmark = pytest.mark.skipif(not find_spec("triton"), reason="this build of torch has no Triton")


@pytest.fixture(autouse=True)
def card(monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda card: f"card {card}")
    monkeypatch.setattr(kernel_check, "_passes", kernel_check._passes.__wrapped__)  # as in a new process each time


def trials_that_end(monkeypatch, status):
    commands = []

    def run(command, **options):
        commands.append(command)
        return subprocess.CompletedProcess(command, status, "", "")

    monkeypatch.setattr(subprocess, "run", run)
    return commands


def test_a_pass_is_remembered_for_its_card(monkeypatch):
    trials = trials_that_end(monkeypatch, 0)
    assert all(map(kernel_check.kernel_works, (0, 0, 1)))
    assert [command[-1] for command in trials] == ["cuda:0", "cuda:1"]
    monkeypatch.setenv("LTSS_TRITON", "0")
    assert not kernel_check.kernel_works(0)


def test_a_crash_is_told_of_and_tried_again(monkeypatch, caplog):
    trials = trials_that_end(monkeypatch, -11)
    assert not any(map(kernel_check.kernel_works, (0, 0)))
    assert len(trials) == 2 and "status -11" in caplog.text and "plain version" in caplog.text


def test_a_real_trial_on_a_missing_card_fails_with_its_cause(caplog):
    assert not kernel_check.kernel_works(99) and "Error" in caplog.text


@pytest.mark.parametrize("wrong", [None, 0, 1, 2])
def test_the_comparison_sees_a_gradient_that_is_off_by_a_thousandth(monkeypatch, wrong):
    def backward(*arguments):
        return [own * (1.001 if at == wrong else 1) for at, own in enumerate(deformable_cpu.backward(*arguments))]

    monkeypatch.setattr("ltss_train.ops.deformable_triton.forward", deformable_cpu.forward)
    monkeypatch.setattr("ltss_train.ops.deformable_triton.backward", backward)
    with pytest.raises(ValueError, match="differs") if wrong is not None else nullcontext():
        kernel_check.compare_with_plain("cpu", 20)
