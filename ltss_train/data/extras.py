"""Samples besides the labelled images. They join the stream, and change none of the counts that methods go by."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ltss_data.datasets.dataset import Split
from ltss_train.data.samplers import Sampler


class Extra(NamedTuple):
    split: Split
    chances: np.ndarray  # (N,) that add up to 1
    share: float  # of the stream, in which all that came before it shrinks alike


@dataclass(frozen=True, kw_only=True)
class JoinedSplit(Split):
    """The rows of `first`, and then those of `second`. Its counts are the first's."""

    first: Split
    second: Split

    @classmethod
    def of(cls, first: Split, second: Split) -> "JoinedSplit":
        return cls(first.origin, first.classes, first.counts, first=first, second=second)

    @cached_property
    def ids(self) -> list[str]:
        return [f"1{image_id}" for image_id in self.first.ids] + [f"2{image_id}" for image_id in self.second.ids]

    def sample(self, image_id: str) -> tuple[np.ndarray, np.ndarray]:
        return (self.first if image_id[0] == "1" else self.second).sample(image_id[1:])


@dataclass(frozen=True)
class JoinedSampler:
    first: Sampler
    extra: Extra

    def epoch(self, rng: np.random.Generator) -> np.ndarray:
        own, (_, chances, share) = self.first.epoch(rng), self.extra
        count = int(len(own) * share / (1 - share) + rng.random())
        drawn = len(self.first.shares()) + rng.choice(len(chances), count, p=chances)
        return rng.permutation(np.concatenate([own, drawn]))

    def shares(self) -> np.ndarray:
        return np.concatenate([(1 - self.extra.share) * self.first.shares(), self.extra.share * self.extra.chances])
