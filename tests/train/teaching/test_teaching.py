import shutil
import signal
import subprocess
import sys
from collections import Counter
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from helpers import TINY, TINY_FLAGS, ltss, quick_run, refusal, write
from ltss_data import InputError, ReadOptions, Run, open_dataset
from ltss_data.datasets.synthetic import write_scenes
from ltss_data.runs.leaks import trained_on
from ltss_data.stats.counts import ClassCounts
from ltss_train import Inference, Predictor, evaluate, mine, plan, plan_sweep, resume, run_sweep, train
from ltss_train.data.extras import Extra, JoinedSampler
from ltss_train.data.samplers import RepeatSampler, image_stream
from ltss_train.engine.step import Learner
from ltss_train.teaching.pseudo_labels import chances
from ltss_train.teaching.teacher import LEVELS, thresholds
from ltss_train.tensor_files import read_tensors


@pytest.fixture(scope="module")
def others(tmp_path_factory):
    return write_scenes(tmp_path_factory.mktemp("pool") / "scenes", train=6, val=1, seed=5)


@pytest.fixture
def pool(others):
    return shutil.copytree(others / "images/train", Path("pool").absolute())


def pseudo_labels(run):
    return {path.stem: np.array(Image.open(path)) for path in Path(run, "pseudo-labels").rglob("*.png")}


def same_weights(first, second):
    ours, theirs = (read_tensors(Path(run, "last.safetensors"))[0] for run in (first, second))
    return all(torch.allclose(ours[key], theirs[key], rtol=0, atol=0) for key in ours)


def test_each_class_keeps_its_surer_half():
    histograms = np.zeros((3, LEVELS), int)
    histograms[0, [100, 250]] = 1, 9  # sure, so the common threshold holds
    histograms[1, [40, 60, 80, 90]] = 5
    assert thresholds(histograms, 0.8).tolist() == [204, 80, 0]


def test_a_photo_is_drawn_by_its_rarest_class():
    def counts(rows, classes):
        return ClassCounts.from_entries(list("abcdefg")[: max(rows) + 1], ["x", "y"], np.array(rows), np.array(classes))

    labelled, unlabelled = counts(list(range(7)), [0] * 7), counts([0, 1, 1], [0, 0, 1])
    assert chances(unlabelled, labelled) == pytest.approx([1 / 4, 3 / 4])  # 1/√9 and 1/√1


def test_extras_take_their_share_of_the_stream():
    sampler = JoinedSampler(RepeatSampler(np.array([1.0, 2.0])), Extra(None, np.array([0.75, 0.25]), 0.4))
    drawn = Counter(islice(image_stream(sampler, 0), 20_000))
    assert [drawn[row] / 20_000 for row in range(4)] == pytest.approx([0.2, 0.4, 0.3, 0.1], abs=0.01)
    assert sampler.shares() == pytest.approx([0.2, 0.4, 0.3, 0.1])


@pytest.mark.usefixtures("without_bf16")
def test_the_labels_are_the_teachers_and_never_of_val(scenes, trained, pool):
    for split in ("train", "val"):
        Image.open(next((scenes / "images" / split).iterdir())).save(pool / f"{split}-copy.bmp")
    write(pool / "broken.jpg", "no picture")
    run = quick_run(scenes, unlabelled="pool", teacher=trained.folder)
    labels, careful = pseudo_labels("run"), Predictor.load(trained, inference=Inference(flip=True, scales=(1, 1.5)))
    assert sorted(labels) == [f"train_{index:04}" for index in range(6)]
    for name, stored in labels.items():
        theirs, confidence = careful.with_confidence(next(pool.glob(f"{name}.*")))
        assert (stored == theirs)[stored != 255].all() and (stored != 255)[confidence > 0.71].all()
    assert 0 < np.mean([stored == 255 for stored in labels.values()]) <= 0.5
    assert len(run.counts) == 60 and run.record.settings["unlabelled"] == str(pool)


def test_a_student_learns_from_them(scenes, trained, pool):
    """Its own masks hold no sky."""
    sky, data = trained.record.classes.id_of("sky"), Path(shutil.copytree(scenes, "data"))
    for path in (data / "annotations/train").iterdir():
        labels = np.array(Image.open(path))
        Image.fromarray(np.where(labels == sky, 255, labels).astype(np.uint8)).save(path)
    run = quick_run(data, unlabelled=pool, teacher=trained.folder, steps=30, warmup_steps=2, unlabelled_count=0)
    assert evaluate(run).scores()["iou"][sky] > 50


def test_what_a_student_or_its_teacher_saw_is_not_scored(scenes, others, trained, pool):
    student = quick_run(others, unlabelled=scenes / "images/val", teacher=trained.folder)
    for split in ("train", "val"):
        with pytest.raises(InputError, match="was trained on"):
            evaluate(student, scenes, split=split)
    assert len(mine(student, scenes / "images/val", 3).selected) == 3  # they still lack true labels


def test_it_trains_its_own_teacher_once(scenes, pool):
    flags = *TINY_FLAGS, "--model", "semantic-fpn", "--steps", 2, "--set", "unlabelled_count=2", "--out", "student"
    ltss("train", scenes, "--unlabelled", pool, *flags)
    assert same_weights("student-teacher", quick_run(scenes).folder) and len(pseudo_labels("student")) == 2
    shutil.move("student", "first")
    made = Path("student-teacher/last.safetensors").stat().st_mtime_ns
    ltss("train", scenes, "--unlabelled", pool, *flags)
    assert same_weights("first", "student") and made == Path("student-teacher/last.safetensors").stat().st_mtime_ns


@pytest.mark.parametrize("changes", [{"model": "mask2former", "method": "fm,copy-paste"}, {"tile_side": 64}])
def test_it_resumes_exactly_without_its_teacher(scenes, run, pool, monkeypatch, changes):
    settings, step = {"unlabelled": "pool", "teacher": run, "steps": 4, **changes}, Learner.step
    quick_run(scenes, "whole", **settings)

    def interrupted(self, index, *arguments):
        if index == 1:
            signal.raise_signal(signal.SIGTERM)
        return step(self, index, *arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Learner, "step", interrupted)
        quick_run(scenes, "parts", **settings)
    shutil.rmtree(run)
    photo = next(pool.iterdir()).rename("away")
    with pytest.raises(InputError, match="gone or have changed"):
        resume("parts")
    photo.rename(pool / next(f"{name}.jpg" for name in pseudo_labels("parts") if not list(pool.glob(f"{name}.*"))))
    assert same_weights(resume("parts", unlabelled="pool").folder, "whole")


def test_two_processes_make_the_same_labels(scenes, trained, pool, monkeypatch):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "2"]
    flags = *TINY_FLAGS, "--model", "semantic-fpn", "--steps", "2", "--unlabelled", pool, "--teacher", trained.folder
    subprocess.run([*torchrun, "-m", "ltss_cli", "train", scenes, "--out", "two", *flags], check=True)
    monkeypatch.setenv("LTSS_WORKSPACE", "other")
    ltss("train", scenes, "--out", "one", *flags)
    assert Run.open("two").is_finished and len(pseudo_labels("two")) == 6
    assert all((labels == pseudo_labels("one")[name]).mean() > 0.999 for name, labels in pseudo_labels("two").items())


def test_an_epoch_is_still_a_pass_over_the_labelled_images(scenes, pool):
    steps = [plan(scenes, **TINY, epochs=2, **more).settings.steps for more in ({}, {"unlabelled": pool})]
    assert steps == [30, 60]


def test_mistakes_are_named_before_any_training(scenes, trained, pool):
    assert "needs photos to label" in refusal("train", scenes, *TINY_FLAGS, "--teacher", trained.folder)
    assert "no such file" in refusal("train", scenes, *TINY_FLAGS, "--unlabelled", "nowhere")
    assert "is not a run" in refusal("train", scenes, *TINY_FLAGS, "--unlabelled", pool, "--teacher", pool)
    assert "inside" in refusal("train", scenes, *TINY_FLAGS, "--unlabelled", pool, "--out", pool / "run")
    fewer = open_dataset(scenes, ReadOptions(ignore=("sky",)))
    with pytest.raises(InputError, match="other classes"):
        train(fewer, **TINY, unlabelled=pool, teacher=trained.folder)
    with pytest.raises(InputError, match="no readable photo"):
        train(scenes, **TINY, unlabelled=scenes / "images/val", teacher=trained.folder)
    assert not Path("ltss-work/runs").exists()


def test_a_pool_with_nothing_new_is_refused_before_its_teacher_is_trained(scenes):
    shutil.copytree(scenes / "images/val", "pool")
    write("pool/broken.jpg", "no picture")
    with pytest.raises(InputError, match="no readable photo"):
        quick_run(scenes, unlabelled="pool")
    assert not Path("run-teacher").exists()


def test_a_teachers_true_masks_count_for_photos_that_the_first_weights_saw_unlabelled(scenes, others, trained, pool):
    first = quick_run(scenes, "first", unlabelled=pool, teacher=trained.folder)
    teacher = quick_run(others, "teacher")
    quick_run(scenes, unlabelled=others / "images/val", teacher=teacher.folder, init="first")
    assert {each.picture for each in trained_on(first.folder) if not each.mask} <= {
        each.picture for each in trained_on("run") if each.mask
    }


def test_a_sweep_trains_again_when_its_pool_or_teacher_changes(scenes, others, pool):
    def state():
        return plan_sweep("grid.toml", scenes, unlabelled=pool, teacher="teacher", **TINY).jobs[0].state

    quick_run(scenes, "teacher")
    write("grid.toml", 'model = "semantic-fpn"\nsteps = 1')
    assert not run_sweep(plan_sweep("grid.toml", scenes, unlabelled=pool, teacher="teacher", **TINY)).failures
    next(pool.iterdir()).touch()
    assert state() == "finished"
    added = shutil.copy(next((others / "images/val").iterdir()), pool)
    assert state() == "new"
    Path(added).unlink()
    assert state() == "finished"
    shutil.rmtree("teacher")
    quick_run(scenes, "teacher", seed=1)
    assert state() == "new"
