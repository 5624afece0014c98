"""Zip archives, which every format reads in place."""

import shutil
import zipfile
from pathlib import Path

import pytest
from PIL import Image

from helpers import TINY_FLAGS, ltss, photo, refusal, save, stripes, write
from ltss_data import open_dataset
from ltss_data.datasets import identity
from ltss_data.support import sources, zip_file
from toy_data import coco, grids


def packed(folder):
    """In the folder's place."""
    Path(shutil.make_archive("packed", "zip", folder)).replace("data.zip")
    shutil.rmtree(folder)
    return "data.zip"


def folders(root="data", masks="masks", count=2):
    for number in range(count):
        save(f"{root}/{masks}/{number}.png", stripes(0, 1 + number % 2))
        photo(f"{root}/images/{number}.jpg", stripes(0, 0))
    write(f"{root}/classes.txt", "road\ncar\nbike\n")


def coco_export():
    coco("data/train.json")
    photo("data/a.jpg", stripes(0, 0))


def stated():
    folders(masks="x_train")
    write("data/ltss.toml", 'masks = "x_{split}"\nimages = "images"\nignore = ["car"]')


def voc_export():
    folders("data/wrapper", "SegmentationClass")
    Path("data/wrapper/images").rename("data/wrapper/JPEGImages")
    write("data/wrapper/ImageSets/Segmentation/train.txt", "1")


@pytest.mark.parametrize("make", [grids, folders, coco_export, stated, voc_export])
def test_a_container_reads_like_its_folder(make):
    make()
    summary, split = ltss("gini", "data"), open_dataset("data").split()
    picture, labels = split.sample(split.ids[0])
    assert ltss("gini", packed("data")) == summary
    in_container = open_dataset("data.zip").split()
    assert in_container.classes == split.classes
    same_picture, same_labels = in_container.sample(split.ids[0])
    assert (same_picture == picture).all() and (same_labels == labels).all()


def test_a_wrapped_toml_counts():
    stated()
    summary = ltss("gini", "data")
    shutil.make_archive("wrapped", "zip", ".", "data")
    assert ltss("gini", "wrapped.zip") == summary


def test_a_toy_format_trains_from_a_container():
    assert ltss("check", packed(grids()))["errors"] == 0
    ltss("train", *TINY_FLAGS, "--model", "semantic-fpn", "--steps", 2)
    assert len(ltss("eval")["iou"]) == 3
    ltss("export", "data.zip", "--format", "detectron2", "--out", "out")
    assert Path("out/images/val/val0.jpg").read_bytes() == sources.read("data.zip/images/val/val0.jpg")


def test_the_scan_is_cached_until_the_container_changes():
    folders(count=300)  # enough for forked workers
    packed("data")
    assert [ltss("scan", "data.zip", "--workers", 2)["decoded"] for _ in range(2)] == [300, 0]
    folders(count=301)
    assert ltss("scan", packed("data"))["decoded"] == 1
    folders()
    write("data/masks/1.png", "damaged")
    assert "data.zip/masks/1.png: not an image" in refusal("scan", packed("data"))


def test_copies_in_a_container_are_confirmed_by_their_pictures(scenes, monkeypatch):
    picture = Image.open(scenes / "images/val/val_0000.jpg")
    for split, quality in (("train", 95), ("val", 80)):
        save(f"data/images/{split}/{split}.jpg", picture, quality=quality)
        save(f"data/masks/{split}/{split}.png", Image.open(scenes / "annotations/val/val_0000.png"))
    dataset, compared = open_dataset(packed("data")), []
    monkeypatch.setattr(identity, "is_copy", lambda *pictures: compared.append(pictures) or True)
    val, train = (identity.identify(dataset, dataset.split(name)) for name in ("val", "train"))
    assert identity.find_copies(val, train) == [(0, 0)] and len(compared) == 1


def test_a_missing_member_is_an_os_error():
    folders()
    packed("data")
    assert sources.is_folder("data.zip/masks") and not sources.is_file("data.zip/masks")
    with pytest.raises(FileNotFoundError):
        sources.read("data.zip/masks/absent.png")
    with pytest.raises(FileNotFoundError):
        sources.entries("data.zip/absent")


@pytest.mark.parametrize("name", ["../a.png", "masks/../../a.png", "/a.png", "..\\a.png"])
def test_members_that_lead_out_are_refused(name):
    with zipfile.ZipFile("data.zip", "w") as archive:
        archive.writestr(name, "")
    assert "leads out" in refusal("gini", "data.zip")


@pytest.mark.parametrize("limit", ["MAX_MEMBER_BYTES", "MAX_TOTAL_BYTES"])
def test_an_archive_that_expands_too_far_is_refused(limit, monkeypatch):
    folders()
    monkeypatch.setattr(zip_file, limit, 100)
    assert "expands to over" in refusal("gini", packed("data"))


def test_damage_is_named():
    folders()
    data = Path(packed("data")).read_bytes()
    start = zipfile.ZipFile("data.zip").getinfo("masks/1.png").header_offset + 50
    Path("data.zip").write_bytes(data[:start] + b"xx" + data[start + 2 :])
    assert "masks/1.png: it cannot be unpacked" in refusal("gini", "data.zip")
    Path("data.zip").write_bytes(data[:-30])
    assert "not a whole zip" in refusal("gini", "data.zip")


def test_photos_in_an_archive_are_predicted(trained):
    photo("photos/day/a.jpg", stripes(0, 0))
    assert ltss("predict", trained.folder, packed("photos"), "--out", "out")["images"] == 1
    assert Path("out/a.png").exists()
