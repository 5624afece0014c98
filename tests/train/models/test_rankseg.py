import math

import pytest
import torch

from ltss_train.losses.pixels import presence_losses
from networks import batch, published, shaken


def test_rankseg_keeps_its_likeliest_classes():
    model = shaken(published("rankseg", backbone="test_vit", kept_classes=3)).eval()
    output = model(batch()[0])
    assert output.kept.equal(output.presence_logits >= output.presence_logits.sort().values[:, -3:-2])
    assert (output.logits > -100).equal(output.kept[:, None, None].expand_as(output.logits))
    losses = presence_losses(torch.tensor([0.55, 0.55, 0.04]).logit(), torch.tensor([True, False, False]))
    assert losses.tolist() == pytest.approx([-math.log(0.55), 0.25 * math.log(2), 0], abs=1e-6)
