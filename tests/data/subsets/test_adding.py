import base64
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from helpers import invoke, ltss, photo, refusal, save, snapshot, stripes, write
from ltss_data import open_dataset, read_manifest


def labelled(folder, names, masks, split=""):
    if names:
        write(f"{folder}/classes.txt", "\n".join(names))
    for name, values in masks.items():
        save(f"{folder}/masks/{split}/{name}.png", stripes(*values))
        photo(f"{folder}/images/{split}/{name}.png", stripes(*values))


@pytest.fixture(autouse=True)
def data(workspace):
    labelled("data", ["sky", "Traffic light", "car"], {"a": (0, 0, 2), "b": (0, 1, 2)}, "train")
    labelled("data", None, {"v": (0, 1, 2)}, "val")
    labelled("batch", ["CAR", "bus", "traffic_light", "unused"], {"a": (0, 1, 255), "c": (2, 2, 1)})
    ltss("gini", "data")


def named(split, image_id):
    return np.array([*split.classes.names, "void"])[split.label_map(image_id)[0, ::12]].tolist()


def said(*arguments):
    return " ".join(invoke(*arguments).output.split())


def test_classes_match_by_name_val_stays_and_nothing_is_copied():
    before, added = snapshot("data", "batch"), ltss("add", "batch")
    manifest, dataset = json.loads(Path(added["manifest"]).read_text()), open_dataset(added["manifest"])
    assert (added["added"], added["new_classes"], manifest["format_version"]) == (2, ["bus"], 2)
    assert (manifest["train"], manifest["val"]) == (["a", "b", "batch/a", "c"], ["v"])
    train, val = pickle.loads(pickle.dumps(dataset.split("train"))), dataset.split("val")
    assert train.classes.names == val.classes.names == ["sky", "Traffic light", "car", "bus"]
    assert named(train, "a") == ["sky", "sky", "car"] and named(train, "batch/a") == ["car", "bus", "void"]
    assert named(train, "c") == ["Traffic light", "Traffic light", "bus"]
    assert named(val, "v") == ["sky", "Traffic light", "car"]
    assert train.counts.weights().tolist() == [2, 2, 3, 2]
    assert train.counts.weights("pixel") == pytest.approx(np.array([3, 3, 3, 2]) / 3)
    assert Path(train.pictures["batch/a"].path).samefile("batch/images/a.png")
    assert snapshot("data", "batch") == before and not list(Path("ltss-work").rglob("*.png"))


def test_the_next_commands_see_every_batch():
    labelled("more", ["tram", "bus"], {"d": (0, 1, 1)})
    ltss("add", "batch"), ltss("add", "more")
    assert ltss("gini")["names"][3:] == ["bus", "tram"] and ltss("gini")["images"] == 5
    assert not invoke("check").exit_code and not invoke("report").exit_code
    ltss("export", "--format", "huggingface", "--out", "exported")
    assert np.array(Image.open("exported/train/labels/d.png"))[0, ::12].tolist() == [4, 3, 3]
    assert "inside the dataset" in refusal("export", "--out", "more/list.txt")
    lists = read_manifest(ltss("split", "--val", 0.3)["manifest"]).lists
    assert sorted(lists["train"] + lists["val"]) == ["a", "b", "batch/a", "c", "d"] and lists["test"] == ["v"]


def test_a_split_that_was_cut_from_train_stays():
    labelled("flat", ["sky", "car"], {str(number): (0, 1, number % 2) for number in range(10)})
    before = read_manifest(ltss("split", "flat")["manifest"])
    after = read_manifest(ltss("add", "batch")["manifest"])
    assert after.val == before.val and after.train == [*before.train, "a", "c"]
    assert after.source.origins["val"].checksums == before.source.origins["val"].checksums


def test_copies_of_val_are_refused_and_those_of_train_left_out():
    shutil.copy("data/images/val/v.png", "batch/images/c.png")
    assert "c is v of val" in refusal("add", "batch")
    assert ltss("add", "batch", "--skip-copies", "--out", "first.json")["added"] == 1
    shutil.copy("data/images/train/b.png", "batch/images/c.png")
    assert "c is b of train" in said("add", "batch") and ltss("gini")["images"] == 3
    assert "no photo that" in refusal("add", shutil.copytree("batch", "again"))


def test_a_corrected_batch_is_refused_until_it_is_added_again():
    ltss("add", "batch")
    save("batch/masks/c.png", stripes(0, 0, 0))
    assert "ltss add" in refusal("gini")
    assert named(open_dataset(ltss("add", "batch")["manifest"]).split(), "c") == ["car"] * 3
    Path("batch/masks/c.png").unlink()
    assert "no longer has 1 image" in said("add", "batch") and ltss("gini")["images"] == 3
    shutil.rmtree("batch")
    assert "is gone" in refusal("gini") and ltss("gini", "--split", "val")["images"] == 1


def test_all_can_move_together():
    ltss("add", "batch", "--out", "both.json")
    Path("moved").mkdir()
    for name in ("data", "batch", "both.json"):
        shutil.move(name, "moved")
    assert ltss("gini", "moved/both.json")["images"] == 4


def test_what_the_dataset_ignores_or_lacks_a_background_for_is_no_new_class():
    shape = {"points": [[0, 0], [11, 0], [11, 39], [0, 39]]}
    for name, label in (("d", "car"), ("e", "sky"), ("f", "trafic light")):
        write(f"drawn/{name}.json", json.dumps({"shapes": [shape | {"label": label}]}))
        photo(f"drawn/{name}.png", stripes(0, 0))
    ltss("gini", "data", "--ignore", "car")
    assert "If it is 'Traffic light'" in said("add", "drawn")
    train = open_dataset(next(Path("ltss-work/manifests").glob("*.json"))).split()
    assert [named(train, name) for name in "def"] == [["void"] * 2, ["sky", "void"], ["trafic light", "void"]]


def test_masks_without_a_class_file_are_read_as_the_datasets_unless_that_is_ambiguous():
    labelled("bare", None, {"d": (2, 1, 1)})
    assert named(open_dataset(ltss("add", "bare")["manifest"]).split(), "d")[:2] == ["car", "Traffic light"]
    ltss("gini", "data", "--ignore", "sky")
    assert "--classes" in refusal("add", "bare")


def test_a_batch_needs_masks_and_pictures():
    assert "no masks or outlines" in refusal("add", write("counts.csv", "name,count\ncar,1\n"))
    shutil.move("batch/images", "elsewhere")
    assert "--photos" in refusal("add", "batch")
    assert ltss("add", "batch", "--photos", "elsewhere")["added"] == 2 and not invoke("check").exit_code


def test_naming_the_dataset_keeps_its_split_and_its_batches():
    labelled("flat", ["sky", "car"], {str(number): (0, 1, number % 2) for number in range(10)})
    labelled("more", ["car"], {"d": (0, 0, 0)})
    before = read_manifest(ltss("split", "flat")["manifest"])
    ltss("add", "batch", "--to", "flat")
    after = read_manifest(ltss("add", "more", "--to", "flat")["manifest"])
    assert after.val == before.val and after.train == [*before.train, "a", "c", "d"]


def test_several_batches_can_be_corrected_and_each_image_keeps_its_split():
    labelled("more", ["car", "busy"], {f"m{number}": (0, 1, 1) for number in range(6)})
    ltss("add", "batch", "--ignore", "bus"), ltss("add", "more")
    before = read_manifest(ltss("split", "--val", 0.5)["manifest"])
    write("more/classes.txt", "car\ntram")
    save("batch/masks/c.png", stripes(0, 1, 1))
    after = read_manifest(ltss("add", "batch")["manifest"])
    assert after.lists == before.lists and after.source.classes[3:] == ["tram"] and ltss("gini")["images"] == 5
    shutil.move("batch", "moved")
    assert "--drop-missing" in refusal("add", "moved") and ltss("add", "moved", "--drop-missing")["added"] == 2
    assert "no list can name" in refusal("export", "--format", "mmsegmentation")


def test_a_dim_val_photo_within_a_labelme_file_is_refused():
    dim = np.array(Image.open("data/images/val/v.png")) // 4
    save("data/images/val/v.png", dim)
    embedded = base64.b64encode(save("copy.bmp", dim).read_bytes()).decode()
    shapes = [{"label": "car", "points": [[0, 0], [9, 0], [9, 9]]}]
    write("drawn/x.json", json.dumps({"shapes": shapes, "imageData": embedded}))
    assert "x is v of val" in refusal("add", "drawn")
