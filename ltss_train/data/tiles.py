"""Large images as a split of tiles, and volumes as one of slices.

Samplers, methods and the augmentation take a tile for an image.
"""

import hashlib
import io
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import NamedTuple

import deflate
import numpy as np

from ltss_data.datasets.dataset import Split
from ltss_data.datasets.identity import Identity
from ltss_data.masks.mask import grey_mask
from ltss_data.stats.counts import ClassCounts
from ltss_data.support.errors import InputError
from ltss_data.support.files import WriteError, atomic
from ltss_data.support.parallel import map_chunks
from ltss_data.support.ragged import take_rows

CACHE_VERSION = 2
TILE_SHARE = 0.25  # a class that is in a share p of the images is in about p times this of the samples, or more


def spans(length: int, side: int, overlap: int = 0) -> list[tuple[int, int]]:
    """The fewest evenly spaced windows that cover a length, each sharing at least `overlap` with the next."""
    if length <= side:
        return [(0, length)]
    starts = np.linspace(0, length - side, -(-(length - overlap) // (side - overlap))).astype(int)
    return [(start, start + side) for start in starts.tolist()]


class Tile(NamedTuple):
    image: str
    top: int
    bottom: int
    left: int
    right: int
    slice: int | None = None  # of a volume

    def of(self, array: np.ndarray) -> np.ndarray:
        plane = array if self.slice is None else array[self.slice]
        return plane[self.top : self.bottom, self.left : self.right]


@dataclass(frozen=True, kw_only=True)
class TileSplit(Split):
    whole: Split
    side: int  # 0 for whole slices
    tiles: dict[str, Tile]  # by id; one that is repeated has several
    files: dict[str, Path] = field(default_factory=dict)  # by image: where its tiles are kept

    @classmethod
    def of(cls, whole: Split, side: int) -> "TileSplit":
        """It reads the masks and no picture. Tiles of small classes are repeated, or they would hardly ever come up."""
        tiles, counts = _count_tiles(whole, side)
        in_images, in_tiles = whole.counts.weights() / len(whole.ids), counts.weights() / len(tiles)
        wanted = np.round(TILE_SHARE * in_images / np.where(in_tiles > 0, in_tiles, np.inf)).astype(int)
        repeats = np.ones(len(tiles), int)
        np.maximum.at(repeats, counts.rows, wanted[counts.classes])
        rows = np.repeat(np.arange(len(tiles)), repeats)
        offsets, entries = take_rows(counts.offsets, rows)
        assert counts.pixels is not None and counts.sizes is not None
        ids = [f"{place:09} of {tiles[row].image}" for place, row in enumerate(rows.tolist())]
        counts = ClassCounts(
            ids, counts.names, offsets, counts.classes[entries], counts.pixels[entries], counts.sizes[rows]
        )
        by_id = {tile_id: tiles[row] for tile_id, row in zip(ids, rows.tolist())}
        return cls(whole.origin, whole.classes, counts, whole=whole, side=side, tiles=by_id)

    def stored_in(self, cache: Path, whole: Split, identities: list[Identity]) -> "TileSplit":
        """Cuts each image once, as decoding a large one for every tile would take seconds."""
        legend = whole.require_masks()[1]
        recipe = (
            repr((CACHE_VERSION, self.side, whole.scaling, whole.classes.dtype)).encode()
            + legend.codes.tobytes()
            + legend.train_ids.tobytes()
        )
        files = {
            identity.image: cache
            / hashlib.sha256(b"%d %d " % (identity.picture, identity.mask) + recipe).hexdigest()[:24]
            for identity in identities
        }
        stored = replace(self, whole=whole, files=files)
        uncut = {path: image_id for image_id, path in files.items() if not path.is_dir()}

        def cut(image_ids: Sequence[str]) -> None:
            for image_id in image_ids:
                stored._cut(image_id)

        try:
            list(map_chunks(cut, list(uncut.values()), "Cutting tiles", whole.workers()))
        except WriteError as error:
            raise InputError(f"{error} Make room for the tiles, or set LTSS_WORKSPACE to another folder.") from error
        return stored

    def sample(self, image_id: str) -> tuple[np.ndarray, np.ndarray]:
        tile = self.tiles[image_id]
        with suppress(KeyError, OSError, deflate.DeflateError):
            arrays = io.BytesIO(deflate.gzip_decompress(self._file(tile).read_bytes()))
            return np.load(arrays), np.load(arrays)
        picture, labels = self.whole.sample(tile.image)  # the cache may be deleted at any time
        return tile.of(picture), tile.of(labels)

    def _file(self, tile: Tile) -> Path:
        return self.files[tile.image] / f"{tile.slice or 0}-{tile.top}-{tile.left}.gz"

    def _cut(self, image_id: str) -> None:
        picture, labels = self.whole.sample(image_id)
        with atomic(self.files[image_id]) as folder:
            folder.mkdir()
            for tile in _tiles_of(image_id, labels.shape, self.side):
                arrays = io.BytesIO()
                for whole in (picture, labels):
                    np.save(arrays, tile.of(whole))
                (folder / self._file(tile).name).write_bytes(deflate.gzip_compress(arrays.getvalue(), 1))


def _tiles_of(image_id: str, shape: tuple[int, ...], side: int) -> list[Tile]:
    windows = list(product(*(spans(length, side or length) for length in shape[-2:])))
    slices = range(shape[0]) if len(shape) == 3 else [None]
    return [Tile(image_id, *rows, *columns, index) for index in slices for rows, columns in windows]


def samples_of(split: Split, side: int) -> Split:
    """What training draws from."""
    return TileSplit.of(split, side) if side or split.has_volumes else split


def _count_tiles(whole: Split, side: int) -> tuple[list[Tile], ClassCounts]:
    """Of the tiles that hold a class."""

    def count(image_ids: Sequence[str]) -> list[tuple[Tile, np.ndarray, np.ndarray]]:
        counted = []
        for image_id in image_ids:
            labels = whole.label_map(image_id)
            for tile in _tiles_of(image_id, labels.shape, side):
                codes, pixels = grey_mask(tile.of(labels)).histogram()
                classes = codes.astype(labels.dtype)
                if (labelled := classes >= 0).any():
                    counted.append((tile, classes[labelled], pixels[labelled]))
        return counted

    parts = map_chunks(count, whole.ids, "Counting tiles", whole.workers())
    tiles, classes, pixels = zip(*(entry for part in parts for entry in part))
    rows = np.repeat(np.arange(len(tiles)), list(map(len, classes)))
    sizes = np.array([(tile.bottom - tile.top, tile.right - tile.left) for tile in tiles])
    ids = [str(row) for row in range(len(tiles))]
    return list(tiles), ClassCounts.from_entries(
        ids, whole.classes.names, rows, np.concatenate(classes), np.concatenate(pixels), sizes
    )
