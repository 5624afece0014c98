import csv
import json

import cv2
import numpy as np
import pytest
from pycocotools.coco import COCO

from helpers import SHARED, TINY_FLAGS, invoke, ltss, needs_shared, photo, refusal, save, stripes
from layouts import LAYOUTS, THINGS, ade_colour, coco_file
from ltss_data import ReadOptions, open_dataset
from ltss_data.formats.coco.masks import _expand
from ltss_data.formats.known_readers import download_table


@pytest.mark.parametrize("name", LAYOUTS)
def test_each_layout_is_read_trained_and_scored(name, tmp_path):
    classes, expected = LAYOUTS[name](tmp_path / name)
    dataset = open_dataset(name)
    assert dataset.split_names == ["train", "val"]
    for split in map(dataset.split, dataset.split_names):
        (image_id,) = split.ids
        assert len(split.classes) == classes
        np.testing.assert_array_equal(split.sample(image_id)[1], stripes(*expected))
    assert ltss("check", name)["errors"] == 0
    assert ltss("train", name, "--method", "fm", "--steps", 1, "--batch-size", 2, *TINY_FLAGS)["loss"] > 0
    support = ltss("eval", "--device", "cpu")["support"]["pixels"]
    assert {label: pixels for label, pixels in enumerate(support) if pixels} == {
        label: 480 for label in expected if label >= 0
    }


@needs_shared
@pytest.mark.parametrize(
    "name", ["ade20k-150", "ade20k-full-847", "coco-stuff-171", "mhp-v2-59", "cityscapes-19", "voc-21"]
)
def test_class_tables(name):
    rows = list(csv.DictReader((SHARED.parent / "reference/labels" / f"{name}.csv").read_text().splitlines()))
    table = download_table(name.rpartition("-")[0])
    assert table.numbers == {int(row["raw_id"]): int(row["train_id"]) for row in rows}
    assert table.names == [row["name"].strip() for row in rows]


@pytest.mark.parametrize("size", [(700, 1003), (1650, 2200), (777, 513)])
def test_ade_full_is_shrunk_as_opencv_does(size):
    raw = np.random.default_rng(0).integers(2, size=size)
    stem = "ade/images/ADE/training/a/b/ADE_train_00000001"
    save(f"{stem}_seg.png", np.array([ade_colour(2978), ade_colour(312)])[raw])
    photo(f"{stem}.jpg", raw)
    picture, labels = open_dataset("ade").split().sample("ADE_train_00000001")
    target = tuple(round(512 * side / min(size)) for side in size[::-1])
    np.testing.assert_array_equal(labels, cv2.resize(raw.astype(np.uint8), target, interpolation=cv2.INTER_NEAREST))
    assert np.abs(np.array(picture, int) - cv2.resize(cv2.imread(f"{stem}.jpg")[..., ::-1], target)).mean() < 1.5


def test_coco_stuff_is_told_apart_by_evidence():
    save("coco/annotations/train2017/000000000001.png", stripes(0, 100))
    assert "coco-stuff:raw or --format coco-stuff:prepared" in refusal("gini", "coco")
    assert ltss("gini", "coco", "--format", "coco-stuff:raw")["classes"] == 171
    save("coco/annotations/val2017/000000000002.png", stripes(0, 181))
    assert open_dataset("coco").split().counts.classes.tolist() == [0, 89]
    save("coco/annotations/train2017/000000000003.png", stripes(0, 175))
    save("coco/annotations/train2017/000000000004.png", stripes(0, 11))
    message = refusal("gini", "coco")
    assert (
        "mixed" in message
        and "000000000003.png must be raw" in message
        and "000000000004.png must be prepared" in message
    )


def test_a_format_applies_to_a_bare_folder_and_a_copied_layout_proves_nothing():
    save("bare/a.png", stripes(7, 26, 0))
    assert open_dataset("bare", ReadOptions("cityscapes")).split().counts.classes.tolist() == [0, 13]
    save("mine/annotations/training/a.png", stripes(0, 1))
    assert ltss("gini", "mine")["names"] == ["0", "1"]


def test_mhp_swaps_left_and_right(tmp_path):
    LAYOUTS["mhp-v2"](tmp_path / "data")
    classes = open_dataset("data").split().classes
    for own, other in enumerate(classes.flipped_ids()[:-1]):
        name = classes.names[own]
        assert classes.names[other] == (
            name.replace("left", "right") if "left" in name else name.replace("right", "left")
        )


def test_augmented_voc_leaves_val_out(tmp_path):
    LAYOUTS["voc"](tmp_path / "data")
    for stem in ("2007_000033", "2008_000002"):
        save(f"data/VOCdevkit/VOC2012/SegmentationClassAug/{stem}.png", stripes(0, 3))
    split = open_dataset("data", ReadOptions("voc-aug")).split()
    assert (split.ids, split.counts.classes.tolist()) == (["2007_000032", "2008_000002"], [0, 15, 0, 3])


def test_compressed_rle():
    assert _expand(np.frombuffer(b"Z174K;4E", np.uint8)).tolist() == [42, 7, 4, 2, 15, 6, 4]


@pytest.mark.parametrize(
    ("annotation", "cause"),
    [
        ({"category_id": 9, "segmentation": []}, "category '9'"),
        ({"category_id": 1, "segmentation": {"size": [40, 36], "counts": [5, 99999]}}, "do not add up"),
        ({"category_id": 1, "segmentation": {"size": [4, 3], "counts": [12]}}, "size is"),
        ({"category_id": 1, "segmentation": [[0, 0, 1e12, 0, 5, 5]]}, "far outside"),
    ],
)
def test_bad_annotations(annotation, cause):
    coco_file("a.json", {"file_name": "a.jpg"}, THINGS, [annotation])
    assert cause in refusal("gini", "a.json")


def test_the_instance_level_has_the_files_own_categories(tmp_path):
    LAYOUTS["coco-instances"](tmp_path / "data")
    result = ltss("gini", "data/annotations/instances_train2017.json")
    assert (result["classes"], result["instances"], result["instance"]["gini"]) == (3, 2, 0)
    assert result["instance"]["groups"]["frequent"] == [1, 2]


@needs_shared
@pytest.mark.parametrize("name", ["instances_train2017.json", "stuff_train2017.json"])
def test_painting_equals_pycocotools(name):
    path = SHARED / "coco-json/annotations" / name
    reference, split, has_background = COCO(path), open_dataset(path).split(), name.startswith("instances")
    annotations = json.loads(path.read_text())["annotations"]
    train_id = {category: rank + has_background for rank, category in enumerate(sorted(reference.cats))}
    for image in reference.imgs.values():
        shapes = [
            (reference.annToMask(own), own["category_id"]) for own in annotations if own["image_id"] == image["id"]
        ]
        expected = np.full((image["height"], image["width"]), has_background - 1)
        for inside, category in sorted(shapes, key=lambda shape: -int(shape[0].sum())):
            expected[inside > 0] = train_id[category]
        np.testing.assert_array_equal(split.label_map(image["file_name"][:-4]), expected)


@pytest.mark.parametrize(
    ("name", "inside"),
    [("cityscapes", "gtFine"), ("mhp-v2", "train"), ("ade20k", "annotations/training"), ("ade20k-full", "images/ADE")],
)
def test_pointing_into_a_known_dataset(name, inside, tmp_path):
    LAYOUTS[name](tmp_path / "data")
    assert ltss("gini", f"data/{inside}") == ltss("gini", "data")


def test_classes_and_ignore_go_by_a_json_files_names_and_ids(tmp_path):
    LAYOUTS["coco-instances"](tmp_path / "data")
    (tmp_path / "names.txt").write_text("car\nbird\nperson\n")
    for options, expected in ((ReadOptions(classes="names.txt"), [3, 1, 0]), (ReadOptions(ignore=("3",)), [1, -1, 0])):
        assert open_dataset("data", options).split().label_map("000000000009")[0, ::12].tolist() == expected
    photo("data/train2017/unlisted.jpg", stripes(0))
    assert "unlisted.jpg" in invoke("check", "data").stdout
