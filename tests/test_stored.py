"""Runs of format version 1 keep working. `stored/` has the record of one, and the figures here are from its code."""

import hashlib
import shutil
from pathlib import Path

import pytest

from helpers import first_batch
from ltss_data.files import read_json
from ltss_train import plan, resume

STORED = Path(__file__).with_name("stored")


def digest(items):
    return hashlib.sha256(repr(items).encode()).hexdigest()[:16]


def test_its_record_resumes_to_the_same_losses(scenes):
    shutil.copytree(scenes, "scenes")
    run = resume(shutil.copytree(STORED, "run"), device="cpu")
    assert read_json(run.folder / "run.json", dict)["settings"] == run.record.settings | {"device": "cpu"}
    assert [record["loss"] for record in run.metrics()[:2]] == pytest.approx([93.2916, 80.2447], rel=0.01)


def test_its_weights_and_its_optimisers_state_still_fit(scenes):
    learner, _ = first_batch(plan(scenes, method="fm,seesaw", preset="tiny"))
    names = {parameter: name for name, parameter in learner.model.named_parameters()}
    shapes = sorted((name, tuple(tensor.shape)) for name, tensor in learner.model.state_dict().items())
    assert (digest(shapes), digest([names[own] for own in learner.parameters])) == (
        "074a8bb87e368073",
        "f3967dac6bdcd060",
    )
