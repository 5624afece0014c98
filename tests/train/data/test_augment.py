from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from ltss_train.data.augment import Augmentation, resize_and_crop, resized_shape
from ltss_train.data.colour import recolour
from ltss_train.settings import ImageSettings
from networks import SMALL


def test_crops_are_drawn_again():
    labels = np.zeros((32, 96), np.int16)
    labels[:, 48:] = 1

    def accepted(labels, low, high, **settings):
        augment = Augmentation(replace(SMALL, crop=(32, 32), **settings), None)
        lefts = [augment.window(labels, labels.shape, np.random.default_rng(seed))[1].start for seed in range(200)]
        return np.mean([low < left < high for left in lefts])

    assert accepted(labels, 24, 40) < 0.35 and accepted(labels, 24, 40, category_limit=0.75) > 0.85
    assert accepted(labels - 1, 16, 99) < 0.85 and accepted(labels - 1, 16, 99, redraw_empty=True) == 1


@given(st.integers(0, 1000))
def test_resizing_only_the_crop_equals_resizing_it_all(seed):
    rng = np.random.default_rng(seed)
    size, shape = (tuple(rng.integers(20, 150, 2).tolist()) for _ in range(2))
    picture, labels = (
        Image.fromarray(rng.integers(256, size=(*size, 3), dtype=np.uint8)),
        rng.integers(847, size=size, dtype=np.int16),
    )
    rows, columns = (
        range(start, rng.integers(start + 1, side + 1)) for side in shape for start in [rng.integers(side)]
    )
    crop, window = resize_and_crop(np.asarray(picture), labels, shape, (rows, columns)), np.ix_(rows, columns)
    assert np.abs(crop.image - np.array(picture.resize(shape[::-1], Image.BILINEAR), int)[window]).max() <= 1
    np.testing.assert_array_equal(
        crop.labels, F.interpolate(torch.from_numpy(labels).float()[None, None], shape)[0, 0].numpy()[window]
    )


def test_resized_shapes():
    assert [resized_shape(shape, 512, 2048) for shape in ((480, 640), (100, 1000))] == [(512, 683), (205, 2048)]


@pytest.mark.parametrize(("saturation", "hue"), [(0.6, 0), (1.4, 0), (1, -18), (1.2, 11)])
def test_colour_changes_equal_opencvs(saturation, hue):
    image, identity = (
        np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8),
        np.arange(256, dtype=np.uint8),
    )
    hsv = cv2.cvtColor(image, cv2.COLOR_RGB2HSV).astype(int)
    hsv = np.dstack([(hsv[..., 0] + hue) % 180, (hsv[..., 1] * saturation).clip(0, 255), hsv[..., 2]]).astype(np.uint8)
    errors = np.abs(
        recolour(image, identity, saturation, hue, identity) - cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB).astype(int)
    )
    assert np.quantile(errors, 0.98) <= 1 and errors.max() <= 9  # a hue that rounds the other way moves a channel by 8


def test_flips_swap_left_and_right_and_padding_is_ignored():
    augment = Augmentation(
        ImageSettings(size=40, scales=(1, 1), crop=(64, 64), colour_jitter=False), np.array([1, 0, -1], np.int16)
    )
    labels = np.repeat(np.array([[0, 1]], np.int16), 20, axis=1).repeat(40, axis=0)
    picture = np.dstack([labels * 255] * 3).astype(np.uint8)
    crops = [augment(picture, labels, np.random.default_rng(seed)) for seed in range(8)]
    assert {int(crop.image[0, 0, 0]) for crop in crops} == {0, 255}
    for crop in crops:
        np.testing.assert_array_equal(crop.labels[:40, :40], labels)
        assert (crop.labels[40:] == -1).all() and (crop.image[:, 40:] == 128).all()


def test_a_stretched_image_fills_its_crop():
    picture, labels = np.zeros((20, 90, 3), np.uint8), np.zeros((20, 90), np.int16)
    picture[:, 45:], labels[:, 45:] = 255, 1
    settings = ImageSettings(stretch=True, crop=(64, 32), scales=(1, 1), colour_jitter=False, flip=False)
    crop = Augmentation(settings, None)(picture, labels, np.random.default_rng(0))
    assert (crop.labels == np.arange(32) // 16).all() and ((crop.image[..., 0] > 127) == crop.labels).all()
