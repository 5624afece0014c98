"""Exports keep every class id and every value of a deep picture."""

import json
import runpy
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from helpers import ltss, refusal, save, stripes, write
from layouts import LAYOUTS
from ltss_data import open_dataset


@pytest.fixture
def map_record(monkeypatch):
    """The exported mapper's first sample, under a stand-in for detectron2 whose one augmentation is a mirror."""

    def mirror(sample):
        assert sample.sem_seg.dtype in (np.uint8, np.float64)  # what its resize takes
        sample.image, sample.sem_seg = sample.image[:, ::-1], sample.sem_seg[:, ::-1]

    catalogue = {}
    data = SimpleNamespace(
        DatasetMapper=lambda cfg, is_train: SimpleNamespace(augmentations=mirror),
        transforms=SimpleNamespace(AugInput=lambda image, sem_seg: SimpleNamespace(image=image, sem_seg=sem_seg)),
        DatasetCatalog=SimpleNamespace(register=catalogue.__setitem__),
        MetadataCatalog=SimpleNamespace(get=lambda name: SimpleNamespace(set=dict)),
    )
    monkeypatch.setitem(sys.modules, "detectron2", SimpleNamespace(data=data))
    monkeypatch.setitem(sys.modules, "detectron2.data", data)

    def first_sample():
        mapper = runpy.run_path("out/mapper.py")
        mapper["register"]("mine")
        return mapper["Mapper"](SimpleNamespace(INPUT=SimpleNamespace(FORMAT="RGB")))(catalogue["mine_train"]()[0])

    return first_sample


def test_the_mapper_keeps_16_bit_masks(tmp_path, map_record):
    LAYOUTS["ade20k-full-prepared"](tmp_path / "data")
    ltss("export", "data", "--format", "detectron2", "--out", "out")
    sample = map_record()
    np.testing.assert_array_equal(sample["sem_seg"], stripes(65535, 846, 255))
    assert sample["image"].shape == (3, sample["height"], sample["width"]) == (3, 40, 36)


def deep_dataset(*pictures, suffix):
    write("data/classes.txt", "a\nb\n")
    Path("data/images/train").mkdir(parents=True)
    for index, pixels in enumerate(pictures):
        save(f"data/masks/train/{index}.png", stripes(0, 1))
        cv2.imwrite(f"data/images/train/{index}{suffix}", pixels)


@pytest.mark.parametrize(
    ("pixels", "suffix"),
    [
        (stripes(300, 500).astype(np.uint16), ".png"),
        (stripes((300, 300, 300), (500, 300, 700)).astype(np.uint16), ".png"),
        (stripes(300, 500).astype(np.float32), ".tif"),
    ],
)
def test_deep_pictures_keep_their_values(pixels, suffix, map_record):
    deep_dataset(pixels, stripes(300, 1300).astype(pixels.dtype), suffix=suffix)
    ltss("export", "data", "--format", "huggingface", "--out", "hf")
    ltss("export", "data", "--format", "detectron2", "--out", "out")
    name = json.loads(Path("hf/train/metadata.jsonl").read_text().splitlines()[0])["image_file_name"]
    for path in (f"hf/train/{name}", f"out/images/train/0{suffix}"):
        np.testing.assert_array_equal(cv2.imread(path, cv2.IMREAD_UNCHANGED), pixels)
    levels = map_record()["image"][:, 0, 0].tolist()  # 300 to 1,300 becomes 0 to 255
    assert levels == ([51, 51, 51] if pixels.ndim == 2 else [102, 0, 51])


def test_a_deep_picture_is_turned_like_its_mask():
    deep_dataset(stripes(0, 0).astype(np.uint8), suffix=".png")
    exif = Image.Exif()
    exif[274] = 6
    save("data/images/train/0.png", np.rot90(stripes(300, 500)), np.uint16, exif=exif)
    ltss("export", "data", "--format", "detectron2", "--out", "out")
    np.testing.assert_array_equal(tifffile.imread("out/images/train/0.tif"), stripes(300, 500))


@pytest.mark.parametrize(
    ("format", "line"),
    [
        ("list", "aachen_000000_000019"),
        ("mask2former-lt", "aachen_000000_000019.jpg"),
        ("mmsegmentation", "aachen/aachen_000000_000019"),
    ],
)
def test_lists(tmp_path, format, line):
    LAYOUTS["cityscapes"](tmp_path / "data")
    assert Path(ltss("export", "data", "--format", format)["out"]).read_text() == line + "\n"


@pytest.mark.parametrize(("layout", "stored"), [("ade20k", [255, 0, 148]), ("ade20k-full", [0, 255, 65535])])
def test_detectron2_folder(tmp_path, layout, stored):
    LAYOUTS[layout](tmp_path / "data")
    ltss("export", "data", "--format", "detectron2", "--out", "out")
    np.testing.assert_array_equal(Image.open("out/annotations/train/ADE_train_00000001.png"), stripes(*stored))
    assert Path("out/images/val/ADE_val_00000001.jpg").is_symlink()
    assert json.loads(Path("out/metadata.json").read_text())["ignore_label"] == max(stored)
    assert open_dataset("out").split().counts.fingerprint() == open_dataset("data").split().counts.fingerprint()
    assert "exists already" in refusal("export", "data", "--format", "detectron2", "--out", "out")


def test_hugging_face_folder(scenes):
    shutil.copytree(scenes, "data")
    images = ltss("build-subset", "data", "--target-gini", 0.55)["images"]
    ltss("export", "--format", "huggingface", "--out", "out")
    shutil.rmtree("data")
    for split, count in (("train", images), ("validation", 8)):
        rows = [json.loads(line) for line in Path(f"out/{split}/metadata.jsonl").read_text().splitlines()]
        assert len(rows) == count and all(Path("out", split, name).is_file() for row in rows for name in row.values())
    assert json.loads(Path("out/id2label.json").read_text())["1"] == "grass"


def test_class_weights_by_hand():
    path = write("counts.csv", "name,count\na,100\nb,50\nc,16\nd,4\ne,1\n")  # t is d's
    classes = json.loads(Path(ltss("export", path, "--format", "json")["out"]).read_text())["classes"]
    assert [(own["queries"], own["repeat_factor"], own["image_group"]) for own in classes[2:]] == [
        (2, 1, "frequent"),
        (2, 1, "common"),
        (4, 2, "rare"),
    ]
