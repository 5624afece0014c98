"""What the codes of a set of masks mean as numbers and as colours."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from ltss_data.masks.mask import KIND_AT, MISSING, NO_DATA_AT, TRANSPARENCY_AT, Kind

NO_READING = -(2**40)
GREY = 0x010101  # times a level, the colour that shows it
MIN_VISIBLE = 16  # a grey level, or a step between two, that is meant to be seen


@dataclass(frozen=True)
class Readings:
    kinds: np.ndarray
    numbers: np.ndarray  # NO_READING for a colour that is not grey
    colours: np.ndarray  # NO_READING for a number that no 8-bit grey shows
    alphas: np.ndarray
    no_data: np.ndarray

    @classmethod
    def of(cls, codes: np.ndarray) -> "Readings":
        """Each code by itself."""
        kinds = (codes >> KIND_AT) & 255
        stored = codes.astype(np.int32).astype(np.int64)
        rgb = codes & 0xFFFFFF
        indices = (codes >> 24) & 255
        numbers = np.select([kinds == Kind.COLOUR, kinds >= Kind.PALETTE], [_level(rgb), indices], stored)
        widened = (kinds == Kind.GREY_16) & ((stored % 257 == 0) | (stored % 256 == 0))
        colours = np.select(
            [kinds >= Kind.PALETTE, widened, (stored >= 0) & (stored < 256)],
            [rgb, (stored >> 8) * GREY, stored * GREY],
            NO_READING,
        )
        alphas = 255 - ((codes >> TRANSPARENCY_AT) & 255)
        no_data = ((codes >> NO_DATA_AT) > 0) | (numbers == MISSING)
        return cls(kinds, numbers, colours, alphas, no_data)

    def settled(self, palette: str | None, declared: Collection[int] | None) -> "Readings":
        """With the choices made that rest on all the codes. `declared` holds the class table's numbers."""
        readings = self
        if palette == "colour" or (palette is None and self._has_packed_greys()):
            readings = readings._as_shown(Kind.PALETTE)
        if readings._has_reduced_greys(declared):
            readings = readings._as_shown(Kind.FEW_GREYS)
        return readings

    def by_alpha(self) -> "Readings":
        """As if alpha were a grey image."""
        return replace(
            self,
            kinds=np.full_like(self.kinds, Kind.GREY_8),
            numbers=self.alphas,
            colours=self.alphas * GREY,
            alphas=np.full_like(self.alphas, 255),
        )

    def has_varying_looks(self, chosen: np.ndarray) -> bool:
        """Whether one number is shown in several ways among the chosen codes."""
        numbers = self.numbers[chosen].tolist()
        looks = self.colours[chosen]
        if len(np.unique(looks)) == 1:
            looks = self.alphas[chosen]
        return len(set(zip(numbers, looks.tolist()))) > len(set(numbers))

    def _as_shown(self, kind: Kind) -> "Readings":
        chosen = self.kinds == kind
        return replace(
            self,
            kinds=np.where(chosen, Kind.COLOUR, self.kinds),
            numbers=np.where(chosen, _level(self.colours), self.numbers),
        )

    def _has_packed_greys(self) -> bool:
        """Pillow's GIFs and optimised PNGs give a grey mask a palette of just the levels that it uses."""
        indexed = self.kinds == Kind.PALETTE
        indices = self.numbers[indexed]
        levels = _level(self.colours[indexed])
        if (levels == NO_READING).any() or (levels == indices).all():
            return False
        unseen = ((levels > 0) & (levels < MIN_VISIBLE)).any()
        varying = self.has_varying_looks(indexed & (self.colours != self.numbers * GREY))
        return bool((unseen or varying) and (levels >= indices).all())

    def _has_reduced_greys(self, declared: Collection[int] | None) -> bool:
        """An optimiser stores 0, 85, 170 and 255 in two bits, file by file. The table or the other files tell."""
        few = self.kinds == Kind.FEW_GREYS
        known = self.numbers[~few] if declared is None else np.array(list(declared))
        if (known > 0).any():
            return bool(few.any() and known[known > 0].min() >= MIN_VISIBLE)
        return self.has_varying_looks(few)


def _level(colours: np.ndarray) -> np.ndarray:
    return np.where(colours == (colours & 255) * GREY, colours & 255, NO_READING)
