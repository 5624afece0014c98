"""The `best` preset."""

import numpy as np
import pytest

from helpers import ltss, photo, save, text_of
from ltss_train import plan
from ltss_train.models import MODELS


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
    for check in ("_is_avx512_bf16_supported", "_is_amx_tile_supported"):
        monkeypatch.setattr(f"torch.cpu.{check}", lambda: has_bf16)
    for index in range(400):
        photo(f"data/images/train/{index}.png", labels := np.eye(12, 8))
        save(f"data/annotations/train/{index}.png", labels)
    settings = plan("data", preset="best", device="cpu", **given).settings
    assert (settings.flip, settings.steps) == expected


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
