import json
import shutil
from pathlib import Path

import numpy as np
from PIL import Image

from helpers import invoke, ltss, refusal, save, stripes, write
from layouts import LAYOUTS, rle


def test_train_ids_raw_ids_and_detectron2s_json(tmp_path):
    LAYOUTS["cityscapes"](tmp_path / "data")
    stem = "lindau_000000_000019_leftImg8bit"
    save(f"ids/{stem}.png", stripes(0, 0, 255))
    save(f"raw/lindau/{stem}.png", stripes(7, 7, 0))
    write(
        "d2/sem_seg_predictions.json",
        json.dumps([{"file_name": f"datasets/val/{stem}.png", "category_id": 0, "segmentation": rle(1, 1, 1)}]),
    )
    for arguments in (["ids"], ["raw", "--raw-ids"], ["d2"], ["d2/sem_seg_predictions.json"]):
        scores = ltss("eval", "data", "--predictions", *arguments)
        assert (scores["iou"][0], scores["iou"][18], scores["miou"]) == (50, 0, 25)
    assert ltss("eval", scores["folder"])["intervals"] == scores["intervals"]
    assert ltss("eval", scores["folder"], "--groups", "lvis")["image"] == {"rare": 25, "common": None, "frequent": None}


def test_bad_predictions_are_listed(scenes):
    shutil.copytree(scenes / "annotations/val", "p")
    assert ltss("eval", scenes, "--predictions", "p")["miou"] == 100
    save("p/val_0001.png", stripes(0))
    save("p/val_0002.png", np.full((96, 128), 20))
    save("p/val_0003.png", np.full((96, 128), 255))
    message = refusal("eval", "--predictions", "p")
    assert all(
        part in message
        for part in (
            "val_0001.png: it is 12×40",
            "val_0002.png: it holds 20",
            "val_0003.png: it holds 255",
            "off by one",
        )
    )
    Path("p/val_0004.png").unlink()
    assert "val_0004" in refusal("eval", "--predictions", "p")


def test_a_shift_is_pointed_out(scenes):
    for path in (scenes / "annotations/val").iterdir():
        save(f"p/{path.name}", (np.array(Image.open(path)) + 1).clip(max=19))
    assert "off by one (too high)" in invoke("eval", scenes, "--predictions", "p").stderr
