from pathlib import Path

import numpy as np
import pytest
import yaml

from helpers import ltss, photo, refused, save, write
from ltss_data import ReadOptions, open_dataset


def semantic(settings, values, folder="annotations"):
    for split in ("train", "val"):
        photo(f"data/images/{split}/a.jpg", np.zeros((1, len(values))))
        save(f"data/{folder}/{split}/a.png", [values])
    write("data/data.yaml", f"path: /stale\ntrain: images/train\nval: images/val\n{settings}")


@pytest.mark.parametrize("path", ["data", "data/data.yaml"])
def test_stored_values_are_mapped(path):
    mapping = "label_mapping:\n  -1: ignore_label\n  0: ignore_label\n  7: 0\n  9:"
    semantic(f"masks_dir: annotations\nnames: [road, car]\n{mapping}", [0, 1, 7, 9, 255])
    split = open_dataset(path).split("val")
    assert split.classes.names == ["road", "car"] and split.sample("a")[1].tolist() == [[-1, 1, 0, -1, -1]]


def test_one_name_is_the_object_and_masks_is_the_usual_folder():
    semantic("names: {0: crack}", [0, 1], "masks")
    assert open_dataset("data/data.yaml").split().classes.names == ["background", "crack"]


def test_a_mapping_to_no_class_and_a_missing_folder_are_named():
    semantic("masks_dir: annotations\nnames: [a, b]\nlabel_mapping: {3: 2}", [0, 1])
    assert "'3: 2'" in refused()
    semantic("masks_dir: elsewhere\nnames: [a, b]", [0, 1])
    assert "elsewhere/" in refused()


def test_a_subset_survives_the_export(scenes):
    manifest = ltss("split", scenes, "--val", 0.3)["manifest"]
    ltss("export", manifest, "--format", "yolo", "--out", "out")
    assert yaml.safe_load(Path("out/data.yaml").read_text())["masks_dir"] == "masks"
    for name in ("train", "val", "test"):
        ours, theirs = (open_dataset(path).split(name) for path in (manifest, "out"))
        assert ours.counts.fingerprint() == theirs.counts.fingerprint() and ours.classes.names == theirs.classes.names


def test_white_objects_are_not_taken_for_void():
    semantic("masks_dir: annotations\nnames: [crack]", [0, 255])
    assert "could be the object" in refused()
    assert open_dataset("data", ReadOptions(ignore="none")).split().label_map("a").tolist() == [[0, 1]]
