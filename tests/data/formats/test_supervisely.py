import base64
import io
import json
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image

from helpers import drawn, ltss, photo, refused, save, write
from ltss_data import open_dataset


def project(*objects, dataset="ds0", size=(6, 8)):
    shapes = {"cat": "bitmap", "dog": "polygon", "lane": "line", "unused": "any"}
    write("data/meta.json", json.dumps({"classes": [{"title": name, "shape": shapes[name]} for name in shapes]}))
    content = {"size": dict(zip(("height", "width"), size)), "objects": objects}
    write(f"data/{dataset}/ann/a.jpg.json", json.dumps(content))
    photo(f"data/{dataset}/img/a.jpg", np.zeros(size))


def bitmap(rows, origin):
    image, png = Image.fromarray(np.array(rows, np.uint8)), io.BytesIO()
    image.putpalette([255, 255, 255, 0, 0, 0])  # only the transparency says what is inside
    image.save(png, "png", transparency=0)
    data = base64.b64encode(zlib.compress(png.getvalue())).decode()
    return {"classTitle": "cat", "geometryType": "bitmap", "bitmap": {"data": data, "origin": origin}}


def polygon(exterior, *interior):
    return {"classTitle": "dog", "points": {"exterior": exterior, "interior": interior}}


def test_bitmaps_lie_at_their_origin_and_polygons_have_holes():
    ring = polygon([[0, 0], [4, 0], [4, 4], [0, 4]], [[1, 1], [2, 1], [2, 2], [1, 2]])
    lane = {"classTitle": "lane", "geometryType": "line", "points": {"exterior": [[0, 0], [7, 5]]}}
    box = {"classTitle": "dog", "geometryType": "rectangle", "points": {"exterior": [[6, 5], [7, 5]]}}
    project(ring, bitmap([[1, 0, 1], [0, 1, 1]], [4, 1]), lane, box)
    assert drawn() == ["ddddd...", "d..dc.c.", "d..ddcc.", "ddddd...", "ddddd...", "......dd"]
    assert open_dataset("data").split().classes.names == ["background", "cat", "dog", "unused"]
    assert drawn("data/ds0") == drawn() and open_dataset("data").split().sample("a")[0].shape == (6, 8, 3)


@pytest.mark.parametrize("seed", range(5))
def test_polygons_are_those_of_opencv(seed):
    points = np.random.default_rng(seed).integers(200, size=(3 + 4 * seed, 2), dtype=np.int32)
    project(polygon(points.tolist()), size=(200, 200))
    assert (
        open_dataset("data").split().label_map("a") == cv2.fillPoly(np.zeros((200, 200), np.uint8), [points], 2)
    ).all()


def test_datasets_that_are_named_for_splits_are_splits():
    for dataset in ("train", "val"):
        project(bitmap([[1]], [0, 0]), dataset=dataset)
    assert open_dataset("data").split_names == ["train", "val"] and ltss("gini", "data")["images"] == 1


@pytest.mark.parametrize(
    ("figure", "cause"),
    [
        ({"classTitle": "cat", "bitmap": {"data": "AAAA", "origin": [0, 0]}}, "damaged"),
        ({"classTitle": "cat", "geometryType": "mesh"}, "unknown type"),
        (polygon([[0, 0], [1e9, 0], [0, 4]]), "far outside"),
        (polygon([]), "incomplete"),
    ],
)
def test_damage_is_named(figure, cause):
    project(figure)
    assert "a.jpg.json" in refused() and cause in refused()


@pytest.mark.parametrize("datasets", [[], ["ds0"], ["cats", "dogs"]])
def test_a_project_without_its_annotations_says_what_it_lacks(datasets):
    write("data/meta.json", json.dumps({"classes": [{"title": "cat", "shape": "bitmap"}], "tags": []}))
    for dataset in datasets:
        for name in "abc":
            photo(f"data/{dataset}/img/{name}.jpg", np.zeros((64, 64)))
    assert "Supervisely project, but no annotations" in refused()
    assert "Supervisely project, but no annotations" in refused("data", "--format", "supervisely")
    assert "Name its folder" in refused("data/meta.json")


def test_masks_beside_a_meta_file_are_read():
    write("data/meta.json", json.dumps({"classes": [{"title": "cat", "shape": "bitmap"}]}))
    save("data/ds0/masks_machine/a.png", np.eye(8))
    assert ltss("gini", "data")["images"] == 1
