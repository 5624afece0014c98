import pytest
import torch

from ltss_train.losses.classes import ClassLoss
from ltss_train.losses.criterion import QueryCriterion, TermWeights
from ltss_train.losses.outputs import QueryOutput
from model_peers import their_maskformer
from networks import CLASSES, ONE_EACH, batch, published, shaken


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
