import numpy as np
import pytest

from helpers import TINY, counts_of, refusal, save
from ltss_data import open_dataset
from ltss_train import plan
from ltss_train.data.augment import Crop
from ltss_train.methods.copy_paste import ClassPaste


def test_copy_paste_copies_some_classes_but_never_all():
    source, rng = Crop(np.full((1, 4, 3), 9, np.uint8), np.array([[0, 1, 2, -1]], np.int16)), np.random.default_rng(0)
    paste, copied = ClassPaste(counts_of([0, 1, 2]), 100), []
    for _ in range(900):
        crop = Crop(np.zeros((1, 4, 3), np.uint8), np.full((1, 4), 7, np.int16))
        paste(crop, lambda row: source, rng)
        copied.append(crop.image[0, :, 0] == 9)
        np.testing.assert_array_equal(crop.labels[0], np.where(copied[-1], source.labels[0], 7))
    assert np.bincount(np.sum(copied, axis=1)) / 900 == pytest.approx([1 / 3] * 3, abs=0.05)
    assert np.mean(copied, axis=0) == pytest.approx([*paste.chances(), 0], abs=0.05)


def test_x_paste_from_a_pool_has_the_real_objects_size(scenes):
    pixels = np.zeros((50, 50, 4))
    pixels[10:40, 10:40] = 1, 2, 3, 255
    save("pool/Red_Ball/a.png", pixels)
    (paste,) = plan(scenes, method="x-paste", **{"x-paste": {"pool": "pool", "limit": 2}}, **TINY).pastes
    rng, areas = np.random.default_rng(0), []
    for _ in range(300):
        crop = Crop(np.zeros((200, 200, 3), np.uint8), np.zeros((200, 200), np.int16))
        paste(crop, None, rng)
        np.testing.assert_array_equal(crop.labels, 2 * (crop.image == (1, 2, 3)).all(axis=2))
        areas += [(crop.labels == 2).mean()] * int(crop.labels.any())
    counts = open_dataset(scenes).split().counts
    assert len(areas) == pytest.approx(150, abs=25)
    assert np.median(areas) == pytest.approx(counts.weights("pixel")[2] / counts.weights()[2], rel=0.2)
    save("pool/unicorn/a.png", pixels)
    assert "no class" in refusal("train", scenes, "--method", "x-paste", "--set", "x-paste.pool=pool", "--dry-run")
