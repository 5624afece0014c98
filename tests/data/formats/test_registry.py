import json
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import toy_format
from helpers import LTSS, TINY_FLAGS, ltss, photo, refusal, save, stripes, write
from ltss_data import Claim, Evidence, Format, InputError, ReadOptions, open_dataset
from ltss_data.formats import registry
from toy_data import GRIDS, coco, grids


def contested_inputs():
    """Each fits more than one format. With what it is read as, or a part of the refusal."""
    mask = stripes(1, 2)
    for root in ("ade", "both"):
        save(f"{root}/annotations/training/ADE_train_00000001.png", mask)
    save("both/gtFine/train/ulm/ulm_0_gtFine_labelIds.png", stripes(7, 26))
    for root in ("voc", "export"):
        stem = "2007_000001" if root == "voc" else "a"
        save(f"{root}/SegmentationClass/{stem}.png", mask)
        write(f"{root}/ImageSets/Segmentation/train.txt", stem)
    for root in ("json", "json-and-masks"):
        coco(f"{root}/train.json")
        photo(f"{root}/images/a.jpg", mask)
    save("json-and-masks/masks/a.png", mask)
    for name in ("cat/1", "dog/2"):
        photo(f"pets/{name}.png", mask)
    write("yolo/labels/a.txt", "0 0.1 0.1 0.5 0.5")
    write("counts.csv", "name,count\ncat,5\ndog,1\n")
    write("list.csv", "image,label\na.jpg,cat\nb.jpg,dog\n")
    write("stated/ltss.toml", 'masks = "gt"')
    save("stated/gt/a.png", mask)
    coco("stated/train.json")
    return {
        "ade": "ade20k",
        "ade/annotations/training": "ade20k",
        "both": "could be read as ade20k or as cityscapes. Pass --format ade20k or --format cityscapes.",
        "voc": "voc",
        "export": "folders",
        "json": "coco-json",
        "json/train.json": "coco-json",
        "json-and-masks": "folders",
        "pets": "class-folders",
        "yolo": "need their data.yaml",
        "counts.csv": "counts",
        "list.csv": "label-list",
        "stated": "ltss.toml",
        grids(): GRIDS,
    }


def outcome(path):
    try:
        dataset = open_dataset(path)
        return dataset.format, dataset.distribution().summary()
    except InputError as error:
        return str(error), None


@pytest.mark.parametrize("asks_all", [False, True])
def test_the_order_of_the_formats_changes_nothing(monkeypatch, asks_all):
    expected = contested_inputs()
    first = {path: outcome(path) for path in expected}
    for path, (said, summary) in first.items():
        assert said == expected[path] if summary else expected[path] in said
    formats = registry.all_formats()
    if asks_all:
        for format in formats:
            format.strongest = Evidence.STATED
    monkeypatch.setattr(registry, "all_formats", lambda: formats)
    for seed in range(8):
        random.Random(seed).shuffle(formats)
        assert {path: outcome(path) for path in expected} == first


def test_a_name_settles_rival_claims():
    contested_inputs()
    assert open_dataset("both", ReadOptions("cityscapes")).format == "cityscapes"
    assert open_dataset("json-and-masks", ReadOptions("coco-json")).format == "coco-json"
    assert "is not laid out as --format toy_format:Grids expects" in refusal("gini", "ade", "--format", GRIDS)


def test_a_users_format_can_rival_a_built_in_one():
    grids()
    coco("data/train.json")
    assert f"could be read as coco-json or as {GRIDS}" in refusal("gini", "data")
    assert open_dataset("data", ReadOptions(format=toy_format.Grids)).split().classes.names == ["road", "car", "bike"]


def test_a_format_that_refuses_yields_to_better_evidence():
    class Doubtful(Format):
        def recognise(self, target):
            if target.files(".doubt"):
                raise InputError("in doubt")
            return Claim.refusing(Evidence.CONTENT, InputError("sure")) if target.files(".sure") else None

    write("data/a.doubt", "")
    assert "in doubt" in refusal("gini", "data")
    assert ltss("gini", grids())["images"] == 12
    write("other/a.sure", "")
    save("other/masks/a.png", stripes(1, 2))
    assert "sure" in refusal("gini", "other")


def test_the_toy_format_works_with_every_command():
    assert ltss("gini", grids(), "--format", GRIDS)["image"]["min"] == 1
    assert ltss("check")["errors"] == 0
    manifest = ltss("build-subset", "--target-gini", 0.44)["manifest"]
    assert json.loads(Path(manifest).read_text())["source"]["options"] == {"format": GRIDS}
    ltss("train", *TINY_FLAGS, "--model", "semantic-fpn", "--steps", 2)
    assert len(ltss("eval")["iou"]) == 3
    assert np.array_equal(open_dataset("data").split().label_map("train0"), stripes(0, 1, 2))
    write("data/masks/train/train1.grid", "0 x")
    assert "train1.grid: could not convert" in refusal("gini", "data")


def test_only_what_the_user_typed_is_imported():
    """In processes of their own, as this one has the plugin already."""
    write("mine.py", Path(toy_format.__file__).read_text() + '\nopen("imported", "w").close()\n')

    def run(*arguments):
        Path("imported").unlink(missing_ok=True)
        result = subprocess.run([*LTSS, *arguments], capture_output=True, text=True)
        assert Path("imported").exists() == (result.returncode == 0), result.stderr
        return result.stderr

    run("gini", grids(), "--format", "mine:Grids")
    run("build-subset", "data", "--target-gini", "0.44", "--out", "subset.json", "--plugin", "mine")
    write(f"{grids('stated')}/ltss.toml", 'format = "mine:Grids"')
    for stored in ([], ["subset.json"], ["stated"]):
        assert "pass --plugin mine" in run("gini", *stored)
    with pytest.raises(InputError, match="pass --plugin mine"):
        open_dataset("subset.json")
    assert "mine" not in sys.modules


def test_a_wrong_plugin_name_is_explained():
    assert "is not a subclass of" in refusal("gini", grids(), "--format", "toy_format:GridMask")
    assert "No module is named 'nowhere'" in refusal("gini", "data", "--format", "nowhere:Grids")
    assert "Only a known dataset takes" in refusal("gini", "data", "--format", "Folders:raw")
