"""Exports keep every class id and every value of a deep picture."""

import json
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from helpers import ltss, save, stripes, write
from layouts import LAYOUTS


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
