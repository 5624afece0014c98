import json

import numpy as np
import pytest

from helpers import drawn, photo, refused, save, write
from ltss_data import open_dataset

# What label-studio-sdk's mask2rle makes of a 6×8 mask with [1, 2:5] and [4:, 7]
BRUSH = [0, 0, 0, 192, 57, 27, 254, 39, 0, 183, 255, 153, 192, 35, 255, 195, 96, 17, 255, 128]


def region(kind, label, size=(6, 8), id="", **value):
    value |= {"labels" if kind == "labels" else kind: [label]} if label else {}
    sides = {"original_height": size[0], "original_width": size[1]}
    return {"id": id, "from_name": "tag", "type": kind, "value": value} | sides


def square(label, side=50):
    return region("polygonlabels", label, points=[[0, 0], [side, 0], [side, side], [0, side]])


def task(*results, image="/data/upload/3/0a1b2c3d-a.jpg", others=()):
    return {"data": {"image": image}, "annotations": [{"result": results, "updated_at": "2026-02"}, *others]}


def export(*tasks):
    write("data/project-3.json", json.dumps(tasks))


def test_polygons_are_in_percent_and_brushes_in_its_own_runs():
    export(task(square("dog"), region("brushlabels", "cat", rle=BRUSH, format="rle")))
    assert drawn() == ["dddd....", "ddccc...", "dddd....", "........", ".......c", ".......c"]
    assert drawn("data/project-3.json") == drawn()


def test_a_rectangle_turns_about_its_first_corner_and_an_ellipse_about_its_centre():
    bar = region("rectanglelabels", "dog", x=75, y=0, width=50, height=100 / 6, rotation=90)
    export(task(square("dog", 25), bar))
    assert [row[4:] for row in drawn()] == [".d.."] * 4 + ["...."] * 2
    export(task(region("ellipselabels", "cat", (100, 200), x=50, y=50, radiusX=20, radiusY=10, rotation=90)))
    rows = drawn()
    assert "".join(rows).count("c") == pytest.approx(np.pi * 400, rel=0.01) and rows[15][100] == "c" != rows[50][115]


def test_a_tool_may_have_its_labels_apart():
    points = square("")["value"]["points"]
    export(task(region("polygon", "", id="x", points=points), region("labels", "dog", id="x", points=points)))
    assert drawn()[0] == "dddd...." and open_dataset("data").distribution().weights["instance"].tolist() == [1]


@pytest.mark.parametrize(
    ("other", "letter"),
    [
        ({"updated_at": "2026-01"}, "d"),
        ({"updated_at": "2026-03"}, "c"),
        ({"updated_at": "2026-01", "ground_truth": True}, "c"),
        ({"updated_at": "2026-03", "was_cancelled": True}, "d"),
    ],
)
def test_of_several_annotations_one_counts(other, letter):
    export(task(square("dog"), others=[{"result": [square("cat")]} | other]))
    assert drawn()[0][0] == letter


@pytest.mark.parametrize(
    ("image", "file"),
    [
        ("/data/upload/3/0a1b2c3d-a.jpg", "a.jpg"),
        ("/data/upload/3/0a1b2c3d-a.jpg", "0a1b2c3d-a.jpg"),
        ("/data/local-files/?d=my%20photos/a.jpg", "my photos/a.jpg"),
        ("s3://bucket/day/a.jpg?signature=x", "a.jpg"),
    ],
)
def test_pictures_are_found_and_unannotated_tasks_are_no_background(image, file):
    export(task(square("dog"), image=image), task(image="b.jpg"), {"data": {"image": "c.jpg"}, "annotations": []})
    for name in (file, "b.jpg", "c.jpg"):
        photo(f"data/images/{name}", np.zeros((6, 8)))
    split = open_dataset("data").split()
    assert split.ids == ["a", "b"] and split.pictures["a"].path.endswith(file) and not split.label_map("b").any()


@pytest.mark.parametrize(
    ("result", "cause"),
    [
        (region("brushlabels", "cat", rle=BRUSH[:-5]), "do not add up"),
        (region("brushlabels", "cat", (8, 8), rle=BRUSH), "do not add up"),
        (region("brushlabels", "cat", rle=[300]), "damaged"),
        (square(""), "0 labels"),
        (region("vectorlabels", "cat"), "vector"),
    ],
)
def test_damage_is_named(result, cause):
    export(task(result))
    assert cause in refused()


def test_the_pictures_folders_give_splits_and_overlapping_exports_are_refused():
    export(*(task(square("dog"), image=f"/data/local-files/?d=set/{name}.jpg") for name in ("train/a", "val/b")))
    assert open_dataset("data").split("val").ids == ["b"]
    for month in ("jan", "feb"):
        write(f"months/{month}/tasks.json", json.dumps([task(square("dog"))]))
        save(f"months/{month}/a.jpg", np.random.default_rng(0).integers(256, size=(60, 80, 3)))
    assert "both annotate" in refused("months")
