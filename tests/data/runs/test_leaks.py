"""No score comes from an image that was trained on, and none is older than its data."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from helpers import STORED, TINY_FLAGS, ltss, quick_run, refusal, save, text_of, write
from ltss_data import (
    InputError,
    Run,
    build_control,
    build_subset,
    frequency_groups,
    load_entries,
    open_dataset,
    write_manifest,
)
from ltss_data.datasets.synthetic import write_scenes
from ltss_train import evaluate, resume, train


def copy_sample(source, target, resize=1):
    """Each is ROOT, SPLIT and NAME."""
    for folder, suffix in (("images", "jpg"), ("annotations", "png")):
        image = Image.open("{0}/{folder}/{1}/{2}.{suffix}".format(*source, folder=folder, suffix=suffix))
        path = Path("{0}/{folder}/{1}/{2}.{suffix}".format(*target, folder=folder, suffix=suffix))
        path.parent.mkdir(parents=True, exist_ok=True)
        image.resize((image.width * resize, image.height * resize), Image.Resampling.NEAREST).save(path)


def mirror(paths):
    for path in paths:
        ImageOps.mirror(Image.open(path)).save(path)


@pytest.fixture
def data():
    return write_scenes("data", train=12, val=4)


@pytest.fixture
def without_val():
    root = write_scenes("data", train=16, val=1)
    for folder in ("images", "annotations"):
        shutil.rmtree(root / folder / "val")
    return root


def test_a_split_that_is_cut_after_training_is_refused(without_val):
    quick_run(without_val)
    assert "train on that split" in refusal("eval", "run")
    ltss("split", without_val, "--out", "split.json")
    held = len(json.loads(Path("split.json").read_text())["val"])
    for command in ("eval", "compare", "report", "calibrate"):
        assert f"trained on {held} of its {held} images" in refusal(command, "run", "--dataset", "split.json")
    assert "trained on" in refusal("eval", "run", "--dataset", "split.json", "--seen", "skip")
    assert not Path("run/eval").exists()


def test_ancestors_count_even_when_they_are_gone(without_val):
    ltss("split", without_val, "--out", "first.json")
    quick_run("first.json", "grandparent")
    new = write_scenes("new", train=4, val=1, seed=5)
    for number in range(4):
        copy_sample((new, "train", f"train_{number:04}"), (without_val, "train", f"new_{number}"))
    quick_run(new, "parent", init=Path("grandparent"))
    ltss("split", without_val, "--out", "second.json", "--seed", 1, "--val", 0.5)
    quick_run("second.json", init="parent")
    shutil.rmtree("grandparent"), shutil.rmtree("parent")
    first, second = (json.loads(Path(name).read_text()) for name in ("first.json", "second.json"))
    unseen = set(second["val"]) & set(first["val"])
    assert unseen
    assert f"trained on {len(second['val']) - len(unseen)} of its {len(second['val'])}" in refusal("eval", "run")
    assert set(evaluate("run", seen="skip").confusion.images) == unseen


def test_a_renamed_and_resized_copy_is_found_wherever_the_data_lies(data):
    quick_run(data)
    clean = ltss("eval", "run")
    moved = shutil.move(data, "moved")
    copy_sample((moved, "train", "train_0003"), (moved, "val", "other"), resize=2)
    assert "other, a copy of train_0003" in refusal("eval", "run", "--dataset", moved)
    skipped = ltss("eval", "run", "--dataset", moved, "--seen", "skip")
    assert (skipped["images"], skipped["iou"]) == (4, clean["iou"])
    assert "no held-out score" in text_of("eval", "run", "--dataset", moved, "--seen", "keep")
    assert "1 of the images were trained on" in text_of("compare", "run", "--dataset", moved, "--seen", "keep")


def test_equal_names_and_masks_are_no_leak(data):
    quick_run(data)
    other = write_scenes("other", train=1, val=2, seed=9)
    copy_sample((other, "val", "val_0000"), (other, "val", "train_0000"))
    shutil.copy(data / "annotations/train/train_0000.png", other / "annotations/val")
    assert ltss("eval", "run", "--dataset", other)["images"] == 3


def test_validation_leaves_copies_out(data):
    clean = quick_run(data, "clean", eval_every=2).metrics()[-1]
    copy_sample((data, "train", "train_0003"), (data, "val", "other"))
    assert clean["kind"] == "val" and quick_run(data, eval_every=2).metrics()[-1] == clean
    write("grid.toml", 'model = "semantic-fpn"')
    assert "would be trained on 1 of its 5" in refusal("sweep", "grid.toml", data, "--preset", "tiny")


def test_the_training_split_can_be_asked_for_and_is_labelled(data):
    assert "trained on 12 of these images" in text_of("eval", quick_run(data).folder, "--split", "train")


def test_an_export_remembers_what_it_was_trained_on(data):
    ltss("export", quick_run(data, model="mask2former").folder, "--format", "transformers", "--out", "exported")
    other = write_scenes("other", train=2, val=2, seed=9)
    for folder, suffix in (("images", "jpg"), ("annotations", "png")):
        shutil.copy(data / f"{folder}/train/train_0005.{suffix}", other / folder / "val")
    assert "trained on 1 of its 3" in refusal(
        "eval", quick_run(other, "next", model="mask2former", init="exported").folder
    )


@pytest.mark.parametrize("moved", [False, True])
def test_a_run_of_0_2_0_is_held_to_the_same_rule(moved):
    shutil.copytree(STORED / "0.2.0", "old")
    data = shutil.move("old/deep", "elsewhere") if moved else "old/deep"
    ltss("split", data, "--out", "split.json", "--val", 0.34)
    assert "trained on 1 of its 1" in refusal("eval", "old/pixel", "--dataset", "split.json")


@pytest.mark.parametrize("folder", ["annotations", "images"])
def test_compare_scores_again_once_val_has_changed(trained, scenes, folder):
    run, data = shutil.copytree(trained.folder, "run"), Path(shutil.copytree(scenes, "data"))

    def compared():
        return ltss("compare", run, "--dataset", data)["rows"][0]["scores"]["miou"]

    before = compared()
    for path in (data / folder / "val").iterdir():  # every class keeps its pixels
        ImageOps.flip(Image.open(path)).save(path)
    with pytest.raises(InputError, match="as it is now"):
        load_entries([run], other_data=data)
    assert compared() == pytest.approx(ltss("eval", run, "--dataset", data, "--miou-rule", "truth")["miou"])
    assert compared() < before / 2


def interrupted(data, monkeypatch):
    from ltss_train.engine import loop

    def die(*_):
        raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(loop, "_validate", die)
        quick_run(data, steps=6, eval_every=2)
    return Run.open("run")


@pytest.mark.parametrize("path", ["images/train/train_0002.jpg", "annotations/train/train_0002.png"])
def test_resuming_needs_the_same_pictures_and_masks(data, monkeypatch, path):
    run, original = interrupted(data, monkeypatch), (data / path).read_bytes()
    mirror([data / path])
    assert "another picture or mask:\n  train_0002\n" in refusal("train", "--resume", "run")
    (data / path).write_bytes(original)
    assert resume(run).progress()["step"] == 6


def test_a_run_without_its_checkpoint_is_not_finished(data, monkeypatch):
    run = interrupted(data, monkeypatch)
    (run.folder / "checkpoint.safetensors").unlink()
    weights = run.weights_file().read_bytes()
    assert not run.is_finished
    assert "stopped at step 2 of 6" in refusal("train", "--resume", "run")
    assert "not finished" in refusal("train", data, *TINY_FLAGS, "--method", "crt", "--init", "run")
    assert run.weights_file().read_bytes() == weights


def test_a_sweep_trains_again_on_replaced_pictures(data):
    write("grid.toml", 'model = "semantic-fpn"\npreset = "tiny"\nsteps = 1')
    ltss("sweep", "grid.toml", data)
    assert [row["state"] for row in ltss("sweep", "grid.toml", data, "--dry-run")["runs"]] == ["finished"]
    mirror([data / "images/train/train_0002.jpg"])
    assert [row["state"] for row in ltss("sweep", "grid.toml", data, "--dry-run")["runs"]] == ["new"]


def test_a_subset_and_its_control_are_scored_in_the_subsets_groups(scenes):
    subset = build_subset(scenes, 0.58, strategy="largest")
    write_manifest("subset.json", subset), write_manifest("control.json", build_control(scenes, subset))
    groups = [frequency_groups(open_dataset(name).split().counts.weights()) for name in ("subset.json", "control.json")]
    assert groups[0] != groups[1]
    write("grid.toml", 'dataset = ["control.json", "subset.json"]\nmodel = "semantic-fpn"\npreset = "tiny"\nsteps = 1')
    result = ltss("sweep", "grid.toml")
    control, subset = (row["run"] for row in result["runs"])
    expected = ltss("compare", subset, control, "--allow-mixed")["rows"]
    for name, row in zip(("subset", "control"), expected):
        comparison = result["comparisons"][name]
        assert (comparison["rows"][0]["scores"], comparison["groups_of"]) == (row["scores"], "subset")
        assert "groups are those of subset" in Path(comparison["table"]).read_text()


def test_saved_predictions_are_held_to_the_same_rule(data):
    quick_run(data)
    clean = ltss("eval", "run")["iou"]
    copy_sample((data, "train", "train_0003"), (data, "val", "other"))
    ltss("predict", "run", data / "images/val", "--out", "predicted")
    assert Path("predicted/trained_on.txt").read_text() == "other.png\n"
    assert "trained on 1 of its 5" in refusal("eval", data, "--predictions", "predicted")
    assert ltss("eval", data, "--predictions", "predicted", "--seen", "skip")["iou"] == clean


def test_a_calibration_is_not_scored_on_part_of_what_tuned_it(data):
    ltss("calibrate", quick_run(data).folder)
    ltss("split", data, "--split", "val", "--test", 0.5, "--out", "halves.json")
    assert "tuned on" in refusal("eval", "run", "--dataset", "halves.json", "--split", "test", "--calibrated")


def test_frames_of_a_fixed_camera_are_no_leak_once_the_old_ones_are_gone():
    rng = np.random.default_rng(0)
    scene = np.asarray(Image.fromarray(rng.integers(40, 210, (5, 5, 3), np.uint8)).resize((96, 96)))
    for name in ("jan/{}/train/a", "jan/{}/train/b", "jan/{}/train/c", "feb/{}/val/d"):
        save(name.format("images") + ".png", (scene + rng.normal(0, 6, scene.shape)).clip(0, 255))
        save(name.format("masks") + ".png", np.eye(96))
    quick_run("jan")
    shutil.rmtree("jan")
    assert ltss("eval", "run", "--dataset", "feb")["images"] == 1


def test_a_sweep_trains_again_from_a_replaced_parent(data):
    quick_run(data, "parent")
    write("grid.toml", 'init = "parent"\npreset = "tiny"\nsteps = 1')
    ltss("sweep", "grid.toml", data)
    shutil.rmtree("parent"), quick_run(data, "parent", seed=1)
    assert [row["state"] for row in ltss("sweep", "grid.toml", data, "--dry-run")["runs"]] == ["new"]


def test_a_run_of_0_2_0_hands_its_scaling_only_to_a_second_stage():
    shutil.copytree(STORED / "0.2.0", "old")
    low, high = quick_run("old/deep", init="old/pixel").record.scaling
    assert 0 <= low < high < 65535
    assert train("old/deep", method="crt", init="old/pixel", steps=1, device="cpu").record.scaling == "type"
