"""Every way to call a model gives the same answer."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

from helpers import TINY, numbered
from ltss_train import Inference, Predictor
from ltss_train.models import MODELS
from ltss_train.setup.config import Given, users_layer
from ltss_train.setup.resolving import stated_settings
from networks import CLASSES, shaken
from toy_model import ToySpec
from toy_queries import ToyQuerySpec

pytestmark = pytest.mark.usefixtures("without_bf16")

SIZE = 40  # no multiple of 32, so that there is padding


def predictor_of(model):
    settings = stated_settings(Given.of([users_layer(TINY | {"model": model, "size": SIZE, "crop": 64})]))
    return Predictor(shaken(settings), settings, numbered(CLASSES), shift=np.linspace(-0.2, 0.2, CLASSES))


@pytest.fixture(scope="module", params=[*MODELS, ToySpec, ToyQuerySpec])
def predictor(request):
    return predictor_of(request.param)


def pictures_of(*shapes):
    rng = np.random.default_rng(0)
    return [rng.integers(256, size=(8, 8, 3), dtype=np.uint8).repeat(8, 0).repeat(8, 1)[:h, :w] for h, w in shapes]


def assert_argmax(probabilities, labels):
    """Up to ties within rounding."""
    chosen = np.take_along_axis(probabilities, labels[..., None].astype(int), -1)[..., 0]
    np.testing.assert_allclose(chosen, probabilities.max(-1), atol=1e-6, rtol=0)


def assert_consistent(predictor, pictures):
    batched = zip(pictures, predictor(pictures), predictor.probabilities(pictures), strict=True)
    for picture, labels, probabilities in batched:
        alone = predictor.probabilities(picture)
        assert alone.shape == (*picture.shape[:2], CLASSES) and alone.dtype == np.float32 and alone.min() >= 0
        np.testing.assert_allclose(alone.sum(2), 1, atol=1e-5)
        np.testing.assert_allclose(probabilities, alone, atol=1e-5)
        assert_argmax(alone, labels)


def test_a_batch_equals_one_at_a_time_and_labels_are_the_likeliest_classes(predictor):
    assert_consistent(replace(predictor, batch_size=3), pictures_of((40, 50), (61, 33), (40, 50), (20, 25)))


@pytest.mark.parametrize("model", [ToySpec, ToyQuerySpec])
@pytest.mark.parametrize(
    "inference", [Inference(flip=True, sliding=True, scales=(1, 2.5)), Inference(tile_side=32)], ids=["views", "tiles"]
)
def test_so_do_several_views_and_tiles(model, inference):
    assert_consistent(replace(predictor_of(model), inference=inference), pictures_of((64, 50), (40, 64), (64, 50)))


def test_an_array_of_pictures_gives_an_array():
    predictor, pictures = predictor_of(ToySpec), pictures_of((30, 50), (30, 50))
    np.testing.assert_array_equal(predictor(np.stack(pictures)), np.stack(predictor(pictures)), strict=True)
    assert predictor([]) == []


@torch.no_grad()
def test_the_plain_module_gives_the_same_probabilities(predictor):
    pictures = np.stack(pictures_of((SIZE, 50), (SIZE, 50)))
    scores = predictor.module()(torch.from_numpy(pictures).permute(0, 3, 1, 2)).movedim(1, 3).numpy()
    np.testing.assert_allclose(scores, predictor.probabilities(pictures), atol=1e-5)
    assert_argmax(scores, predictor(pictures))


def frozen(value):
    """What can be compared with a later state, however deep the change."""
    if isinstance(value, torch.Tensor):
        return value.shape, value.detach().numpy().tobytes()
    if isinstance(value, dict):
        return {key: frozen(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(frozen, value))
    if callable(value) or not hasattr(value, "__dict__"):
        return value if callable(value) else copy.copy(value)
    return frozen(vars(value))


@pytest.mark.parametrize("model", MODELS)
def test_no_forward_pass_leaves_anything_in_the_network(model):
    network = predictor_of(model).model.eval()
    before = {name: frozen(vars(module)) for name, module in network.named_modules()}
    for with_gradients in (False, True):
        with torch.set_grad_enabled(with_gradients):
            network(torch.randint(256, (2, 3, 40, 70), dtype=torch.uint8))
        assert [name for name, module in network.named_modules() if frozen(vars(module)) != before[name]] == []


def test_predicting_gives_each_module_its_mode_back():
    predictor = predictor_of("pspnet")
    predictor.model.train().backbone.eval()
    modes = [module.training for module in predictor.model.modules()]
    (picture,) = pictures_of((40, 50))
    probabilities = predictor.probabilities(picture)
    assert [module.training for module in predictor.model.modules()] == modes
    predictor.model.eval()
    np.testing.assert_array_equal(predictor.probabilities(picture), probabilities)


def test_views_give_their_mean_and_not_their_sum():
    predictor, (picture,) = predictor_of(ToySpec), pictures_of((40, 50))
    twice = replace(predictor, inference=Inference(scales=(1, 1)))
    np.testing.assert_allclose(twice.probabilities(picture), predictor.probabilities(picture), atol=1e-6)


def test_a_larger_scale_also_enlarges_a_picture_that_its_long_side_caps():
    predictor, shapes = predictor_of(ToySpec), []
    predictor.model.register_forward_pre_hook(lambda _, arguments: shapes.append(arguments[0].shape[2:]))
    capped = replace(predictor, settings=replace(predictor.settings, max_size=64), inference=Inference(scales=(1, 2)))
    capped(pictures_of((16, 64)))
    assert shapes == [(16, 64), (32, 128)]
