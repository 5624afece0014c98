import pytest
import torch

from helpers import build_model
from ltss_train.engine.optimiser import build_optimiser, lr_factor
from ltss_train.models.eomt import masked_share
from model_peers import their_eomt
from networks import CLASSES, batch, hints_for, published, shaken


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
