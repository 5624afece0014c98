"""What sets each model apart, against `transformers`, torchvision and cases worked by hand."""

import math
from dataclasses import replace

import msgspec
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from test_mask2former import CLASSES, CPU, SMALL, batch
from torchvision.ops import box_convert, generalized_box_iou, masks_to_boxes, sigmoid_focal_loss

from helpers import TINY, build_model
from ltss_train import plan
from ltss_train.data.augment import Augmentation
from ltss_train.engine.optimiser import build_optimiser, lr_factor
from ltss_train.losses.boxes import box_losses
from ltss_train.losses.classes import ClassLoss
from ltss_train.losses.costs import class_costs
from ltss_train.losses.criterion import QueryCriterion, TermWeights
from ltss_train.losses.masks import mask_losses
from ltss_train.losses.matcher import Matcher
from ltss_train.losses.noise import Noise
from ltss_train.losses.outputs import PixelOutput, QueryOutput
from ltss_train.losses.pixels import PixelCriterion, presence_losses
from ltss_train.losses.targets import Targets
from ltss_train.methods.seesaw import SeesawLoss
from ltss_train.models import MODELS
from ltss_train.models.eomt import masked_share
from ltss_train.models.hints import Hints, label_queries, noised_labels, who_sees_whom
from ltss_train.setup.config import Given
from ltss_train.setup.resolving import stated_settings
from model_peers import their_eomt, their_maskformer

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


def test_maskformer_equals_transformers():
    settings = published("maskformer", frozen_norm=False)
    ours, (images, targets, masks, classes) = shaken(settings).eval(), batch()
    theirs = their_maskformer(ours, settings, CLASSES).eval()
    output, expected = ours(images), theirs(ours.backbone.normalise(images), masks, classes)
    torch.testing.assert_close(output.class_logits[-1], expected.class_queries_logits, atol=1e-4, rtol=0)
    torch.testing.assert_close(output.mask_logits(), expected.masks_queries_logits, atol=1e-4, rtol=1e-5)

    # Their matcher takes its weights from elsewhere than their loss.
    vars(theirs.matcher).update(cost_class=1, cost_mask=20, cost_dice=1)
    terms = theirs.get_loss_dict(expected.masks_queries_logits, expected.class_queries_logits, masks, classes, None)
    criterion = QueryCriterion(ONE_EACH, ClassLoss(CLASSES), TermWeights(1, 20, 1), 0, True, focal_masks=True)
    last = QueryOutput(output.class_logits[-1:], output.mask_embeddings[-1:], output.mask_features)
    assert {name: term.item() for name, term in criterion(last, targets).items()} == pytest.approx(
        {
            "class": terms["loss_cross_entropy"].item(),
            "mask": terms["loss_mask"].item(),
            "dice": terms["loss_dice"].item(),
        },
        rel=1e-4,
    )


@torch.no_grad()
def test_eomt_equals_transformers_with_and_without_its_masks():
    settings = published("eomt", backbone="vit_small_patch14_reg4_dinov2", crop=96)
    ours, images = shaken(settings), batch()[0][..., :96]
    theirs, results = their_eomt(ours, settings, CLASSES), []
    for masked in (True, False):
        theirs.eval().attn_mask_probs.fill_(masked)
        output, expected = ours.train(masked)(images), theirs(ours.backbone.normalise(images))
        torch.testing.assert_close(output.class_logits[-1], expected.class_queries_logits, atol=1e-4, rtol=0)
        torch.testing.assert_close(output.mask_logits(), expected.masks_queries_logits, atol=1e-4, rtol=1e-5)
        results.append(output.class_logits)
    assert [len(own) for own in results] == [5, 1] and not torch.allclose(results[0][-1], results[1][-1], atol=1e-3)
    torch.testing.assert_close(
        ours.train()(images, **settings.guidance(hints_for(None, 0.9))).class_logits[-1:], results[1]
    )


def test_eomts_schedules():
    steps = 6 * 6520
    shares = [masked_share(0, 4, step / steps) for step in (0, 6520, 9780, 13040)]
    assert shares == pytest.approx([1, 1, 0.5**0.9, 0]) and masked_share(3, 4, 4 / 6) == 1 > masked_share(3, 4, 0.7)
    settings = published("eomt", backbone="test_vit", steps=10**9)
    assert [lr_factor(step, settings, True) for step in (0, 499, 1000, 1500)] == pytest.approx([0, 0, 0.5, 1], abs=1e-3)
    model = build_model(settings, 3)
    groups = {own: group for group in build_optimiser(model, settings).param_groups for own in group["params"]}
    vit = model.backbone.network
    parts = model.class_head.bias, vit.norm.bias, vit.blocks[-2].norm1.bias, vit.pos_embed
    assert [groups[own]["base_lr"] for own in parts] == pytest.approx([1e-4, 1e-4, 0.8e-4, 0.8**5 * 1e-4])
    assert [(groups[own]["weight_decay"], groups[own]["rests"]) for own in parts[:2]] == [(0.05, False), (0.05, True)]


def test_the_other_schedules():
    dino, segmenter = published("mask-dino", steps=160_000), published("segmenter", steps=100)
    assert [lr_factor(step, dino) for step in (0, 134_999, 135_000, 150_000)] == pytest.approx([1, 1, 0.1, 0.01])
    assert segmenter.lr * lr_factor(100, segmenter) == pytest.approx(1e-5)


@pytest.mark.parametrize("name", ["mask-dino", "mp-former", "group-detr"])
def test_extra_queries_leak_nothing_and_are_absent_at_inference(name):
    model = shaken(settings := small(name, denoising_queries=9, query_groups=3))
    images, targets, _, _ = batch()
    with torch.no_grad():
        plain = model.eval()(images)
    assert plain.guided is None and plain.class_logits.shape == (5, 2, SMALL.queries, CLASSES + 1)
    outputs = [
        model.train()(images, **settings.guidance(hints_for(own)))
        for own in (targets, Targets.of(targets.label_maps.flip(0, 2)))
    ]
    for output in outputs:  # the ordinary queries give what they give with no extra query and no target at all
        torch.testing.assert_close(output.class_logits[:5], plain.class_logits, atol=1e-4, rtol=0)
        torch.testing.assert_close(output.mask_embeddings[:5], plain.mask_embeddings, atol=1e-4, rtol=0)
    extra = model.extra_content if name == "group-detr" else model.class_embedding
    assert not torch.autograd.grad(outputs[0].class_logits[:5].square().sum(), extra.weight)[0].any()
    if name == "group-detr":
        assert len(outputs[0].class_logits) == 15 and not outputs[0].class_logits[5:10].allclose(plain.class_logits)
    else:
        first, second = (output.guided.class_logits for output in outputs)
        assert first.shape[::2] == {"mask-dino": (4, 9), "mp-former": (5, 3)}[name] and not first.allclose(second)


def test_who_sees_whom():
    sees = who_sees_whom(hints_for(None)._replace(slots=2), groups=2, queries=1)[0].int().tolist()
    assert sees == [[1, 1, 0, 0, 1], [1, 1, 0, 0, 1], [0, 0, 1, 1, 1], [0, 0, 1, 1, 1], [0, 0, 0, 0, 1]]


def test_piloted_queries_attend_within_their_true_masks():
    model, (images, targets, masks, _), seen = build_model(small("mp-former"), CLASSES), batch(), []
    for layer in model.layers:
        layer.cross_attention.register_forward_pre_hook(lambda module, arguments: seen.append(arguments[4]))
    model(images, **small("mp-former").guidance(hints_for(targets)))
    for allowed, size in zip(seen, [(3, 5), (6, 10), (12, 20), (3, 5)], strict=True):
        assert allowed[0, :3].equal(F.interpolate(masks[0][None], size, mode="area")[0].flatten(1) > 1e-8)
        assert allowed[1, 2].all()  # an unused slot


def test_noise_on_labels_and_boxes():
    hints, embedding = hints_for(batch()[1]), torch.nn.Embedding.from_pretrained(torch.arange(1.0, 8)[:, None])
    labels = label_queries(noised_labels(hints, 2000, 0.2), embedding).view(2, 2000, 3) - 1
    assert (labels[0] == torch.tensor([0, 3, 6])).float().mean() == pytest.approx(0.8 + 0.2 / 7, abs=0.02)
    assert (labels[1, :, 2] == -1).all()
    square = F.pad(torch.zeros(2, 20, 40, dtype=torch.int16), (30, 30, 40, 40), value=-1)
    boxes = small("mask-dino", denoising_queries=6000).guidance(hints_for(Targets.of(square)))["noised_boxes"][0, ::3]
    assert boxes.amin(0).tolist() == pytest.approx([0.42, 0.46, 0.24, 0.12], abs=2e-3)
    assert boxes.amax(0).tolist() == pytest.approx([0.58, 0.54, 0.56, 0.28], abs=2e-3)


def test_boxes_and_focal_terms_equal_torchvisions():
    _, targets, masks, _ = batch()
    corners = (masks_to_boxes(masks[0]) + torch.tensor([0, 0, 1, 1])) / torch.tensor([160, 96, 160, 96])
    torch.testing.assert_close(targets.boxes()[0], box_convert(corners, "xyxy", "cxcywh"))
    first, second = torch.rand(2, 30, 4)
    distance, giou = box_losses(first[:, None], second)
    torch.testing.assert_close(distance, torch.cdist(first, second, p=1))
    torch.testing.assert_close(
        1 - giou, generalized_box_iou(*(box_convert(own, "cxcywh", "xyxy") for own in (first, second)))
    )
    logits, truth = 3 * torch.randn(4, 50), torch.randint(2, (4, 50)).float()
    torch.testing.assert_close(
        mask_losses(logits, truth, torch.ones(4, 50), focal=True)[0], sigmoid_focal_loss(logits, truth).mean(1)
    )
    # At p = 1/2: 0.25·(1/4)·log 2 − 0.75·(1/4)·log 2
    assert class_costs(torch.zeros(1, 2, 1, 8), targets, focal=True)[0, 0, 0, 0] == pytest.approx(-math.log(2) / 8)


def test_guided_and_grouped_losses_are_means_over_their_groups():
    _, targets, _, _ = batch()
    criterion = QueryCriterion(ONE_EACH, ClassLoss(CLASSES), points=0)
    # Query i is sure of its image's target i, so that matching agrees with the slots.
    labels = torch.tensor([[0, 3, 6], [1, 2, CLASSES]])
    one = QueryOutput(
        40 * F.one_hot(labels)[None].float(),
        0.1 * torch.randn(1, 2, 3, 4),
        torch.randn(2, 4, 24, 40),
        (),
        torch.full((1, 2, 3, 4), 0.4),
    )

    def repeated(*times):
        return one._replace(
            **{name: getattr(one, name).repeat(times) for name in ("class_logits", "mask_embeddings", "boxes")}
        )

    expected = sum(criterion(one, targets).values()).item()
    assert criterion(one._replace(guided=repeated(1, 1, 4, 1)), targets)["guided"] == pytest.approx(expected, rel=1e-5)
    assert sum(criterion(repeated(3, 1, 1, 1)._replace(groups=3), targets).values()) == pytest.approx(
        expected, rel=1e-5
    )


def test_predictions_with_their_own_features():
    _, targets, _, _ = batch()
    logits, embeddings, features = torch.randn(3, 2, 5, 8), torch.randn(3, 2, 5, 4), torch.randn(3, 2, 4, 24, 40)
    criterion = QueryCriterion(ONE_EACH, ClassLoss(CLASSES), points=0)
    together = criterion(QueryOutput(logits, embeddings, features[2], tuple(features[:2])), targets)
    apart = [criterion(QueryOutput(a[None], b[None], c), targets) for a, b, c in zip(logits, embeddings, features)]
    torch.testing.assert_close(together, {name: sum(own[name] for own in apart) for name in together})


def test_pixel_losses_equal_torchs():
    _, targets, _, _ = batch()
    logits, labels, loss = torch.randn(2, 24, 40, CLASSES), targets.label_maps.long(), ClassLoss(CLASSES)
    enlarged = F.interpolate(logits.movedim(3, 1), (96, 160), mode="bilinear")
    every = F.cross_entropy(enlarged, labels, ignore_index=-1, reduction="none")
    hardest = PixelCriterion(loss, hardest_share=0.2)(PixelOutput(logits), targets)["class"]
    assert hardest == pytest.approx(every.flatten().topk(2 * 96 * 160 // 5).values.mean().item(), rel=1e-5)
    kept = (torch.arange(CLASSES) != 3).expand(2, -1)
    assert PixelCriterion(loss)(PixelOutput(logits, kept=kept), targets)["class"] == pytest.approx(
        every[labels != 3].sum().item() / (labels >= 0).sum().item(), rel=1e-5
    )
    loss.weights[:CLASSES] = weights = torch.rand(CLASSES)
    expected = F.cross_entropy(enlarged, labels, weights, ignore_index=-1).item()
    terms = PixelCriterion(loss)(PixelOutput(logits, logits), targets)
    assert [term.item() for term in terms.values()] == pytest.approx((expected, 0.4 * expected), rel=1e-5)
    assert PixelCriterion(loss, 12_000)(PixelOutput(logits), targets)["class"] == pytest.approx(expected, rel=0.03)

    # A sampled pixel has exactly the enlarged logits, at the border too.
    places = torch.arange(96 * 160).view(1, 96, 160).expand(2, -1, -1)
    sampled, at, _ = PixelCriterion(loss, 5000).at_pixels(logits.movedim(3, 1), places, Noise([1, 2], CPU))
    torch.testing.assert_close(sampled, enlarged.flatten(2).mT.take_along_dim(at[..., None], 1), atol=1e-4, rtol=0)


def test_per_pixel_seesaw_and_priors_count_pixels(scenes):
    # Three pixels of class 0 push class 1 down a third as much, and its one pixel pushes fully.
    criterion, targets = PixelCriterion(SeesawLoss(2, p=1, q=0)), Targets.of(torch.tensor([[[0, 0, 0, 1]]]).short())
    loss = criterion(PixelOutput(torch.zeros(1, 1, 4, 2)), targets)["class"]
    assert loss == pytest.approx((3 * math.log(4 / 3) + math.log(2)) / 4)
    stages = plan(scenes, model="semantic-fpn", method="balanced-softmax", **TINY)
    shares, prior = stages.split.counts.weights("pixel"), stages.class_loss.prior
    assert prior[0] - prior[3] == pytest.approx(math.log(shares[0] / shares[3]), rel=1e-5)


def test_rankseg_keeps_its_likeliest_classes():
    model = shaken(published("rankseg", backbone="test_vit", kept_classes=3)).eval()
    output = model(batch()[0])
    assert output.kept.equal(output.presence_logits >= output.presence_logits.sort().values[:, -3:-2])
    assert (output.logits > -100).equal(output.kept[:, None, None].expand_as(output.logits))
    losses = presence_losses(torch.tensor([0.55, 0.55, 0.04]).logit(), torch.tensor([True, False, False]))
    assert losses.tolist() == pytest.approx([-math.log(0.55), 0.25 * math.log(2), 0], abs=1e-6)


def test_deeplab_dilates_its_whole_last_stage():
    backbone = build_model(published("deeplabv3plus"), CLASSES).backbone
    assert [block.conv2.dilation for block in backbone.network.layer4] == [(2, 2)] * 3
    assert [level.shape[2] for level in backbone(batch()[0])] == [24, 12, 6, 6]


def test_crops_are_drawn_again():
    labels = np.zeros((32, 96), np.int16)
    labels[:, 48:] = 1

    def accepted(labels, low, high, **settings):
        augment = Augmentation(replace(SMALL, crop=(32, 32), **settings), None)
        lefts = [augment.window(labels, labels.shape, np.random.default_rng(seed))[1].start for seed in range(200)]
        return np.mean([low < left < high for left in lefts])

    assert accepted(labels, 24, 40) < 0.35 and accepted(labels, 24, 40, category_limit=0.75) > 0.85
    assert accepted(labels - 1, 16, 99) < 0.85 and accepted(labels - 1, 16, 99, redraw_empty=True) == 1
