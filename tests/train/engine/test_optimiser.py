import pytest

from helpers import build_model
from ltss_train.engine.optimiser import build_optimiser, lr_factor
from ltss_train.models.mask2former import Mask2FormerSpec
from networks import published


def test_the_recipes_parameter_counts_and_groups():
    settings = Mask2FormerSpec(backbone_weights="none", steps=100, frozen_norm=False)
    model = build_model(settings, 150)
    sizes = [sum(p.numel() for p in part.parameters()) for part in (model, model.backbone, model.pixel_decoder)]
    assert sizes == [44_041_367, 23_508_032, 6_035_904]
    group_of = {
        p: (group["base_lr"], group["weight_decay"])
        for group in build_optimiser(model, settings).param_groups
        for p in group["params"]
    }
    names = (
        "backbone.network.conv1.weight",
        "class_head.bias",
        "pixel_decoder.level_vectors",
        "level_vectors.weight",
        "norm.weight",
    )
    assert [group_of[model.get_parameter(name)] for name in names] == [
        (pytest.approx(1e-5), 0.05),
        (1e-4, 0.05),
        (1e-4, 0.05),
        (1e-4, 0),
        (1e-4, 0),
    ]
    assert [lr_factor(step, settings) for step in (0, 50)] == [1, 0.5**0.9]


def test_the_other_schedules():
    dino, segmenter = published("mask-dino", steps=160_000), published("segmenter", steps=100)
    assert [lr_factor(step, dino) for step in (0, 134_999, 135_000, 150_000)] == pytest.approx([1, 1, 0.1, 0.01])
    assert segmenter.lr * lr_factor(100, segmenter) == pytest.approx(1e-5)
