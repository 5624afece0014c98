import pytest
import torch
import torch.nn.functional as F

from helpers import build_model
from ltss_train.losses.targets import Targets
from ltss_train.models.hints import label_queries, noised_labels, who_sees_whom
from networks import CLASSES, SMALL, batch, hints_for, shaken, small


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
