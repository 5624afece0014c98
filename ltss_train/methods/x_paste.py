"""X-Paste (Zhao et al., 2023): cut-outs from a pool, of classes drawn uniformly, at the sizes of real objects."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Self

import numpy as np
from msgspec.structs import replace
from PIL import Image

from ltss_data.datasets.dataset import Split
from ltss_data.stats.counts import ClassCounts
from ltss_data.support.errors import InputError
from ltss_train.data.augment import Crop
from ltss_train.data.cutouts import Pool, folder_pool, mask_pool
from ltss_train.methods.base import Method, Stages
from ltss_train.settings import Count

MIN_SIDE = 5


class PoolPaste:
    def __init__(self, split: Split, pool: Pool, limit: int, flip: bool = True) -> None:
        self.pool = pool
        self.limit = limit
        self.flip = flip
        self.flipped_ids = split.classes.flipped_ids()
        self.labels = sorted(pool.members)
        counts = split.counts
        sides = np.sqrt(counts.entry_weights("pixel"))
        images = np.maximum(counts.weights("image"), 1)
        # The mean and the deviation of √(pixel share), by class.
        self.means = np.bincount(counts.classes, sides, len(images)) / images
        squares = np.bincount(counts.classes, sides**2, len(images)) / images
        self.deviations = np.sqrt(np.maximum(squares - self.means**2, 0))

    def __call__(self, crop: Crop, load: Callable[[int], Crop], rng: np.random.Generator) -> None:
        height, width = crop.labels.shape
        for label in rng.choice(self.labels, rng.integers(self.limit)).tolist():
            cutout = self.pool.cutout(label, int(rng.integers(len(self.pool.members[label]))))
            fill = np.count_nonzero(np.asarray(cutout.getchannel("A"))) / (cutout.width * cutout.height)
            side = np.clip(rng.normal(self.means[label], self.deviations[label]) / math.sqrt(fill), 10 / height, 0.5)
            aspect = cutout.width / cutout.height * rng.uniform(0.8, 1.2)
            columns, rows = (round(side * math.sqrt(height * width * ratio)) for ratio in (aspect, 1 / aspect))
            if min(rows, columns) < MIN_SIDE or rows >= height or columns >= width:
                continue
            patch = np.asarray(cutout.resize((columns, rows), Image.Resampling.BILINEAR))
            if rng.random() < 0.5 and self.flip:
                patch = patch[:, ::-1]
                label = self.flipped_ids[label]
            top = rng.integers(height) - rows // 2
            left = rng.integers(width) - columns // 2
            patch = patch[max(0, -top) : height - top, max(0, -left) : width - left]
            place = np.s_[max(0, top) : top + rows, max(0, left) : left + columns]
            opaque = patch[..., 3] >= 128
            crop.image[place][opaque] = patch[..., :3][opaque]
            crop.labels[place][opaque] = label

    def chances(self) -> np.ndarray:
        chance = 1 - np.mean((1 - 1 / len(self.labels)) ** np.arange(self.limit))
        return np.bincount(self.labels, minlength=len(self.means)) * chance


class XPaste(Method, frozen=True):
    pool: str | None = None  # a folder with a folder of RGBA files per class; by default cut from the training masks
    limit: Count = 20  # fewer objects than this are pasted
    per_class: Count = 100  # the most cut-outs that a class takes from the training masks

    def resolved(self, counts: ClassCounts) -> Self:
        return replace(self, pool=str(Path(self.pool).expanduser().resolve())) if self.pool else self

    def apply(self, stages: Stages) -> None:
        split = stages.split
        if stages.settings.input_channels != 3:
            raise InputError("x-paste takes RGB or grey pictures. Use copy-paste, or choose three --bands.")
        if self.pool:
            pool = folder_pool(Path(self.pool), split)
        else:
            pool = mask_pool(split, self.per_class, stages.settings.seed)
        stages.pastes.append(PoolPaste(split, pool, self.limit, stages.settings.flip))
