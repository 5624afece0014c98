"""Which codes occur in the same mask."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True)
class Sharing:
    codes: np.ndarray  # sorted and distinct
    held: list[np.ndarray]  # for each split, the codes of one mask after another
    lengths: list[np.ndarray]  # for each split, how many codes each mask holds

    @cached_property
    def _entries(self) -> tuple[np.ndarray, np.ndarray]:
        """A mask's row, and the place of one of its codes."""
        lengths = np.concatenate(self.lengths)
        return np.repeat(np.arange(len(lengths)), lengths), np.searchsorted(self.codes, np.concatenate(self.held))

    def any_mask_has(self, first: np.ndarray, second: np.ndarray, alike: np.ndarray | None = None) -> bool:
        """Whether a mask holds a code of each selection; with `alike`, two that have the same 24-bit value there."""
        rows, places = self._entries
        keys = rows if alike is None else (rows << 24) | (alike[places] & 0xFFFFFF)
        return bool(np.isin(keys[first[places]], keys[second[places]]).any())
