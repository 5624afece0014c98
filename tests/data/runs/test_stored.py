"""What a release wrote keeps opening. `stored/` has each release's own files, made from synthetic scenes."""

import hashlib
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from helpers import STORED, first_batch, ltss
from ltss_data.support.files import read_json
from ltss_train import plan, resume


def digest(items):
    return hashlib.sha256(repr(items).encode()).hexdigest()[:16]


def test_its_record_resumes_to_the_same_losses(scenes):
    shutil.copytree(scenes, "scenes")
    run = resume(shutil.copytree(STORED / "0.1.0", "run"), device="cpu")
    assert read_json(run.folder / "run.json", dict)["settings"] == run.record.settings | {
        "device": "cpu",
        "compile": None,
    }
    assert [record["loss"] for record in run.metrics()[:2]] == pytest.approx([93.2916, 80.2447], rel=0.01)


def test_its_weights_and_its_optimisers_state_still_fit(scenes):
    learner, _ = first_batch(plan(scenes, method="fm,seesaw", preset="tiny"))
    names = {parameter: name for name, parameter in learner.model.named_parameters()}
    shapes = sorted((name, tuple(tensor.shape)) for name, tensor in learner.model.state_dict().items())
    assert (digest(shapes), digest([names[own] for own in learner.parameters])) == (
        "074a8bb87e368073",
        "f3967dac6bdcd060",
    )


@pytest.fixture
def stored():
    return Path(shutil.copytree(STORED / "0.2.0", "stored"))


def figures(scores):
    return pd.json_normalize({key: scores[key] for key in ("miou", "image", "pixel")}).iloc[0].tolist() + scores["iou"]


def test_a_count_table_gives_the_same_measures(stored):
    expected = json.loads((stored / "gini.json").read_text())
    assert ltss("gini", stored / "counts.parquet") == ltss("gini", stored / "scenes") == expected


def test_a_manifest_names_the_same_images(stored):
    expected = json.loads((stored / "subset.json").read_text())["statistics"]["after"]
    measured = ltss("gini", stored / "subset.json")
    assert {key: measured[key] for key in expected} == expected


@pytest.mark.parametrize("run", ["query", "pixel"])
def test_scores_open_with_the_same_figures(stored, run):
    expected = json.loads((stored / run / "eval/val/scores.json").read_text())
    reopened = ltss("eval", stored / run / "eval/val")
    del reopened["intervals"]["mean_dice"]
    assert {key: reopened[key] for key in expected} == expected
    assert ltss("compare", stored / run)["rows"][0]["scores"]["image frequent"] is not None


@pytest.mark.parametrize("run", ["query", "pixel"])  # the second was trained on 16-bit pictures
def test_a_run_gives_the_same_scores(stored, run):
    expected = json.loads((stored / run / "eval/val/scores.json").read_text())
    assert expected["miou"] > 10
    assert figures(ltss("eval", stored / run)) == pytest.approx(figures(expected), abs=0.05)


def test_a_calibration_still_applies(stored):
    assert ltss("predict", stored / "query", stored / "scenes/images/val", "--calibrated")["images"] == 4
