"""Paths may be text, and values to ignore numbers."""

from pathlib import Path

import numpy as np
import pytest

import ltss_data
import ltss_train
from helpers import TINY, save, stripes, write
from ltss_data import ReadOptions, Workspace, open_dataset
from ltss_data.figures.dataset_report import write_dataset_report
from ltss_data.figures.run_report import write_run_report


@pytest.mark.parametrize("ignore", [7, "7", (7,), [7], {7}, np.array([7]), np.int64(7), ("7",), "kerb"])
def test_what_to_ignore_may_be_a_number_or_stand_alone(ignore):
    save("masks/a.png", stripes(0, 7, 17))
    options = ReadOptions(ignore=ignore, classes=write("names.txt", "0 road\n7 kerb\n17 car"))
    dataset = open_dataset("masks", options, workspace=Workspace("work"))
    assert dataset.split().classes.names == ["road", "car"]


def test_a_colour_to_ignore_may_be_a_triple():
    save("masks/a.png", stripes((255, 0, 0), (0, 0, 255)))
    assert open_dataset("masks", ReadOptions(ignore=[(255, 0, 0)])).split().classes.names == ["#0000ff"]


def test_every_path_may_be_text(trained, scenes):
    data, run = str(scenes), str(trained.folder)
    manifest = ltss_data.split_dataset(data)
    ltss_data.write_manifest("split.json", manifest)
    assert ltss_data.read_manifest("split.json").val == manifest.val
    evaluation = ltss_train.evaluate(run, data)
    evaluation.save("scores", evaluation.scores())
    assert ltss_data.Evaluation.load("scores").scores()["miou"] == evaluation.scores()["miou"]
    write_dataset_report(data, "data.html"), write_run_report(ltss_data.load_entries(["scores"]), "run.html")
    assert "grass" in Path("data.html").read_text() and "mIoU" in Path("run.html").read_text()
    assert trained.dataset(data).path == scenes
    assert ltss_train.plan(data, init=trained.folder, **TINY).settings.init == run


def test_a_workspace_may_be_text_and_a_run_may_stand_alone(scenes):
    run = ltss_train.train(scenes, workspace="elsewhere", steps=1, **TINY)
    assert run.folder == Path("elsewhere/runs/scenes-baseline") and Path("elsewhere/cache").is_dir()
    assert [entry.label for entry in ltss_train.scored_entries(str(run.folder))] == ["scenes-baseline"]


def test_an_ordinary_photo_may_be_an_array_of_any_type(trained):
    photo = np.random.default_rng(0).integers(40, 200, (6, 8, 3), np.uint8).repeat(16, 0).repeat(16, 1)
    predictor = ltss_train.Predictor.load(trained)
    for array in (photo / 255, photo.astype(np.float32), photo.astype(int)):
        assert (predictor(array) == predictor(photo)).all()
