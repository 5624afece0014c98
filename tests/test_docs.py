"""The Python examples of the docs run: today's, and those of each release."""

import importlib
import math
import re
import shlex
import shutil
import subprocess
import textwrap
from glob import glob
from pathlib import Path

import numpy as np
import pytest

import ltss_train
import reference
from helpers import ROOT, STORED, TINY, photo, save, stripes, text_of
from ltss_train.methods import METHODS
from ltss_train.setup.presets import PRESETS
from networks import loss_of

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *sorted(STORED.glob("*/docs/*.md"))]


def examples_in(page):
    blocks = re.findall(r"^ *```python\n(.*?)^ *```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    return list(map(textwrap.dedent, blocks))


@pytest.fixture
def named_files(scenes, trained, monkeypatch):
    """What the examples take for granted, with presets that end at once and download nothing."""
    for split, counts in {"train": [52, 12, 4, 3, 2, 2, 2, 1, 1, 1, 1, 1, 1, 1], "val": [1, 1]}.items():
        for index, label in enumerate(np.repeat(range(len(counts)), counts)):
            photo(f"my-data/images/{split}/{index}.png", stripes(label))
            save(f"my-data/masks/{split}/{index}.png", stripes(label))
    shutil.copytree(trained.folder, "ltss-work/runs/ccp-fm")
    shutil.copy(scenes / "images/val/val_0000.jpg", "photo.jpg")
    photo("photos/new.png", stripes(0, 0, 0))
    shutil.copy(trained.folder / "counts.parquet", "counts.parquet")
    monkeypatch.setitem(PRESETS, "small", PRESETS["small"] | PRESETS["tiny"] | {"steps": 1})


@pytest.mark.parametrize("page", list(filter(examples_in, PAGES)), ids=lambda page: page.relative_to(ROOT).as_posix())
def test_its_examples_run_in_turn(page, named_files):
    names = {"__name__": "example", "batches": [(np.eye(4, dtype=int), np.eye(4, dtype=int))]}
    for example in examples_in(page):
        exec(example, names)


@pytest.mark.parametrize(("page", "made"), [("improve", "labelled/val_0000.png"), ("benchmark", "runs.html")])
def test_a_tutorials_commands_run_as_written_but_shorter(monkeypatch, page, made):
    monkeypatch.setattr("ltss_data.datasets.synthetic.SAMPLE_IMAGES", 60)
    for command in re.findall(r"^\$ (?!pip)(.*)", (ROOT / f"docs/{page}.md").read_text(encoding="utf-8"), re.MULTILINE):
        if command.startswith("ltss "):
            words = shlex.split(re.sub(r"--steps \d+", "--steps 2", command))[1:]
            text_of(*(each for word in words for each in (sorted(glob(word)) if "*" in word else [word])))
        else:
            subprocess.run(["bash", "-ec", command], check=True)
    assert Path(made).is_file()


def test_the_reference_is_complete_and_up_to_date():
    for path, text in reference.pages().items():
        assert path.read_text(encoding="utf-8") == text, "run `make reference`"
        assert "|  |\n" not in text, "a flag needs its help, and a setting a comment"


def test_a_method_added_to_the_registry_as_0_2_0_says(scenes, monkeypatch):
    names = {}
    exec(examples_in(STORED / "0.2.0/docs/methods.md")[0], names)
    monkeypatch.setitem(METHODS, "smoothing", names["Smoothing"])
    loss = ltss_train.plan(scenes, method="fm,smoothing", smoothing={"amount": 1.0}, **TINY).class_loss
    assert loss_of(loss, [0.5] + [0.025] * 20, 0) == pytest.approx(-(math.log(0.5) + 20 * math.log(0.025)) / 21)


@pytest.mark.parametrize(
    ("module", "names"),
    [
        ("ltss_data", "InputError check_dataset split_dataset export build_subset build_control write_manifest"),
        ("ltss_data", "score_predictions compare load_entries"),
        ("ltss_train", "train resume plan export_transformers run_sweep plan_sweep evaluate Predictor calibrate"),
        ("ltss_data.figures.dataset_report", "write_dataset_report"),
        ("ltss_data.figures.run_report", "write_run_report"),
        ("ltss_train.data.samplers", "image_stream"),
        ("ltss_train.methods.fm", "FrequencyBasedMatcher"),
        ("ltss_train.methods.rfs", "RepeatFactorSampling"),
        ("ltss_train.methods.cas", "ClassAwareSampler"),
        ("ltss_train.methods.seesaw", "SeesawLoss"),
        ("ltss_train.methods.focal", "FocalLoss"),
        ("ltss_train.methods.eql", "EqualisationLoss"),
        ("ltss_train.methods.balanced_softmax", "BalancedSoftmaxLoss"),
        ("ltss_train.methods.ldam", "LdamLoss"),
    ],
)
def test_what_the_tables_of_0_2_0_name_is_still_there(module, names):
    assert [name for name in names.split() if not hasattr(importlib.import_module(module), name)] == []
