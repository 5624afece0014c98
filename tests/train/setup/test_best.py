"""The `best` preset."""

import re
from dataclasses import replace

import numpy as np
import pytest

from helpers import ltss, photo, save, text_of
from ltss_train import plan
from ltss_train.models import MODELS


@pytest.mark.parametrize(
    ("given", "steps"),
    [
        ({}, 1500),
        ({"batch_size": 2}, 2000),  # ten passes over 400 images, two at a time
        ({"flip": True}, 2000),
        ({"steps": 7}, 7),
        ({"epochs": 4}, 400),
    ],
)
def test_best_takes_its_length_from_the_data(given, steps):
    for index in range(400):
        photo(f"data/images/train/{index}.png", labels := np.eye(12, 8))
        save(f"data/annotations/train/{index}.png", labels)
    assert plan("data", preset="best", device="cpu", **given).settings.steps == steps


@pytest.mark.parametrize("backbone", [{}, {"backbone": "resnet18"}])
def test_the_hardware_changes_nothing_in_best(scenes, backbone):
    machines = [("cpu", "fp32"), ("cpu", "bf16"), ("cuda", "auto"), ("mps", "auto")]
    plans = [plan(scenes, preset="best", device=device, precision=kind, **backbone) for device, kind in machines]
    first, *others = ((replace(own.settings, device="", precision="auto"), len(own.pastes)) for own in plans)
    assert others == [first] * 3


def test_best_ends_with_its_score(scenes, tiny_name_model):
    flags = "--backbone", "test_vit", "--backbone-weights", "none", "--steps", 2, "--set", "size=64", "--device", "cpu"
    assert re.search(
        r"Step 2: val mIoU [\d.]+; rare .*, frequent \d", text_of("train", scenes, "--preset", "best", *flags)
    )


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
    stages = plan(scenes, preset="best", backbone="resnet18", device="cpu")
    assert stages.settings.model == "semantic-fpn" and stages.pastes and not stages.settings.cache_gib


@pytest.mark.parametrize(
    ("shapes", "crop"),
    [
        ([(180, 120)] * 3, [672, 448]),
        ([(301, 200)] * 3, [672, 448]),  # 674 rows, were nothing shrunk
        ([(120, 160)] * 3, [448, 608]),
        ([(120, 160), (160, 120)], [576, 576]),
        ([(60, 40)] * 3, [256, 160]),  # enlarged fourfold
    ],
)
def test_best_follows_the_pictures(shapes, crop):
    for index, shape in enumerate(shapes):
        photo(f"data/images/train/{index}.png", labels := np.eye(*shape))
        save(f"data/annotations/train/{index}.png", labels)
    settings = ltss("train", "data", "--preset", "best", "--dry-run")["settings"]
    assert (settings["crop"], settings["max_size"]) == (crop, max(crop))
    assert (settings["model"], *settings["methods"]) == ("probe", "tail", "names")


@pytest.mark.parametrize(("shapes", "crop"), [([(180, 120)], [640, 416]), ([(120, 160), (160, 120)], [512, 512])])
def test_stretched_pictures_get_a_crop_of_their_mean_shape(shapes, crop):
    for index, shape in enumerate(shapes):
        photo(f"data/images/train/{index}.png", labels := np.eye(*shape))
        save(f"data/annotations/train/{index}.png", labels)
    assert ltss("train", "data", "--preset", "best", "--set", "stretch=true", "--dry-run")["settings"]["crop"] == crop
