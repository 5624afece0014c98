"""Remembering what a frozen network made of each image."""

from collections.abc import Callable
from hashlib import blake2b

import torch
from torch import Tensor


class Memo:
    """It keeps the first images that fit its budget, as a shuffled stream gives no reason to prefer later ones."""

    def __init__(self, budget: int) -> None:
        self.budget = self.room = budget  # in bytes
        self.known: dict[bytes, Tensor] = {}

    def __call__(self, function: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
        """An image at a time, so that no result depends on the batch in which it was first seen."""
        results = []
        for image in images.split(1):
            key = blake2b(image.movedim(1, 3).contiguous().numpy().data).digest()
            result = self.known.get(key)
            if result is None:
                result = function(image)
                if result.nbytes <= self.room:
                    self.known[key] = result
                    self.room -= result.nbytes
            results.append(result)
        return torch.cat(results)
