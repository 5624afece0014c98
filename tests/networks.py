"""Small networks and batches for the tests of models and losses."""

import msgspec
import numpy as np
import torch
from safetensors.torch import load_file

from helpers import build_model
from ltss_data import Run
from ltss_train.losses.matcher import Matcher
from ltss_train.losses.noise import Noise
from ltss_train.losses.targets import Targets
from ltss_train.models import MODELS
from ltss_train.models.hints import Hints
from ltss_train.models.mask2former import Mask2FormerSpec
from ltss_train.setup.config import Given
from ltss_train.setup.resolving import stated_settings

CLASSES, POINTS = 7, 200


NAMES = list("abcdefg")


SMALL = Mask2FormerSpec(
    model="mask2former",
    backbone="resnet18",
    backbone_weights="none",
    width=64,
    heads=4,
    encoder_layers=2,
    encoder_ffn=48,
    decoder_layers=4,
    decoder_ffn=80,
    queries=12,
    points=POINTS,
)


CPU = torch.device("cpu")


def batch():
    torch.manual_seed(1)
    labels = torch.stack([torch.tensor(own)[torch.randint(len(own), (4, 5))] for own in ([-1, 0, 3, 6], [1, 2])])
    labels = labels.repeat_interleave(24, 1).repeat_interleave(32, 2).short()
    targets = Targets.of(labels)
    classes = [torch.from_numpy(own) for own in targets.classes]
    masks = [(own == present[:, None, None]).float() for own, present in zip(labels, classes)]
    return torch.randint(256, (2, 3, 96, 160), dtype=torch.uint8), targets, masks, classes


ONE_EACH = Matcher(np.ones(CLASSES, int))


def shaken(settings):
    """So that no weight is hidden behind a zero or a one."""
    torch.manual_seed(0)
    model = build_model(settings, CLASSES)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter += 0.02 * torch.randn_like(parameter) + 0.3 * name.endswith("gamma")
    return model


def hints_for(targets, progress=0):
    return Hints(targets, CLASSES, 3, Noise([1, 2], CPU), progress)


def published(model, **changes):
    return stated_settings(Given.of([{"preset": "paper", "model": model, "backbone_weights": "none"} | changes]))


def small(model, **changes):
    return msgspec.convert(vars(SMALL) | {"model": model} | changes, MODELS[model])


def loss_of(loss, probabilities, *labels):
    logits = torch.tensor(probabilities).log().expand(1, 1, len(labels), -1)
    return loss(logits, torch.tensor([[labels]])).item()


def assert_same_weights(first, second):
    torch.testing.assert_close(*(load_file(Run.of(run).weights_file()) for run in (first, second)), atol=0, rtol=0)


def flat_gradient(learner, batch, step=0):
    terms = learner.gradients(step, batch, learner.totals(batch))
    assert all(term.isfinite() for term in terms.values())
    return torch.cat([parameter.grad.flatten() for parameter in learner.parameters])
