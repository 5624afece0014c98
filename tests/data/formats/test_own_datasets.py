from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from helpers import ltss, photo, refusal, save, stripes, text_of, write
from ltss_data import ReadOptions, open_dataset

RED, GREEN, BLACK = (200, 0, 0), (0, 200, 0), (0, 0, 0)


def labels_of(path, image_id="a", split=None, **options):
    return open_dataset(path, ReadOptions(**options)).split(split).label_map(image_id)[0, ::12].tolist()


@pytest.mark.parametrize(
    ("mask", "picture"),
    [
        ("annotations/{s}/{n}.png", "images/{s}/{n}.jpg"),
        ("{s}ing/masks/{n}_mask.PNG", "{s}ing/images/{n}.JPG"),
        ("Labels/{s}/city/{n}_L.tif", "Images/{s}/city/{n}.png"),
        ("{s}_masks/{n}.bmp", "{s}_images/{n}.jpeg"),
        ("{s}annot/{n}.png", "{s}/{n}.png"),
        ("{s}/{n}_mask.png", "{s}/{n}_sat.jpg"),
        ("{s}/{n}_mask.png", "{s}/{n}.png"),
        ("ann_dir/{s}/{n}.png", "img_dir/{s}/{n}.jpg"),
        ("masks/{s}/{n}.png", "images/{n}.jpg"),
    ],
)
def test_usual_layouts_pair_by_name(mask, picture):
    for split, name, values in (("train", "a", (0, 1)), ("train", "a1", (1, 1, 2)), ("val", "b", (0, 3))):
        fill = {"s": split, "n": name}
        save("data/" + mask.format(**fill).replace("valing", "validation"), stripes(*values))
        photo("data/" + picture.format(**fill).replace("valing", "validation"), stripes(*values))
    for junk in ("._a.png", "Thumbs.db", ".ipynb_checkpoints/a.png"):
        write(Path("data", mask.format(s="train", n="a")).parent / junk, "junk")
    dataset = open_dataset("data")
    assert [dataset.split(split).ids for split in dataset.split_names] == [["a", "a1"], ["b"]]
    assert dataset.split().classes.names == ["0", "1", "2", "3"]
    assert dataset.split().sample("a1")[0].shape == (40, 36, 3)
    assert ltss("check", "data")["errors"] == 0


def test_repeated_stems_keep_their_folders():
    for folder, values in (("x", (0, 1)), ("y", (0, 1, 2))):
        save(f"data/masks/{folder}/1.png", stripes(*values))
        photo(f"data/images/{folder}/1.jpg", stripes(*values))
    split = open_dataset("data").split()
    assert split.ids == ["x/1", "y/1"] and split.sample("y/1")[0].shape[1] == 36
    save("data/masks/x/1.tif", stripes(0, 1))
    assert "both stand for" in refusal("gini", "data")


@pytest.mark.parametrize(
    "store",
    [
        lambda v: save("m/a.png", v),
        lambda v: save("m/a.png", v, palette=[RED, GREEN, BLACK, RED], bits=2),
        lambda v: save("m/a.png", v, np.uint16),
        lambda v: save("m/a.tif", v, np.int32, compression="tiff_lzw"),
        lambda v: save("m/a.png", np.dstack([v] * 3)),
        lambda v: save("m/a.png", np.dstack([v, v, v, 0 * v + 255])),
        lambda v: save("m/a.png", np.dstack([v, 0 * v + 255])),
        lambda v: save("m/a.bmp", v, palette=[RED, GREEN, BLACK, RED]),
    ],
)
def test_every_encoding_gives_the_same_labels(store):
    store(stripes(3, 0, 1))
    write("classes.txt", "a\nb\nc\nd\n")
    assert labels_of("m") == [3, 0, 1]


def test_the_default_void_value():
    save("eight/a.png", stripes(0, 1, 255))
    save("sixteen/a.png", stripes(0, 255, 65535), np.uint16)
    assert labels_of("eight") == labels_of("sixteen") == [0, 1, -1]
    assert labels_of("eight", ignore=("none",)) == [0, 1, 2]
    assert labels_of("eight", ignore=("0",)) == [-1, 0, -1]
    assert labels_of("eight", classes=str(write("many.txt", "\n".join(f"c{i}" for i in range(300))))) == [0, 1, 255]


def test_colours_with_and_without_a_table():
    save("data/labels/a.png", stripes(GREEN, BLACK, RED))
    save("data/labels/b.png", stripes(0, 1), palette=[RED, GREEN])  # as an optimiser would store it
    assert ltss("gini", "data")["names"] == ["#000000", "#c80000", "#00c800"]
    write("data/class_dict.csv", "name,r,g,b\ngrass,0,200,0\nUnlabelled,0,0,0\nroof,200,0,0\n")
    assert (labels_of("data"), labels_of("data", "b")) == ([0, -1, 1], [1, 0])
    assert "ignoring 'Unlabelled'" in text_of("gini", "data")
    save("data/labels/c.png", stripes(RED, (1, 2, 3)))
    assert "c.png: colour 1,2,3" in refusal("gini", "data")
    assert "no colours" in refusal("gini", "data", "--classes", write("names.txt", "a\nb\n"))


def test_renumbered_palettes_are_not_read_by_index():
    save("m/a.png", stripes(0, 1), palette=[RED, GREEN])
    save("m/b.png", stripes(0, 1), palette=[GREEN, RED])
    assert "--palette" in refusal("gini", "m")
    assert (labels_of("m", "b", palette="index"), labels_of("m", "b", palette="colour")) == ([0, 1], [1, 0])


@pytest.mark.parametrize("names", [None, "background\ncrack\n"])
def test_zero_and_255_is_a_question(names):
    save("m/a.png", stripes(0, 255))
    if names:
        write("m/classes.txt", names)
    assert "object or void" in refusal("gini", "m")
    assert (labels_of("m", ignore=("none",)), labels_of("m", ignore=("255",))) == ([0, 1], [0, -1])


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
def test_blends_are_shown_and_snapped_only_on_request(name):
    rows, columns = np.ogrid[:400, :400]
    disc = (rows - 200) ** 2 + (columns - 200) ** 2 < 150**2
    smooth = Image.fromarray(np.where(disc[..., None], RED, GREEN).astype(np.uint8)).reduce(4)
    save(f"masks/{name}", smooth, quality=95)
    assert "invents values (#" in refusal("gini", "masks")
    table = write("table.txt", "0 200 0 grass\n200 0 0 roof\n")
    assert "--snap" in refusal("gini", "masks", "--classes", table)
    snapped = open_dataset("masks", ReadOptions(classes=str(table), snap=True)).split().label_map("a")
    assert (snapped == disc[2::4, 2::4]).mean() > 0.98


def test_mistakes_are_named():
    Path("empty").mkdir()
    assert "no masks found" in refusal("gini", "empty")
    assert "no such file" in refusal("gini", "nowhere")
    assert "remembers none" in refusal("gini")
    save("m/a.png", stripes(0, 9))
    assert "a.png: value 9" in refusal("gini", "m", "--classes", write("c.txt", "a\nb\n"))
    assert "Did you mean 'cityscapes'" in refusal("gini", "m", "--format", "cityscape")
    assert "ltss split" in refusal("gini", "m", "--split", "val")


TOML = """masks = "gt/{split}/*_ids.png"
images = "rgb/{split}/*.jpg"
classes = ["road", "left", "right"]
ignore = [0]
flip_pairs = [["left", "right"]]

[remap]
7 = "road"
8 = "left"
9 = 2
10 = "left"
"""


@pytest.mark.parametrize(
    "text", [TOML, "\ufeff# My data\r\n\r\n" + TOML.replace("\n", "\r\n").replace("masks", "Masks")]
)
def test_ltss_toml(text):
    for split in ("training", "valid"):
        save(f"data/gt/{split}/a_ids.png", stripes(7, 0, 10, 9))
        save(f"data/gt/{split}/a_preview.png", stripes(RED))
        photo(f"data/rgb/{split}/a.jpg", stripes(7, 0, 10, 9))
    write("data/ltss.toml", text)
    assert labels_of("data", split="val") == [0, -1, 1, 2]
    split = open_dataset("data").split()
    assert split.classes.flipped_ids().tolist() == [0, 2, 1, -1] and split.sample("a")[0].shape[1] == 48
    write("data/ltss.toml", TOML.replace("ignore", "ignor"))
    assert "Did you mean 'ignore'" in refusal("gini", "data")
    write("data/ltss.toml", "My data\n" + TOML)
    assert "line 1" in refusal("gini", "data")


def test_a_folder_per_class():
    for name, count in (("cat", 3), ("train", 1)):
        for index in range(count):
            photo(f"data/{name}/{index}.jpg", stripes(0))
    result = ltss("gini", "data")
    assert (result["names"], result["images"], result["image"]["gini"], result["pixel"]) == (
        ["cat", "train"],
        4,
        0.25,
        None,
    )


def test_check_lists_everything_at_once():
    mask = stripes(0, 1)
    for name in ("fine", "broken_mask", "broken_image", "no_image", "no_mask", "small", "turned", "stray", "empty"):
        save(f"data/masks/train/{name}.png", mask)
        photo(f"data/images/train/{name}.jpg", mask)
    write("data/classes.txt", "a\nb\nnever\n")
    write("data/masks/train/broken_mask.png", "")
    broken = Path("data/images/train/broken_image.jpg")
    broken.write_bytes(broken.read_bytes()[:900])
    Path("data/images/train/no_image.jpg").unlink()
    Path("data/masks/train/no_mask.png").unlink()
    photo("data/images/train/small.jpg", mask[:9])
    exif = Image.Exif()
    exif[0x0112] = 6
    photo("data/images/train/turned.jpg", mask.T, exif=exif)
    save("data/masks/train/stray.png", stripes(0, 9))
    save("data/masks/train/empty.png", stripes(255, 255))
    save("data/masks/val/copy.png", stripes(0, 0))
    save("data/images/val/copy.png", Image.open("data/images/train/fine.jpg"))

    from ltss_data import check_dataset

    found = {(finding.kind, Path(finding.file).stem) for finding in check_dataset("data")}
    assert found == {
        ("unreadable mask", "broken_mask"),
        ("unreadable image", "broken_image"),
        ("mask without image", "no_image"),
        ("image without mask", "no_mask"),
        ("size mismatch", "small"),
        ("EXIF rotation", "turned"),
        ("value outside the class table", "stray"),
        ("mask with no class", "empty"),
        ("identical images in two splits", "copy"),
        ("class missing from train", "data (train)"),
        ("class missing from val", "data (val)"),
    }
    refusal("check", "data")


def test_zero_and_255_is_one_question_for_all_splits():
    save("data/masks/train/a.png", stripes(0, 255))
    save("data/masks/train/b.png", stripes(0, 1))
    save("data/masks/val/c.png", stripes(0, 0))
    write("data/classes.txt", "crack\n")
    assert "object or void" in refusal("gini", "data", "--split", "val")
    assert [labels_of("data", *where, ignore=("none",)) for where in (("a",), ("b",), ("c", "val"))] == [
        [0, 1],
        [0, 1],
        [0, 0],
    ]
    save("data/masks/val/c.png", stripes(0, 1, 255))  # void, as it borders a class
    write("data/classes.txt", "background\ncrack\n")
    assert labels_of("data") == [0, -1] and "255 is ignored" in text_of("gini", "data")


@pytest.mark.parametrize(
    "names", [("class/a.png", "instance/a.png"), ("a_labelIds.png", "a_instanceIds.png"), ("a.png", "a_color.png")]
)
def test_two_kinds_of_mask_are_not_pooled(names):
    for name in names:
        save(f"data/labels/{name}", stripes(0, 1))
    assert "two kinds of mask" in refusal("gini", "data")


def test_splits_with_different_class_files():
    for split, names in (("train", "background\ncat\n"), ("valid", "background\ndog\ncat\n")):
        save(f"data/{split}/a_mask.png", stripes(0, 1))
        write(f"data/{split}/_classes.csv", names)
    assert "differ" in refusal("gini", "data")


def test_cvats_mask_export():
    for split, stem in (("Train", "sub/a"), ("Validation", "b")):
        save(f"data/SegmentationClass/{stem}.png", stripes(BLACK, RED))
        photo(f"data/JPEGImages/{stem}.jpg", stripes(0, 0))
        write(f"data/ImageSets/Segmentation/{split}.txt", stem)
    write("data/labelmap.txt", "# label:color_rgb:parts:actions\nbackground:0,0,0::\nroof:200,0,0::\n")
    assert (labels_of("data"), open_dataset("data").split("val").ids) == ([0, 1], ["b"])
    assert ltss("check", "data")["findings"] == []


def test_a_remap_merges_classes():
    save("data/masks/a.png", stripes(0, 1, 2, 3))
    write("data/ltss.toml", 'classes = ["void", "car", "van", "tree"]\n[remap]\n0 = "ignore"\n2 = "car"\n')
    assert (labels_of("data"), ltss("gini", "data")["names"]) == ([-1, 0, 0, 1], ["car", "tree"])
