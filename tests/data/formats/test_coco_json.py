"""COCO files as annotation tools and scripts really write them."""

import json
import pickle
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from helpers import invoke, ltss, photo, refusal, save, write
from ltss_data import ReadOptions, open_dataset
from ltss_data.formats.core.picture_paths import match_pictures
from ltss_data.support.errors import InputError

CATEGORIES = [{"id": 2, "name": "cat"}, {"id": 10, "name": "dog"}]
NAN = float("nan")


def box(left, top, right, bottom):
    return [[left, top, right, top, right, bottom, left, bottom]]


def image(name="a.png", **changes):
    return {"id": 1, "file_name": name, "height": 20, "width": 30} | changes


def shape(segmentation, **changes):
    return {"image_id": 1, "category_id": 2, "segmentation": segmentation} | changes


CAT, DOG = shape(box(0, 0, 15, 10)), shape({"size": [20, 30], "counts": [500, 100]}, category_id=10)
EXPECTED = np.zeros((20, 30), int)
EXPECTED[:10, :15], EXPECTED[:, 25:] = 1, 2


def coco(path="data/train.json", **changes):
    content = {"images": [image()], "categories": CATEGORIES, "annotations": [CAT, DOG]} | changes
    return write(path, json.dumps(content))


def labels_of(name="a"):
    return open_dataset("data").split().label_map(name)


SPELLINGS = {
    "no size": {"images": [{"id": 1, "file_name": "a.png"}]},
    "null size": {"images": [image(height=None, width=None)]},
    "zero size": {"images": [image(height=0, width=0)]},
    "blank size": {"images": [image(height="", width="")]},
    "size as text": {"images": [image(height="20", width="30.0")]},
    "size as floats": {"images": [image(height=20.0, width=30.0)]},
    "image id as float": {"images": [image(id=1.0)]},
    "ids as text": {"annotations": [CAT | {"image_id": "1", "category_id": "2.0"}, DOG]},
    "category ids as floats": {"categories": [{"id": 2.0, "name": "cat"}, {"id": "10", "name": "dog\xa0"}]},
    "repeated category": {"categories": CATEGORIES * 2},
    "coordinates as text": {"annotations": [shape([list(map(str, box(0, 0, 15.0, 10)[0]))]), DOG]},
    "flat polygon": {"annotations": [shape(box(0, 0, 15, 10)[0]), DOG]},
    "points": {"annotations": [shape([[0, 0], [15, 0], [15, 10], [0, 10]]), DOG]},
    "fractions": {"annotations": [shape(box(0, 0, 0.5, 0.5)), DOG]},
    "rle as floats": {"annotations": [CAT, DOG | {"segmentation": {"size": [20.0, "30"], "counts": [500.0, "100"]}}]},
    "nan": {
        "annotations": [CAT | {"area": NAN, "bbox": [NAN] * 4}, DOG | {"score": float("-inf")}],
        "categories": [category | {"supercategory": NAN} for category in CATEGORIES],
    },
    "two ids": {"images": [image(), image("./a.png", id=5)], "annotations": [CAT, DOG | {"image_id": 5}]},
    "shapes without area": {"annotations": [CAT, DOG, shape([]), shape(box(3, 3, 9, 3)), shape(box(40, 0, 50, 9))]},
}


@pytest.mark.parametrize("changes", SPELLINGS.values(), ids=SPELLINGS)
def test_other_spellings_give_the_same_mask(changes):
    coco(**changes)
    photo("data/a.png", EXPECTED)
    split = pickle.loads(pickle.dumps(open_dataset("data").split()))
    assert (split.ids, split.classes.names) == (["a"], ["background", "cat", "dog"])
    np.testing.assert_array_equal(split.sample("a")[1], EXPECTED)


def test_a_missing_size_without_a_picture():
    coco(images=[{"id": 1, "file_name": "a.png"}])
    np.testing.assert_array_equal(labels_of(), EXPECTED)  # from the RLE
    coco(images=[{"id": 1, "file_name": "a.png"}], annotations=[CAT])
    assert "no height and width" in refusal("gini", "data")
    for height in (20, 40):
        photo("data/a.png", np.zeros((height, 30)))
        assert open_dataset("data").split().counts.sizes.tolist() == [[height, 30]]


@pytest.mark.parametrize(
    ("annotations", "cause"),
    [
        ([], "are empty"),
        ([shape([], bbox=[0, 0, 9, 9]), shape([[]]), shape(None), shape([[0, 0, 9, 9]])], "covers a pixel"),
        ([shape([[2, 2, 5, 2, 9, 2]]), shape([[0] * 8]), shape(box(3.1, 3.1, 3.2, 3.2))], "covers a pixel"),
        ([shape({"size": [20, 30], "counts": [600]}), shape({"size": [20, 30], "counts": "hb0"})], "covers a pixel"),
        ([shape(box(100, 100, 200, 200))], "lie outside"),
        ([CAT, shape(box(0.2, 0.2, 0.8, 0.8))], "from 0 to 1"),
        ([shape(box(0, 0, 9, NAN))], "neither polygons nor RLE"),
        ([shape(box(0, 0, 9, "nan"))], "not a number"),
    ],
)
def test_shapes_that_paint_nothing_are_not_background(annotations, cause):
    coco(annotations=annotations)
    message = refusal("gini", "data")
    assert cause in message and "train.json" in message


def test_a_box_without_an_outline_is_ignored():
    coco(annotations=[CAT, DOG, shape([], bbox=[10, 5, 10, 10])])
    expected = EXPECTED.copy()
    expected[5:15, 10:20][expected[5:15, 10:20] == 0] = -1
    np.testing.assert_array_equal(labels_of(), expected)


def test_one_name_with_two_sizes_is_two_pictures():
    coco(images=[image(), image(id=2, width=31)])
    assert "two sizes" in refusal("gini", "data")


@pytest.mark.parametrize("second", ["more/a.json", "a/b/c/d/e.JSON"])
@pytest.mark.parametrize("others", [0, 60])
def test_a_second_file_is_never_dropped(second, others):
    coco()
    for index in range(others):
        write(f"data/meta/{index}.json", '{"camera": 1}')
    coco(f"data/{second}")
    assert second in refusal("gini", "data")
    Path("data", second).rename(Path("data", second).with_stem("val"))
    assert open_dataset("data").split_names == ["train", "val"]


@pytest.mark.parametrize("spoil", [lambda text: text.encode("utf-16")[:-2], lambda text: text.encode()[:-9]])
def test_a_damaged_second_file_is_named(spoil):
    text = json.dumps({"images": [image()], "annotations": [CAT, DOG]})
    coco().with_stem("val").write_bytes(spoil(text))
    assert "val.json" in refusal("gini", "data")


def test_a_split_without_annotations_is_named_and_left_out():
    coco()
    coco("data/test.json", annotations=[])
    assert "test.json" in invoke("gini", "data").stderr
    assert open_dataset("data").split_names == ["train"]


def turned_photos(orientation, stated, drawn, sizes=((30, 20), (30, 20))):
    """Each has a white rectangle under its polygon. Only the first polygon shows which way up it was drawn."""
    undo = {2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 4: "FLIP_TOP_BOTTOM", 5: "TRANSPOSE", 6: "ROTATE_90"}
    undo |= {7: "TRANSVERSE", 8: "ROTATE_270"}
    images, annotations, exif = [], [], Image.Exif()
    exif[274] = orientation
    for index, (height, width) in enumerate(sizes):
        pixels, bottom = np.zeros((height, width), np.uint8), 12 if index or height == width else 28
        pixels[2:bottom, 1:7] = 255
        stored = Image.fromarray(pixels)
        if drawn == "upright" and orientation > 1:
            stored = stored.transpose(Image.Transpose[undo[orientation]])
        save(f"data/{index}.png", stored, exif=exif)
        width, height = stored.size[::-1] if stated == "upright" and orientation > 4 else stored.size
        size = {"height": height, "width": width} if stated else {}
        images.append({"id": index, "file_name": f"{index}.png"} | size)
        annotations.append(shape(box(1, 2, 7, bottom), image_id=index))
    coco(images=images, annotations=annotations)


def assert_polygons_lie_on_their_objects():
    split = open_dataset("data").split()
    for image_id in split.ids:
        picture, labels = pickle.loads(pickle.dumps(split)).sample(image_id)
        np.testing.assert_array_equal(np.array(picture)[..., 0] == 255, labels == 1)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("stated", ["stored", "upright", None])
def test_polygons_drawn_on_the_upright_photo(orientation, stated):
    turned_photos(orientation, stated, "upright", ((30, 20), (30, 20), (20, 20)))
    assert_polygons_lie_on_their_objects()


@pytest.mark.parametrize("orientation", range(5, 9))
@pytest.mark.parametrize("stated", ["stored", "upright"])
def test_polygons_drawn_by_a_tool_that_ignores_the_tag(orientation, stated):
    turned_photos(orientation, stated, "stored", ((30, 20), (30, 20), (20, 20)))
    assert_polygons_lie_on_their_objects()


def test_polygons_that_fit_both_ways_are_not_guessed():
    turned_photos(6, "stored", "upright", ((20, 20), (30, 20)))
    assert ltss("gini", "data")["images"] == 2  # the counts are the same either way
    with pytest.raises(InputError, match=r"1\.png.*Swap its `height` and `width`"):
        open_dataset("data").split().sample("1")
    turned_photos(6, "upright", "upright", ((20, 20), (30, 20)))
    assert_polygons_lie_on_their_objects()


def test_a_missing_picture_is_not_replaced_by_its_namesake():
    coco(images=[image("north/a.png"), image("south/a.png", id=2)])
    photo("data/south/a.png", EXPECTED)
    assert list(open_dataset("data").split().pictures) == ["south/a"]


def test_a_name_that_fits_two_pictures():
    coco()
    photo("data/one/a.png", EXPECTED)
    save("data/masks/a.png", EXPECTED)
    assert open_dataset("data").split().pictures["a"].path.endswith("one/a.png")
    save("data/two/a.png", EXPECTED)
    assert "two/a.png" in invoke("check", "data").stdout


def test_repeated_names_and_many_categories_take_linear_time():
    paths = [f"video{index}/0.jpg" for index in range(5000)]
    coco(categories=[{"id": index, "name": f"c{index}"} for index in range(1, 20_000)])
    write("names.txt", "".join(f"C{index}\n" for index in range(19_999, 0, -1)))
    start = time.process_time()
    stated = {path: f"/home/{path}" for path in paths}
    assert match_pictures(Path(), Path("a.json"), stated, paths) == dict(zip(paths, paths))
    assert open_dataset("data", ReadOptions(classes="names.txt")).split().label_map("a")[0, 0] == 19_998
    assert time.process_time() - start < 10


def test_boxes_alone_give_statistics_and_no_masks():
    boxes = [{"image_id": 1, "category_id": category, "bbox": [0, 0, 9, 9]} for category in (2, 2, 10)]
    coco(images=[image(), image("b.png", id=2)], annotations=boxes)
    weights = open_dataset("data").distribution().weights
    assert {level: values.tolist() for level, values in weights.items()} == {"image": [2, 1, 1], "instance": [2, 1]}
    assert "boxes but no outlines" in refusal("export", "data", "--format", "detectron2")
