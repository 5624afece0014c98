"""A mask's values mean the same however they are stored, and what is ambiguous is asked."""

import contextlib
import json
import shutil
import struct
import zlib
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from helpers import SHARED, ltss, needs_shared, refusal, save, stripes, write
from ltss_data import ReadOptions, open_dataset
from ltss_data.masks import tiff
from ltss_data.masks.png import SIGNATURE, decode_png
from ltss_data.masks.read import MaskFile, read_mask
from ltss_data.masks.scan import scan_masks
from ltss_data.support.errors import InputError
from pngs import chunk, filtered, png_of, random_png

CLEAR, BLACK, RED = (0, 0, 0, 0), (0, 0, 0, 255), (200, 0, 0, 255)


def read(path="m", image_id="a", **options):
    """The class of each stripe, or None where it is ignored."""
    split = open_dataset(path, ReadOptions(**options)).split()
    return [split.classes.names[label] if label >= 0 else None for label in split.label_map(image_id)[0, ::12]]


def save_tiff(path, values, dtype=np.uint8, no_data=None, tags=(), **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    tags = [*tags] if no_data is None else [(42113, "s", 0, no_data)]
    tifffile.imwrite(path, np.asarray(values, dtype), extratags=tags, **options)


def save_few_greys(path, values, bits):
    rows = np.packbits(np.unpackbits(values.astype(np.uint8)[..., None], axis=2)[..., -bits:].reshape(40, -1), axis=1)
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_bytes(png_of(filtered(rows, 1, np.zeros(40, int)), values.shape[1], 40, 0, bits))


def save_16_bits(path, colours):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_bytes(imagecodecs.png_encode(np.ascontiguousarray(colours, np.uint16)))


@pytest.fixture
def without_imagecodecs(monkeypatch):
    monkeypatch.setattr(tiff, "find_spec", lambda name: None)


CITY = "city/gtFine/train/ulm/ulm_000000_000019_gtFine_{}.png"


def test_train_ids_with_19_as_void():
    save(CITY.format("labelTrainIds"), stripes(0, 7, 13, 19))
    expected = ["road", "traffic sign", "car", None]
    assert read("city", "ulm_000000_000019") == expected
    save("bare/a_labelTrainIds.png", stripes(0, 7, 13, 19))
    assert read("bare", "a_labelTrainIds", format="cityscapes") == expected
    save("unnamed/a.png", stripes(0, 7, 13, 19))
    assert "cityscapes:prepared" in refusal("gini", "unnamed", "--format", "cityscapes")


def test_no_guess_overrules_a_name():
    save(CITY.format("labelTrainIds"), stripes(7, 26))
    assert "--format cityscapes:raw" in refusal("gini", "city")
    assert read("city", "ulm_000000_000019", format="cityscapes:raw") == ["road", "car"]
    save("ade/annotations_detectron2/training/ADE_train_00000001.png", stripes(1, 150))
    assert "value 150" in refusal("gini", "ade")
    save("moved/annotations/training/ADE_train_00000001.png", stripes(0, 1, 255))
    assert "ade20k:prepared" in refusal("gini", "moved")


@pytest.mark.parametrize(
    ("dtype", "fill", "tag"),
    [
        ("u1", 0, "0"),
        ("u1", 15, "15"),
        ("i1", -128, "-128"),
        (">i2", -9999, "-9999"),
        ("u2", 255, "255"),
        ("u4", 2**32 - 1, "4294967295"),
        ("i8", -1, "-1"),
        ("i8", -(2**63), None),
        ("f4", -3.4e38, "-3.39999999999999996e+38"),
        ("f4", np.nan, "nan"),
        ("f8", -3.4e38, None),
        ("f8", np.nan, None),
        ("f8", -0.5, "-0.5"),
    ],
)
def test_no_data_is_void(dtype, fill, tag):
    save_tiff("m/a.tif", stripes(1, fill, 2), dtype, tag, compression="zlib")
    assert read() == ["1", None, "2"]
    assert read(classes=str(write("table.txt", "1 crop\n2 soil\n"))) == ["crop", None, "soil"]


def test_no_data_is_a_class_only_if_the_user_says_so():
    save_tiff("m/a.tif", stripes(0, 1), no_data="0")
    assert read(ignore=("none",)) == ["0", "1"]
    assert read(classes=str(write("named.txt", "background\nroof\n"))) == ["background", "roof"]
    assert read(classes=str(write("agreeing.txt", "No data\nroof\n"))) == [None, "roof"]
    assert ltss("gini", "m", "--classes", "agreeing.txt")["names"] == ["roof"]
    save_tiff("m/a.tif", stripes(0, 255), no_data="255")
    assert read() == ["0", None]


@pytest.mark.parametrize("value", [0.5, 2**40])
def test_other_numbers_are_refused(value):
    save_tiff("m/a.tif", stripes(1, value), float)
    assert "whole class ids" in refusal("gini", "m")


@pytest.mark.parametrize("compression", [None, "lzw"])
@pytest.mark.parametrize("photometric", ["miniswhite", "minisblack"])
@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "<u2", "<i2", "<u4", "<f4"])
def test_a_tiff_gives_its_stored_values(dtype, photometric, compression, without_imagecodecs):
    save_tiff("m/a.tif", stripes(0, 1, 1), dtype, photometric=photometric, compression=compression)
    if photometric == "miniswhite" and compression and dtype in ("i1", "<i2", "<u4"):  # Pillow has no such mode
        assert "imagecodecs" in refusal("gini", "m")
    else:
        assert read() == ["0", "1", "1"]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_tiff_is_turned_as_pillow_turns_its_picture(orientation):
    save_tiff("a.tif", np.arange(6).reshape(2, 3), tags=[(274, "H", 1, orientation)], compression="zlib")
    assert np.array_equal(read_mask("a.tif").pixels, Image.open("a.tif"))


def test_a_missing_codec_names_its_extra(without_imagecodecs):
    save_tiff("m/a.tif", stripes(0, 1), float, compression="lzw")
    assert "imagecodecs" in refusal("gini", "m")


@pytest.mark.parametrize("ink", [(0, 0, 0), (255, 255, 255), (200, 0, 0), (0,)])
def test_a_label_in_alpha(ink):
    save("m/a.png", stripes(*((*ink, alpha) for alpha in (0, 1, 2))))
    assert read() == ["0", "1", "2"]
    save("m/a.png", stripes((*ink, 0), (*ink, 255)))
    assert read(classes=str(write("table.txt", "background\ncrack\n"))) == ["background", "crack"]


def test_levels_of_alpha():
    save("m/a.png", stripes(CLEAR, (9, 9, 9, 100), (9, 9, 9, 200)))
    assert read() == ["0", "100", "200"]
    save("m/a.png", stripes(BLACK, RED, (200, 0, 0, 100)))
    assert "levels of alpha" in refusal("gini", "m")


@pytest.mark.parametrize("as_palette", [False, True])
def test_transparent_beside_opaque_black(as_palette):
    if as_palette:
        save("m/a.png", stripes(0, 1, 2), palette=[CLEAR[:3], BLACK[:3], RED[:3]], transparency=0)
        assert read() == ["0", "1", "2"]
    else:
        save("m/a.png", stripes(CLEAR, BLACK, RED))
        assert read(ignore=("transparent",)) == [None, "#000000", "#c80000"]
    write("m/classes.txt", "0 0 0 tyre\n200 0 0 door\n")
    assert "--ignore transparent" in refusal("gini", "m")
    assert read(ignore=("transparent",)) == [None, "tyre", "door"]
    assert read(ignore=("none",)) == ["transparent", "tyre", "door"]


def test_alpha_that_is_only_for_show():
    save("m/a.png", stripes(CLEAR, (200, 0, 0, 128)))
    save("m/b.png", stripes(BLACK, RED))
    save("m/soft.png", stripes(CLEAR, *((200, 0, 0, alpha) for alpha in range(5, 256, 10))))
    assert read() == read("m", "b") == ["#000000", "#c80000"]


@pytest.mark.parametrize(
    "shades",
    [(0, 128, 255), (0, 127, 255), (128, 255), (0, 85, 170, 255), (0, 64, 128, 192, 255), (0, 50, 100, 150, 200, 255)],
)
def test_white_is_the_last_of_even_shades(shades):
    save("m/a.png", stripes(*shades))
    assert read() == list(map(str, shades))
    assert read(ignore=("255",))[-1] is None


def test_white_among_other_values():
    for ids in ((0, 1, 2), (7, 26), (0, 2), (10, 20, 30, 80), (0, 105, 106, 156)):
        save("m/a.png", stripes(*ids, 255))
        assert read()[-1] is None
    save("m/a.png", stripes(0, 76, 150, 255))
    assert "a class or void" in refusal("gini", "m")
    save("m/a.png", stripes(0, 65535), np.uint16)
    assert "--ignore 65535" in refusal("gini", "m") and read(ignore=("none",)) == ["0", "65535"]
    save("m/a.png", stripes(0, 128, 255))
    write("m/classes.txt", "background\npet\n")
    assert "object or void" in refusal("gini", "m", "--ignore", 128)
    assert read(ignore=("128", "none")) == ["background", None, "pet"]


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP", "TIFF"])
def test_several_frames_are_refused(format):
    second = Image.fromarray(stripes(2, 0).astype(np.uint8))
    save("m/a.png", stripes(0, 1), format=format, save_all=True, append_images=[second], lossless=True)
    assert "one image per file" in refusal("gini", "m")


@pytest.mark.parametrize("bits", [2, 4])
def test_few_greys_keep_their_values(bits):
    save_few_greys("m/a.png", stripes(0, 1, 3), bits)
    save("m/b.png", stripes(0, 2, 255))
    assert read() == ["0", "1", "3"]


def test_few_greys_that_an_optimiser_made():
    save_few_greys("m/a.png", stripes(0, 1, 3), 2)
    assert read(classes=str(write("table.txt", "0 sea\n85 sand\n255 ship\n"))) == ["sea", "sand", "ship"]
    save("m/b.png", stripes(0, 85, 170))
    assert read() == ["0", "85", "255"]


def test_palettes_that_hold_only_the_values_in_use():
    save("m/a.gif", stripes(0, 1, 3))
    save("m/b.gif", stripes(0, 2, 255))
    assert (read(), read("m", "b")) == (["0", "1", "3"], ["0", "2", None])
    save("packed/a.png", stripes(0, 1), palette=[(0, 0, 0), (200, 0, 0)])
    save("packed/b.png", stripes(0, 1), palette=[(0, 0, 0), (0, 200, 0)])
    assert "--palette" in refusal("gini", "packed")


@pytest.mark.parametrize("factor", [1, 256, 257])
def test_16_bit_colour(factor):
    save_16_bits("m/a.png", stripes((128, 64, 0), (128, 128, 128)) * factor)
    save_16_bits("m/grey.png", stripes((0, 0, 0), (128, 128, 128)) * factor)
    assert (read(), read("m", "grey")) == (["#804000", "#808080"], ["#000000", "#808080"])
    write("m/classes.txt", "0 0 0 other\n128 64 0 road\n128 128 128 pavement\n")
    assert (read(), read("m", "grey")) == (["road", "pavement"], ["other", "pavement"])
    assert ltss("eval", "m", "--predictions", shutil.copytree("m", "p"), "--raw-ids")["miou"] == 100


def test_16_bit_channels_never_merge_two_values():
    save_16_bits("m/a.png", stripes((0, 0, 0), (257, 257, 257)))
    save_16_bits("m/b.png", stripes((1, 65535), (300, 65535)))
    assert (read(), read("m", "b")) == (["0", "257"], ["1", "300"])
    save_16_bits("m/a.png", stripes((1000, 0, 0), (1001, 0, 0)))
    assert "more than 8 bits" in refusal("gini", "m")


@pytest.mark.parametrize("layout", [(2, 16, 3), (6, 16, 4), (4, 8, 2), (4, 16, 2)])
def test_wide_pixels_equal_libpngs(layout):
    rng = np.random.default_rng(0)
    for style in ["boxes", "noise", "sparse residuals"] * 20:
        data = random_png(rng, layout, rng.integers(1, 60), rng.integers(1, 9), style)
        assert np.array_equal(decode_png(data).samples, imagecodecs.png_decode(data))


@pytest.mark.parametrize("size", [(1, 1), (3, 5), (17, 9)])
def test_interlacing_equals_opencvs(size):
    values = np.random.default_rng(0).integers(65536, size=size).astype(">u2")
    starts, steps = ("00", "04", "40", "02", "20", "01", "10"), ("88", "88", "84", "44", "42", "22", "21")
    passes = [values[int(y) :: int(down), int(x) :: int(across)] for (y, x), (down, across) in zip(starts, steps)]
    raw = b"".join(b"\0" + row.tobytes() for part in passes if part.size for row in part)
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", *size[::-1], 16, 0, 0, 0, 1))
    data = SIGNATURE + header + chunk(b"IDAT", zlib.compress(raw)) + chunk(b"IEND", b"")
    assert np.array_equal(cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED), values)
    assert np.array_equal(decode_png(data).samples[..., 0], values)


def test_predictions_go_through_the_same_decoders():
    save("m/a.png", stripes(0, 1, 2, 255))
    save_tiff("floats/a.tif", stripes(0, 1, 2, np.nan), float)
    save_tiff("white/a.tif", stripes(0, 1, 2, 0), no_data="0", photometric="miniswhite")
    save("alpha/a.png", stripes((0, 0), (0, 1), (0, 2), (0, 0)))
    save("packed/a.gif", stripes(0, 1, 2, 255))
    save_few_greys("few/a.png", stripes(0, 1, 2, 0), 2)
    for folder in ("floats", "white", "alpha", "packed", "few"):
        assert ltss("eval", "m", "--predictions", folder)["miou"] == 100
    save_tiff("holes/a.tif", stripes(0, 1, np.nan, 0), float)
    assert "no-data" in refusal("eval", "m", "--predictions", "holes")


def test_any_flipped_bit_in_the_cache_means_a_rescan(monkeypatch):
    monkeypatch.setattr("ltss_data.masks.scan.CLOCK_TICK", 0)
    masks, cache = {"a": MaskFile(str(save("a.png", stripes(3, 5))))}, Path("cache")
    scan_masks(masks, cache)
    sound = cache.read_bytes()
    assert scan_masks(masks, cache).decoded == 0
    for at in range(len(sound)):
        for damaged in (sound[:at], sound[:at] + bytes([sound[at] ^ 1 << at % 8]) + sound[at + 1 :]):
            cache.write_bytes(damaged)
            assert scan_masks(masks, cache).decoded == 1


def test_a_damaged_tiff_is_an_input_error():
    save_tiff("sound.tif", stripes(0, 1), compression="zlib")
    sound, rng = Path("sound.tif").read_bytes(), np.random.default_rng(0)
    for at in rng.integers(4, len(sound), size=300):
        Path("a.tif").write_bytes(sound[:at] + bytes([rng.integers(256)]) + sound[at + 1 :])
        with contextlib.suppress(InputError):
            read_mask("a.tif").histogram()


@needs_shared
@pytest.mark.parametrize(("name", "inside", "ignore"), [("facade", "", ()), ("geotiff", "Labels", ("-1",))])
def test_real_exports(name, inside, ignore):
    expected = json.loads((SHARED / "exports/expected.json").read_text())[name]
    counts = open_dataset(SHARED / "exports" / name / inside, ReadOptions(ignore=ignore)).split().counts
    for class_name in expected.keys() - set(ignore):
        pixels = counts.pixels[counts.classes == counts.names.index(class_name)]
        assert [len(pixels), pixels.sum()] == expected[class_name]
