"""Training is one seeded, endless stream of images. A sampler says what one epoch of it holds."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np


class Sampler(Protocol):
    def epoch(self, rng: np.random.Generator) -> np.ndarray:
        """Rows of the counts, in the order in which they are trained on."""

    def shares(self) -> np.ndarray:
        """(N,) the part of the stream that each image is expected to take."""


@dataclass(frozen=True)
class RepeatSampler:
    """An image appears ⌊r⌋ times in an epoch, and once more with probability r − ⌊r⌋. All ones is a plain shuffle."""

    factors: np.ndarray  # (N,)

    def epoch(self, rng: np.random.Generator) -> np.ndarray:
        repeats = (self.factors + rng.random(len(self.factors))).astype(int)
        return rng.permutation(np.repeat(np.arange(len(repeats)), repeats))

    def shares(self) -> np.ndarray:
        return self.factors / self.factors.sum()


def image_stream(sampler: Sampler, seed: int, start: int = 0) -> Iterator[int]:
    """The rows from position `start` on. It is the same in every process."""
    for epoch in itertools.count():
        rows = sampler.epoch(np.random.default_rng([seed, 0, epoch]))
        yield from rows[start:].tolist()
        start = max(0, start - len(rows))
