"""Loader workers get their split by pickle on Windows and macOS."""

import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

from helpers import TINY, TINY_FLAGS, ltss, save, stripes, write
from layouts import LAYOUTS, PLAIN, simple
from ltss_data import ReadOptions, open_dataset
from ltss_data.datasets.dataset import Split
from ltss_train import plan
from ltss_train.data.loader import Batches


def every_split(root):
    for name, build in LAYOUTS.items():
        build(root / name)
        yield open_dataset(name).split()
    save("voc/VOCdevkit/VOC2012/SegmentationClassAug/2007_000032.png", stripes(0, 3, 3))
    yield open_dataset("voc", ReadOptions("voc-aug")).split()
    for toml in ('masks = "annotations/*.json"', 'masks = "annotations/*.json"\nimages = "train2017"'):
        yield open_dataset(write("coco-instances/ltss.toml", toml)).split()
    simple(PLAIN, "masks/{}/{}.png", "images/{}/{}.jpg", (0, 1, 2), 3, [0, 1, 2])(root / "plain")
    (root / "plain/masks/train/again.png").symlink_to("7.png")
    yield open_dataset("plain").split()
    yield open_dataset(write("plain/ltss.toml", 'masks = "masks"\nimages = "images"')).split()


def test_every_layout_gives_the_same_samples_in_a_fresh_process(tmp_path):
    splits = list(every_split(tmp_path))
    first_ids = [split.ids[0] for split in splits]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
        samples = list(child.map(Split.sample, splits, first_ids))
    for split, image_id, sample in zip(splits, first_ids, samples, strict=True):
        for received, expected in zip(sample, split.sample(image_id)):
            np.testing.assert_array_equal(received, expected)


@pytest.fixture
def spawning():
    usual = multiprocessing.get_start_method()
    multiprocessing.set_start_method("spawn", force=True)
    yield
    multiprocessing.set_start_method(usual, force=True)


def test_a_spawned_loader_worker_gets_a_users_own_model_and_method(tmp_path, spawning):
    LAYOUTS["ade20k"](tmp_path / "data")
    flags = "--model", "toy_queries:ToyQuerySpec", "--steps", 1, "--batch-size", 2, *TINY_FLAGS
    spawned, plain, without = (
        ltss("train", "data", "--method", method, "--workers", workers, *flags)["loss"]
        for method, workers in (("toy_queries:Blackout", 1), ("toy_queries:Blackout", 0), ("baseline", 0))
    )
    assert spawned == plain != without


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a script needs its guard")
def test_a_script_without_a_main_guard_trains_with_workers(scenes):
    call = f"ltss_train.train({str(scenes)!r}, steps=1, workers=1, **{TINY})"
    write("script.py", f"import ltss_train\n{call}\nprint('end')")
    assert subprocess.run([sys.executable, "script.py"], capture_output=True, text=True).stdout == "end\n"


@pytest.mark.parametrize("method", ["copy-paste", "x-paste", "tail"])
def test_the_loader_survives_pickling_with_its_pastes(scenes, method):
    stages = plan(scenes, method=method, **TINY)
    batches = Batches(stages.split, stages.settings, stages.pastes)
    samples = [(0, 0), (1, 1)]
    assert pickle.loads(pickle.dumps(batches))[samples].images.equal(batches[samples].images)
