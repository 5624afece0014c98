import math

import numpy as np
import pytest
import torch

from ltss_train.losses.classes import ClassLoss
from ltss_train.methods.balanced_softmax import BalancedSoftmaxLoss
from ltss_train.methods.class_balanced import class_balanced_weights
from ltss_train.methods.eql import EqualisationLoss
from ltss_train.methods.focal import FocalLoss
from ltss_train.methods.ldam import LdamLoss
from ltss_train.methods.seesaw import SeesawLoss
from networks import loss_of


def test_class_losses_by_hand():
    p, log = [0.5, 0.3, 0.2], math.log
    assert loss_of(ClassLoss(2), p, 0, 2) == pytest.approx(-(log(0.5) + 0.1 * log(0.2)) / 1.1)
    assert loss_of(FocalLoss(2), p, 1) == pytest.approx(-0.49 * log(0.3))
    # The geometric mean of 16 and 1 is 4, so the odds are scaled by 4, 1/4 and 1.
    assert loss_of(BalancedSoftmaxLoss(np.array([16, 1])), p, 1) == pytest.approx(-log(0.075 / 2.275))
    assert BalancedSoftmaxLoss(np.array([16, 0, 1])).prior.tolist() == pytest.approx([log(4), 0, -log(4), 0])
    ldam = LdamLoss(np.array([16, 1]))  # margins of 30 × 0.25 and 30 × 0.5
    assert loss_of(ldam, p, 0) == pytest.approx(log(1 + math.exp(7.5)))
    assert loss_of(ldam, p, 2) == pytest.approx(-log(0.2))
    assert class_balanced_weights(np.array([1, 2, 0]), 0.5) == pytest.approx([1.2, 0.8, 0])


def test_eql_by_hand():
    sizes, p = np.array([1, 5, 6, 7, 8]), [0.5, 0.1, 0.1, 0.1, 0.1, 0.1]
    always = EqualisationLoss(sizes, 1.0)
    assert [loss_of(always, p, label) for label in (1, 0, 5)] == pytest.approx([math.log(5), math.log(2), math.log(10)])
    assert loss_of(EqualisationLoss(sizes), p, *[1] * 4000) == pytest.approx(
        0.9 * math.log(5) + 0.1 * math.log(10), abs=0.02
    )


def test_seesaw_by_hand():
    loss = SeesawLoss(3, p=1, q=2)
    loss.matched += torch.tensor([7, 2, 20])  # the first is 8 with this match
    # Given an object the classes have 1/4, 1/2 and 1/4. Class 1 gets M = 2/8 and K = 4; class 2 gets 1 and 1.
    expected = -math.log(0.25 / (0.25 + 0.5 + 0.25)) - (math.log(0.8) + math.log(0.2)) / 2
    assert loss_of(loss, [0.2, 0.4, 0.2, 0.2], 0, 3) == pytest.approx(expected)
    assert loss.matched.tolist() == [8, 2, 20]
    assert loss_of(loss, [0.4, 0.2, 0.2, 0.2], 0) == pytest.approx(
        -math.log(0.5 / (0.5 + 0.25 * 2 / 9 + 0.25)) - math.log(0.8)
    )
