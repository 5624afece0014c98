import os
import shutil

import pytest
from hypothesis import HealthCheck, settings

from ltss_data import keep_freed_memory

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
os.environ["HF_HUB_OFFLINE"] = "1"  # no test downloads anything
keep_freed_memory()  # as the commands do; training is much slower without it


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("LTSS_WORKSPACE", raising=False)
    return tmp_path / "ltss-work"


@pytest.fixture
def without_bf16(monkeypatch):
    """For tests that hold default predictions to an exact answer, on any CPU."""
    monkeypatch.setattr("ltss_train.precision._cpu_is_faster_in_bf16", lambda: False)


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    from ltss_data.datasets.synthetic import write_scenes

    return write_scenes(tmp_path_factory.mktemp("data") / "scenes", train=60, val=8)


@pytest.fixture(scope="session")
def trained(scenes, tmp_path_factory):
    """A run that has learnt sky and grass. Tests that change it work on a copy."""
    from ltss_data import Workspace
    from ltss_train import train

    root = tmp_path_factory.mktemp("trained")
    return train(
        scenes,
        out=root / "run",
        workspace=Workspace(root / "work"),
        method="fm",
        preset="tiny",
        device="cpu",
        steps=80,
        warmup_steps=5,
        eval_every=40,
    )


@pytest.fixture
def run(trained):
    """The folder of a copy of `trained`."""
    return shutil.copytree(trained.folder, "run")


@pytest.fixture(scope="session")
def siglip(tmp_path_factory):
    from tiny_siglip import write_siglip

    folder = tmp_path_factory.mktemp("siglip")
    write_siglip(folder)
    return folder


@pytest.fixture
def tiny_name_model(siglip, monkeypatch):
    """`--method names` then needs no download."""
    from ltss_train.methods import METHODS

    monkeypatch.setitem(METHODS["names"].presets, "name_model", str(siglip))
