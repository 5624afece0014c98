"""Counting the stored values of every mask, once. The cache is independent of the class table."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import blake2b
from pathlib import Path
from typing import Any

import deflate
import numpy as np

from ltss_data.masks.mask import Mask, UnreadableError
from ltss_data.masks.read import MaskFile
from ltss_data.support.errors import InputError
from ltss_data.support.files import atomic
from ltss_data.support.parallel import map_chunks
from ltss_data.support.progress import log
from ltss_data.support.ragged import offsets_of, take_rows

ByProduct = Callable[[str, Mask], Any]  # other work on a mask, which spares decoding it again

CLOCK_TICK = 0.02  # seconds; file times are no finer than this on some systems


@dataclass(frozen=True)
class Histograms:
    """For each of N masks, the codes in it."""

    stamps: np.ndarray  # (N,) the state of the mask's files when it was read
    sizes: np.ndarray  # (N, 2) height and width
    lengths: np.ndarray  # (N,) entries of each mask
    codes: np.ndarray  # (entries,)
    pixels: np.ndarray  # (entries,)

    def take(self, rows: np.ndarray) -> "Histograms":
        if len(rows) == len(self.stamps) and (np.diff(rows) == 1).all():
            return self
        _, entries = take_rows(offsets_of(self.lengths), rows)
        return Histograms(
            self.stamps[rows], self.sizes[rows], self.lengths[rows], self.codes[entries], self.pixels[entries]
        )

    def rows_of(self, stamps: np.ndarray) -> np.ndarray:
        """The row with each stamp, or -1."""
        if not len(self.stamps):
            return np.full(len(stamps), -1)
        order = np.argsort(self.stamps)
        rows = order[np.searchsorted(self.stamps[order], stamps).clip(max=len(order) - 1)]
        return np.where(self.stamps[rows] == stamps, rows, -1)


@dataclass(frozen=True)
class Scan:
    ids: list[str]  # of the readable masks
    histograms: Histograms
    decoded: int  # how many masks were not in the cache
    unreadable: dict[str, str] = field(default_factory=dict)  # path → cause
    by_products: dict[str, Any] = field(default_factory=dict)  # of the decoded masks, by id

    @cached_property
    def codes(self) -> np.ndarray:
        """Distinct and sorted."""
        return np.unique(self.histograms.codes)


def scan_masks(
    masks: Mapping[str, MaskFile], cache: Path, workers: int | None = None, by_product: ByProduct | None = None
) -> Scan:
    """Decodes the masks that `cache` lacks. What was decoded is kept, even if the scan is interrupted."""
    ids, sources = list(masks), list(masks.values())
    stamps = np.array([_stamp(image_id, source) for image_id, source in masks.items()], np.int64)
    known = _load(cache)
    rows = known.rows_of(stamps)
    pending = np.flatnonzero(rows < 0)
    parts, unreadable, by_products = [known.take(rows[rows >= 0])], {}, {}

    def decode(chunk: Sequence[int]) -> tuple[Histograms, dict[str, str], dict[str, Any]]:
        found, failed, others = [], {}, {}
        for row in chunk:
            try:
                mask = sources[row].read()
                found.append((row, mask.pixels.shape[:2], *mask.histogram()))
                if by_product:
                    others[ids[row]] = by_product(ids[row], mask)
            except UnreadableError as error:
                failed[sources[row].path] = str(error)
        if not found:
            return _EMPTY, failed, others
        read, sizes, codes, pixels = zip(*found)
        lengths = np.array([len(entries) for entries in codes])
        columns = stamps[list(read)], np.array(sizes), lengths, np.concatenate(codes), np.concatenate(pixels)
        return Histograms(*columns), failed, others

    try:
        if len(pending):
            time.sleep(CLOCK_TICK)  # so that a write after our read cannot share a stamp with one before it
        for histograms, failed, others in map_chunks(decode, pending.tolist(), "Scanning masks", workers):
            parts.append(histograms)
            unreadable.update(failed)
            by_products.update(others)
    finally:
        known = _join(parts)
        if len(known.stamps) > len(parts[0].stamps):
            _save(cache, known)
        parts.clear()
    rows = known.rows_of(stamps)
    if unreadable:
        ids = [image_id for image_id, row in zip(ids, rows) if row >= 0]
    return Scan(ids, known.take(rows[rows >= 0]), len(pending), unreadable, by_products)


def _stamp(image_id: str, source: MaskFile) -> int:
    """The id is mixed in for masks that share one file, and for file systems without inode numbers."""
    try:
        state = source.stamp()
    except OSError:
        state = 0  # reading it will fail too, and give the cause
    name = blake2b(image_id.encode(), digest_size=8).digest()
    return state ^ int.from_bytes(name, signed=True)


_NOTHING = np.empty(0, np.int64)
_EMPTY = Histograms(_NOTHING, _NOTHING.reshape(0, 2), _NOTHING, _NOTHING, _NOTHING)


def _join(parts: list[Histograms]) -> Histograms:
    if len(parts) == 1:
        return parts[0]
    return Histograms(*(np.concatenate(columns) for columns in zip(*(vars(part).values() for part in parts))))


def _load(cache: Path) -> Histograms:
    """Nothing, unless the file is exactly as it was written."""
    try:
        data = cache.read_bytes()
    except OSError:
        return _EMPTY
    body = memoryview(data)[8:]
    if not body or int.from_bytes(data[:8]) != deflate.crc32(body):
        return _EMPTY
    numbers = np.frombuffer(body, "<i8")
    masks, entries = numbers[:2]
    stamps, sizes, lengths, codes, pixels = np.split(numbers[2:], np.cumsum([masks, 2 * masks, masks, entries]))
    return Histograms(stamps, sizes.reshape(-1, 2), lengths, codes, pixels)


def _save(cache: Path, histograms: Histograms) -> None:
    """A checksum, the numbers of masks and of entries, and then each column, all in words of 8 bytes."""
    columns = [column.ravel() for column in vars(histograms).values()]
    body = np.concatenate([[len(histograms.stamps), len(histograms.codes)], *columns], dtype="<i8").data.cast("B")
    try:
        with atomic(cache) as temporary, temporary.open("wb") as file:
            file.writelines([deflate.crc32(body).to_bytes(8), body])
    except (InputError, OSError) as error:
        log.warning(f"The scan is not cached: {error}")
