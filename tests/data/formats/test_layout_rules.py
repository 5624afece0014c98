"""A layout is read only when it is recognised, and every file is read or named."""

import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest

from helpers import SHARED, invoke, ltss, needs_shared, photo, refused, save, stripes, write
from layouts import LAYOUTS, SHAPES, THINGS, coco_file
from ltss_data import open_dataset
from ltss_data.formats.core.layout import folder_split
from ltss_data.support.tree import walk

YOLO = "0 0.1 0.1 0.9 0.1 0.5 0.9\n"
LABELME = json.dumps({"version": "5.2", "shapes": [], "imagePath": "x.jpg"})


def masks(*paths, values=(0, 1, 2)):
    for path in paths:
        save(f"data/{path}", stripes(*values))


def photos(*paths):
    for path in paths:
        photo(f"data/{path}", stripes(0, 0, 0))


def link(path, target):
    Path("data", path).parent.mkdir(parents=True, exist_ok=True)
    Path("data", path).symlink_to(Path("data", target).absolute())


def ids(path="data"):
    dataset = open_dataset(path)
    return {split: dataset.split(split).ids for split in dataset.split_names}


def notice():
    result = invoke("gini", "data")
    assert result.exit_code == 0, result.output
    return " ".join(result.stderr.split()).partition("Left out of")[2]


@pytest.mark.parametrize(
    ("file", "text", "name"),
    [
        ("labels/a.txt", YOLO, "Ultralytics"),
        ("labels/a.txt", "3 0.5 0.5 0.2 1\r\n", "Ultralytics"),
        ("x/a.json", LABELME, "no shape"),
        ("annotations.xml", "<?xml version='1.0'?>\n<annotations>", "not valid XML"),
        ("Annotations/a.xml", "<annotation><object/></annotation>", "VOC XML"),
        ("masks/a.npy", "", "this file type"),
        ("x/a.json", '{"regions": []}', "seems to annotate"),
    ],
)
def test_other_formats_are_refused_by_name_and_never_read_as_class_folders(file, text, name):
    photos("x/a.jpg", "y/b.png")
    write(f"data/{file}", text)
    assert name in refused() and file in refused()
    assert ltss("gini", "data", "--format", "class-folders")["names"] == ["x", "y"]


def test_an_archive_is_refused_only_if_there_is_nothing_else():
    write("data/all.zip", "")
    assert "archives" in refused()
    masks("masks/a.png")
    assert "all.zip" in notice()
    masks("SegmentationClass/a.png")
    shutil.rmtree("data/masks")
    Path(shutil.make_archive("all", "zip", "data")).replace("data/all.zip")
    assert "all.zip" in notice()


@needs_shared
@pytest.mark.parametrize(
    ("folder", "name"),
    [
        ("yolo/train", "Ultralytics"),
        ("yolo/train/images", "photo"),
        ("facade/images", "photo"),
        ("", "several folders"),
    ],
)
def test_real_exports_are_refused_by_name(folder, name):
    assert name in refused(SHARED / "exports" / folder)


@pytest.mark.parametrize(
    "paths",
    [
        ("train/images/a.jpg", "valid/images/b.jpg"),
        ("train/a.png", "val/b.png"),
        ("a.png", "b.png"),
        ("masks/a.png",),
        ("train/cat/a.jpg", "train/dog/b.jpg", "extra/cat/c.jpg"),
        ("one/a.jpg",),
    ],
)
def test_photos_alone_are_no_dataset(paths):
    photos(*paths)
    assert "photo" in refused()


def test_grey_photos_are_not_masks_but_many_classes_are():
    rng = np.random.default_rng(0)
    save("data/a.png", np.arange(200) + rng.integers(9, size=(40, 200)))
    assert "only photos" in refused()
    save("data/a.png", rng.integers(150, size=(40, 200)))
    assert ltss("gini", "data")["classes"] == 150


def test_masks_among_photos_are_told_by_their_content():
    photos("raw/a.png", "raw/b.png")
    masks("out/a.png", "out/b.png")
    split = open_dataset("data").split()
    assert split.ids == ["a", "b"] and split.pictures["a"].path.endswith("raw/a.png")
    masks("raw/z.png")
    assert "looks like a photo" in refused()


@pytest.mark.parametrize("folders", [("with_mask", "without_mask"), ("images/cat", "images/dog")])
def test_class_folders_whose_names_mislead(folders):
    photos(f"{folders[0]}/1.png", f"{folders[1]}/1.jpg", f"{folders[1]}/2.jpg")
    write("data/README.md", "")
    result = ltss("gini", "data")
    assert (result["names"], result["images"]) == ([Path(folder).name for folder in folders], 3)
    assert "README.md" in notice()


def test_a_folder_called_train_among_others_is_no_split():
    masks("masks/bus/a.png", "masks/car/b.png", "masks/train/c.png")
    assert "masks/bus/, masks/car/" in refused() and 'masks = "masks/**/*.png"' in refused()
    write("data/ltss.toml", 'masks = "masks/**/*.png"')
    assert ids() == {"train": ["a", "b", "c"]}
    write("data/ltss.toml", 'masks = { train = "masks/train/" }')
    assert ids() == {"train": ["c"]} and "masks/bus/, masks/car/" in notice()


@pytest.mark.parametrize(
    ("mask_paths", "photo_paths"),
    [
        (["a_mask.png", "a_mask_1.png", "b_mask.png"], ["a.png", "b.png"]),
        (["benign/a (1)_mask.png", "benign/a (1)_mask_1.png", "bad/b_mask.png"], ["benign/a (1).png", "bad/b.png"]),
        (["masks/a_mask.png", "masks/a_mask_1.png"], ["images/a.jpg"]),
        (["masks/a_mask.png", "masks/a_mask_1.png"], []),
        (["masks/a.png", "masks/a (1).png"], ["images/a.jpg"]),
        (["masks/bus_a.png", "masks/car_a.png"], ["images/a.jpg"]),
        (["a/masks/f3.png", "a/masks/c9.png"], ["a/images/a.png"]),
        (["masks/a.png", "masks/old/a.png"], []),
        (["SegmentationClass/bus/a.png", "SegmentationClass/car/a.png"], ["JPEGImages/a.jpg"]),
        (["a_bus.png", "a_car.png"], ["a.jpg"]),
    ],
)
def test_further_masks_of_an_image(mask_paths, photo_paths):
    masks(*mask_paths)
    photos(*photo_paths)
    assert "masks of one image" in refused()


def test_equal_masks_in_a_folder_beside_train_are_not_its_source():
    masks("masks/bus/a.png", "masks/train/a.png")
    assert "masks/bus/" in refused()


@pytest.mark.parametrize("first", ["", "one/"])
def test_two_exports_in_vocs_layout(first):
    for export, stem in ((first, "a"), ("two/", "b")):
        masks(f"{export}SegmentationClass/{stem}.png")
        write(f"data/{export}ImageSets/Segmentation/val.txt", stem)
    assert "several exports" in refused()


def test_slices_of_a_volume_are_not_layers():
    masks(*(f"masks/p{patient}_slice{number}.png" for patient in (1, 2) for number in (1, 2)), values=(0, 1))
    assert ltss("gini", "data")["images"] == 4


def test_a_few_masks_among_many_photos_are_no_class():
    photos(*(f"{folder}/{number}.jpg" for folder in "xy" for number in range(5)))
    masks("x/3_mask.png")
    assert ids() == {"train": ["3"]} and "y/0.jpg and 4 like it" in notice()


def test_coco_in_a_folder_that_is_named_like_masks():
    coco_file("data/car-segmentation/result.json", {"file_name": "a.jpg"}, THINGS, SHAPES)
    photos("car-segmentation/a.jpg")
    assert ids() == {"train": ["a"]} and notice() == ""


def test_sources_of_the_masks_are_harmless():
    masks("masks/case1_000.png")
    write("data/volumes/case1.nii.gz", "")
    write("data/poses.txt", YOLO)
    assert "poses.txt, volumes/case1.nii.gz" in notice()


def test_coco_beside_masks():
    coco_file("data/annotations/instances.json", {"file_name": "a.jpg"}, THINGS, SHAPES)
    photos("images/a.jpg")
    masks("annotations/legend.png")
    assert open_dataset("data").format == "coco-json"
    masks("masks/b.png")
    assert "instances.json" in refused()
    masks("masks/a.png")
    assert "annotations/instances.json" in notice()


def test_frames_of_two_videos_are_not_layers():
    masks("masks/x/1.png", "masks/y/1.png")
    assert ids() == {"train": ["x/1", "y/1"]}
    masks("masks/x/1.png", "masks/y/1.png", "masks/y/2.png", values=(0, 1, 0))
    photos("images/x/1.jpg", "images/y/1.jpg", "images/x/2.jpg")
    assert ltss("gini", "data")["images"] == 3


@pytest.mark.parametrize("stray", ["more/003.png", "003_mask.png", "masks/003.npy", "masks/003.webp", "b/003.json"])
def test_masks_that_would_be_dropped_are_refused(stray):
    masks("masks/001.png", "masks/002.png")
    photos("images/001.jpg", "images/002.jpg", "images/003.jpg")
    masks(stray) if stray.endswith(".png") else write(f"data/{stray}", LABELME)
    assert stray in refused()


def test_two_exports_in_one_folder():
    coco_file("data/first/result.json", {"file_name": "b.jpg"}, THINGS, SHAPES)
    photos("first/b.jpg", "second/images/a.jpg")
    write("data/second/labels/a.txt", YOLO)
    assert "Ultralytics" in refused()
    masks("second/images/a_mask.png")
    assert "several exports" in refused()
    masks("second/masks/a.png")
    assert "several exports" in refused()


def test_harmless_files_are_named_in_one_notice():
    masks("masks/train/a.png", "masks/val/b.png")
    photos("images/train/a.jpg", "images/val/b.jpg")
    write("data/classes.txt", "a\nb\nc\n")
    assert notice() == ""
    masks("masks/legend.png", "predictions/b.png", "docs/plot.png")
    photos(*(f"images/test/{number}.jpg" for number in range(5)))
    write("data/images/train/a.json", LABELME)
    write("data/train.csv", "id,rle_mask\n")
    for named in ("legend.png", "predictions/b.png", "plot.png", "test/0.jpg and 4 like it", "a.json", "train.csv"):
        assert named in notice()
    assert ids() == {"train": ["a"], "val": ["b"]}


@pytest.mark.parametrize("name", LAYOUTS)
def test_known_layouts_name_only_what_they_leave_out(name, tmp_path):
    LAYOUTS[name](tmp_path / name)
    write(f"{name}/notes.md", "")
    stderr = " ".join(invoke("gini", name).stderr.split())
    named = stderr.partition(f"Left out of {tmp_path / name}: ")[2].partition(". ")[0].rstrip(".")
    assert named == ("VOCdevkit/VOC2012/SegmentationObject/, notes.md" if name == "voc" else "notes.md")


def test_a_list_in_no_split_is_not_dropped():
    masks("SegmentationClass/a.png", "SegmentationClass/b.png")
    write("data/ImageSets/Segmentation/Train.txt", "a")
    assert "SegmentationClass/b.png" in notice()
    write("data/ImageSets/Segmentation/default.txt", "b")
    assert "default.txt" in refused()


@pytest.mark.parametrize(
    ("path", "target"),
    [
        ("masks/train/again", "masks/train/x"),
        ("masks/train/0", "masks/val"),
        ("masks/train/up", "."),
        ("masks/train/out", ".."),
        ("masks/latest", "masks/train"),
        ("labels", "masks"),
        ("masks/train/0.png", "masks/train/x/a.png"),
        ("masks/train/y/a.png", "masks/train/x/a.png"),
    ],
)
def test_what_is_linked_counts_once(path, target):
    masks("masks/train/x/a.png", "masks/val/b.png")
    photos("images/train/x/a.jpg", "images/val/b.jpg")
    link(path, target)
    assert [len(found) for found in ids().values()] == [1, 1] and path in notice()
    assert ltss("check", "data")["errors"] == 0


@pytest.mark.parametrize("toml", ["", 'masks = "{split}/masks"'])
@pytest.mark.parametrize(("path", "target"), [("val", "train"), ("val/masks/b.png", "train/masks/a.png")])
def test_val_linked_to_train(path, target, toml):
    masks("train/masks/a.png")
    write("data/ltss.toml", toml)
    link(path, target)
    assert "one file, through a link" in refused()


def test_links_that_repeat_nothing():
    masks("masks/all/a.png", "masks/all/b.png", "masks/all/c.png")
    photos("store/a.jpg", "store/b.jpg", "store/c.jpg", "store/d.jpg")
    for path, target in (("train/a", "a"), ("train/b", "b"), ("val/c", "c"), ("val/d", "c")):
        link(f"masks/{path}.png", f"masks/all/{target}.png")
    Path("data/masks/all/d.png").symlink_to("c.png")
    link("images/train", "store")
    link("images/val", "store")
    assert ids() == {"train": ["a", "b"], "val": ["c", "d"]}
    assert open_dataset("data").split("val").sample("d")[0].shape[1] == 36


def test_links_among_class_folders():
    photos("train/cat/a.jpg", "train/dog/b.jpg")
    link("train/cat/again.jpg", "train/cat/a.jpg")
    link("train/dog/both.jpg", "train/cat/a.jpg")
    assert open_dataset("data").split().counts.weights().tolist() == [1, 2] and len(ids()["train"]) == 2
    link("val", "train")
    assert "through a link" in refused()


@pytest.mark.parametrize("seed", range(4))
def test_folders_that_link_to_each_other_are_listed_once(seed):
    rng, folders = random.Random(seed), ["masks/"]
    for number in range(25):
        folders.append(f"{rng.choice(folders)}f{number}/")
        masks(f"{folders[-1]}{number}.png")
    for number in range(200):
        link(f"{rng.choice(folders)}{number}", rng.choice(folders))
    link("masks/circle", "masks/circle")
    assert list(walk(Path("data"))) == sorted(["", *folders])
    assert ltss("gini", "data")["images"] == 25


@pytest.mark.parametrize(
    ("train", "other", "split"),
    [
        ("trainingset", "testset", "test"),
        ("TRAINSET", "valset", "val"),
        ("TrainDataset", "Validation Set", "val"),
        ("traindata", "eval", "val"),
    ],
)
@pytest.mark.parametrize("toml", ["", 'masks = "{split}/masks/*.png"\nimages = "{split}/images"'])
def test_names_of_splits(train, other, split, toml):
    masks(f"{train}/masks/a.png", f"{other}/masks/b.png")
    photos(f"{train}/images/a.jpg", f"{other}/images/b.jpg")
    write("data/ltss.toml", toml)
    assert ids() == {"train": ["a"], split: ["b"]} and open_dataset("data").split(split).sample("b")


def test_words_that_only_start_like_a_split():
    assert not any(map(folder_split, ("trainers", "train_station", "trainval", "testsettings", "valley")))


@pytest.mark.parametrize("stated", ["{root}/gt/{{split}}/*_mask.png", "{root}/gt", "{root}/gt/{{split}}/", "~/gt"])
def test_absolute_paths_and_plain_folders(stated, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(root := tmp_path / "data"))
    masks("gt/train/a_mask.png", "gt/val/b_mask.png")
    photos("rgb/train/a.jpg", "rgb/val/b.jpg")
    write("elsewhere/ltss.toml", f"masks = '{stated.format(root=root)}'\nimages = '{root}/rgb'")
    assert ids("elsewhere") == {"train": ["a"], "val": ["b"]}
    assert ltss("check", "elsewhere/ltss.toml")["findings"] == []


@pytest.mark.parametrize(
    ("stated", "names"),
    [
        ('"../data/ann/{split}.json"', ("train", "valid")),
        ('"../data/ann/*.json"', ("train", "val")),
        ('{ train = "../data/ann/one.json", val = "../data/ann/two.json" }', ("one", "two")),
        ('{ train = "../data/ann/val.json", val = "../data/ann/train.json" }', ("val", "train")),
    ],
)
def test_json_files_under_masks(stated, names):
    for name, stem in zip(names, "ab"):
        coco_file(f"data/ann/{name}.json", {"file_name": f"{stem}.jpg"}, THINGS, SHAPES)
        photos(f"pictures/{stem}.jpg")
    write("elsewhere/ltss.toml", f'masks = {stated}\nimages = "../data/pictures"')
    assert ids("elsewhere") == {"train": ["a"], "val": ["b"]}
    np.testing.assert_array_equal(open_dataset("elsewhere").split("val").sample("b")[1], stripes(1, 2, 0))


@pytest.mark.parametrize("classes", ["", 'classes = ["road", "car"]', 'classes = "names.txt"'])
def test_several_colours_for_one_class(classes):
    save("data/masks/a.png", stripes((9, 0, 0), (0, 9, 0), (0, 0, 9)))
    write("data/names.txt", "road\ncar\n")
    write("data/ltss.toml", f'{classes}\n[colours]\nroad = [[9, 0, 0], "#000009"]\ncar = [0, 9, 0]')
    np.testing.assert_array_equal(open_dataset("data").split().label_map("a"), stripes(0, 1, 0))
    write("data/ltss.toml", f'{classes}\n[colours]\nroad = [[9, 0, 0], "#000900"]\ncar = [0, 9, 0]')
    assert "'road' and 'car'" in refused()
