import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

from helpers import TINY, ltss, refusal, text_of
from ltss_data import Confusion, Evaluation, Workspace
from ltss_train import Inference, Predictor, train
from ltss_train.data.augment import resized_shape
from ltss_train.losses.outputs import PixelOutput
from ltss_train.prediction.calibration import choose, cross_fit


@pytest.fixture
def run(trained):
    return shutil.copytree(trained.folder, "run")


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


def test_eval_equals_predict_and_then_eval(scenes, run):
    direct = ltss("eval", run, "--splits", "image,pixel")
    assert (
        min(direct["iou"][:2]) > 70
        and json.loads(Path(run, "eval/val/scores.json").read_text())["iou"] == direct["iou"]
    )
    out = ltss("predict", run, scenes / "images/val")["out"]
    assert Image.open(f"{out}/overlays/val_0000.jpg").width > 128
    indirect = ltss("eval", scenes, "--predictions", out)
    assert all(direct[key] == indirect[key] for key in ("miou", "image", "pixel", "iou", "intervals"))
    assert ltss("compare", run, indirect["folder"])["rows"][1]["delta_intervals"]["miou"] == [0, 0]


def test_other_weights_and_data_replace_no_scores(scenes, run):
    plain = ltss("eval", run)
    assert "chosen on val" in text_of("eval", "--weights", "best")
    shutil.copytree(scenes, "copy")
    assert ltss("eval", "--dataset", "copy")["iou"] == plain["iou"]
    Path("copy/annotations/val/val_0000.png").unlink()
    assert ltss("eval", "--dataset", "copy")["images"] == 7
    assert json.loads(Path(run, "eval/val/scores.json").read_text())["images"] == 8
    Path("copy/classes.txt").write_text("\n".join(map("class {}".format, "abcdefghijklmnopqrst")))
    assert "other classes" in refusal("eval", "--dataset", "copy")


def test_runs_that_differ_only_in_seed_are_one_row(scenes):
    runs = [
        train(scenes, method=method, seed=seed, steps=12, warmup_steps=0, **TINY).folder
        for method, seed in (("baseline", 0), ("fm", 0), ("baseline", 1))
    ]
    first, second = ltss("compare", *runs)["rows"]
    scores = [ltss("eval", run, "--miou-rule", "truth")["miou"] for run in runs]
    assert (first["scores"]["miou"], first["spread"]["miou"]) == pytest.approx(
        (np.mean(scores[::2]), np.std(scores[::2], ddof=1))
    )
    assert second["delta"]["miou"] == pytest.approx(scores[1] - np.mean(scores[::2]))
    assert "(2 seeds)" in text_of("compare", *runs)
    page = Path(ltss("report", *runs[:2])["report"]).read_text()
    assert "side by side" in page and "mistaken for" in page and page.count("data:image/png") == 2


def test_calibration_is_saved_but_never_scored_where_it_was_tuned(scenes, run):
    result = ltss("calibrate", run)
    assert (
        len(result["fold_taus"]) == 5
        and result["rows"][0]["scores"]["miou"] == ltss("eval", "--miou-rule", "truth")["miou"]
    )
    assert "tuned on" in refusal("eval", "--calibrated")
    assert ltss("predict", scenes / "images/val/val_0000.jpg", "--calibrated")["images"] == 1


def test_a_tiled_recipe_takes_evenly_spaced_windows(per_pixel):
    predictor = Predictor.load(per_pixel, device="cpu")
    predictor.settings = replace(predictor.settings, tiled=True)
    assert predictor._windows(1200, 512) == [(0, 512), (344, 856), (688, 1200)]
    assert predictor._windows(1024, 512) == [(0, 512), (512, 1024)] and predictor._windows(400, 512) == [(0, 400)]


@pytest.mark.parametrize("kind", ["trained", "per_pixel"])
def test_a_shift_favours_the_shifted_class(scenes, request, kind):
    predictor = Predictor.load(request.getfixturevalue(kind), device="cpu")
    assert (replace(predictor, shift=30.0 * (np.arange(20) == 7))(scenes / "images/val/val_0000.jpg") == 7).all()


def test_cross_fitting_gains_nothing_from_the_scored_image():
    """The second candidate is better on one image alone. Tuning on all takes it, and that image's fold must not."""

    def candidate(first, others):
        confusion = Confusion(2)
        for image, right in enumerate([first] + [others] * 4):
            confusion.add(str(image), np.array([(0, 0, 100), (1, 1, right), (1, 0, 100 - right)]))
        return Evaluation(confusion, ["a", "b"], {"image": np.array([9, 1])})

    candidates = [candidate(50, 50), candidate(99, 49)]
    pooled, _ = cross_fit(candidates)
    assert choose(candidates) == 1 and pooled.confusion.matrix()[1, 1] == 50 + 4 * 49
    assert choose([candidates[0], candidates[0]]) == 0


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


def test_compare_never_shows_stale_scores(scenes):
    shutil.copytree(scenes, "data")
    runs = [train("data", steps=1, micro_batch=size, **TINY).folder for size in (2, 4)]
    result = ltss("compare", *runs)
    assert (result["images"], len(result["rows"])) == (8, 2)  # one seed twice is no spread
    shutil.copytree("data", "other")
    for folder, count in (("data", 1), ("other", 2)):
        for index in range(count):
            Path(f"{folder}/annotations/val/val_000{index}.png").unlink()
    assert [ltss("compare", *runs, *more)["images"] for more in ([], ["--dataset", "other"])] == [7, 6]
    shutil.rmtree("data")
    assert ltss("compare", *runs)["images"] == 7
