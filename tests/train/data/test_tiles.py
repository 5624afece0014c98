"""Small things in large images, and pictures that are deeper than 8 bits."""

import pickle
import shutil
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from helpers import TINY, TINY_FLAGS, invoke, ltss, quick_run, save, write
from ltss_data import open_dataset
from ltss_data.datasets.identity import identify
from ltss_train import Predictor, evaluate, plan
from ltss_train.data.thickness import thickness
from ltss_train.data.tiles import TileSplit, spans


def aerial(side=900, car=9):
    """Synthetic: a field, a road and a few cars."""
    write("aerial/classes.txt", "field\nroad\ncar")
    for seed, name in enumerate(("train/a", "train/b", "val/c")):
        rng, mask = np.random.default_rng(seed), np.zeros((side, side), np.uint8)
        mask[rng.integers(side // 2) :][: side // 4] = 1
        for top, left in rng.integers(side - car, size=(8, 2)):
            mask[top : top + car, left : left + car] = 2
        colours = np.array([(60, 140, 60), (110, 110, 110), (230, 30, 30)], np.uint8)
        save(f"aerial/images/{name}.bmp", colours[mask] + rng.integers(20, size=(side, side, 1), dtype=np.uint8))
        save(f"aerial/masks/{name}.png", mask)
    return "aerial"


def test_thickness_is_a_squares_side_and_twice_a_lines_width():
    labels = np.full((40, 1000), -1, np.int16)
    labels[2:14, 5:17] = labels[20:32, 50:62] = 0
    labels[36:39] = 2
    assert thickness(labels, 3).tolist() == [12, 0, pytest.approx(4 * 3000 / 2006)]


@given(st.integers(1, 500), st.integers(32, 100), st.integers(0, 25))
def test_spans_cover_all_with_as_few_as_can(length, side, overlap):
    windows = spans(length, side, overlap)
    assert (windows[0][0], windows[-1][1]) == (0, length)
    assert all(before[1] - after[0] >= overlap for before, after in pairwise(windows))
    assert len(windows) == 1 or (len(windows) - 1) * (side - overlap) + overlap < length


def test_cars_that_shrinking_would_lose_are_learnt_in_tiles():
    run = quick_run(aerial(), model="mask2former", steps=100, warmup_steps=5)
    assert run.record.settings["tile_side"] == 108  # 96 · 9 / 8
    assert len(run.counts) == 2 and run.progress()["seen"][2] > 60
    assert evaluate(run).scores()["iou"][2] > 35


def test_the_dry_run_counts_tiles_and_only_small_things_bring_them():
    described = ltss("train", aerial(), *TINY_FLAGS, "--dry-run")
    assert (described["images"], described["settings"]["tile_side"]) == (2, 108) and described["tiles"] >= 2 * 81
    whole = invoke("train", "aerial", *TINY_FLAGS, "--dry-run", "--set", "tile_side=0")
    assert "loses 'car' (9 pixels across)" in whole.stderr
    assert plan(aerial(car=60), **TINY).settings.tile_side == 0


def test_tiles_are_the_images_own_pixels_with_or_without_the_cache():
    dataset = open_dataset(aerial(side=250))
    whole = dataset.split()
    tiles = TileSplit.of(whole, 100).stored_in(Path("cache"), whole, identify(dataset, whole))
    assert len(set(tiles.tiles.values())) == 18
    for _ in range(2):
        for row, (tile_id, (image, top, bottom, left, right, _)) in enumerate(tiles.tiles.items()):
            picture, labels = pickle.loads(pickle.dumps(tiles)).sample(tile_id)
            assert (np.array(Image.open(f"aerial/images/train/{image}.bmp"))[top:bottom, left:right] == picture).all()
            assert (np.array(Image.open(f"aerial/masks/train/{image}.png"))[top:bottom, left:right] == labels).all()
            assert tiles.counts.classes[tiles.counts.rows == row].tolist() == np.unique(labels).tolist()
        shutil.rmtree("cache", ignore_errors=True)


def test_tiled_prediction_puts_every_pixel_in_its_place(trained, monkeypatch):
    predictor = Predictor.load(trained)
    predictor.settings = replace(predictor.settings, tile_side=40)
    monkeypatch.setattr(predictor, "_predict_whole", lambda tiles, _: [[np.asarray(tile)[..., 0]] for tile in tiles])
    pixels = np.random.default_rng(0).integers(20, size=(133, 35, 3), dtype=np.uint8)
    assert (predictor(pixels) == pixels[..., 0]).all()


@pytest.mark.parametrize("dtype, low, high", [(np.uint16, 300, 1498), (np.int32, -900, -100), (np.float32, -30, -5)])
def test_deep_pictures_are_scaled_by_the_training_set(dtype, low, high):
    rng = np.random.default_rng(0)
    for name in ("train/a", "train/b", "train/c", "val/d"):
        mask = np.kron(rng.integers(2, size=(3, 3)), np.ones((32, 32), int))
        save(f"deep/images/{name}.tif", low + (high - low) * (0.8 * mask + 0.2 * rng.random(mask.shape)), dtype)
        save(f"deep/masks/{name}.png", mask)
    run = quick_run("deep", steps=30, warmup_steps=2)
    assert run.record.scaling == pytest.approx((low, high), abs=0.02 * (high - low))
    assert evaluate(run).scores()["miou"] > 80
    # A picture with half of the contrast is not stretched to its own range.
    predictor, (black, white) = Predictor.load(run), run.record.scaling
    levels = np.kron(rng.integers(128, size=(12, 12)), np.ones((8, 8))).astype(np.uint8)
    faint = (black + (white - black) * levels / 255).round(0 if dtype != np.float32 else 5).astype(dtype)
    assert (predictor(faint) == predictor(levels)).all() and (predictor(levels) != predictor(2 * levels)).any()
    assert (predictor(save("faint.tif", faint, dtype)) == predictor(levels)).all()


@pytest.mark.parametrize("shape", [(8, 70_000), (70_000, 3), (1, 1)])
def test_predict_takes_pictures_of_any_shape(trained, shape):
    save("photos/odd.png", np.full(shape, 100)), save("photos/usual.png", np.full((40, 50), 100))
    assert ltss("predict", trained.folder, "photos", "--out", "out")["images"] == 2
    assert Image.open("out/odd.png").size == shape[::-1] and Path("out/overlays/odd.jpg").is_file()


def test_a_scene_can_be_tiled_for_a_run_that_was_trained_on_chips(trained, scenes):
    chip = np.array(Image.open(scenes / "images/val/val_0001.jpg"))
    save("scene.png", np.tile(chip, (6, 5, 1)))
    assert "--tile-side 128" in invoke("predict", trained.folder, "scene.png", "--out", "whole").stderr
    ltss("predict", trained.folder, "scene.png", "--tile-side", 128, "--out", "tiled")
    expected = np.tile(Predictor.load(trained)(chip), (6, 5))
    whole, tiled = ((np.array(Image.open(f"{name}/scene.png")) == expected).mean() for name in ("whole", "tiled"))
    assert tiled > whole
