import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import ndimage

from ltss_data.masks.figures import filled
from ltss_data.masks.regions import SPECK, Patch, from_runs, outlines_of, regions_of, runs_of

SHAPES = array_shapes(min_dims=2, max_dims=2, max_side=14)


@given(arrays(np.int16, SHAPES, elements=st.integers(0, 2)))
def test_regions_are_scipys_with_the_specks_of_a_class_together(small):
    labels, expected = small.repeat(4, 0).repeat(4, 1), set()
    for label in np.unique(labels):
        numbers, count = ndimage.label(labels == label, np.ones((3, 3)))
        parts = [numbers == number for number in range(1, count + 1)]
        specks = [part for part in parts if part.sum() < SPECK]
        parts = [part for part in parts if part.sum() >= SPECK] + ([np.any(specks, 0)] if specks else [])
        expected |= {(label, part.tobytes()) for part in parts}
    found = set()
    for label, patch in regions_of(labels):
        patch.paint(whole := np.zeros(labels.shape, bool), True)
        found.add((label, whole.tobytes()))
    assert found == expected


@given(arrays(bool, SHAPES))
def test_runs_give_the_pixels_back(inside):
    assert (from_runs(runs_of(inside), inside.shape) == inside).all()


def test_outlines_keep_holes_and_thin_parts_under_opencv_and_pillow():
    rng = np.random.default_rng(0)
    for _ in range(200):
        inside = rng.random(rng.integers(1, 24, 2)) < rng.uniform(0.3, 0.97)
        inside = inside.repeat(rng.integers(1, 4), 0).repeat(rng.integers(1, 4), 1)
        theirs, ours = np.zeros((2, *inside.shape), np.uint8)
        for outline in outlines_of(Patch(0, 0, inside)):
            cv2.fillPoly(theirs, [outline.astype(np.int32)], 1)
            filled("polygon", outline, inside.shape).paint(ours, 1)
        assert (theirs == inside).all() and (ours == inside).all()


def test_a_rectangle_has_four_corners():
    (outline,) = outlines_of(Patch(2, 5, np.ones((3, 4), bool)))
    assert sorted(outline.tolist()) == [[5, 2], [5, 4], [8, 2], [8, 4]]


def test_a_patch_may_reach_over_every_edge():
    canvas = np.zeros((2, 2), int)
    Patch(-1, -1, np.eye(4, dtype=bool)).paint(canvas, 7)
    Patch(5, -9, np.ones((2, 2), bool)).paint(canvas, 1)
    assert canvas.tolist() == [[7, 0], [0, 7]]
