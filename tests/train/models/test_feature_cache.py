import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from helpers import TINY, first_batch
from ltss_data import Workspace
from ltss_data.support import progress
from ltss_train import evaluate, plan, train
from ltss_train.models.feature_cache import Frozen, caching
from ltss_train.models.vit import VitTaps

PROBE = TINY | {"model": "probe", "frozen_blocks": 6, "cache_gib": 1, "steps": 40, "precision": "fp32"}
IMAGES = torch.arange(36, dtype=torch.uint8).view(3, 3, 2, 2)


@pytest.fixture
def passes(monkeypatch):
    """For each image that the ViT is run on, the step of the command during which it is."""
    steps, seen, taps = [], [], VitTaps.taps

    def display(description, total, done):
        steps.append(description)
        return progress.silent(description, total, done)

    def counted(vit, images):
        if images.is_cpu:
            seen.extend(steps[-1:] * len(images))
        return taps(vit, images)

    monkeypatch.setattr(VitTaps, "taps", counted)
    token = progress.display.set(display)
    yield seen
    progress.display.reset(token)


def same_weights(first, second):
    first, second = load_file(first.weights_file()), load_file(second.weights_file())
    return all(tensor.equal(second[name]) for name, tensor in first.items())


def test_features_are_made_once_before_training_and_shared_by_content(scenes, passes):
    first = train(scenes, **PROBE)
    assert len(passes) == len(Workspace().features.entries()) == 120  # 60 images and their mirror images
    assert passes.count("Computing features") == 119  # one showed the cache the network
    passes.clear()
    assert same_weights(first, train(shutil.copytree(scenes, "elsewhere"), **PROBE)) and not passes


def test_scores_share_the_cache(scenes, passes):
    run = train(scenes, **PROBE | {"steps": 1})
    assert len(passes) == 8  # only what one step of four could draw
    scores = [evaluate(run).scores()["iou"] for _ in range(2)]
    assert passes.count("Scoring") == 8 and scores[0] == scores[1]


def test_a_small_damaged_or_unwritable_cache_changes_no_result(scenes, caplog):
    short = PROBE | {"steps": 4, "crop": 96, "max_size": 96}
    whole = train(scenes, **short)
    entries = Workspace().features.entries()
    for entry in entries[::2]:
        entry.path.write_bytes(entry.path.read_bytes()[:-1] + b"?")
    assert same_weights(whole, train(scenes, **short))

    small = train(scenes, workspace="small", **short | {"cache_gib": 3.5 * entries[0].size / 2**30})
    assert same_weights(whole, small) and len(Workspace("small").features.entries()) == 3
    assert caplog.text.count("is full") == 1

    Path("blocked/cache").mkdir(parents=True)
    Path("blocked/cache/features").touch()
    assert same_weights(whole, train(scenes, workspace="blocked", **short))
    assert "cannot be written to" in caplog.text


def test_other_weights_another_recipe_or_another_precision_get_other_features():
    def features(weight, recipe="plain", bf16=False):
        layer = torch.nn.Linear(2, 2, bias=False).requires_grad_(False)
        layer.weight.fill_(weight)
        part = Frozen(lambda image: layer(image.float()) + len(recipe), layer, recipe)
        with torch.autocast("cpu", torch.bfloat16, bf16):
            with caching(Path("features"), 1):
                cached = part(IMAGES)
            return cached.equal(part(IMAGES))

    assert features(1.01) and features(2.01) and features(1.01, "other one") and features(1.01, bf16=True)
    assert features(1.01) and len(list(Path("features").iterdir())) == 4 * len(IMAGES)


def test_crops_with_pastes_are_not_kept(scenes):
    train(scenes, **PROBE | {"steps": 2, "method": "copy-paste"})
    assert not Workspace().features.entries()


@pytest.mark.parametrize("model", ["semantic-fpn", "eomt", "probe"])
def test_cached_blocks_give_the_same_gradients(scenes, model):
    results = []
    for gib in (0, 1):
        settings = {"backbone": "test_vit", "frozen_blocks": 4, "cache_gib": gib, "crop": 96, "max_size": 96}
        learner, batch = first_batch(plan(scenes, model=model, **settings, **TINY))
        with caching(Path("features"), gib):
            for _ in range(2):
                learner.gradients(0, batch, learner.totals(batch))
        results.append(torch.cat([parameter.grad.flatten() for parameter in learner.parameters]))
    assert len(list(Path("features").iterdir())) == 4
    assert (results[0] - results[1]).norm() < 1e-4 * results[0].norm()
    vit = next(module for module in learner.model.modules() if hasattr(module, "blocks_above"))
    learning = [name for name, parameter in vit.named_parameters() if parameter.requires_grad and "blocks" in name]
    assert {name.split(".")[2] for name in learning} == {"4", "5"} and not vit.network.pos_embed.requires_grad
