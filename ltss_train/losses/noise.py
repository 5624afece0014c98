"""Random numbers that belong to an image, so that a loss does not depend on how its batch is divided."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor


def _generator(seed: int, device: torch.device) -> np.random.Generator | torch.Generator:
    if device.type == "cpu":  # where NumPy's is several times as fast as torch's
        return np.random.Generator(np.random.SFC64(seed))
    return torch.Generator(device).manual_seed(seed)


class Noise:
    def __init__(self, seeds: Sequence[int], device: torch.device) -> None:
        self.device = device
        self.generators = [_generator(seed, device) for seed in seeds]

    @classmethod
    def fresh(cls, images: int, device: torch.device) -> "Noise":
        """Seeded from torch's global generator."""
        return cls(torch.randint(2**62, (images,)).tolist(), device)

    def __getitem__(self, images: slice) -> "Noise":
        """It draws from the same generators."""
        part = copy.copy(self)
        part.generators = self.generators[images]
        return part

    def bookmark(self) -> Callable[[], None]:
        """A function that rewinds the generators to where they stand now."""
        states: list[Any] = [
            own.get_state() if isinstance(own, torch.Generator) else own.bit_generator.state for own in self.generators
        ]

        def rewind() -> None:
            for generator, state in zip(self.generators, states):
                if isinstance(generator, torch.Generator):
                    generator.set_state(state)
                else:
                    generator.bit_generator.state = state

        return rewind

    def uniform(self, rows: Sequence[int], *shape: int) -> Tensor:
        """(Σ rows, *shape) from U(0, 1): rows[b] of them from image b's generator."""
        out = torch.empty(sum(rows), *shape, device=self.device)
        for part, generator in zip(out.split(list(rows)), self.generators):
            if isinstance(generator, torch.Generator):
                part.uniform_(generator=generator)
            else:
                generator.random(dtype=np.float32, out=part.numpy())
        return out

    def per_image(self, *shape: int) -> Tensor:
        """(B, *shape)"""
        return self.uniform([1] * len(self.generators), *shape)
