"""Nothing is replaced unasked, and nothing is written into a dataset."""

import os
import shutil
from pathlib import Path

import pytest

from helpers import TINY_FLAGS, invoke, ltss, quick_run, refusal, snapshot, text_of, write
from ltss_data import Evaluation, InputError, build_subset, export, write_manifest
from ltss_data.datasets.synthetic import write_scenes

# The command, with its output last, and the ending of that output's name
FILES = {
    "gini": (("gini", "DATA", "--plot"), ".png"),
    "scan": (("scan", "DATA", "--out"), ".parquet"),
    "subset": (("build-subset", "DATA", "--from-list", "list.txt", "--out"), ".json"),
    "subset plot": (("build-subset", "DATA", "--from-list", "list.txt", "--plot"), ".png"),
    "split": (("split", "DATA", "--out"), ".json"),
    "dataset report": (("report", "DATA", "--out"), ".html"),
    "run report": (("report", "run", "--out"), ".html"),
    "compare": (("compare", "run", "--out"), ".json"),
    "export": (("export", "DATA", "--out"), ".txt"),
}
FOLDERS = {
    "train": (("train", "DATA", *TINY_FLAGS, "--steps", 1, "--out"), ""),
    "eval": (("eval", "run", "--out"), ""),
    "predictions": (("eval", "DATA", "--predictions", "data/annotations/val", "--out"), ""),
    "predict": (("predict", "run", "data/images/val", "--out"), ""),
    "export folder": (("export", "DATA", "--format", "huggingface", "--out"), ""),
    "export run": (("export", "run", "--format", "transformers", "--out"), ""),
    "sweep": (("sweep", "methods", "DATA", "--dry-run", "--out"), ""),
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A dataset whose masks lie behind a link, and a scored run."""
    root = tmp_path_factory.mktemp("project")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        patch.delenv("LTSS_WORKSPACE", raising=False)
        write_scenes("data", train=6, val=2)
        shutil.move("data/annotations", "linked")
        os.symlink("../linked", "data/annotations")
        write("list.txt", "train_0001\ntrain_0002")
        ltss("eval", quick_run("data", model="mask2former").folder)
        shutil.rmtree("ltss-work")
    return root


@pytest.fixture(autouse=True)
def in_project(project, workspace):
    shutil.copytree(project, ".", symlinks=True, dirs_exist_ok=True)


def command(name, data="data"):
    arguments, ending = (FILES | FOLDERS)[name]
    return [data if argument == "DATA" else argument for argument in arguments], ending


@pytest.mark.parametrize("name", [*FILES, *FOLDERS])
def test_nothing_goes_into_a_dataset(name):
    write("data/ltss.toml", "")
    before = snapshot("data", "linked")
    for data in ("data", "data/ltss.toml"):
        arguments, ending = command(name, data)
        for folder in ("data", "data/annotations/train", "linked/train", "run/../data/images"):
            assert "inside the dataset" in refusal(*arguments, f"{folder}/new{ending}")
    assert snapshot("data", "linked") == before


@pytest.mark.parametrize("name", [*FILES, *sorted(FOLDERS.keys() - {"sweep"})])
def test_no_file_is_replaced_unasked(name):
    arguments, ending = command(name)
    mine = write(f"mine{ending}", "my work")
    assert "exists already" in refusal(*arguments, mine)
    assert mine.read_text() == "my work"


def test_force_replaces_a_file_but_none_of_a_dataset_or_a_run():
    before = snapshot("linked", "run")
    assert "inside the dataset" in refusal("gini", "data", "--force", "--plot", "linked/train/train_0000.png")
    assert "files of the run" in refusal("scan", "data", "--force", "--out", "run/counts.parquet")
    assert "files of the run" in refusal("compare", "run", "--force", "--out", "run/run.json")
    assert snapshot("linked", "run") == before
    ltss("compare", "run", "--force", "--out", write("table.md", "old"))
    assert "mIoU" in Path("table.md").read_text()


def test_a_command_that_changes_nothing_can_be_repeated():
    for _ in range(2):
        ltss("gini", "data", "--plot", "plot.svg"), ltss("scan", "data", "--out", "counts.parquet")
        ltss("compare", "run", "--out", "table.csv")
        write_manifest("subset.json", build_subset("data", from_list="list.txt"))
    with pytest.raises(InputError, match="exists already"):
        write_manifest("subset.json", build_subset("data", from_list=write("list.txt", "train_0003")))
    with pytest.raises(InputError, match="exists already"):
        Evaluation.load("run/eval/val").save("run", {})


def test_other_groups_or_rules_leave_the_usual_scores_alone():
    before = snapshot("run/eval/val")
    options = (("--groups", "lvis"), ("--splits", "pixel"), ("--miou-rule", "truth"), ("--ignore", 77))
    folders = {ltss("eval", "run", *flags)["folder"] for flags in options}
    assert len(folders) == 4 and "run/eval/val" not in folders and snapshot("run/eval/val") == before
    assert ltss("eval", "run", "--splits", "image,pixel")["folder"] == "run/eval/val"


def test_the_workspace_stays_out_of_a_runs_dataset(monkeypatch):
    monkeypatch.chdir("data")
    for arguments in (("predict", "../run", "images/val"), ("report", "../run")):
        assert "would lie inside the dataset" in refusal(*arguments)
    assert not Path("ltss-work").exists()


def test_the_working_folder_can_be_the_output(monkeypatch):
    assert "exists already" in refusal("export", "data", "--format", "detectron2", "--out", ".")
    Path("empty").mkdir(), monkeypatch.chdir("empty")
    assert "it is a folder" in refusal("export", "../data", "--out", ".")
    export("../data", "huggingface", ".")
    assert sorted(os.listdir()) == ["id2label.json", "ltss-work", "train", "validation"]


def test_an_unwritable_workspace_stops_only_what_needs_it(monkeypatch):
    expected = ltss("gini", "data")
    monkeypatch.setenv("LTSS_WORKSPACE", "list.txt/work")  # not even the administrator can write there
    assert ltss("gini", "data") == expected
    assert "Set LTSS_WORKSPACE" in refusal("split", "data")
    assert "cannot be written to" in text_of("split", "data", "--out", "split.json")
    assert invoke("train", "data", *TINY_FLAGS, "--steps", 1, "--out", "second").exit_code == 0


def test_predictions_stay_out_of_the_dataset_that_their_pictures_are_from(monkeypatch):
    write_scenes("other", train=1, val=1)
    before = snapshot("other")
    for out in ("other/annotations/predicted", "other/predicted", "other/images/val/predicted"):
        assert "inside the dataset" in refusal("predict", "run", "other/images/val/val_0000.jpg", "--out", out)
    assert "inside the dataset" in refusal("compare", "run", "--out", "other/annotations/table.csv")
    monkeypatch.chdir("other")
    assert "would lie inside the dataset" in refusal("predict", "../run", "images")
    monkeypatch.chdir("..")
    assert snapshot("other") == before


def test_scores_know_their_dataset():
    ltss("eval", "run", "--out", "scores")
    ltss("eval", "data", "--predictions", "data/annotations/val", "--out", "perfect")
    shutil.rmtree("ltss-work")
    for folder in ("scores", "perfect"):
        assert "inside the dataset" in refusal("compare", folder, "--out", "data/classes.csv")
        assert "inside the dataset" in refusal("report", folder, "--out", "data/report.html")
    assert "files of the scores" in refusal("compare", "scores", "--force", "--out", "scores/scores.json")


def test_a_link_to_one_file_guards_that_files_folder():
    Path("picked").mkdir()
    Path("picked/a.png").symlink_to("../linked/train/train_0000.png")
    assert "inside the dataset" in refusal("gini", "picked", "--force", "--plot", "linked/train/train_0000.png")
    assert "inside the dataset" in refusal("gini", "data", "--plot", "linked/new.png")


def test_a_project_folder_with_an_ltss_toml_takes_outputs():
    shutil.copytree("data", "home/data")
    write("home/ltss.toml", 'masks = "data/annotations/{split}/*.png"\nimages = "data/images/{split}/*.jpg"')
    ltss("scan", "home/ltss.toml", "--out", "home/results/counts.parquet")
    assert "inside the dataset" in refusal("scan", "home/ltss.toml", "--out", "home/data/counts.parquet")
