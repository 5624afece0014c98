"""The `best` preset and its parts."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from helpers import TINY, first_batch, ltss, photo, save, text_of
from ltss_train import plan, train
from ltss_train.losses.classes import ClassLoss
from ltss_train.losses.noise import Noise
from ltss_train.losses.outputs import PixelOutput
from ltss_train.losses.pixels import PixelCriterion
from ltss_train.losses.targets import Targets
from ltss_train.models import MODELS
from ltss_train.models.memo import Memo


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


@pytest.mark.parametrize("model", ["semantic-fpn", "eomt", "probe"])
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


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_the_probe_runs_its_vit_once_on_each_image(scenes, precision):
    results, frozen = [], TINY | {"model": "probe", "frozen_blocks": 6, "precision": precision}
    for gib in (0, 1):
        learner, batch = first_batch(plan(scenes, cache_gib=gib, crop=96, max_size=96, **frozen))
        seen, vit = [], learner.model.backbone
        vit.network.blocks[-1].register_forward_hook(lambda block, _, tokens, seen=seen: seen.extend(tokens))
        for _ in range(3):
            learner.gradients(0, batch, learner.totals(batch))
        assert len(seen) == (4 if gib else 12) and not any(own.requires_grad for own in vit.parameters())
        results.append(torch.cat([parameter.grad.flatten() for parameter in learner.parameters]))
    assert (results[0] - results[1]).norm() < 0.02 * results[0].norm()
    assert vit.memo.budget - vit.memo.room == 4 * 36 * 2 * vit.width * 2  # images, tokens, taps, channels, bytes


def test_the_probe_reads_timms_own_intermediate_tokens(scenes):
    learner, batch = first_batch(plan(scenes, model="probe", **TINY))
    vit = learner.model.backbone
    theirs = vit.network.forward_intermediates(
        vit.normalise(batch.images), [3, 5], output_fmt="NLC", intermediates_only=True
    )
    expected = torch.cat([F.layer_norm(own, [vit.width]) for own in theirs], dim=2)
    torch.testing.assert_close(vit(batch.images)[0], expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("megabytes", "given", "expected"),
    [
        (25, {}, ("base", 448, True)),  # 5 images and their mirror images, of 784 tokens of 3,072 bytes: 24.1 MB
        (24, {}, ("base", 448, False)),
        (12, {}, ("base", 320, False)),
        (6, {}, ("small", 320, False)),
        (1, {}, ("small", 320, False)),
        (13, {"flip": True}, ("base", 320, True)),
        (1, {"size": 512}, ("small", 512, False)),
        (1, {"backbone_weights": "base.safetensors"}, ("base", 320, False)),
        (25, {"crop": 384}, ("base", 384, True)),
        (49, {"precision": "fp32"}, ("base", 448, True)),
        (48, {"precision": "fp32"}, ("base", 448, False)),
    ],
)
def test_best_shrinks_until_its_tokens_fit_the_cache(megabytes, given, expected):
    for index in range(5):
        photo(f"data/images/train/{index}.png", labels := np.eye(40))
        save(f"data/annotations/train/{index}.png", labels)
    given = {"precision": "bf16", "cache_gib": megabytes * 1e6 / 2**30} | given
    settings = plan("data", preset="best", device="cpu", **given).settings
    assert (settings.backbone.split("_")[1], settings.size, settings.flip) == expected
    assert settings.crop == (settings.size, settings.size)


@pytest.mark.parametrize(
    ("has_bf16", "given", "expected"),
    [
        (True, {}, (True, 2000)),  # ten passes over 400 images and their mirror images, four at a time
        (False, {}, (False, 1500)),
        (True, {"batch_size": 2}, (True, 3000)),
        (False, {"steps": 7}, (False, 7)),
        (False, {"epochs": 4}, (False, 400)),
    ],
)
def test_best_takes_its_flips_and_length_from_the_cpu_and_the_data(monkeypatch, has_bf16, given, expected):
    monkeypatch.setattr("ltss_train.processes.has_bf16", lambda device: has_bf16)
    for index in range(400):
        photo(f"data/images/train/{index}.png", labels := np.eye(12, 8))
        save(f"data/annotations/train/{index}.png", labels)
    settings = plan("data", preset="best", device="cpu", **given).settings
    assert (settings.flip, settings.steps) == expected


def test_a_cached_run_hands_on_the_size_that_fits_its_crop(scenes):
    first = train(scenes, model="probe", frozen_blocks=6, cache_gib=1, steps=1, **TINY)
    for preset in ("best", "small"):
        settings = plan(scenes, preset=preset, init=str(first.folder), device="cpu").settings
        assert (settings.size, settings.max_size, settings.cache_gib) == (96, max(settings.crop), 1)
    learner, batch = first_batch(plan(scenes, method="crt", init=str(first.folder), device="cpu"))
    learner.model.eval()  # as a second stage does
    learner.gradients(0, batch, learner.totals(batch))
    assert learner.model.backbone.memo.known


@pytest.mark.parametrize("change", ["colour_jitter=true", "backbone_weights=none", "drop_path=0.1", "tail.patches=1"])
def test_best_says_when_it_cannot_cache(scenes, change):
    command = "train", scenes, "--preset", "best", "--device", "cpu", "--dry-run"
    assert "nothing can be cached" in text_of(*command, "--set", change)
    assert "nothing can be cached" not in text_of(*command)


@pytest.mark.parametrize("model", MODELS)
def test_best_takes_any_model(scenes, model):
    settings = plan(scenes, preset="best", model=model, device="cpu").settings
    assert bool(settings.cache_gib) == (model not in ("deeplabv3plus", "pspnet"))
    assert not settings.cache_gib or settings.lr * settings.backbone_lr_factor < 1.1e-4  # more would undo DINOv2


def test_best_on_a_resnet_has_no_cache_and_so_keeps_its_patches(scenes):
    cpu, gpu = (plan(scenes, preset="best", backbone="resnet18", device=own) for own in ("cpu", "cuda"))
    assert (cpu.settings.model, gpu.settings.model) == ("semantic-fpn", "mask2former")
    assert cpu.pastes and not cpu.settings.cache_gib


@pytest.mark.parametrize(
    ("shapes", "crop"),
    [
        ([(60, 40)] * 3, [672, 448]),
        ([(301, 200)] * 3, [672, 448]),  # 674 rows, were nothing shrunk
        ([(30, 40)] * 3, [448, 608]),
        ([(30, 40), (40, 30)], [576, 576]),
    ],
)
def test_best_follows_the_device_and_the_pictures(shapes, crop):
    for index, shape in enumerate(shapes):
        photo(f"data/images/train/{index}.png", labels := np.eye(*shape))
        save(f"data/annotations/train/{index}.png", labels)
    cpu, gpu = (ltss("train", "data", "--preset", "best", "--device", own, "--dry-run") for own in ("cpu", "cuda"))
    assert (cpu["settings"]["crop"], cpu["settings"]["max_size"]) == (crop, max(crop))
    assert [(own["settings"]["model"], *own["settings"]["methods"]) for own in (cpu, gpu)] == [
        ("probe", "tail"),
        ("eomt", "tail"),
    ]
    assert gpu["steps"] == 4500  # 31 epochs would end within the warm-up
