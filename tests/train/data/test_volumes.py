import itertools
import json
import shutil
from pathlib import Path

import nibabel
import numpy as np
import pytest

from helpers import (
    SHARED,
    TINY,
    TINY_FLAGS,
    invoke,
    ltss,
    needs_shared,
    quick_run,
    refusal,
    refused,
    save,
    write,
)
from ltss_data import Run, open_dataset
from ltss_data.masks.intensities import eight_bit_levels
from ltss_data.masks.nifti import Volume
from ltss_data.runs.leaks import trained_on
from ltss_train import Predictor, plan, resume

DECATHLON = {"labels": {"0": "background", "1": "organ", "2": "lesion"}}
NNUNET = {"labels": {"background": 0, "organ": 1, "lesion": 2}}


def volume(path, voxels, affine=None):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(voxels, np.eye(4) if affine is None else affine), path)


def cases(count=5, channels=1, nnunet=False, affine=None):
    """Only the last channel shows the organ, and each case has its own unit."""
    rng = np.random.default_rng(0)
    write("data/dataset.json", json.dumps(NNUNET if nnunet else DECATHLON))
    for number in range(count):
        labels = np.zeros((24, 32, 4), np.uint8)
        labels[4 + number : 16 + number, 8:24, 1:] = 1
        labels[0, 0, 0] = 2 * (number < 2)
        voxels = rng.uniform(0, 1, (*labels.shape, channels))
        voxels[..., -1] += 3 * (labels == 1)
        voxels = (voxels * 10**number).astype(np.float32)
        volume(f"data/labelsTr/case_{number}.nii.gz", labels, affine)
        for channel in range(channels if nnunet else 0):
            volume(f"data/imagesTr/case_{number}_{channel:04}.nii.gz", voxels[..., channel], affine)
        if not nnunet:
            volume(f"data/imagesTr/case_{number}.nii.gz", voxels.squeeze(), affine)


def test_a_volume_counts_once_and_trains_by_its_slices():
    cases()
    write("data/labelsTr/._case_0.nii.gz", "litter")
    counts = open_dataset("data").split().counts
    assert counts.weights().tolist() == [5, 5, 2] and np.bincount(counts.classes, counts.pixels)[1] == 5 * 12 * 16 * 3
    stages = plan("data", **TINY)
    assert len(stages.split.ids) == 20 and stages.split.sample(stages.split.ids[1])[0].shape == (32, 24, 3)
    assert ltss("check", "data")["errors"] == 0 and invoke("report", "data", "--out", "report.html").exit_code == 0


@pytest.mark.parametrize(("channels", "nnunet"), [(1, False), (2, False), (1, True), (2, True)])
def test_it_learns_and_writes_volumes_that_score_the_same(channels, nnunet):
    affine = np.array([[0, -2, 0, 5], [1.5, 0, 0, -7], [0, 0, -2, 1], [0, 0, 0, 1]])
    cases(channels=channels, nnunet=nnunet, affine=affine)
    manifest = ltss("split", "data")["manifest"]
    ltss("train", *TINY_FLAGS, "--model", "semantic-fpn", "--steps", 25, "--set", "warmup_steps=2", "--out", "run")
    scores = ltss("eval")
    assert scores["images"] == 1 and scores["dice"][1] > 70
    ltss("predict", "data/imagesTr", "--out", "out")
    assert ltss("eval", manifest, "--predictions", "out")["iou"] == scores["iou"]
    (case,) = open_dataset(manifest).split("val").ids
    ours, truth = nibabel.load(f"out/{case}.nii.gz"), nibabel.load(f"data/labelsTr/{case}.nii.gz")
    found, true = (np.asarray(image.dataobj) == 1 for image in (ours, truth))
    assert (ours.affine == truth.affine).all()
    assert 200 * (found & true).sum() / (found.sum() + true.sum()) == pytest.approx(scores["dice_by_image"][1])


def test_the_other_commands_take_volumes():
    cases(8, 2, nnunet=True)
    for path in Path("data").glob("*/case_5*"):
        Path("new", path.parent.name).mkdir(parents=True, exist_ok=True)
        path.rename(Path("new", path.parent.name, path.name))
    shutil.copy("data/dataset.json", "new")
    ltss("split", "data")
    ltss("train", *TINY_FLAGS, "--model", "probe", "--steps", 2, "--set", "frozen_blocks=100", "--out", "run")
    assert resume("run").is_finished and ltss("check", "run")["errors"] == 0
    assert invoke("report", "run", "--out", "report.html").exit_code == 0
    assert len(ltss("mine", "new/imagesTr", "--out", "mined")["selected"]) == 1
    assert sorted(path.name for path in Path("mined").glob("*/*.gz")) == [
        f"case_5{end}.nii.gz" for end in ("", "_0000", "_0001")
    ]
    assert "--format masks" in refusal("predict", "new/imagesTr", "--format", "cvat")
    assert ltss("add", "new")["added"] == 1
    assert ltss("train", *TINY_FLAGS, "--model", "semantic-fpn", "--steps", 1)["steps"] == 1


def test_every_stored_orientation_gives_the_same_slices_and_gets_its_labels_back():
    upright = nibabel.Nifti1Image(np.arange(60, dtype=np.uint8).reshape(3, 4, 5), np.eye(4))
    expected = Volume(upright.to_bytes()).slices()
    assert expected.shape == (5, 4, 3, 1) and expected[0, 0, 2, 0] == upright.dataobj[2, 3, 0]  # front right
    for order, signs in itertools.product(itertools.permutations(range(3)), itertools.product([1, -1], repeat=3)):
        stored = upright.as_reoriented(np.array([order, signs]).T)
        read = Volume(stored.to_bytes())
        read.save_alike(Path("back.nii.gz"), read.slices()[..., 0])
        assert (read.slices() == expected).all() and (
            nibabel.load("back.nii.gz").get_fdata() == stored.get_fdata()
        ).all()


def test_thick_slices_are_cut_as_they_were_scanned():
    coronal = nibabel.Nifti1Image(np.zeros((8, 3, 9), np.uint8), np.diag([1, 5, 1, 1]))
    assert Volume(coronal.to_bytes()).slices().shape == (3, 9, 8, 1)


def test_ct_has_one_window_and_mri_its_own():
    ct = np.array([[[-1024, -160, 40, 240, 3000]]], np.int16)
    assert eight_bit_levels(ct).tolist() == [[[0, 48, 136, 224, 255]]]
    mri = np.random.default_rng(0).uniform(0, 1, (2, 9, 9))
    assert np.abs(eight_bit_levels(mri).astype(int) - eight_bit_levels(5000 * mri)).max() <= 1


def test_a_mask_on_another_grid_and_a_copy_are_found():
    cases(3)
    shutil.copy("data/labelsTr/case_0.nii.gz", "data/labelsTr/copy.nii.gz")
    nibabel.save(nibabel.load("data/imagesTr/case_0.nii.gz"), "data/imagesTr/copy.nii")
    for seed in range(4):
        split = open_dataset(ltss("split", "data", "--val", 0.5, "--seed", seed)["manifest"]).split()
        assert ("copy" in split.ids) == ("case_0" in split.ids)
    volume("data/labelsTr/case_1.nii.gz", np.zeros((24, 32, 4), np.uint8), np.diag([-1, 1, 1, 1]))
    assert "another shape or orientation" in refusal("train", "data", *TINY_FLAGS)


def test_damage_and_regions_are_named():
    cases(2)
    Path("data/labelsTr/case_1.nii.gz").write_bytes(Path("data/labelsTr/case_0.nii.gz").read_bytes()[:-20])
    assert "case_1.nii.gz: damaged" in refused()
    write("data/dataset.json", '{"labels": {"background": 0, "whole": [1, 2]}}')
    assert "regions" in refused()


def test_nnunets_flat_images_may_have_a_file_for_each_channel():
    write("data/dataset.json", '{"labels": {"background": 0, "road": 1, "ignore": 2}}')
    save("data/labelsTr/a.png", np.tile([0, 1, 2], (33, 11)))
    for channel in range(3):
        save(f"data/imagesTr/a_{channel:04}.png", np.tile([0, 100 * channel, 0], (33, 11)))
    picture, labels = open_dataset("data").split().sample("a")
    assert picture[0, 1].tolist() == [0, 100, 200] and labels[0, :3].tolist() == [0, 1, -1]
    assert ltss("predict", quick_run("data").folder, "data/imagesTr", "--out", "out")["images"] == 1
    assert Path("out/a.png").exists()


def test_numbered_cases_are_no_channels():
    cases(3)
    for number in range(3):
        volume(f"new/patient_{number:04}.nii.gz", np.ones((8, 8, 2), np.uint8))
    assert ltss("predict", quick_run("data").folder, "new")["images"] == 3


@needs_shared
def test_real_volumes():
    counts = open_dataset(SHARED / "exports/nifti").split().counts
    found = zip(counts.names, counts.weights().tolist(), np.bincount(counts.classes, counts.pixels).tolist())
    expected = json.loads((SHARED / "exports/expected.json").read_text())["nifti"]
    assert {name: numbers for name, *numbers in found if name != "background"} == expected


def tissue(*values, seed=0):
    """Slabs of these values, with noise."""
    slabs = np.repeat(values, 24 // len(values))[:, None, None]
    return (slabs + np.random.default_rng(seed).normal(0, 5, (24, 32, 4))).astype(np.float32)


def trained_levels(*volumes, **stated):
    """The median of each volume's last slab, as a new run reads it."""
    cases(len(volumes))
    write("data/dataset.json", json.dumps(DECATHLON | stated))
    for number, voxels in enumerate(volumes):
        volume(f"data/imagesTr/case_{number}.nii.gz", voxels)
    split = Run.open(quick_run("data").folder).reading(open_dataset("data").split())
    return np.array([np.median(split.sample(case)[0][:, :, -2:], axis=(0, 1, 2)) for case in split.ids])


def test_a_crop_without_fat_or_air_gets_the_window_of_the_other_ct():
    assert trained_levels(tissue(-1000, -100, 40), tissue(60, 40))[:, 0] == pytest.approx([136, 136], abs=1)


@pytest.mark.parametrize("stated", [{"modality": {"0": "CT"}}, {"channel_names": {"0": "ct_venous"}}])
def test_crops_are_ct_if_the_dataset_says_so(stated):
    assert trained_levels(tissue(30, 40), tissue(90, 40), **stated)[:, 0] == pytest.approx([136, 136], abs=1)


@pytest.mark.parametrize("unit", [1 / 1000, 255 / 240, 8])
def test_ct_that_has_lost_its_units_keeps_its_contrast(unit):
    voxels = tissue(0, 300).clip(0, 240) * unit
    assert trained_levels(voxels, modality={"0": "CT"})[0, 0] == 255


@pytest.mark.parametrize("spread", ["uniform", "normal"])
def test_a_signed_map_is_no_ct(spread):
    rng = np.random.default_rng(0)
    voxels = rng.uniform(-1, 1, (24, 32, 4)) if spread == "uniform" else rng.normal(0, 0.3, (24, 32, 4)).clip(-1, 1)
    voxels[-2:] = 0.25
    level = 255 * (0.25 - voxels.min()) / (np.percentile(voxels, 99.9) - voxels.min())
    assert trained_levels(4000 * voxels, 400 * voxels)[:, 0] == pytest.approx([level, level], abs=1)


def test_each_channel_has_its_rule():
    voxels = np.stack([tissue(-100, 40), tissue(900, 2000)], axis=3)
    assert trained_levels(voxels)[0] == pytest.approx([136, 252], abs=3)


def test_ct_beside_mri_is_named(caplog):
    levels = trained_levels(tissue(-100, 40), tissue(900, 2000), modality={"0": "CT"})
    assert levels[:, 0] == pytest.approx([136, 252], abs=3) and "case_1.nii.gz does not" in caplog.text


def test_a_run_that_stores_no_rule_reads_and_knows_its_volumes_as_before():
    voxels = np.linspace(-4000, 4000, 24 * 32 * 4).astype(np.int16).reshape(24, 32, 4)
    trained_levels(voxels)
    assert [identity.picture for identity in trained_on("run")] == [1558483575338845426]
    record = json.loads(Path("run/run.json").read_text())
    write("run/run.json", json.dumps(record | {"scaling": "own"}))
    picture = Predictor.load("run").read(open_dataset("data").split().pictures["case_0"])
    assert (picture == 0).mean() == pytest.approx((4000 - 1015) / 8000, abs=0.001)  # by CT's window
