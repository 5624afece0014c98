import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from helpers import TINY
from ltss_train import plan
from ltss_train.losses.classes import ClassLoss
from ltss_train.losses.noise import Noise
from ltss_train.losses.outputs import PixelOutput
from ltss_train.losses.pixels import PixelCriterion
from ltss_train.losses.targets import Targets
from ltss_train.methods.eql import EqualisationLoss
from ltss_train.methods.seesaw import SeesawLoss
from networks import CLASSES, CPU, batch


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


def test_balanced_points_favour_small_targets_and_still_measure_areas():
    labels = torch.zeros(1, 40, 50, dtype=torch.int16)
    labels[0, :10, :10], labels[0, 34:] = 1, -1  # 100 pixels beside 1,600, and 300 ignored
    criterion = PixelCriterion(ClassLoss(2), points=1000, balance=0.5, dice_weight=2)
    _, drawn, areas = criterion.at_pixels(torch.zeros(1, 2, 4, 5), labels, Noise([0], torch.device("cpu")))
    assert (drawn == 1).float().mean() == pytest.approx(10 / (10 + 40), abs=0.01) and (drawn >= 0).all()
    assert [areas[drawn == label].sum().item() for label in (0, 1)] == pytest.approx([1600, 100], rel=0.05)

    logits = torch.randn(1, 4, 5, 2)
    chances = F.interpolate(logits.movedim(3, 1), (40, 50), mode="bilinear").softmax(1)[0, :, :34]
    masks = F.one_hot(labels[0, :34].long()).movedim(2, 0)
    dice = 1 - 2 * (chances * masks).sum((1, 2)) / (chances + masks).sum((1, 2))
    for own in (criterion, PixelCriterion(ClassLoss(2), dice_weight=2)):
        assert own(PixelOutput(logits), Targets.of(labels))["dice"] == pytest.approx(2 * dice.mean().item(), rel=0.02)
    nothing = Targets.of(torch.full_like(labels, -1))
    assert [term.item() for term in criterion(PixelOutput(logits), nothing).values()] == [0, 0]


@pytest.mark.parametrize("options", [{}, {"hardest_share": 0.2}, {"points": 500, "balance": 0.4, "dice_weight": 1}])
def test_a_loss_in_pieces_has_the_gradient_of_the_whole(options, monkeypatch):
    """EQL and drawn points use random numbers, which the backward pass must meet again."""
    _, targets, _, _ = batch()
    criterion = PixelCriterion(EqualisationLoss(np.arange(1, CLASSES + 1), 0.5), **options)
    logits, results = torch.randn(2, 2, 24, 40, CLASSES, requires_grad=True), []
    for limit in (2**28, 1):
        monkeypatch.setattr("ltss_train.losses.pixels.LOGITS_AT_ONCE", limit)
        terms = criterion(PixelOutput(*logits), targets, noise=Noise([1, 2], CPU))
        results.append((terms, torch.autograd.grad(sum(terms.values()), logits)))
    torch.testing.assert_close(*results, atol=1e-9, rtol=1e-4)
