"""The same photo under two names: `check` finds it, and `split` keeps it together."""

import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from helpers import SHARED, invoke, ltss, needs_shared, save
from ltss_data import check_dataset, open_dataset, split_dataset
from ltss_data.datasets.identity import find_copies, identify


def recompressed(picture, quality):
    picture.save(data := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(data)


SAVED_AGAIN = {
    "converted": lambda picture: picture,
    "recompressed": lambda picture: recompressed(picture, 50),
    "halved": lambda picture: recompressed(picture.reduce(2), 80),
    "enlarged": lambda picture: picture.resize((picture.width * 2, picture.height * 2)),
    "stretched": lambda picture: recompressed(picture.resize((160, 160)), 75),
    "mirrored": ImageOps.mirror,
    "turned": lambda picture: picture.rotate(90, expand=True),
}


def add_copy(root, original, split, name, change):
    picture = change(Image.open(original))
    picture.save(f"{root}/images/{split}/{name}.png")
    save(f"{root}/annotations/{split}/{name}.png", np.zeros(picture.size[::-1]))


@pytest.fixture
def data(scenes):
    return Path(shutil.copytree(scenes, "data"))


def test_check_finds_each_kind_of_copy_and_nothing_else(data):
    assert not [finding for finding in check_dataset(data) if finding.is_error]
    for number, (name, change) in enumerate(SAVED_AGAIN.items()):
        add_copy(data, data / f"images/train/train_{number:04}.jpg", "val", name, change)
    errors = [finding for finding in check_dataset(data) if finding.is_error]
    found = {Path(finding.file).stem: Path(finding.cause).stem for finding in errors}
    assert found == {name: f"train_{number:04}" for number, name in enumerate(SAVED_AGAIN)}
    assert len(errors) == len(SAVED_AGAIN)
    assert invoke("check", data).exit_code == 1


@pytest.mark.parametrize("seed", range(3))
def test_split_keeps_copies_together(data, seed):
    for number in range(20):
        for name in ("halved", "mirrored"):
            add_copy(
                data, data / f"images/train/train_{number:04}.jpg", "train", f"{name}_{number:04}", SAVED_AGAIN[name]
            )
    manifest = split_dataset(data, val=0.4, seed=seed)
    in_train, in_val = ({image_id[-4:] for image_id in ids} for ids in (manifest.train, manifest.val))
    assert not in_train & in_val
    assert abs(len(manifest.val) - 40) <= 2


def copies_among(pictures):
    for number, pixels in enumerate(pictures):
        save(f"set/images/{number}.png", pixels)
        save(f"set/masks/{number}.png", np.zeros(pixels.shape[:2]))
    dataset = open_dataset("set")
    return find_copies(identify(dataset, dataset.split()))


def test_shots_of_one_scene_are_no_copies():
    rng = np.random.default_rng(0)
    scene = np.asarray(Image.fromarray(rng.integers(60, 200, (6, 6, 3), np.uint8)).resize((128, 128)))
    with_a_fault = scene.copy()
    with_a_fault[60:64, 60:64] = 0
    with_noise = [scene + rng.normal(0, 8, scene.shape).round() for _ in range(3)]
    assert copies_among([scene, with_a_fault]) == []
    assert copies_among(with_noise) == []


def test_blank_pictures_are_no_copies():
    assert copies_among([np.zeros((20, 20, 3))] * 4) == []
    assert ltss("split", "set", "--val", 0.5)["val"]["images"] == 2


@needs_shared
def test_real_photos_are_told_from_their_copies():
    for folder in ("images", "annotations"):
        Path(f"real/{folder}/train").mkdir(parents=True)
    photos = sorted((SHARED / "coco-tail/images/train").iterdir())[:21]
    for photo, change in zip(photos, [*SAVED_AGAIN.values()] * 3):
        add_copy("real", photo, "train", f"{photo.stem}", SAVED_AGAIN["converted"])
        add_copy("real", photo, "train", f"{photo.stem}b", change)
    dataset = open_dataset("real")
    pairs = {tuple(sorted(pair)) for pair in find_copies(identify(dataset, dataset.split()))}
    assert pairs == {(2 * row, 2 * row + 1) for row in range(21)}
