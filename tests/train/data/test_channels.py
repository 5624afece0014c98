"""Pictures with other bands than a photo's."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
import timm
import torch
from safetensors.torch import save_file

from helpers import SHARED, TINY, TINY_FLAGS, ltss, needs_shared, photo, quick_run, refusal, save, stripes, write
from ltss_data import ReadOptions, Run, open_dataset
from ltss_data.datasets.check import check_dataset
from ltss_data.masks import tiff
from ltss_data.masks.pictures import PictureFile
from ltss_data.masks.ranges import band_ranges
from ltss_data.masks.scaling import Bands
from ltss_train import Predictor, evaluate, plan
from ltss_train.data.loader import Batches
from ltss_train.models.backbone import Pyramid
from ltss_train.settings import Settings


@pytest.mark.parametrize("channels", [2, 5])
def test_every_channel_stays_on_its_labels(tmp_path, channels):
    labels = stripes(0, 1, 2, height=96, width=32)
    save("data/masks/a.png", labels)
    (tmp_path / "data/images").mkdir()
    bands = (10 * np.arange(channels) + 70 * labels[..., None]).astype(np.uint8)
    tifffile.imwrite("data/images/a.tif", bands, photometric="minisblack", planarconfig="contig")
    stages = plan("data", method="copy-paste", colour_jitter=True, **TINY)
    batch = Batches(stages.split, stages.settings, stages.pastes)[[(position, 0) for position in range(6)]]
    expected = 10 * np.arange(channels)[:, None, None] + 70 * batch.targets.label_maps.numpy()[:, None]
    np.testing.assert_array_equal(batch.images, expected)


GEO_TAGS = [(33550, "d", 3, (10, 10, 0), True), (33922, "d", 6, (0, 0, 0, 500_000, 4_000_000, 0), True)]
GEO_TAGS += [(34735, "H", 8, (1, 1, 0, 1, 3072, 0, 1, 32630), True), (34737, "s", 0, "UTM 30N|", True)]


def scenes_with_water(count=4, bands=5):
    """Only the last band shows the water, and in a far smaller unit than the others have."""
    rng = np.random.default_rng(0)
    for name in [*(f"train/{number}" for number in range(count)), "val/v"]:
        water = np.kron(rng.random((3, 3)) < 0.5, np.ones((32, 32), bool))
        values = rng.uniform(0, 4000, (96, 96, bands)).astype(np.float32)
        values[..., -1] = np.where(water, -0.2, -0.1)
        save(f"data/masks/{name}.png", water)
        Path(f"data/images/{name}").parent.mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(
            f"data/images/{name}.tif", values, photometric="minisblack", planarconfig="contig", extratags=GEO_TAGS
        )


@pytest.mark.parametrize(("flags", "channels"), [((), 5), (("--bands", "5,1"), 2), (("--bands", "5"), 3)])
def test_a_model_learns_from_any_band_and_its_labels_keep_their_place(flags, channels):
    scenes_with_water()
    ltss(
        "train",
        "data",
        *TINY_FLAGS,
        "--model",
        "semantic-fpn",
        "--steps",
        30,
        "--set",
        "warmup_steps=2",
        "--out",
        "run",
        *flags,
    )
    assert Run.open("run").record.settings["input_channels"] == channels and (score := ltss("eval")["miou"]) > 70
    ltss("predict", "data/images/val", "--out", "out")
    assert ltss("eval", "data", "--predictions", "out")["miou"] == score
    with tifffile.TiffFile("out/v.tif") as ours, tifffile.TiffFile("data/images/val/v.tif") as theirs:
        assert ours.geotiff_metadata == theirs.geotiff_metadata != None  # noqa: E711
        assert (ours.asarray() == Predictor.load("run")(theirs.asarray())).all()
    ltss("report", "run", "--out", "report.html")


@pytest.mark.parametrize("model", ["probe", "mask2former", "eomt"])
def test_vits_and_query_models_take_further_bands(model):
    scenes_with_water(2, 4)
    assert evaluate(quick_run("data", model=model, backbone="test_vit")).scores()["images"] == 1


def test_pretrained_weights_give_equal_bands_the_features_of_grey():
    weights = timm.create_model("test_resnet").state_dict()
    weights["conv1.0.weight"] = weights["conv1.0.weight"][:, :1].repeat(1, 3, 1, 1)
    save_file(weights, "weights.safetensors")
    grey, maps = 255 * torch.rand(1, 1, 64, 64), []
    for channels in (3, 5):
        settings = Settings(backbone="test_resnet", backbone_weights="weights.safetensors", input_channels=channels)
        maps.append(Pyramid(settings).eval()(grey.repeat(1, channels, 1, 1))[0])
    torch.testing.assert_close(*maps, atol=1e-4, rtol=1e-4)


def test_other_bands_are_named():
    scenes_with_water(2)
    assert "has 5 bands" in refusal("train", "data", *TINY_FLAGS, "--bands", "6")
    assert "bands" in refusal("train", "data", *TINY_FLAGS, "--bands", "0,1")
    quick_run("data")
    photo("photo.jpg", np.zeros((96, 96)))
    assert "the training pictures have 5" in refusal("predict", "run", "photo.jpg")


@pytest.mark.parametrize("layout", [{"tile": (32, 32)}, {"rowsperstrip": 7}])
@pytest.mark.parametrize("planar", ["contig", "separate"])
def test_a_scene_read_by_windows_equals_one_read_whole(layout, planar, monkeypatch):
    values = np.random.default_rng(0).integers(1, 4000, (70, 50, 4), np.uint16)
    values[:9] = 0
    stored = values if planar == "contig" else np.moveaxis(values, 2, 0)
    options = {"photometric": "minisblack", "planarconfig": planar, "extratags": [(42113, "s", 0, "0", True)]}
    tifffile.imwrite("a.tif", stored, compression="zlib", **options, **layout)
    scalings = (1000.0, 3000.0), Bands((4, 2), 4, ((0, 4000), (0, 2000)))
    wholes = [PictureFile("a.tif").read(scaling=scaling) for scaling in scalings]
    ranges = band_ranges([PictureFile("a.tif")], (2,)).ranges
    monkeypatch.setattr(tiff, "WINDOWED_SAMPLES", 1000)
    monkeypatch.setattr(tiff, "decode_tiff", None)
    for scaling, whole in zip(scalings, wholes):
        assert (PictureFile("a.tif").read(scaling=scaling) == whole).all()
    assert band_ranges([PictureFile("a.tif")], (2,)).ranges[0] == pytest.approx(ranges[0], abs=100)


@needs_shared
@pytest.mark.parametrize(("sensor", "channels"), [("S1", 2), ("S2", 13)])
def test_a_real_scene(sensor, channels):
    folder = SHARED / "exports/geotiff"
    run = quick_run(open_dataset(folder, ReadOptions(ignore=-1, photos=folder / sensor)))
    ltss("predict", "run", folder / sensor, "--out", "out")
    (source,), (written,) = (folder / sensor).iterdir(), Path("out").glob("*.tif")
    assert run.record.settings["input_channels"] == channels
    assert tifffile.TiffFile(written).geotiff_metadata == tifffile.TiffFile(source).geotiff_metadata


def scene(path, values):
    tifffile.imwrite(path, values, photometric="minisblack", planarconfig="contig")


def copies_in(data):
    return [finding.file for finding in check_dataset(data) if "two splits" in finding.kind]


@pytest.mark.parametrize("first_bands", [1, 0, 1e-9])
def test_a_copy_is_alike_in_every_band(first_bands):
    """The first bands may be layers that never change, blank, or of a far smaller unit."""
    scenes_with_water(1)
    values = tifffile.imread("data/images/train/0.tif")
    values[..., :3] *= first_bands
    values[..., 3] += 4000 * np.tri(96)
    scene("data/images/train/0.tif", values)
    scene("data/images/val/v.tif", values[::-1])
    assert len(copies_in("data")) == 1
    values[..., -1] = -0.3 - values[..., -1]
    scene("data/images/val/v.tif", values)
    assert copies_in("data") == []


def test_channel_files_are_compared_in_every_channel():
    write("data/dataset.json", '{"labels": {"background": 0, "road": 1}}')
    planes = np.random.default_rng(0).integers(100, size=(4, 48, 48)) + 150 * np.tri(48)
    for split in ("Tr", "Val"):
        save(f"data/labels{split}/a.png", np.tri(48))
        for number, plane in enumerate(planes):
            save(f"data/images{split}/a_{number:04}.png", plane[::-1] if split == "Val" else plane)
    assert len(copies_in("data")) == 1
    save("data/imagesVal/a_0003.png", planes[3])
    assert copies_in("data") == []


@pytest.mark.parametrize("odd", ["train/2.tif", "val/v.tif", "train/2.png"])
def test_a_picture_with_other_bands_is_named_before_training(odd):
    scenes_with_water(3, 4)
    path = Path("data/images", odd)
    path.with_suffix(".tif").unlink()
    scene(path, np.ones((96, 96, 6), np.uint16)) if path.suffix == ".tif" else photo(path, np.zeros((96, 96)))
    assert odd in refusal("train", "data", *TINY_FLAGS, "--steps", 1, "--eval-every", 1, "--out", "run")
    assert not Path("run").exists()
    assert [found.file for found in check_dataset("data") if found.is_error] == [str(path.absolute())]


def test_a_grey_picture_has_one_band():
    for name, dtype in (("a", np.uint8), ("b", np.uint16)):
        save(f"data/masks/{name}.png", stripes(0, 1, width=20))
        save(f"data/images/{name}.png", stripes(10, 200, width=20), dtype)
    assert "has 1 band." in refusal("train", "data", *TINY_FLAGS, "--steps", 1, "--bands", "2")
    assert quick_run("data", bands=(1,)).record.scaling.total == 1
    stored = Bands((1,), 3, ((0, 1),))  # by a run that counted three
    assert PictureFile("data/images/a.png").read(scaling=stored)[0, 0].tolist() == [10, 10, 10]
    photo("data/images/b.png", np.zeros((40, 40)))
    assert quick_run("data", "colour", bands=(3, 2)).record.scaling.total == 3
