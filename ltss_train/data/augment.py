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


def input_shape(shape: tuple[int, ...], settings: ImageSettings, short_side: int, long_side: int) -> tuple[int, int]:
    """What a network is shown of an image. `short_side` is the settings' size, times any scale."""
    if not settings.stretch:
        return resized_shape(shape, short_side, long_side)
    height, width = (max(1, round(side * short_side / settings.size)) for side in settings.crop)
    return height, width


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
        return self.padded(self.recolour_and_flip(self.cut(picture, labels, rng), rng))

    def repeating(self, picture: np.ndarray, labels: np.ndarray) -> list[Crop]:
        """All the crops of a sample that fits its crop whole, at one scale and without colour jitter."""
        whole = self.cut(picture, labels, np.random.default_rng(0))
        return [self.padded(crop) for crop in ([whole, self.flipped(whole)] if self.settings.flip else [whole])]

    def cut(self, picture: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> Crop:
        settings = self.settings
        smallest, largest = (round(10 * scale) for scale in settings.scales)
        short_side = int(rng.integers(smallest, largest + 1)) * settings.size // 10
        shape = input_shape(labels.shape, settings, short_side, settings.max_size)
        return resize_and_crop(picture, labels, shape, self.window(labels, shape, rng))

    def padded(self, crop: Crop) -> Crop:
        (height, width, channels), size = crop.image.shape, self.settings.crop
        padded = Crop(np.full((*size, channels), PAD_LEVEL, np.uint8), np.full(size, IGNORE, crop.labels.dtype))
        padded.image[:height, :width], padded.labels[:height, :width] = crop
        return padded

    def flipped(self, crop: Crop) -> Crop:
        return Crop(_mirrored(crop.image), self.flipped_ids.take(crop.labels[:, ::-1]))

    def recolour_and_flip(self, crop: Crop, rng: np.random.Generator) -> Crop:
        if self.settings.colour_jitter and crop.image.shape[2] == 3:
            crop = Crop(jitter_colours(crop.image, rng), crop.labels)
        return self.flipped(crop) if self.settings.flip and rng.random() < 0.5 else crop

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
