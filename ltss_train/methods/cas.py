"""Class-aware sampling (Shen et al., 2016): a present class uniformly, then one of its images."""

from dataclasses import dataclass

import numpy as np

from ltss_data.stats.counts import ClassCounts
from ltss_train.methods.base import Method, Stages


@dataclass(frozen=True)
class ClassAwareSampler:
    counts: ClassCounts

    def epoch(self, rng: np.random.Generator) -> np.ndarray:
        return rng.choice(len(self.counts), len(self.counts), p=self.shares())

    def shares(self) -> np.ndarray:
        images = self.counts.weights("image")
        chances = np.bincount(self.counts.rows, 1 / images[self.counts.classes], len(self.counts))
        return chances / np.count_nonzero(images)


class ClassAwareSampling(Method, frozen=True):
    changes = ("sampler",)

    def apply(self, stages: Stages) -> None:
        stages.sampler = ClassAwareSampler(stages.split.counts)
