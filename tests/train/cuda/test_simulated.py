"""Runs the files of checks beside it on the simulated GPU, each in a process of its own."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch


@pytest.mark.skipif(not torch.version.cuda or torch.cuda.is_available(), reason="it needs a CUDA build and no GPU")
@pytest.mark.parametrize("checks", ["simulated_runs.py", "simulated_budgets.py"])
def test_on_the_simulated_gpu(checks, tmp_path):
    command = [sys.executable, "-m", "pytest", Path(__file__).with_name(checks), "--basetemp", tmp_path / "inner"]
    result = subprocess.run([*command, "--tb=short", "-p", "no:cacheprovider"], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
