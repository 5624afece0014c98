from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

from helpers import TINY, first_batch
from ltss_train import plan
from ltss_train.models.feature_cache import caching


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_the_probe_runs_its_vit_once_on_each_image(scenes, precision):
    results, frozen = [], TINY | {"model": "probe", "frozen_blocks": 6, "precision": precision}
    for gib in (0, 1):
        learner, batch = first_batch(plan(scenes, cache_gib=gib, crop=96, max_size=96, **frozen))
        seen, vit = [], learner.model.backbone
        vit.network.blocks[-1].register_forward_hook(lambda block, _, tokens, seen=seen: seen.extend(tokens))
        with caching(Path("features"), gib):
            for _ in range(3):
                learner.gradients(0, batch, learner.totals(batch))
        assert len(seen) == (4 if gib else 12) and not any(own.requires_grad for own in vit.parameters())
        results.append(torch.cat([parameter.grad.flatten() for parameter in learner.parameters]))
    assert (results[0] - results[1]).norm() < 0.02 * results[0].norm()
    stored = sum(path.stat().st_size for path in Path("features").iterdir())
    assert stored == pytest.approx(4 * 36 * 2 * vit.width * 2, abs=1024)  # images, tokens, taps, channels, bytes


def test_the_probe_reads_timms_own_intermediate_tokens(scenes):
    learner, batch = first_batch(plan(scenes, model="probe", **TINY))
    vit = learner.model.backbone
    theirs = vit.network.forward_intermediates(
        vit.normalise(batch.images), [3, 5], output_fmt="NLC", intermediates_only=True
    )
    expected = torch.cat([F.layer_norm(own, [vit.width]) for own in theirs], dim=2)
    torch.testing.assert_close(vit(batch.images)[0], expected, atol=1e-4, rtol=1e-4)
