"""Pasting rare and common classes with their surroundings.

A cut-out's edge would give its class away. A rectangle around it keeps the real edge and the real neighbours.
"""

from collections.abc import Callable

import numpy as np

from ltss_data.datasets.dataset import Split
from ltss_data.stats.measures import frequency_groups
from ltss_train.data.augment import Augmentation, Crop, input_shape, resize_and_crop
from ltss_train.settings import ImageSettings

MARGIN = 0.08  # around the class's box, as a share of the short side; each side gets 0.5 to 1.5 times it
ZOOM = 1.25


class PatchPaste:
    def __init__(self, split: Split, settings: ImageSettings, mean_count: float) -> None:
        self.split, self.mean_count, counts = split, mean_count, split.counts
        self.augmentation = Augmentation(settings, split.classes.flipped_ids())
        by_images, by_pixels = (frequency_groups(counts.weights(level))["frequent"] for level in ("image", "pixel"))
        in_tail = ~np.isin(np.arange(len(counts.names)), np.intersect1d(by_images, by_pixels))
        # The root spares a class of one image from being shown as often as a class of twenty.
        odds = in_tail * np.sqrt(counts.weights("image"))
        self.shares = odds / max(1.0, float(odds.sum()))
        self.holders = {label: counts.rows[counts.classes == label] for label in np.flatnonzero(odds).tolist()}

    def __call__(self, crop: Crop, load: Callable[[int], Crop], rng: np.random.Generator) -> None:
        for _ in range(rng.poisson(self.mean_count) if self.holders else 0):
            patch, level = self.patch(int(rng.choice(len(self.shares), p=self.shares)), rng)
            (height, width), (rows, columns) = crop.labels.shape, patch.labels.shape
            top, left = int(level * (height - rows)), rng.integers(width - columns + 1)
            place = np.s_[top : top + rows, left : left + columns]
            crop.image[place], crop.labels[place] = patch

    def patch(self, label: int, rng: np.random.Generator) -> tuple[Crop, float]:
        """At most a crop's size, and how far down its image it lay, from 0 to 1: things keep to their height."""
        settings = self.augmentation.settings
        picture, labels = self.split.sample(self.split.ids[rng.choice(self.holders[label])])
        zoom = ZOOM ** rng.uniform(-1, 1)
        short_side = round(settings.size * rng.uniform(*settings.scales) * zoom)
        shape = input_shape(labels.shape, settings, short_side, round(settings.max_size * zoom))
        inside = labels == label
        anchor = np.unravel_index(rng.choice(np.flatnonzero(inside)), inside.shape)

        def span(axis: int) -> range:
            scale, limit = shape[axis] / labels.shape[axis], settings.crop[axis]
            lines = np.flatnonzero(inside.any(1 - axis))
            before, after = MARGIN * settings.size * rng.uniform(0.5, 1.5, 2)
            low, high = max(0, int(lines[0] * scale - before)), min(shape[axis], int((lines[-1] + 1) * scale + after))
            start = max(low, min(int(anchor[axis] * scale) - limit // 2, high - limit))  # if too long, around a pixel
            return range(start, min(high, start + limit))

        rows, columns = span(0), span(1)
        patch = self.augmentation.recolour_and_flip(resize_and_crop(picture, labels, shape, (rows, columns)), rng)
        return patch, rows.start / max(1, shape[0] - len(rows))

    def chances(self) -> np.ndarray:
        return -np.expm1(-self.mean_count * self.shares)
