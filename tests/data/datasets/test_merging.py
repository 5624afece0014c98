import json
import shutil

import numpy as np
import pytest

from helpers import TINY_FLAGS, drawn, invoke, ltss, photo, refused, save, write
from ltss_data import ReadOptions, open_dataset


def masks(folder, stem, names):
    save(f"data/{folder}/masks/{stem}.png", [[0, 1, 2, 255]] * 2)
    photo(f"data/{folder}/images/{stem}.jpg", np.zeros((2, 4)))
    write(f"data/{folder}/classes.txt", names)


def labelme(folder, stem):
    shape = {"label": "Dog", "points": [[0, 0], [1, 0], [1, 1], [0, 1]]}
    write(
        f"data/{folder}/{stem}.json",
        json.dumps({"shapes": [shape], "imageHeight": 2, "imageWidth": 4, "imagePath": f"images/{stem}.jpg"}),
    )
    photo(f"data/{folder}/images/{stem}.jpg", np.zeros((2, 4)))


def test_classes_match_by_name_across_formats_and_archives():
    masks("january", "a", "cat\nbg\ndog\n")
    masks("february", "a", "Background\ndog\nowl\n")
    labelme("march", "b")
    shutil.make_archive("data/march", "zip", "data/march")
    shutil.rmtree("data/march")
    split = open_dataset("data").split()
    assert split.classes.names == ["Background", "dog", "owl", "cat"] and split.ids == ["b", "february/a", "january/a"]
    assert [drawn(image=image)[0] for image in split.ids] == ["dd..", ".do?", "c.d?"]
    assert drawn(image="january/a", ignore="cat")[0] == "?.d?" and ltss("check", "data")["errors"] == 0
    ltss("split", "data")
    assert ltss("train", *TINY_FLAGS, "--model", "semantic-fpn", "--steps", 1)["steps"] == 1


def test_a_renamed_class_is_seen():
    masks("one", "a", "bg\ncat\ndog\n")
    masks("two", "b", "bg\ndog\ncat\n")
    assert drawn(image="b")[0] == ".dc?"
    write("data/two/classes.txt", "bg\ndog\ndog2\n")
    assert open_dataset("data").split().counts.weights().tolist() == [2, 1, 2, 1]


def test_two_exports_of_the_same_photos_are_not_counted_twice():
    masks("as-png", "a", "bg\ndog\ncat\n")
    labelme("as-json", "a")
    shutil.copy("data/as-png/images/a.jpg", "data/as-json/images/a.jpg")
    result = invoke("gini", "data", "--json")
    assert result.exit_code or json.loads(result.stdout)["images"] == 1
    labelme("as-json", "b")
    assert "both have a" in refused()


def test_an_archive_beside_one_dataset_is_left_out():
    masks("old", "a", "bg\ncat\ndog\n")
    shutil.make_archive("data/backup", "zip", "data/old")
    shutil.rmtree("data/old")
    masks("new", "b", "bg\ncat\ndog\n")
    assert open_dataset("data").split().ids == ["b"]


def test_instances_are_counted_where_every_export_has_them():
    labelme("one", "a")
    image, outline = {"id": 1, "file_name": "b.jpg", "height": 2, "width": 4}, [[0, 0, 2, 0, 2, 2, 0, 2]]
    objects = [{"id": n, "image_id": 1, "category_id": c, "segmentation": outline} for n, c in enumerate([5, 9, 9])]
    categories = [{"id": 5, "name": "owl"}, {"id": 9, "name": "dog"}]
    write("data/two/coco.json", json.dumps({"images": [image], "annotations": objects, "categories": categories}))
    photo("data/two/b.jpg", np.zeros((2, 4)))
    assert open_dataset("data").split().classes.names == ["background", "Dog", "owl"]
    assert open_dataset("data").distribution().weights["instance"].tolist() == [3, 1]
    assert open_dataset("data", ReadOptions(ignore="dog")).distribution().weights["instance"].tolist() == [1]
    masks("three", "c", "bg\ndog\nowl\n")
    assert ltss("gini", "data")["instance"] is None


@pytest.mark.parametrize("stray", [3, 7])
def test_a_value_that_an_export_does_not_list_can_be_ignored(stray):
    masks("one", "a", "bg\ncat\ndog\n")
    masks("two", "b", "bg\nowl\ndog\n")
    assert drawn(image="b", ignore=3)[0] == ".?d?" and drawn(image="b", ignore=255)[0] == ".od?"
    save("data/one/masks/a.png", [[0, 1, 2, stray]] * 2)
    assert "--ignore VALUE" in refused()
    assert [drawn(image=image, ignore=stray)[0] for image in "ab"] == [".cd?", ".od?"]
    write("data/ltss.toml", f"ignore = [{stray}]")
    assert drawn()[0] == ".cd?"


def test_snapping_colours_and_white_reach_the_masks():
    labelme("one", "b")
    save("data/two/masks/a.png", [[(0, 0, 0), (200, 0, 0), (190, 9, 0), (0, 0, 200)]] * 2)
    write("data/two/classes.txt", "0 0 0 bg\n200 0 0 cat\n0 0 200 owl\n")
    assert drawn(snap=True)[0] == ".cco" and drawn(ignore=["190,9,0", "0,0,200"])[0] == ".c??"
    save("data/two/masks/a.png", [[0, 0, 255, 255]] * 2)
    write("data/two/classes.txt", "bg\ncat\n")
    assert "--ignore none" in refused() and drawn(ignore="none")[0] == "..cc"
