"""Against the `transformers` Mask2Former, with the same weights."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from transformers import Mask2FormerForUniversalSegmentation
from transformers.models.mask2former import modeling_mask2former as reference

from fm_in_transformers import use_fm
from helpers import build_model, counts_of
from ltss_train.engine.optimiser import build_optimiser, lr_factor
from ltss_train.interop.checkpoint import Pretrained, write_transformers
from ltss_train.interop.configs import our_architecture
from ltss_train.interop.names import their_parts
from ltss_train.losses.classes import ClassLoss
from ltss_train.losses.criterion import QueryCriterion
from ltss_train.losses.masks import draws_for
from ltss_train.losses.matcher import Matcher
from ltss_train.losses.noise import Noise
from ltss_train.losses.outputs import QueryOutput
from ltss_train.losses.targets import Targets
from ltss_train.models.mask2former import Mask2FormerSpec
from ltss_train.setup.warm_start import load_initial_weights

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


def batch():
    torch.manual_seed(1)
    labels = torch.stack([torch.tensor(own)[torch.randint(len(own), (4, 5))] for own in ([-1, 0, 3, 6], [1, 2])])
    labels = labels.repeat_interleave(24, 1).repeat_interleave(32, 2).short()
    targets = Targets.of(labels)
    classes = [torch.from_numpy(own) for own in targets.classes]
    masks = [(own == present[:, None, None]).float() for own, present in zip(labels, classes)]
    return torch.randint(256, (2, 3, 96, 160), dtype=torch.uint8), targets, masks, classes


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


def test_folded_batch_norm_gives_the_plain_gradients():
    frozen, plain = (build_model(replace(SMALL, frozen_norm=own), CLASSES).backbone for own in (True, False))
    for tensor in plain.state_dict().values():
        tensor += 0.1 * torch.rand(tensor.shape) if tensor.dim() == 1 else 0
    frozen.load_state_dict(plain.state_dict())
    for model in (frozen.train(), plain.eval()):
        model(batch()[0])[-1].mean().backward()
    for name, parameter in frozen.named_parameters():
        assert parameter.dim() == 4
        torch.testing.assert_close(parameter.grad, plain.get_parameter(name).grad, atol=1e-4, rtol=1e-3)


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


def test_ignored_pixels_count_only_under_the_papers_rule():
    labels = torch.full((1, 64, 64), -1, dtype=torch.int16)
    labels[:, :, :24] = 0
    features = torch.randn(1, 4, 16, 16, requires_grad=True)
    output = QueryOutput(torch.randn(1, 1, 3, 2), torch.randn(1, 1, 3, 4), features)
    for as_negative in (True, False):
        criterion = QueryCriterion(
            Matcher(np.ones(1, int)), ClassLoss(1), points=POINTS, ignored_as_negative=as_negative
        )
        (gradient,) = torch.autograd.grad(sum(criterion(output, Targets.of(labels)).values()), features)
        assert gradient[..., :6].any() and gradient[..., 8:].any() == as_negative
        changed = output._replace(mask_features=features + F.pad(torch.ones(8), (8, 0)))
        points = torch.rand(1, 1, POINTS, 2)
        costs = [criterion.costs(own, Targets.of(labels), points) for own in (output, changed)]
        assert torch.allclose(*costs, atol=1e-5) != as_negative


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
