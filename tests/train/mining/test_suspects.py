import shutil
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from helpers import ltss, photo, quick_run, save, stripes, text_of, write
from ltss_train.mining.suspects import cross_judged


def test_each_fold_is_judged_by_ridge_regression_on_the_others():
    torch.manual_seed(0)
    features, labels, folds = torch.randn(40, 6), torch.randint(3, (40,)), torch.arange(40) % 4
    doubts, rivals = cross_judged(features, labels, folds)
    unit = (features - features.mean(0)).numpy()
    unit /= np.linalg.norm(unit, axis=1, keepdims=True)
    others = (folds != 1).numpy()
    design, wanted = np.vstack([unit[others], np.eye(6)]), np.vstack([np.eye(3)[labels[others]], np.zeros((6, 3))])
    scores, given = unit[1] @ np.linalg.lstsq(design, wanted)[0], int(labels[1])
    rival = max({0, 1, 2} - {given}, key=scores.__getitem__)
    assert rivals[1] == rival and np.isclose(doubts[1], scores[rival] - scores[given], atol=1e-5)


def test_a_wrong_label_comes_first_and_is_shown_in_the_report():
    colours = np.array([(200, 30, 30), (30, 200, 30), (30, 30, 200)])
    write("data/classes.txt", "red\ngreen\n<i>blue")
    for number in range(14):
        labels = stripes(number % 3, (number + 1) % 3, height=64, width=48)
        split = "val" if number > 11 else "train"
        noise = np.array(Image.open(photo("noise.png", labels))) // 8 + number
        save(f"data/images/{split}/{number}.png", colours[labels] + np.roll(noise, number, 0))
        save(f"data/masks/{split}/{number}.png", np.where((number == 4) & (labels == 2), 0, labels))
    quick_run("data", model="probe", frozen_blocks=100)
    first, *others = ltss("check", "run")["suspects"]
    assert (first["image"], first["label"], first["looks_like"]) == ("4", "red", "<i>blue")
    assert all(other["doubt"] < first["doubt"] / 2 for other in others)
    assert "4.png" in text_of("check", "run")
    text_of("report", "run", "--out", "report.html")
    assert "looks like &lt;i&gt;blue" in Path("report.html").read_text()
    shutil.copy("data/masks/train/1.png", "data/masks/train/4.png")  # corrected since
    text_of("report", "run", "--out", "again.html")
    assert "looks like &lt;i&gt;blue" not in Path("again.html").read_text()
