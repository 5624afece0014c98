"""The recommended recipe, and the parts of the `best` preset."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from helpers import TINY, first_batch, ltss, photo, refusal, save, write
from ltss_data import open_dataset
from ltss_train import plan, train
from ltss_train.data.augment import Crop
from ltss_train.losses.classes import ClassLoss
from ltss_train.losses.noise import Noise
from ltss_train.losses.pixels import PixelCriterion
from ltss_train.losses.targets import Targets
from ltss_train.models.memo import Memo
from ltss_train.models.outputs import PixelOutput


def test_tail_is_its_parts(scenes):
    tail, parts = (plan(scenes, method=method, **TINY) for method in ("tail", "fm,balanced-softmax"))
    assert (tail.matcher.queries_per_class == parts.matcher.queries_per_class).all()
    torch.testing.assert_close(tail.class_loss.prior, 0.5 * parts.class_loss.prior)
    assert tail.settings.mask_normaliser == "matches"
    assert plan(scenes, method="tail", mask_normaliser="targets", **TINY).settings.mask_normaliser == "targets"
    assert "cannot be combined" in refusal("train", scenes, "--method", "fm,tail", "--dry-run")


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


def test_balanced_points_favour_small_targets_and_still_measure_areas():
    labels = torch.zeros(1, 40, 50, dtype=torch.int16)
    labels[0, :10, :10], labels[0, 34:] = 1, -1  # 100 pixels beside 1,600, and 300 ignored
    criterion = PixelCriterion(ClassLoss(2), points=1000, balance=0.5, dice_weight=2)
    _, drawn, areas = criterion.at_pixels(torch.zeros(1, 2, 4, 5), labels, Noise([0], torch.device("cpu")))
    assert (drawn == 1).float().mean() == pytest.approx(10 / (10 + 40), abs=0.01) and (drawn >= 0).all()
    assert [areas[drawn == label].sum().item() for label in (0, 1)] == pytest.approx([1600, 100], rel=0.05)

    logits = torch.randn(1, 4, 5, 2)
    chances = F.interpolate(logits.movedim(3, 1), (40, 50), mode="bilinear").softmax(1)[0, :, :34]
    masks = F.one_hot(labels[0, :34].long()).movedim(2, 0)
    dice = 1 - 2 * (chances * masks).sum((1, 2)) / (chances + masks).sum((1, 2))
    for own in (criterion, PixelCriterion(ClassLoss(2), dice_weight=2)):
        assert own(PixelOutput(logits), Targets.of(labels))["dice"] == pytest.approx(2 * dice.mean().item(), rel=0.02)
    nothing = Targets.of(torch.full_like(labels, -1))
    assert [term.item() for term in criterion(PixelOutput(logits), nothing).values()] == [0, 0]


def test_the_memo_keeps_to_its_budget():
    memo, calls, images = Memo(2 * 48), [], torch.arange(36, dtype=torch.uint8).view(3, 3, 2, 2)
    for _ in range(2):
        assert memo(lambda image: calls.append(1) or image.float(), images).equal(images.float())
    assert len(calls) == 4


@pytest.mark.parametrize("model", ["semantic-fpn", "eomt"])
def test_cached_blocks_give_the_same_gradients(scenes, model):
    results = []
    for gib in (0, 1):
        settings = {"backbone": "test_vit", "frozen_blocks": 4, "cache_gib": gib, "crop": 96, "max_size": 96}
        learner, batch = first_batch(plan(scenes, model=model, **settings, **TINY))
        for _ in range(2):
            learner.gradients(0, batch, learner.totals(batch))
        results.append(torch.cat([parameter.grad.flatten() for parameter in learner.parameters]))
    vit = next(module for module in learner.model.modules() if hasattr(module, "memo"))
    assert len(vit.memo.known) == 4 and (results[0] - results[1]).norm() < 1e-4 * results[0].norm()
    trained = {name.split(".")[2] for name, own in vit.named_parameters() if own.requires_grad and "blocks" in name}
    assert trained == {"4", "5"} and not vit.network.pos_embed.requires_grad


@pytest.mark.parametrize(
    ("shapes", "crop"), [([(60, 40)] * 3, [544, 352]), ([(30, 40)] * 3, [352, 480]), ([(30, 40), (40, 30)], [448, 448])]
)
def test_best_follows_the_device_and_the_pictures(shapes, crop):
    for index, shape in enumerate(shapes):
        photo(f"data/images/train/{index}.png", labels := np.eye(*shape))
        save(f"data/annotations/train/{index}.png", labels)
    cpu, gpu = (ltss("train", "data", "--preset", "best", "--device", own, "--dry-run") for own in ("cpu", "cuda"))
    assert (cpu["settings"]["crop"], cpu["settings"]["max_size"]) == (crop, max(crop))
    assert [(own["settings"]["model"], *own["settings"]["methods"]) for own in (cpu, gpu)] == [
        ("semantic-fpn", "tail"),
        ("eomt", "tail"),
    ]
    assert gpu["steps"] == 4500  # 31 epochs would end within the warm-up
