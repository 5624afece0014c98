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
from ltss_train.losses.masks import choose_points, draws_for, sample_truth
from ltss_train.ops.deformable import deformable_attention, plain_deformable_attention
from ltss_train.settings import ImageSettings


@pytest.mark.parametrize("depth", [16, 32])
@given(st.integers(0, 1000), st.lists(st.tuples(st.integers(1, 9), st.integers(1, 9)), min_size=1, max_size=3))
def test_fused_deformable_attention_equals_the_plain_one(depth, seed, shapes):
    torch.manual_seed(seed)
    values = torch.randn(2, sum(height * width for height, width in shapes), 3, depth)
    inputs = [
        own.requires_grad_()
        for own in (values, 1.6 * torch.rand(2, 5, 3, len(shapes), 4, 2) - 0.3, torch.rand(2, 5, 3, len(shapes), 4))
    ]
    upstream, results = torch.randn(2, 5, 3 * depth), []
    for attention in (deformable_attention, plain_deformable_attention):
        output = attention(inputs[0], tuple(shapes), *inputs[1:])
        results.append((output, *torch.autograd.grad(output, inputs, upstream)))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


def test_wild_locations_read_nothing():
    locations = (
        torch.tensor([torch.nan, torch.inf, -torch.inf, 1e30]).view(1, 1, 1, 1, 4, 1).expand(-1, -1, -1, -1, -1, 2)
    )
    assert not deformable_attention(torch.ones(1, 4, 1, 16), ((2, 2),), locations, torch.ones(1, 1, 1, 1, 4)).any()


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
    crop, window = resize_and_crop(picture, labels, shape, (rows, columns)), np.ix_(rows, columns)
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
    picture = Image.fromarray(np.dstack([labels * 255] * 3).astype(np.uint8))
    crops = [augment(picture, labels, np.random.default_rng(seed)) for seed in range(8)]
    assert {int(crop.image[0, 0, 0]) for crop in crops} == {0, 255}
    for crop in crops:
        np.testing.assert_array_equal(crop.labels[:40, :40], labels)
        assert (crop.labels[40:] == -1).all() and (crop.image[:, 40:] == 128).all()


@given(st.integers(0, 1000), st.booleans())
def test_fused_point_sampling_equals_the_plain_one(seed, leave_out):
    torch.manual_seed(seed)
    masks, labels = torch.randn(3, 7, 9), torch.randint(-1, 3, (2, 28, 36), dtype=torch.int16)
    draws, images = torch.rand(3, draws_for(40), 2), torch.tensor([0, 1, 1])
    fused, plain = (
        choose_points(masks, draws, 40, labels if leave_out else None, images, own) for own in (True, False)
    )
    torch.testing.assert_close(fused.sort(1).values, plain.sort(1).values)
    torch.testing.assert_close(*(sample_truth(labels, images, torch.arange(3), plain, own) for own in (True, False)))
    assert choose_points(masks * torch.nan, draws, 40, None, images).isfinite().all()
