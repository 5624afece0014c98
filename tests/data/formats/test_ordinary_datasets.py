"""Ordinary datasets that resemble a doubtful one are read."""

import numpy as np
import pytest

from helpers import ltss, photo, refusal, save, stripes, write


def test_masks_of_many_colours_are_no_photos():
    rng = np.random.default_rng(0)
    save("data/masks/a.png", rng.integers(256, size=(40, 3))[rng.integers(40, size=(32, 32))])
    assert ltss("gini", "data")["classes"] == 40


@pytest.mark.parametrize("path", ["data/masks/a.png", "data/a.png"])
def test_ids_that_count_up_are_no_shades(path):
    save(path, np.arange(32 * 32).reshape(32, 32) % 150)
    assert ltss("gini", "data")["classes"] == 150


@pytest.mark.parametrize(
    ("mask", "picture", "unmasked"),
    [
        ("1_mask.png", "1.png", "2.png"),
        ("masks/1.png", "frames/1.png", "frames/2.png"),
        ("trainannot/1.png", "train/1.png", "test/2.png"),
        ("masks/001.png", "images/001.png", "assets/a.png"),
        ("masks/1.png", "images/1.png", "previews/1_mask.png"),
        ("masks/logo.png", "images/logo.png", "masks/legend.png"),
    ],
)
def test_plain_pictures_are_no_masks(mask, picture, unmasked):
    save(f"data/{mask}", stripes(0, 1, 2))
    for path in (picture, unmasked):
        save(f"data/{path}", stripes((9, 80, 200), (9, 80, 200), (9, 80, 200)))
    result = ltss("gini", "data")
    assert (result["images"], result["names"]) == (1, ["0", "1", "2"])


def test_binary_frames_of_numbered_videos_are_not_layers():
    for video in ("video1", "video2"):
        save(f"data/masks/{video}/001.png", stripes(0, 1, 0))
    assert ltss("gini", "data")["images"] == 2
    photo("data/images/001.jpg", stripes(0, 0, 0))
    assert "masks of one image" in " ".join(refusal("gini", "data").split())


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("0 crane\n1 gull\n2 crane\n", ["crane", "gull", "crane"]),
        ("date\nTotal\ntax\n", ["date", "Total", "tax"]),
    ],
)
def test_every_row_is_a_class(text, names):
    save("data/masks/a.png", stripes(0, 1, 2))
    write("data/classes.txt", text)
    assert ltss("gini", "data")["names"] == names


def test_a_drawing_tools_classes_are_left_out():
    save("data/masks/a.png", stripes(0, 1, 2))
    write("data/classes.json", '{"classes": [{"title": "Water", "shape": "polygon", "color": "#50E3C2"}]}')
    assert ltss("gini", "data")["names"] == ["0", "1", "2"]
