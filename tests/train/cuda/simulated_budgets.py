"""What the full-size recipes ask of a GPU, worked out on shapes alone. `test_simulated.py` runs this."""

from typing import NamedTuple

import numpy as np
import pytest
import torch

from ltss_data.labels.classes import ClassTable
from ltss_train import Inference, Predictor, plan
from ltss_train.data.loader import Batch
from ltss_train.engine.step import Learner
from ltss_train.losses.classes import ClassLoss
from ltss_train.losses.matcher import Matcher
from ltss_train.losses.targets import Targets
from ltss_train.models import MODELS
from ltss_train.models.weights import empty_model
from ltss_train.processes import Processes
from simulated_cuda import gpu

SWIN = "swin_large_patch4_window12_384"
CARD_OF_24 = 21  # GiB that tensors can use: the context, workspaces and gaps take the rest


class Cost(NamedTuple):
    operators: int
    waits: dict
    gib: float
    micro_batch: int


@pytest.fixture(autouse=True)
def fused_kernel(monkeypatch):
    monkeypatch.setattr("ltss_train.ops.kernel_check._passes", lambda card: True)


def recipe(scenes, classes, **settings):
    """With weights that are never filled in."""
    stages = plan(scenes, preset="paper", device="cuda", **settings)
    stages.class_loss, stages.matcher = ClassLoss(classes), Matcher(np.ones(classes, int))
    table = ClassTable.numbered(map(str, range(classes)))
    with torch.device("meta"):
        return stages, empty_model(stages.settings, table), table


def cost_of_step(scenes, classes, gib=80, **settings):
    """Of the second step, by which the optimiser has its state. Each image has 10 targets."""
    stages, model, _ = recipe(scenes, classes, **settings)
    size, (height, width) = stages.settings.batch_size, stages.settings.crop
    labels = (torch.arange(width) * 10 // width).short().repeat(size, height, 1)
    images = torch.zeros(size, height, width, 3, dtype=torch.uint8).permute(0, 3, 1, 2)
    batch, model = Batch(images, Targets.of(labels), list(range(size))), model.to_empty(device="cpu")
    with gpu("meta", gib) as card:
        learner = Learner(model, stages, Processes.join("cuda"))
        for index in range(2):
            card.reset()
            learner.step(index, batch, learner.totals(batch))
        return Cost(card.launches.total(), dict(card.waits), card.peak / 2**30, learner.micro_batch)


def test_mask2former_at_batch_16(scenes):
    cost = cost_of_step(scenes, 150)
    assert cost.operators <= 2200 and cost.gib <= 10 and sum(cost.waits.values()) == 1, cost


def test_deeplab_at_847_classes_and_batch_16(scenes):
    cost = cost_of_step(scenes, 847, model="deeplabv3plus")
    assert cost.gib < 30 and cost.micro_batch == 16 and not cost.waits, cost


@pytest.mark.parametrize(("model", "backbone"), [*((model, None) for model in MODELS), ("mask-dino", SWIN)])
def test_every_recipe_fits_a_card_of_24_gib_two_images_at_a_time(scenes, model, backbone):
    cost = cost_of_step(
        scenes, 847, CARD_OF_24, model=model, batch_size=2, **{"backbone": backbone} if backbone else {}
    )
    assert cost.micro_batch == 2 and sum(cost.waits.values()) == (0 if MODELS[model].per_pixel else 1), cost


def test_a_smaller_card_finds_its_micro_batch(scenes):
    assert cost_of_step(scenes, 150, gib=7).micro_batch == 8


@pytest.mark.parametrize("model", ["mask2former", "mask-dino", "deeplabv3plus"])
def test_inference_waits_once_for_each_image(scenes, model):
    stages, network, table = recipe(scenes, 847, model=model)
    network = network.to_empty(device="cpu")
    with gpu("meta") as card:
        predictor = Predictor(network.to("cuda"), stages.settings, table, Inference(flip=True))
        card.reset()
        labels = predictor([np.zeros((*size, 3), np.uint8) for size in ((600, 800), (1500, 1000))])
        assert card.waits.total() == len(labels) and card.peak < 3 * 2**30, card.waits
