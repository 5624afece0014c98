import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from helpers import TINY, TINY_FLAGS, invoke, ltss, quick_run, refusal, write
from ltss_data import Run, open_dataset
from ltss_data.datasets.synthetic import write_scenes
from ltss_data.formats.writers import WRITERS
from ltss_train import Predictor, mine, plan
from ltss_train.engine.step import Learner
from ltss_train.engine.training import first_model


@pytest.fixture(scope="module")
def unseen(tmp_path_factory):
    return write_scenes(tmp_path_factory.mktemp("pool") / "scenes", train=10, val=1, seed=5) / "images/train"


@pytest.fixture
def pool(unseen):
    return shutil.copytree(unseen, Path("pool").absolute())


@pytest.fixture
def looks(monkeypatch):
    """How many photos each call of `presence` was given."""
    calls, presence = [], Predictor.presence
    monkeypatch.setattr(Predictor, "presence", lambda self, some: calls.append(len(some)) or presence(self, some))
    return calls


def test_it_chooses_the_photo_most_sure_to_hold_the_class(trained, pool):
    predictor, grass = Predictor.load(trained), trained.record.classes.id_of("grass")
    for path in pool.iterdir():
        if path.stem != "train_0003":
            Image.open(path).crop((0, 0, 96, 12)).resize((96, 96)).save(path)  # only sky
    mined = mine(trained, pool, 2, classes="Grass", out="out")
    assert Path(mined.selected[0].file).stem == "train_0003" and mined.selected[0].classes == ["grass"]
    mask = Image.open("out/masks/train_0003.png")
    assert mask.mode == "P" and (np.array(mask) == predictor(mined.selected[0].file)).all() and grass in np.array(mask)
    assert json.loads(Path("out/selected.json").read_text())["selected"][0]["file"] == mined.selected[0].file


def test_copies_and_bad_files_are_left_out(trained, scenes, pool):
    for split in ("train", "val"):
        Image.open(next((scenes / "images" / split).iterdir())).save(pool / f"{split}-copy.bmp")
    shutil.copy(next(pool.glob("train_0001*")), pool / "<b>twice.jpg")
    write(pool / "broken.jpg", "no picture")
    mined = ltss("mine", trained.folder, pool, "--count", 99)
    assert [mined[key] for key in ("photos", "copies", "unreadable")] == [14, 2, 1] and len(mined["selected"]) == 10
    page = Path(mined["folder"], "report.html").read_text()
    assert page.count("<section>") == 10 and "&lt;b&gt;twice" in page and "<b>twice" not in page


def test_it_resumes_and_looks_again_only_at_what_has_changed(trained, pool, looks, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        presence = Predictor.presence

        def interrupted(self, some):
            if len(looks) == 6:
                raise KeyboardInterrupt
            return presence(self, some)

        patch.setattr(Predictor, "presence", interrupted)
        mine(trained, pool, 3, out="out")
    assert not Path("out").exists()
    first = mine(trained, pool, 3, out="out")
    assert sum(looks) == 10 and mine(trained, pool, 3).selected == first.selected and sum(looks) == 10
    Image.open(first.selected[0].file).rotate(30).save(first.selected[0].file)
    mine(trained, pool, 3)
    assert sum(looks) == 11


def test_two_processes_choose_as_one_does(trained, pool):
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--nproc-per-node",
        "2",
        "-m",
        "ltss_cli",
    ]
    result = subprocess.run([*torchrun, "mine", trained.folder, pool, "--count", "4", "--json"], capture_output=True)
    shutil.rmtree("ltss-work/cache")
    files = [choice["file"] for choice in json.loads(result.stdout)["selected"]]
    assert files == [choice.file for choice in mine(trained, pool, 4).selected]


def test_a_class_that_has_only_a_name_is_looked_for_and_pre_labelled(trained, pool, siglip, monkeypatch):
    monkeypatch.setattr("ltss_train.mining.new_classes.NAME_MODEL", str(siglip))
    mined = ltss("mine", trained.folder, pool, "--class", "photo", "--count", 2, "--out", "out")
    assert [choice["classes"] for choice in mined["selected"]] == [["photo"]] * 2
    assert open_dataset("out").split().classes.names == [*trained.record.classes.names, "photo"]


def test_mistakes_are_named_before_any_work(trained, scenes, pool, looks):
    assert "no such file" in refusal("mine", trained.folder, "nowhere")
    assert "Did you mean 'cvat'" in refusal("mine", trained.folder, pool, "--format", "cvt")
    assert "inside the dataset" in refusal("mine", trained.folder, pool, "--out", pool / "out")
    assert "exists already" in refusal("mine", trained.folder, pool, "--out", write("taken/a", "").parent)
    assert "10,000" in refusal("mine", trained.folder, pool, "--count", 10**6) and not looks
    assert "no readable photo" in refusal("mine", trained.folder, scenes / "images/val")


@pytest.mark.parametrize("format", WRITERS)
@pytest.mark.parametrize("command", ["mine", "predict"])
def test_each_format_survives_the_trip_back_through_add(trained, pool, command, format):
    for path in sorted(pool.iterdir())[2:]:
        path.unlink()
    ltss(command, trained.folder, pool, "--format", format, "--out", "out", "--confidence")
    added = ltss("add", "out", *(["--photos", pool] if command == "predict" else []))
    train, predictor = open_dataset(added["manifest"]).split(), Predictor.load(trained)
    assert added["added"] == 2 and train.classes.names == predictor.classes.names
    for path in pool.iterdir():
        picture, labels = train.sample(f"out/{path.stem}")
        assert (picture == np.array(Image.open(path))).all() and (labels == predictor(path)).all()
        confidence = np.load(f"out/confidence/{path.stem}.npz")["confidence"]
        np.testing.assert_allclose(confidence, predictor.probabilities(path).max(2), atol=1e-3)


def test_the_loop_as_written_with_an_export_that_has_no_pictures_and_a_new_class(scenes, pool):
    before = quick_run(scenes, "before")
    mined = ltss("mine", "before", pool, "--count", 3, "--format", "cvat")
    kite = '<polygon label="a kite" points="0,0;20,0;20,20" z_order="1"/></image>'
    write("corrected/annotations.xml", Path(mined["folder"], "annotations.xml").read_text().replace("</image>", kite))
    assert ltss("add", "corrected")["new_classes"] == ["a kite"]
    ltss("eval", "before")  # which keeps the batch in the chain
    ltss("train", "--init", "before", "--steps", 2, "--out", "after", *TINY_FLAGS)
    result = invoke("compare", "before", "after", "--json")
    assert "Images were added" in result.stderr and json.loads(result.stdout)["rows"][1]["delta_intervals"]["miou"]
    assert ltss("compare", "after", "before")["classes_scored"] <= len(before.record.classes)
    write("corrected/annotations.xml", Path("corrected/annotations.xml").read_text().replace("20,20", "9,9"))
    assert ltss("mine", "after", pool)["copies"] == 3
    for path in pool.iterdir():  # other photos of the same names
        Image.open(path).rotate(45).save(path)
    ltss("mine", "before", pool)
    assert "could be in" in refusal("add", shutil.copytree("corrected", "again"))


@pytest.mark.parametrize("model", ["mask2former", "mask-dino", "pspnet", "segmenter", "rankseg"])
def test_init_keeps_what_the_head_knew_when_classes_are_appended(scenes, model):
    first = quick_run(scenes, model=model, steps=1, size=64, batch_size=2)
    names = first.record.classes.names
    shutil.copytree(scenes, "wider")
    write("wider/classes.txt", "\n".join([*names, "kite"]))
    old = Predictor.load(first).model.state_dict()
    new = first_model(plan("wider", init="run", **TINY)).state_dict()
    for key in (key for key in old if key.startswith("class_")):
        kept = [row for row in range(len(new[key])) if row != len(names) or len(new[key]) == len(old[key])]
        assert new[key][kept].equal(old[key]), key


def test_a_sweep_on_added_batches_stops_and_goes_on(trained, pool, monkeypatch):
    ltss("mine", trained.folder, pool, "--count", 2, "--out", "out")
    manifest, step = ltss("add", "out")["manifest"], Learner.step
    write("grid.toml", 'preset = "tiny"\nmodel = "semantic-fpn"\nsteps = 3\nmethods = ["rfs"]')

    def interrupted(self, index, *arguments):
        signal.raise_signal(signal.SIGTERM)
        return step(self, index, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Learner, "step", interrupted)
        assert invoke("sweep", "grid.toml", manifest).exit_code
    assert [run["state"] for run in ltss("sweep", "grid.toml", manifest, "--dry-run")["runs"]] == ["unfinished"]
    run = Run.open(ltss("sweep", "grid.toml", manifest)["runs"][0]["run"])
    assert run.is_finished and len(run.counts) == 62
