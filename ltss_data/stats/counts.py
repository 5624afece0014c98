"""The sparse table of (image, class, pixels) that every statistic is a function of."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ltss_data.stats.measures import Distribution, Level
from ltss_data.support.errors import InputError
from ltss_data.support.ragged import offsets_of, row_of_entries, take_rows


@dataclass(frozen=True, eq=False)
class ClassCounts:
    """N images and C classes. An image's entries are offsets[i] : offsets[i + 1], in order of class."""

    ids: list[str]  # sorted
    names: list[str]
    offsets: np.ndarray  # (N + 1,)
    classes: np.ndarray  # (entries,) train ids
    pixels: np.ndarray | None = None  # (entries,); None for labels without masks
    sizes: np.ndarray | None = None  # (N, 2) height and width

    @classmethod
    def from_entries(
        cls,
        ids: list[str],
        names: list[str],
        rows: np.ndarray,
        classes: np.ndarray,
        pixels: np.ndarray | None = None,
        sizes: np.ndarray | None = None,
    ) -> "ClassCounts":
        """Entries may come in any order, and repeats are added up."""
        keys = rows.astype(np.int64) * len(names) + classes
        if (np.diff(keys) <= 0).any():
            order = np.argsort(keys, kind="stable")
            firsts = np.flatnonzero(np.diff(keys[order], prepend=-1))
            rows, classes = rows[order[firsts]], classes[order[firsts]]
            pixels = None if pixels is None else np.add.reduceat(pixels[order], firsts)
        offsets = offsets_of(np.bincount(rows, minlength=len(ids)))
        return cls(ids, names, offsets, classes.astype(np.int32), pixels, sizes)

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def rows(self) -> np.ndarray:
        """(entries,) the image of each entry."""
        return row_of_entries(self.offsets)

    @cached_property
    def row_of(self) -> dict[str, int]:
        return {image_id: row for row, image_id in enumerate(self.ids)}

    @property
    def levels(self) -> tuple[Level, ...]:
        return ("image",) if self.pixels is None else ("image", "pixel")

    def entry_weights(self, level: Level) -> np.ndarray:
        """(entries,) what each adds to its class: 1 (paper, equation 1) or its share of H·W (equation 2)."""
        if level == "image":
            return np.ones(len(self.classes))
        if level != "pixel" or self.pixels is None or self.sizes is None:
            raise InputError(f"These counts have no {level} level. Use {' or '.join(self.levels)}.")
        return self.pixels / self.sizes.prod(axis=1)[self.rows]

    def weights(self, level: Level = "image") -> np.ndarray:
        """(C,) the weight of each class."""
        shares = None if level == "image" else self.entry_weights(level)  # without weights, the counts stay whole
        return np.bincount(self.classes, shares, minlength=len(self.names))

    def distribution(self) -> Distribution:
        return Distribution(self.names, len(self), {level: self.weights(level) for level in self.levels})

    def take(self, rows: np.ndarray) -> "ClassCounts":
        rows = np.unique(rows)
        offsets, entries = take_rows(self.offsets, rows)
        pixels = None if self.pixels is None else self.pixels[entries]
        sizes = None if self.sizes is None else self.sizes[rows]
        ids = [self.ids[row] for row in rows.tolist()]
        return ClassCounts(ids, self.names, offsets, self.classes[entries], pixels, sizes)

    def select(self, ids: Sequence[str]) -> "ClassCounts":
        return self.take(np.array([self.row_of[image_id] for image_id in ids], np.int64))

    def largest_holders(self, label: int, count: int) -> list[str]:
        """The images with the most pixels of a class."""
        assert self.pixels is not None
        entries = np.flatnonzero(self.classes == label)
        largest_first = entries[np.argsort(-self.pixels[entries], kind="stable")]
        return [self.ids[row] for row in self.rows[largest_first[:count]]]

    def fingerprint(self) -> str:
        """Equal for equal tables, wherever and however the masks are stored."""
        digest = hashlib.sha256(f"{len(self.names)}\n{chr(0).join(self.ids)}".encode())
        for column in (self.offsets, self.classes, self.pixels, self.sizes):
            if column is not None:
                digest.update(np.ascontiguousarray(column, "<i8").data)
        return digest.hexdigest()[:32]

    def checksums(self, with_pixels: bool) -> np.ndarray:
        """(N,) uint32, of each image's classes and, if asked, of their pixels and its size."""
        hashes = _mix(self.classes + 1)
        sums = np.zeros(len(self), np.uint64)
        if with_pixels:
            assert self.pixels is not None and self.sizes is not None
            hashes = _mix(hashes + self.pixels.astype(np.uint64))
            sums = _mix(self.sizes[:, 0] << 32 | self.sizes[:, 1])
        np.add.at(sums, self.rows, hashes)
        return (sums >> np.uint64(32)).astype(np.uint32)


def _mix(values: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser. Manifests store its results, so it must never change."""
    values = values.astype(np.uint64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        values = (values ^ values >> np.uint64(shift)) * np.uint64(factor)
    return values
