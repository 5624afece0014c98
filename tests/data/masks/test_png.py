import io
import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from helpers import save
from ltss_data.masks.mask import UnreadableError, grey_mask
from ltss_data.masks.png import encode_labels
from ltss_data.masks.read import decode_mask, read_mask
from ltss_data.masks.readings import Readings
from pngs import png_of, random_png

LAYOUTS = [(0, 8, 1), (0, 16, 1), (2, 8, 3), (6, 8, 4), (3, 1, 1), (3, 2, 1), (3, 4, 1), (3, 8, 1)]


@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=150)
@given(
    st.integers(0, 2**32),
    st.integers(1, 200),
    st.integers(1, 12),
    st.sampled_from(["boxes", "noise", "sparse residuals"]),
)
def test_kernel_equals_pillow(layout, seed, width, height, style):
    data = random_png(np.random.default_rng(seed), layout, width, height, style)
    mask, expected = decode_mask(data), np.array(Image.open(io.BytesIO(data)))
    np.testing.assert_array_equal(mask.pixels, expected)
    values = expected.astype(np.int64) @ 256 ** np.arange(expected.shape[2]) if expected.ndim == 3 else expected
    codes, pixels = mask.histogram()
    found = Readings.of(codes).numbers if expected.ndim == 2 else codes & 0xFFFFFFFF
    assert dict(zip(found.tolist(), pixels.tolist())) == dict(zip(*np.unique(values, return_counts=True)))


def fuzz(rounds):
    rng, refused = np.random.default_rng(0), 0
    for index in range(rounds):
        layout = LAYOUTS[index % len(LAYOUTS)]
        width, height = rng.integers(1, 80), rng.integers(1, 9)
        data = random_png(rng, layout, width, height, "boxes")
        damaged = bytearray(data[: rng.integers(8, len(data))] if index % 3 == 0 else data)
        for place in rng.integers(8, len(damaged) + 1, size=index % 3):
            damaged[place - 1] ^= rng.integers(1, 256)
        try:
            np.testing.assert_array_equal(decode_mask(bytes(damaged)).pixels, decode_mask(data).pixels)
        except UnreadableError:
            refused += 1
        # Sound checksums around a stream of the wrong length or with unknown filters.
        stride = (width * layout[1] * layout[2] + 7) // 8
        raw = rng.integers(6, size=max(0, height * (stride + 1) + rng.integers(-1, 2)), dtype=np.uint8).tobytes()
        sound = len(raw) == height * (stride + 1) and max(raw[:: stride + 1]) < 5
        try:
            assert decode_mask(png_of(raw, width, height, *layout[:2])).histogram()[1].sum() == width * height and sound
        except UnreadableError:
            assert not sound
    assert refused > 0.9 * rounds


def test_damage_gives_an_error_and_never_a_wrong_count():
    fuzz(4000)


def test_no_access_is_out_of_bounds(tmp_path):
    """In the interpreter, with vector operations that check their range."""
    script = """
import numpy as np, test_png
from ltss_data.masks import runs, unfilter

def block(array, at, size=64):
    assert 0 <= at <= len(array) - size
    return array[at : at + size]

def add_blocks(target, i, first, j, second, k):
    block(target, i)[:] = block(first, j) + block(second, k)

def store_word(target, i, word):
    block(target, i, 8)[:] = list((int(word) % 2**64).to_bytes(8, "little"))

for module in (runs, unfilter):
    module.differences = lambda a, i, b, j: sum(1 << k for k in np.flatnonzero(block(a, i) != block(b, j)).tolist())
    module.lowest_bit = lambda bits: (int(bits) & -int(bits)).bit_length() - 1 if bits else 64
unfilter.add_blocks, unfilter.store_word = add_blocks, store_word
test_png.fuzz(300)
"""
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    result = subprocess.run(
        [sys.executable, "-W", "ignore", "-c", script], env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr


def test_a_huge_image_is_refused_from_its_header():
    with pytest.raises(UnreadableError, match="over the limit"):
        decode_mask(png_of(b"", 30_000, 30_000))


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("a.tif", np.uint8),
        ("a.tif", np.uint16),
        ("a.tif", ">u2"),
        ("a.tif", np.int32),
        ("a.tif", np.float32),
        ("a.bmp", np.uint8),
    ],
)
def test_other_files_keep_their_values(name, dtype):
    values = [0, 7, 255] if dtype == np.uint8 else [0, 846, 65535]
    codes, pixels = read_mask(str(save(name, [values, values], dtype))).histogram()
    assert sorted(Readings.of(codes).numbers) == values and list(pixels) == [2, 2, 2]


def test_many_values_are_counted_and_too_many_refused():
    assert len(grey_mask(np.arange(65536, dtype=np.uint16).reshape(256, 256)).histogram()[0]) == 65536
    with pytest.raises(UnreadableError, match="photo"):
        grey_mask(np.arange(70_000).reshape(100, 700)).histogram()


@pytest.mark.parametrize(("dtype", "palette"), [(np.uint8, b""), (np.uint8, bytes(range(256)) * 3), (np.uint16, b"")])
@pytest.mark.parametrize("shape", [(1, 1), (7, 13)])
def test_pillow_reads_the_labels_that_are_encoded(dtype, palette, shape):
    values = np.random.default_rng(0).integers(np.iinfo(dtype).max + 1, size=shape[::-1], dtype=dtype).T
    image = Image.open(io.BytesIO(encode_labels(values, palette)))
    assert np.array_equal(image, values) and bytes(image.getpalette() or b"") == palette
