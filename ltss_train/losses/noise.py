"""Random numbers that belong to an image, so that a loss does not depend on how its batch is divided."""

from collections.abc import Sequence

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
