"""Mask2Former's augmentation: resize, crop, colour, flip and pad."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ltss_data.labels.classes import IGNORE
from ltss_data.masks.pictures import resized
from ltss_train.data.colour import jitter_colours
from ltss_train.settings import ImageSettings

PAD_LEVEL = 128
CROP_TRIES = 10


class Crop(NamedTuple):
    image: np.ndarray  # (H, W, channels) uint8
    labels: np.ndarray  # (H, W) train ids, or IGNORE


def resized_shape(shape: tuple[int, ...], short_side: int, long_side_cap: int) -> tuple[int, int]:
    scale = min(short_side / min(shape), long_side_cap / max(shape))
    return max(1, int(shape[0] * scale + 0.5)), max(1, int(shape[1] * scale + 0.5))


def resize_and_crop(
    picture: np.ndarray, labels: np.ndarray, shape: tuple[int, int], window: tuple[range, range]
) -> Crop:
    """The rows and columns `window` of the sample resized to `shape`. Only that part is computed."""
    rows, columns = window
    down, across = labels.shape[0] / shape[0], labels.shape[1] / shape[1]
    right, bottom = min(columns.stop * across, picture.shape[1]), min(rows.stop * down, picture.shape[0])
    box = columns.start * across, rows.start * down, right, bottom
    return Crop(resized(picture, (len(rows), len(columns)), box), _labels_in(labels, shape, window))


def _labels_in(labels: np.ndarray, shape: tuple[int, int], window: tuple[range, range]) -> np.ndarray:
    for axis, kept in enumerate(window):  # PyTorch's "nearest", whose scale is a float32
        scale = np.float32(labels.shape[axis] / shape[axis])
        sources = (np.arange(kept.start, kept.stop, dtype=np.float32) * scale).astype(np.intp)
        labels = labels.take(sources, axis, mode="clip")
    return labels


def _mirrored(image: np.ndarray) -> np.ndarray:
    """A pixel is moved as one item, which is faster than byte by byte."""
    pixels = np.ascontiguousarray(image).view(f"V{image.shape[2]}")
    return pixels[:, ::-1].copy().view(np.uint8)


@dataclass(frozen=True)
class Augmentation:
    settings: ImageSettings
    flipped_ids: np.ndarray  # (C + 1,)

    def __call__(self, picture: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> Crop:
        settings = self.settings
        smallest, largest = (round(10 * scale) for scale in settings.scales)
        short_side = int(rng.integers(smallest, largest + 1)) * settings.size // 10
        shape = resized_shape(labels.shape, short_side, settings.max_size)
        rows, columns = self.window(labels, shape, rng)
        image, labels = self.recolour_and_flip(resize_and_crop(picture, labels, shape, (rows, columns)), rng)
        crop = Crop(
            np.full((*settings.crop, image.shape[2]), PAD_LEVEL, np.uint8), np.full(settings.crop, IGNORE, labels.dtype)
        )
        crop.image[: len(rows), : len(columns)] = image
        crop.labels[: len(rows), : len(columns)] = labels
        return crop

    def recolour_and_flip(self, crop: Crop, rng: np.random.Generator) -> Crop:
        image, labels = crop
        if self.settings.colour_jitter and image.shape[2] == 3:
            image = jitter_colours(image, rng)
        if self.settings.flip and rng.random() < 0.5:
            image = _mirrored(image)
            labels = self.flipped_ids.take(labels[:, ::-1])
        return Crop(image, labels)

    def window(self, labels: np.ndarray, shape: tuple[int, int], rng: np.random.Generator) -> tuple[range, range]:
        """The first that the settings accept, or else the last one tried."""
        sides, limit = list(zip(shape, self.settings.crop)), self.settings.category_limit
        for _ in range(CROP_TRIES):
            starts = [int(rng.integers(max(0, side - crop) + 1)) for side, crop in sides]
            rows, columns = (range(at, at + min(pair)) for at, pair in zip(starts, sides))
            if limit == 1 and not self.settings.redraw_empty:
                break
            pixels = np.bincount(_labels_in(labels, shape, (rows, columns)).ravel() - IGNORE)[1:]
            if pixels.any() and (limit == 1 or pixels.max() < limit * pixels.sum()):
                break
        return rows, columns
