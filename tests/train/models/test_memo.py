import pytest
import torch

from helpers import TINY, first_batch
from ltss_train import plan
from ltss_train.models.memo import Memo


def test_the_memo_keeps_to_its_budget():
    memo, calls, images = Memo(2 * 48), [], torch.arange(36, dtype=torch.uint8).view(3, 3, 2, 2)
    for _ in range(2):
        assert memo(lambda image: calls.append(1) or image.float(), images).equal(images.float())
    assert len(calls) == 4


@pytest.mark.parametrize("model", ["semantic-fpn", "eomt", "probe"])
def test_cached_blocks_give_the_same_gradients(scenes, model):
    results = []
    for gib in (0, 1):
        settings = {"backbone": "test_vit", "frozen_blocks": 4, "cache_gib": gib, "crop": 96, "max_size": 96}
        learner, batch = first_batch(plan(scenes, model=model, **settings, **TINY))
        for _ in range(2):
            learner.gradients(0, batch, learner.totals(batch))
        results.append(torch.cat([parameter.grad.flatten() for parameter in learner.parameters]))
    vit = next(module for module in learner.model.modules() if hasattr(module, "memo"))
    assert len(vit.memo.known) == 4 and (results[0] - results[1]).norm() < 1e-4 * results[0].norm()
    trained = {name.split(".")[2] for name, own in vit.named_parameters() if own.requires_grad and "blocks" in name}
    assert trained == {"4", "5"} and not vit.network.pos_embed.requires_grad
