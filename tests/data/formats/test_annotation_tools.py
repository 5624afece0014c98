"""CVAT, LabelMe and Ultralytics."""

import base64
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from pycocotools.coco import COCO

from helpers import SHARED, drawn, invoke, ltss, needs_shared, photo, refused, save, write
from ltss_data import ReadOptions, open_dataset
from ltss_data.formats.writers import WRITERS
from ltss_data.labels.classes import ClassTable

BLANK = np.zeros((6, 8))


def cvat(shapes, labels=("cat", "dog"), more=""):
    listed = "".join(f"<label><name>{name}</name></label>" for name in labels)
    image = f'<image id="0" name="a.jpg" width="8" height="6">{shapes}</image>'
    return write(
        "data/annotations.xml", f"<annotations><meta><labels>{listed}</labels></meta>{image}{more}</annotations>"
    )


def test_cvats_runs_go_row_by_row_and_its_layers_decide():
    cvat(
        '<mask label="cat" rle="1, 3, 2" left="1" top="1" width="3" height="2" z_order="1"/>'
        '<polygon label="dog" points="0,0;4,0;4,4;0,4" z_order="0"/>'
        '<box label="cat" xtl="5" ytl="0" xbr="7" ybr="1"/>'
        '<box label="dog" xtl="4" ytl="3" xbr="8" ybr="5" rotation="90"/>'
    )
    assert drawn() == ["dddd.cc.", "ddcc....", "dcdd.dd.", "dddd.dd.", ".....dd.", ".....dd."]


def test_an_ellipse_has_its_area():
    ellipse = '<ellipse label="cat" cx="45" cy="45" rx="40" ry="10" rotation="30"/>'
    cvat("", more=f'<image name="b.jpg" width="90" height="90">{ellipse}</image>')
    rows = drawn(image="b")
    assert "".join(rows).count("c") == pytest.approx(np.pi * 400, rel=0.01) and rows[60][72] == "c" != rows[30][72]


def test_boxes_alone_are_no_masks_and_marks_are_no_classes():
    cvat(
        '<polygon label="cat" points="0,0;2,0;2,2;0,2"/><box label="dog" xtl="1" ytl="1" xbr="3" ybr="3"/>'
        '<tag label="night"/><polyline label="lane" points="0,0;5,5"/>',
        ("cat", "dog", "night", "lane", "unused"),
    )
    assert drawn()[:3] == ["cc......", "cc?.....", ".??....."]
    said = " ".join(invoke("gini", "data").stderr.split())
    assert "1 of 'dog'" in said and "2 shapes: 1 of 'night', 1 of 'lane'" in said
    assert ltss("gini", "data")["names"] == ["background", "cat", "dog", "unused"]
    cvat('<box label="dog" xtl="1" ytl="1" xbr="3" ybr="3"/>')
    assert ltss("gini", "data")["pixel"] is None


def test_a_projects_subsets_are_splits_with_pictures_of_their_own():
    shape = '<polygon label="cat" points="0,0;2,0;2,2"/>'
    images = (
        f'<image name="a.jpg" subset="{name}" width="8" height="6">{shape}</image>' for name in ("Train", "Validation")
    )
    write("data/annotations.xml", f"<annotations>{''.join(images)}</annotations>")
    paths = [photo(f"data/images/{name}/a.jpg", BLANK).absolute() for name in ("Train", "Validation")]
    assert [Path(open_dataset("data").split(name).pictures["a"].path) for name in ("train", "val")] == paths


@pytest.mark.parametrize(
    ("shape", "cause"),
    [
        ('<mask label="cat" rle="1, 2" left="0" top="0" width="2" height="2"/>', "do not add up"),
        ('<mask label="cat" rle="5, -1" left="0" top="0" width="2" height="2"/>', "do not add up"),
        ('<mask label="cat" rle="1" left="0" top="0" width="99999" height="99999"/>', "over the limit"),
        ('<mask label="cat" left="0" top="0" width="2" height="2"/>', "incomplete"),
        ('<polygon label="cat" points="0,0;nan,1;2,2"/>', "no number"),
        ('<polygon label="cat" points="0,0;1,1;2,2" z_order="x"/>', "bad attribute"),
        ("<polygon", "not valid XML"),
        ("", "no shape with an area"),
    ],
)
def test_damaged_cvat_files_are_named(shape, cause):
    cvat(shape)
    assert cause in refused() and "annotations.xml" in refused()


def test_entities_and_tracks_are_refused():
    write("data/annotations.xml", '<!DOCTYPE a [<!ENTITY x "cat">]><annotations>&x;</annotations>')
    assert "DOCTYPE" in refused()
    cvat("", more='<track id="0" label="cat"/>')
    assert "CVAT for images" in refused()


def labelme(*shapes, name="data/a.json", **more):
    shapes = [dict(zip(("label", "shape_type", "points"), shape)) for shape in shapes]
    return write(name, json.dumps({"shapes": shapes, "imageHeight": 6, "imageWidth": 8, "imagePath": "a.png"} | more))


def test_labelmes_shapes_hold_their_edges_and_later_ones_lie_on_top():
    labelme(
        ("cat", "polygon", [[0, 0], [4, 0], [0, 4]]),
        ("Cat ", "rectangle", [[7, 1], [6, 0]]),
        ("_background_", "rectangle", [[1, 1], [1, 1]]),
        ("__ignore__", "rectangle", [[0, 0], [0, 0]]),
        ("dog", "circle", [[5, 4], [6, 4]]),
        ("cat", "line", [[0, 5], [7, 5]]),
    )
    assert drawn() == ["?cccc.cc", "c.cc..cc", "ccc.....", "cc...d..", "c...ddd.", ".....d.."]


def test_labelmes_picture_is_beside_it_within_it_or_where_it_says():
    shape, pictures = ("cat", "polygon", [[0, 0], [4, 0], [0, 4]]), {}
    for name, path in {"a": "data/a.png", "b": "gone/b.png", "c": "data/images/c.png", "d": "data/x/d.png"}.items():
        pictures[name] = photo(path, BLANK).read_bytes()
    labelme(shape, imagePath="images/c.png")
    labelme(shape, name="data/b.json", imageData=base64.b64encode(pictures["b"]).decode(), imageHeight=None)
    labelme(shape, name="data/ann/c.json", imagePath="..\\images\\c.png")
    labelme(shape, name="data/d.json", imagePath="C:\\Users\\me\\d.png")
    split = pickle.loads(pickle.dumps(open_dataset("data").split()))
    assert {name: file.data() for name, file in split.pictures.items()} == pictures
    assert split.sample("b")[0].shape == (6, 8, 3) and not invoke("check", "data").exit_code


def test_names_and_sizes_as_scripts_write_them():
    labelme(("big\xa0cat ", "polygon", [[0, 0], [4, 0], [0, 4]]), imageHeight=6.0)
    assert ltss("gini", "data")["names"] == ["background", "big cat"] and len(drawn()) == 6


def test_a_correction_is_scanned_again():
    labelme(("dog", "polygon", [[0, 0], [4, 0], [0, 4]]))
    assert drawn()[0] == "ddddd..."
    labelme(("cat", "polygon", [[0, 0], [1, 0], [0, 1]]), name="data/b.json")  # dog's value changes
    assert open_dataset("data").split().counts.weights("pixel")[1:].tolist() == [3 / 48, 15 / 48]


SQUARE = "0.13 0.17 0.63 0.17 0.63 0.67 0.13 0.67"


@pytest.mark.parametrize(
    ("settings", "folder"),
    [
        ("train: images/train\nnames: [cat, dog]", "{}/train"),
        ("train: images/train\rnames: [cat, dog]\r", "{}/train"),
        ("path: /home/gone\ntrain: images/train\nnames:\n  1: dog\n  0: cat", "{}/train"),
        ("train: ../train/images\ntest: ../test/images\nnc: 2\nnames: ['cat', 'dog']", "train/{}"),
        ("train: /content/set/train/images\nval: /content/set/train/images\nnames: [cat, dog]", "train/{}"),
        ("path: .\r\ntrain: [train.txt]\r\nnames: [cat, dog]", "{}/train"),
    ],
)
def test_ultralytics_layouts(settings, folder):
    write("data/data.yaml", settings)
    write("data/train.txt", "data/images/train/a.png\n./images/train/empty.png\n")
    for name in ("a", "empty"):
        photo(f"data/{folder.format('images')}/{name}.png", BLANK)
    write(f"data/{folder.format('labels')}/a.txt", f"1 0.3 0.4 0.4 0.4 0.4 0.4\n\n0 {SQUARE}\n1 0.95 0.95 0.1 0.1\n")
    assert drawn() == ["........", ".ccccc..", ".cddcc..", ".ccccc..", ".ccccc..", ".......?"]
    assert set("".join(drawn(image="empty"))) == {"."} and open_dataset("data").split_names == ["train"]
    assert drawn(ignore=0)[1] == ".?????.."


def test_an_export_without_pictures_takes_them_from_another_folder():
    write("data/data.yaml", "train: images\nnames: [cat]")
    write("data/labels/a.txt", f"0 {SQUARE}")
    photo("photos/day1/a.jpg", BLANK)
    assert "--photos" in refused()
    assert drawn(photos="photos")[1] == ".ccccc.." and ltss("gini", "data", "--photos", "photos")["images"] == 1
    photo("photos/day2/a.jpg", BLANK)
    assert "could be day1/a.jpg or day2/a.jpg" in refused("data", "--photos", "photos")


@pytest.mark.parametrize(
    ("settings", "line", "cause"),
    [
        ("names: [cat]", f"1 {SQUARE}", "line 1: a line is a class from 0 to 0"),
        ("names: [cat]", f"0 {SQUARE} 0.9", "line 1"),
        ("names: [cat]", "0 1 1 5 1 5 4", "from 0 to 1"),
        ("names: {1: cat}", "", "numbered from 0"),
        ("nc: 2\nnames: [cat]", "", "as many as"),
        ("names: [cat]\nkpt_shape: [2, 2]", "", "key points"),
        ("names: !!python/object/apply:os.getcwd []", "", "YAML tag"),
        ("names: [cat, '']", f"0 {SQUARE}", "no name"),
        ("names: [cat", "", "not a valid data.yaml"),
    ],
)
def test_what_ultralytics_would_not_read_is_named(settings, line, cause):
    write("data/data.yaml", f"train: images\n{settings}")
    write("data/labels/a.txt", line)
    photo("data/images/a.png", BLANK)
    assert cause in refused()


def test_two_kinds_of_labels_need_a_choice():
    cvat('<polygon label="cat" points="0,0;2,0;2,2;0,2"/>')
    labelme(("dog", "polygon", [[0, 0], [1, 0], [0, 1]]))
    assert "--format cvat or --format labelme" in refused()
    assert drawn(format="cvat")[0] == "cc......" and drawn(format="labelme")[0] == "dd......"
    save("data/masks/a.png", np.eye(6, 8))
    assert open_dataset("data").format == "folders"


@needs_shared
@pytest.mark.parametrize("name", ["yolo", "labelme", "cvat", "supervisely"])
def test_real_exports(name):
    expected = json.loads((SHARED / "exports/expected.json").read_text())[name]
    counts = open_dataset(SHARED / "exports" / name).split().counts
    pixels = np.bincount(counts.classes, counts.pixels)
    rows = [counts.names.index(label) for label in expected]
    images, areas = zip(*expected.values())
    # The expected areas are Pillow's, with smaller shapes on top. CVAT goes by its layers, and Ultralytics uses OpenCV.
    within = {"cvat": 0.002, "yolo": 0.009}.get(name, 0)
    assert counts.weights()[rows].tolist() == list(images) and pixels[rows] == pytest.approx(areas, rel=within)
    assert name == "yolo" or pixels[1:].sum() == pytest.approx(sum(areas), abs=2)


NAMES = ["background", "no", 'a <b> & "c": d', "été, 1", "12"]


def written(format, names=NAMES):
    rng, maps = np.random.default_rng(1), {}
    writer = WRITERS[format](Path("out"), ClassTable.numbered(names), True)
    for name, share in (("a b", 0.1), ("x/é", 0.5), ("y/é", 0.0)):
        blocks = rng.integers(len(names), size=(3, 4)).repeat(11, 0).repeat(9, 1) * bool(share)
        maps[name] = np.where(rng.random(blocks.shape) < share, rng.integers(len(names), size=blocks.shape), blocks)
        photo(f"out/images/{name}.png", blocks)
        writer.add(f"{name}.png", maps[name].astype(np.int16), np.full(blocks.shape, 0.25))
    writer.finish()
    return maps


@pytest.mark.parametrize("names", [NAMES, NAMES[1:]], ids=["with background", "without"])
@pytest.mark.parametrize("format", WRITERS)
def test_every_pixel_and_name_survives_each_format(format, names):
    maps, split = written(format, names), open_dataset("out").split()
    assert split.ids == list(maps) == sorted(split.pictures)
    for name, labels in maps.items():
        assert (np.array(split.classes.names)[split.label_map(name)] == np.array(names)[labels]).all()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_pycocotools_reads_what_is_written():
    maps, coco = written("coco"), COCO("out/annotations.json")
    for image, labels in zip(coco.imgs.values(), maps.values()):
        canvas = np.zeros_like(labels)
        for annotation in coco.imgToAnns[image["id"]]:
            canvas += (inside := coco.annToMask(annotation)) * NAMES.index(coco.cats[annotation["category_id"]]["name"])
            rows, columns = np.nonzero(inside)
            box = [columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1]
            assert [annotation[key] for key in ("area", "bbox", "score")] == [len(rows), box, 0.25]
        assert (canvas == labels).all()


def test_each_photo_serves_the_image_whose_folder_it_shares():
    shape = '<polygon label="cat" points="0,0;2,0;2,2"/>'
    images = "".join(f'<image name="{name}/1.jpg" width="8" height="6">{shape}</image>' for name in "AB")
    write("data/annotations.xml", f"<annotations>{images}</annotations>")
    photo("photos/A/1.jpg", BLANK)
    assert list(open_dataset("data", ReadOptions(photos="photos")).split().pictures) == ["A/1"]
    photo("photos/C/1.jpg", BLANK)
    write("data/annotations.xml", f"<annotations>{images[: len(images) // 2]}</annotations>")
    assert open_dataset("data", ReadOptions(photos="photos")).split().pictures["1"].path.endswith("A/1.jpg")


def test_tasks_say_their_subsets_and_may_share_file_names():
    def task(folder, subset):
        image = '<image name="1.jpg" width="8" height="6"><polygon label="cat" points="0,0;2,0;2,2"/></image>'
        meta = f"<meta><task><subset>{subset}</subset></task></meta>"
        write(f"data/{folder}/annotations.xml", f"<annotations>{meta}{image}</annotations>")
        return str(photo(f"data/{folder}/images/1.jpg", BLANK).absolute())

    paths = task("a", "Train"), task("b", "default"), task("c", "Validation")
    found = {
        name: {key: file.path for key, file in open_dataset("data").split(name).pictures.items()}
        for name in ("train", "val")
    }
    assert found == {"train": {"a/1": paths[0], "b/1": paths[1]}, "val": {"1": paths[2]}}
    task("d", "holdout")
    assert "'holdout'" in refused()


def test_of_two_pictures_with_its_stem_labelme_takes_the_stated_one():
    labelme(("cat", "polygon", [[0, 0], [4, 0], [0, 4]]), imagePath="a.jpg")
    photo("data/a.jpg", BLANK), photo("data/a.png", BLANK)
    assert open_dataset("data", ReadOptions("labelme")).split().pictures["a"].path.endswith("a.jpg")


def test_a_stale_or_unlabelled_split_never_takes_other_images():
    write("data/data.yaml", "train: images/train\nval: ../valid/images\ntest: images/test\nnames: [cat]")
    write("data/labels/train/a.txt", f"0 {SQUARE}")
    photo("data/images/train/a.png", BLANK), photo("data/images/test/b.png", BLANK)
    assert open_dataset("data").split_names == ["train"] and open_dataset("data").split().ids == ["a"]


def test_class_folders_may_have_a_data_yaml():
    write("data/data.yaml", "train: train\nval: val\nnames: [cat, dog]")
    for path in ("train/cat/a", "train/dog/b", "val/cat/c"):
        photo(f"data/{path}.jpg", BLANK)
    assert open_dataset("data").format == "class-folders"
