from pathlib import Path

import numpy as np
import pytest

from helpers import drawn, ltss, photo, refused, save, write
from ltss_data import open_dataset

BUS, CAR = np.array([[255, 255, 255, 0]]), np.array([[0, 0, 1, 1]])


def photos(*paths):
    for path in paths:
        photo(f"data/{path}", np.zeros((1, 4)))


@pytest.mark.parametrize("with_photos", [True, False])
@pytest.mark.parametrize(
    "pattern",
    [
        "masks/{c}/{n}.png",
        "masks/{n}_{c}.png",
        "masks/train/{c}/{n}.png",
        "masks/{n}/{c}.png",
        "masks/{n}-{c}_mask.png",
    ],
)
def test_the_smaller_class_lies_on_top(pattern, with_photos):
    for name in ("img1", "img2"):
        save("data/" + pattern.format(n=name, c="bus"), BUS)
        save("data/" + pattern.format(n=name, c="car"), CAR)
    photos(*["images/img1.jpg", "images/img2.jpg"] * with_photos)
    split = open_dataset("data").split()
    assert drawn(image="img2") == ["bbcc"] and split.ids == ["img1", "img2"] and len(split.pictures) == 2 * with_photos
    write("data/ltss.toml", 'masks = "masks/**/*.png"')
    assert ltss("gini", "data", "--ignore", "none")["images"] == 4


@pytest.mark.parametrize(
    ("masks", "pictures", "row"),
    [
        (["a_mask.png", "a_mask_1.png"], ["a.jpg"], "oooo"),
        (["benign/a_mask.png", "benign/a_mask_1.png", "x/z_mask.png"], ["benign/a.jpg", "x/z.jpg"], "bbbb"),
        (["masks/bus_a.png", "masks/car_a.png"], ["images/a.jpg"], "bbcc"),
        (["masks/a_bus_1.png", "masks/a_car_2.png"], ["images/a.jpg"], "bbcc"),
        (["masks/0/a_bus.png", "masks/0/a_car.png"], ["images/a.jpg"], "bbcc"),
        (["masks/a_0_bus.png", "masks/a_1_car.png"], ["images/a.jpg"], "bbcc"),
        (["masks/a/big bus.png", "masks/a/cable_car.png"], ["images/a.jpg"], "bbcc"),
        (["masks/bus/a_1.png", "masks/car/a_1.png"], ["images/a.jpg"], "bbcc"),
        (["a_bus.png", "a_car.png"], ["a.jpg"], "bbcc"),
        (["a/masks/f3.png", "a/masks/c9.png"], ["a/images/a.png"], "oooo"),
        (["masks/bus/a.png", "masks/car/z.png"], ["images/a.jpg", "images/z.jpg"], "bbb."),
        (["masks/Exudates/a_EX.png", "masks/Optic/a_OD.png"], ["images/a.jpg"], "EEOO"),
    ],
)
def test_objects_and_other_namings(masks, pictures, row):
    for path, pixels in zip(masks, [BUS, CAR, CAR]):
        save(f"data/{path}", pixels)
    photos(*pictures)
    assert drawn() == [row] and open_dataset("data").split().pictures["a"].path.endswith(pictures[0])


def test_a_class_may_be_called_train():
    save("data/masks/bus/a.png", BUS), save("data/masks/train/a.png", CAR), photos("images/a.jpg")
    assert "--format binary-masks" in refused() and drawn(format="binary-masks") == ["bbtt"]


@pytest.mark.parametrize(
    ("folders", "second"), [(("anna/", "ben/"), BUS), (("rater1/", "rater2/"), CAR), (("", "old/"), CAR)]
)
def test_raters_and_drafts_are_no_classes(folders, second):
    save(f"data/masks/{folders[0]}a.png", BUS), save(f"data/masks/{folders[1]}a.png", second), photos("images/a.jpg")
    assert "masks of one image" in refused()


@pytest.mark.parametrize("pattern", ["a_{}", "a/{}", "a_grade_{}"])
def test_a_number_could_be_a_class_or_an_object(pattern):
    save(f"data/masks/{pattern.format(3)}.png", BUS), save(f"data/masks/{pattern.format(4)}.png", CAR)
    photos("images/a.jpg")
    assert "masks of one image" in refused()


def test_a_mask_without_its_picture_is_named():
    for name in ("a_bus", "a_car", "b_bus"):
        save(f"data/masks/{name}.png", BUS)
    photos("images/a.jpg")
    assert "b_bus.png: its name" in refused()


def test_a_changed_layer_is_read_again_and_must_be_binary():
    for number in range(20):
        save(f"data/masks/bus/{number}.png", BUS), save(f"data/masks/car/{number}.png", CAR)
        photos(f"images/{number}.jpg")
    assert ltss("gini", "data")["images"] == 20
    Path("data/masks/car/12.png").unlink()
    assert drawn(image="12") == ["bbb."]
    save("data/masks/car/12.png", [[0, 128, 255, 255]])
    assert "car/12.png is not binary" in refused()
    save("data/masks/car/12.png", [[0, 255]])
    assert "another size" in refused()
