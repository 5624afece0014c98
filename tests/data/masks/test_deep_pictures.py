"""Pictures deeper than 8 bits keep their contrast."""

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from ltss_data.masks import tiff
from ltss_data.masks.pictures import PictureFile, as_picture, require_channels
from ltss_data.masks.ranges import value_range
from ltss_data.support.errors import InputError

LEVELS = np.random.default_rng(0).integers(0, 256, (12, 20, 3), np.uint8)
DEEP = 300 + 4 * LEVELS.astype(np.uint16)
RANGE = (300, 300 + 4 * 255)


def saved(path, samples, no_data=None, **options):
    tags = [] if no_data is None else [(42113, "s", 0, no_data)]
    options.setdefault("photometric", "rgb" if samples.ndim == 3 else "minisblack")
    tifffile.imwrite(path, samples, extratags=tags, **options)
    return PictureFile(str(path))


@pytest.fixture(params=["with imagecodecs", "without"])
def codecs(request, monkeypatch):
    if request.param == "without":
        monkeypatch.setattr(tiff, "find_spec", lambda name: None)


@pytest.mark.parametrize("name", ["grey.png", "rgb.png", "rgba.png", "grey.tif", "rgb.tif", "grey.pgm", "rgb.ppm"])
def test_every_bit_of_16_is_read(tmp_path, name, codecs):
    is_grey = name.startswith("grey")
    stored = DEEP[..., 0] if is_grey else DEEP[..., ::-1]
    cv2.imwrite(str(tmp_path / name), cv2.cvtColor(stored, cv2.COLOR_BGR2BGRA) if "rgba" in name else stored)
    picture = PictureFile(str(tmp_path / name)).read((12, 20), RANGE)
    assert np.array_equal(picture, LEVELS[..., [0, 0, 0]] if is_grey else LEVELS)


@pytest.mark.parametrize("dtype", ["<i2", ">i2", "<i4", "<f4", ">f4", "<f8"])
def test_signed_and_float_planes(tmp_path, dtype):
    planes = np.moveaxis(LEVELS.astype(int) - 200, -1, 0).astype(dtype)
    file = saved(tmp_path / "a.tif", planes, photometric="minisblack", planarconfig="separate", compression="zlib")
    assert np.array_equal(file.read(scaling=(-200, 55)), LEVELS)


@pytest.mark.parametrize(("fill", "tag"), [(np.nan, None), (-3.4e38, None), (-9999, None), (7777, "7777")])
def test_no_data_is_black_and_outside_the_range(tmp_path, fill, tag):
    values = np.kron([[-30, -20], [-5, fill]], np.ones((4, 4))).astype(np.float32)
    file = saved(tmp_path / "a.tif", values, tag)
    assert value_range([file]) == (-30, -5)
    assert np.asarray(file.read())[::4, ::4, 0].tolist() == [[0, 102], [255, 0]]


def test_the_range_holds_small_objects_and_not_hot_pixels(tmp_path):
    values = np.full((300, 300), 1000, np.uint16)
    plain = saved(tmp_path / "plain.tif", values)
    values[:2, :2], values[9:11, 9:11], values[50, 50] = 200, 4200, 60_000
    assert value_range([plain] * 20 + [saved(tmp_path / "rare.tif", values)]) == (200, 4200 + 1000)


def test_sets_that_mix_depths(tmp_path):
    Image.fromarray(LEVELS // 2).save(tmp_path / "a.png")
    photo, blocks = PictureFile(str(tmp_path / "a.png")), np.kron([[1, 2]], np.ones((2, 2), np.uint16))
    dim, bright = (saved(tmp_path / f"{unit}.tif", (blocks * unit).astype(np.uint16)) for unit in (300, 30_000))
    assert value_range([photo]) is None and value_range([]) is None
    assert value_range([photo] * 500 + [dim]) == (300, 600)
    assert value_range([photo, bright]) == (0, 65535)
    assert value_range([bright, saved(tmp_path / "fractions.tif", blocks / 2)]) is None
    assert np.array_equal(photo.read(scaling=(300, 600)), LEVELS // 2)


def test_pictures_in_memory():
    for array in (DEEP, DEEP.astype(np.int16), DEEP.astype(float), LEVELS):
        assert np.array_equal(as_picture(array, RANGE), LEVELS)
    for dtype in (np.uint16, np.int32, np.float32):
        assert np.array_equal(as_picture(Image.fromarray(DEEP[..., 0].astype(dtype)), RANGE), LEVELS[..., [0, 0, 0]])
    assert np.asarray(as_picture(np.array([[-5, 300, 1498]], np.int16), "type"))[0, :, 0].tolist() == [0, 1, 6]
    with pytest.raises(InputError, match="20 bands"):
        require_channels(as_picture(np.moveaxis(DEEP, -1, 0), "own"), 3)


def test_a_deep_png_is_turned_by_its_exif_tag(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(DEEP[..., 0]).save(tmp_path / "a.png", exif=exif)
    file = PictureFile(str(tmp_path / "a.png"))
    assert np.array_equal(np.asarray(file.read(scaling=RANGE))[..., 0], np.rot90(LEVELS[..., 0], -1))
    assert file.exif_turn() == (6, (20, 12))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize(("planar", "cause"), [("separate", "5 bands"), (None, "several pages")])
def test_bands_that_are_no_picture_are_refused(tmp_path, dtype, planar, cause):
    file = saved(tmp_path / "a.tif", np.ones((5, 8, 8), dtype), photometric="minisblack", planarconfig=planar)
    with pytest.raises(InputError, match=cause):
        require_channels(file.read(), 3)
