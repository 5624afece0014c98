"""Against the `transformers` Mask2Former, with the same weights."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
import torch
from transformers import Mask2FormerForUniversalSegmentation
from transformers.models.mask2former import modeling_mask2former as reference

from fm_in_transformers import use_fm
from helpers import build_model, counts_of
from ltss_train.interop.checkpoint import Pretrained, write_transformers
from ltss_train.interop.configs import our_architecture
from ltss_train.interop.names import their_parts
from ltss_train.losses.classes import ClassLoss
from ltss_train.losses.criterion import QueryCriterion
from ltss_train.losses.masks import draws_for
from ltss_train.losses.matcher import Matcher
from ltss_train.losses.noise import Noise
from ltss_train.setup.warm_start import load_initial_weights
from networks import CLASSES, CPU, NAMES, POINTS, SMALL, batch


def pair(settings, folder):
    torch.manual_seed(0)
    ours = build_model(settings, CLASSES).eval()
    for name, tensor in ours.state_dict().items():  # so that no weight is hidden behind a zero or a one
        if tensor.is_floating_point():
            tensor += 0.01 * torch.randn_like(tensor) + 0.2 * ("bn" in name and name.endswith("weight")) * (tensor == 0)
    write_transformers(ours, settings, NAMES, folder)
    theirs, report = Mask2FormerForUniversalSegmentation.from_pretrained(folder, output_loading_info=True)
    assert not report["unexpected_keys"] and all("swin.layernorm" in key for key in report["missing_keys"])
    return ours, theirs.eval()


@pytest.mark.parametrize(
    "changes",
    [
        {
            "backbone": "resnet50",
            "width": 256,
            "heads": 8,
            "encoder_layers": 6,
            "encoder_ffn": 1024,
            "decoder_layers": 9,
            "decoder_ffn": 2048,
            "queries": 100,
        },
        {"frozen_norm": False},
        {"backbone": "swin_tiny_patch4_window7_224"},
        {"backbone": "convnext_atto"},
    ],
    ids=["paper", "trainable norm", "swin", "convnext"],
)
@torch.no_grad()
def test_logits_are_equal_and_survive_the_trip_back(changes, tmp_path):
    settings, images = replace(SMALL, **changes), batch()[0]
    ours, theirs = pair(settings, tmp_path / "there")
    output, expected = ours(images), theirs(ours.backbone.normalise(images), output_auxiliary_logits=True)
    for layer, own in enumerate([*expected.auxiliary_logits, expected]):
        torch.testing.assert_close(output.class_logits[layer], own["class_queries_logits"], atol=1e-4, rtol=0)
        torch.testing.assert_close(output.mask_logits(layer), own["masks_queries_logits"], atol=1e-4, rtol=0)

    theirs.save_pretrained(tmp_path / "back")
    architecture = our_architecture(Pretrained("back").config(), "back")
    assert architecture == {key: getattr(settings, key) for key in architecture}
    again = build_model(settings, CLASSES).eval()
    load_initial_weights(again, replace(settings, init="back"), NAMES)
    torch.testing.assert_close(again(images), output, atol=0, rtol=0)


def test_costs_losses_and_gradients_are_equal_at_the_same_points(tmp_path):
    ours, theirs = pair(replace(SMALL, frozen_norm=False), tmp_path / "there")
    images, targets, masks, classes = batch()
    criterion = QueryCriterion(
        Matcher(np.ones(CLASSES, int)), ClassLoss(CLASSES), points=POINTS, ignored_as_negative=True
    )
    output, layers = ours(images), SMALL.decoder_layers + 1
    loss = sum(criterion(output, targets, noise=Noise([1, 2], CPU)).values())

    noise = Noise([1, 2], CPU)
    cost_points = noise.per_image(layers, POINTS, 2)
    pairs = criterion.match(output, targets, Noise([1, 2], CPU))
    draws = noise.uniform(pairs.per_image, draws_for(POINTS), 2)
    order = [layers - 1, *range(layers - 1)]  # theirs takes the last prediction first, and its pairs by query
    queue = []
    for layer in order:
        own = pairs.layers == layer
        own_draws = draws[own][(pairs.images[own] * 100 + pairs.queries[own]).argsort()]
        queue += [*cost_points[:, layer, None], *own_draws.split(3 * POINTS, dim=1)]
    with (
        patch.object(
            torch,
            "rand",
            lambda *shape, **_: queue.pop(0).contiguous().view(shape) if len(shape) == 3 else torch.ones(()),
        ),
        patch.object(reference, "linear_sum_assignment", wraps=reference.linear_sum_assignment) as assignment,
    ):
        expected = theirs(ours.backbone.normalise(images), mask_labels=masks, class_labels=classes).loss

    costs = criterion.costs(output, targets, cost_points)
    for call, (layer, image) in zip(
        assignment.call_args_list, [(layer, image) for layer in order for image in (0, 1)], strict=True
    ):
        torch.testing.assert_close(costs[layer, image, :, : len(classes[image])], call.args[0], atol=1e-4, rtol=0)
    assert loss.item() == pytest.approx(expected.item(), abs=1e-4)
    loss.backward()
    expected.backward()
    gradients = their_parts({name: parameter.grad for name, parameter in ours.named_parameters()}, "resnet")
    assert len(gradients) == len(list(theirs.parameters()))
    for name, parameter in theirs.named_parameters():
        scale = max(1, parameter.grad.abs().max())
        torch.testing.assert_close(torch.cat(gradients[name]) / scale, parameter.grad / scale, atol=1e-4, rtol=0)


def test_fm_in_somebody_elses_loop(tmp_path):
    ours, theirs = pair(SMALL, tmp_path / "there")
    images, _, masks, classes = batch()
    counts = counts_of([0, 1, 2, 3, 4, 5, 6], *[[0, 1, 2, 3, 4, 5]] * 3)

    def loss():
        torch.manual_seed(0)
        return theirs(ours.backbone.normalise(images), mask_labels=masks, class_labels=classes).loss

    use_fm(theirs, counts, s=1, t=0)
    one_each = loss()
    theirs.criterion.matcher = reference.Mask2FormerHungarianMatcher(2, 5, 5, POINTS)
    assert one_each.item() == pytest.approx(loss().item(), rel=0.02)
    use_fm(theirs, counts, t=1)
    pairs = theirs.criterion.matcher(torch.randn(2, 12, 24, 40), torch.randn(2, 12, 8), masks, classes)
    assert [targets.bincount().tolist() for _, targets in pairs] == [[2, 2, 4], [2, 2]]
    assert loss() > 1.3 * one_each
