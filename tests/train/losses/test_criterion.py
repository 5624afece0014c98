import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torchvision.ops import box_convert, generalized_box_iou, masks_to_boxes, sigmoid_focal_loss

from ltss_train.losses.boxes import box_losses
from ltss_train.losses.classes import ClassLoss
from ltss_train.losses.costs import class_costs
from ltss_train.losses.criterion import QueryCriterion
from ltss_train.losses.masks import mask_losses
from ltss_train.losses.matcher import Matcher
from ltss_train.losses.outputs import QueryOutput
from ltss_train.losses.targets import Targets
from networks import CLASSES, ONE_EACH, POINTS, batch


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
