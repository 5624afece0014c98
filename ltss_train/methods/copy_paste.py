"""Copy-paste (Ghiasi et al., 2021): classes of another augmented image are copied to the same positions."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ltss_data.labels.classes import IGNORE
from ltss_data.stats.counts import ClassCounts
from ltss_train.data.augment import Crop
from ltss_train.losses.targets import values_in
from ltss_train.methods.base import Method, Stages, no_effect
from ltss_train.settings import Count


@dataclass(frozen=True)
class ClassPaste:
    counts: ClassCounts
    limit: int

    def __call__(self, crop: Crop, load: Callable[[int], Crop], rng: np.random.Generator) -> None:
        """Of the source's n classes it copies 0 to n − 1, so never all."""
        source = load(int(rng.integers(len(self.counts))))
        classes = np.setdiff1d(values_in(source.labels), [IGNORE])
        count = rng.integers(max(1, min(len(classes), self.limit)))
        copied = np.isin(source.labels, rng.choice(classes, count, replace=False))
        crop.image[copied] = source.image[copied]
        crop.labels[copied] = source.labels[copied]

    def chances(self) -> np.ndarray:
        n = np.diff(self.counts.offsets)[self.counts.rows]
        if_source = (np.minimum(n, self.limit) - 1) / (2 * n)  # that an entry is copied, once its image is drawn
        return np.bincount(self.counts.classes, if_source, len(self.counts.names)) / len(self.counts)


class CopyPaste(Method, frozen=True):
    limit: Count = 100  # fewer classes than this are copied

    def apply(self, stages: Stages) -> None:
        paste = ClassPaste(stages.split.counts, self.limit)
        stages.pastes.append(paste)
        if not paste.chances().any():
            no_effect("copy-paste", "it copies fewer classes than an image has, and none has two")
