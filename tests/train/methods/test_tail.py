"""The recommended recipe."""

import numpy as np
import pytest
import torch

from helpers import TINY, refusal, save, write
from ltss_data import open_dataset
from ltss_train import plan, train
from ltss_train.data.augment import Crop


def test_tail_is_its_parts(scenes):
    tail, parts = (plan(scenes, method=method, **TINY) for method in ("tail", "fm,balanced-softmax"))
    assert (tail.matcher.queries_per_class == parts.matcher.queries_per_class).all()
    torch.testing.assert_close(tail.class_loss.prior, 0.5 * parts.class_loss.prior)
    assert tail.settings.mask_normaliser == "matches"
    assert plan(scenes, method="tail", mask_normaliser="targets", **TINY).settings.mask_normaliser == "targets"
    assert "cannot be combined" in refusal("train", scenes, "--method", "fm,tail", "--dry-run")


@pytest.mark.parametrize(("model", "tau"), [("semantic-fpn", 0.3), ("mask2former", 0.5)])
def test_balanced_points_take_over_part_of_the_prior(scenes, model, tau):
    tail, whole = (
        plan(scenes, model=model, method=method, point_balance=0.4, **TINY) for method in ("tail", "balanced-softmax")
    )
    torch.testing.assert_close(tail.class_loss.prior, tau * whole.class_loss.prior)


def test_a_second_stage_takes_only_tails_matcher(scenes):
    first = train(scenes, method="tail", steps=1, **TINY)
    assert list(plan(scenes, method="crt", init=str(first.folder)).settings.methods) == ["fm", "crt"]


@pytest.fixture
def marked():
    """Ten classes in stripes, and a square of class 10 in two images. A pixel's red is 20 times its class."""
    for index in range(12):
        labels = np.repeat(np.arange(96)[None] * 10 // 96, 96, axis=0)
        labels[70:80, 40:50] = 10 if index < 2 else labels[70:80, 40:50]
        save(f"data/annotations/train/{index}.png", labels)
        save(f"data/images/train/{index}.png", np.dstack([20 * labels] * 3))
    write("data/classes.txt", "\n".join("abcdefghijk"))
    return open_dataset("data")


def test_with_a_cache_repeats_take_the_place_of_patches(marked):
    held = np.isin(marked.split().ids, ["0", "1"])
    for given, factor, pastes in [
        ({}, 1, 1),
        ({"cache_gib": 1}, (12 / 2) ** 0.5, 0),  # the median class is in all 12 images
        ({"cache_gib": 1, "tail": {"patches": 0}}, 1, 0),
        ({"cache_gib": 1, "tail": {"patches": 2}}, 1, 1),
        ({"cache_gib": 1, "method": "rfs,tail", "rfs": {"t": 4 / 6}}, 2, 0),
    ]:
        stages = plan(marked, **{"model": "probe", "method": "tail", "frozen_blocks": 6} | given, **TINY)
        assert stages.sampler.factors == pytest.approx(np.where(held, factor, 1)) and len(stages.pastes) == pastes


def test_patches_bring_a_tail_class_with_its_surroundings(marked):
    (paste,) = plan(marked, method="tail", crop=96, **TINY).pastes
    held = 0
    for seed in range(300):
        crop = Crop(np.zeros((96, 96, 3), np.uint8), np.full((96, 96), -1, np.int16))
        paste(crop, None, np.random.default_rng(seed))
        pasted, rows = crop.labels >= 0, np.nonzero(crop.labels == 10)[0]
        if len(rows):
            held += 1
            assert (pasted & (crop.labels != 10)).any()
            assert (np.abs(crop.image[..., 0][pasted] - 20 * crop.labels[pasted]) <= 10).mean() > 0.7
            assert rows.min() > 48  # it stays in the lower half
    assert 0.2 < paste.chances()[10] < held / 300 < 0.5  # it also comes along beside other classes


def test_a_patch_larger_than_the_crop_holds_its_class(marked):
    (paste,) = plan(marked, method="tail", crop=32, size=512, max_size=512, **TINY).pastes
    for seed in range(20):
        patch, _ = paste.patch(10, np.random.default_rng(seed))
        assert patch.labels.shape == (32, 32) and (patch.labels == 10).any()
