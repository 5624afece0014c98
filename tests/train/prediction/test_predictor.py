import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

from helpers import TINY
from ltss_data import Workspace
from ltss_train import Inference, Predictor, train
from ltss_train.data.augment import resized_shape
from ltss_train.losses.outputs import PixelOutput

pytestmark = pytest.mark.usefixtures("without_bf16")


def enlarge(maps, size):
    return F.interpolate(maps[None], size, mode="bilinear")[0]


def class_scores(output):
    if isinstance(output, PixelOutput):
        return F.interpolate(output.logits.movedim(3, 1), scale_factor=4, mode="bilinear")[0]
    masks = F.interpolate(output.mask_logits(), scale_factor=4, mode="bilinear")[0].sigmoid()
    return torch.einsum("qc,qhw->chw", output.class_logits[-1, 0].softmax(1)[:, :-1], masks)


@pytest.fixture(scope="module")
def per_pixel(scenes, tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("per-pixel"))
    return train(scenes, workspace=workspace, model="semantic-fpn", steps=15, warmup_steps=0, **TINY)


@torch.no_grad()
def plain_labels(predictor, picture):
    """The recipe, with whole score tensors."""
    inference, settings, total = predictor.inference, predictor.settings, 0
    for scale in inference.scales:
        height, width = resized_shape(picture.size[::-1], round(scale * settings.size), 10**4)
        for mirrored in (False, True)[: 1 + inference.flip]:
            image = torch.tensor(np.array(picture.resize((width, height), Image.BILINEAR))).permute(2, 0, 1)
            image = image.flip(2) if mirrored else image
            rows, columns = (
                min(side, crop) if inference.sliding else side for side, crop in zip((height, width), settings.crop)
            )
            scores, cover = torch.zeros(len(predictor.classes), height, width), torch.zeros(height, width)
            for top in {*range(0, height - rows, 2 * rows // 3), height - rows}:
                for left in {*range(0, width - columns, 2 * columns // 3), width - columns}:
                    window = np.s_[..., top : top + rows, left : left + columns]
                    output = predictor.model.eval()(image[window][None])
                    scores[window] += class_scores(output)[:, :rows, :columns]
                    cover[window] += 1
            scores = enlarge(scores / cover, picture.size[::-1])
            total += scores.flip(2)[predictor.classes.flipped_ids()[:-1].tolist()] if mirrored else scores
    return total.argmax(0).numpy()


@pytest.mark.parametrize("size", [(131, 97), (500, 301), (40, 70)])
@pytest.mark.parametrize(
    "inference", [Inference(), Inference(flip=True), Inference(sliding=True, flip=True, scales=(0.75, 1.5))]
)
@pytest.mark.parametrize("kind", ["trained", "per_pixel"])
def test_tiled_inference_equals_the_recipe(scenes, request, kind, size, inference):
    predictor = Predictor.load(request.getfixturevalue(kind), device="cpu", inference=inference)
    predictor.classes.flip_pairs.append((1, 2))
    picture = Image.open(scenes / "images/val/val_0001.jpg").resize(size)
    labels = predictor(picture)
    assert len(np.unique(labels)) > 1 and (labels == plain_labels(predictor, picture)).mean() >= 0.9999
    predictor.classes.flip_pairs.clear()


def test_a_tiled_recipe_takes_evenly_spaced_windows(per_pixel):
    predictor = Predictor.load(per_pixel, device="cpu")
    predictor.settings = replace(predictor.settings, tiled=True)
    assert predictor._windows(1200, 512) == [(0, 512), (344, 856), (688, 1200)]
    assert predictor._windows(1024, 512) == [(0, 512), (512, 1024)] and predictor._windows(400, 512) == [(0, 400)]


@pytest.mark.parametrize("kind", ["trained", "per_pixel"])
def test_a_shift_favours_the_shifted_class(scenes, request, kind):
    predictor = Predictor.load(request.getfixturevalue(kind), device="cpu")
    assert (replace(predictor, shift=30.0 * (np.arange(20) == 7))(scenes / "images/val/val_0000.jpg") == 7).all()


@pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's peak memory")
def test_a_large_photo_at_847_classes_stays_under_3_gb():
    script = """
import numpy as np
from ltss_data.labels.classes import ClassTable
from ltss_train import Predictor
from ltss_train.models.mask2former import Mask2FormerSpec

settings, classes = Mask2FormerSpec(backbone_weights="none"), ClassTable.numbered(map(str, range(847)))
predictor = Predictor(settings.build(classes), settings, classes)
assert predictor(np.random.default_rng(0).integers(256, size=(1536, 2048, 3), dtype=np.uint8)).shape == (1536, 2048)
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    assert int(subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout) * 1024 < 3e9


def test_by_default_it_takes_bf16_where_that_is_fast(scenes, trained, monkeypatch):
    picture = scenes / "images/val/val_0000.jpg"
    exact = Predictor.load(trained).probabilities(picture)
    monkeypatch.setattr("ltss_train.precision._cpu_is_faster_in_bf16", lambda: True)
    fast = Predictor.load(trained).probabilities(picture)
    assert not np.array_equal(fast, exact) and (fast.argmax(2) == exact.argmax(2)).mean() > 0.99
    assert np.array_equal(Predictor.load(trained, inference=Inference(precision="fp32")).probabilities(picture), exact)
