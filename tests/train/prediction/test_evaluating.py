import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from helpers import SHRUNK, TINY, ltss, refusal, text_of
from ltss_train import evaluate, train
from ltss_train.tensor_files import read_tensors, write_tensors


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
        train(scenes, method=method, seed=seed, steps=12, warmup_steps=0, **SHRUNK).folder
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
    assert "side by side" in page and "Their worst images" in page and page.count("data:image/png") == 4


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


def test_the_best_weights_are_scored_only_on_request(run):
    tensors, _ = read_tensors(Path(run, "last.safetensors"))
    write_tensors(
        Path(run, "best.safetensors"), tensors | {"class_head.weight": 0 * tensors["class_head.weight"]}, {"step": 7}
    )
    last, best = evaluate(run), evaluate(run, weights="best")
    assert best.scores()["miou"] < last.scores()["miou"]
