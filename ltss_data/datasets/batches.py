"""A dataset with further training images, which stay where they are and in the format that they came in."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import msgspec
import numpy as np

from ltss_data.datasets.dataset import Dataset, Split
from ltss_data.datasets.mask_dataset import MaskDataset
from ltss_data.formats.core.layout import Listing
from ltss_data.labels.classes import IGNORE, ClassTable
from ltss_data.labels.options import ReadOptions
from ltss_data.masks.legend import Legend
from ltss_data.masks.mask import KIND_AT, Kind, Mask
from ltss_data.masks.read import MaskFile
from ltss_data.stats.counts import ClassCounts
from ltss_data.support.errors import InputError


class Batch(msgspec.Struct):
    locations: list[str]  # relative to the manifest, then absolute
    options: ReadOptions
    images: dict[str, tuple[str, str]]  # by its id in the manifest, each image's split and id in the batch
    classes: dict[str, int]  # by a class's name in the batch, its train id or IGNORE

    @property
    def place(self) -> Path:
        return Path(next((place for place in self.locations if Path(place).exists()), self.locations[-1]))


def require_present(batches: list[Batch]) -> None:
    if gone := [batch.place for batch in batches if not batch.place.exists()]:
        raise InputError(
            f"{gone[0]} was added to the dataset, and is gone. `ltss add` copies nothing, so put it back. "
            "If it has moved, run `ltss add NEW_PLACE --drop-missing`."
        )


class Additions(msgspec.Struct):
    split: str  # of the dataset, which the batches join
    batches: list[Batch]
    classes: ClassTable  # those that follow the dataset's own


@dataclass(slots=True)
class RelabelledMask(MaskFile):
    """A mask of one dataset, with the values of another that it has joined."""

    mask: MaskFile
    legend: Legend  # with those values in place of its own train ids
    kind: Kind = Kind.TRAIN_IDS  # whose values are train ids plus 1

    def read(self) -> Mask:
        return self.mask.read().holding(self.legend.lookup, self.kind)

    def stamp(self) -> int:
        return hash((self.mask.stamp(), *self.legend.train_ids.tolist()))


class Extended(MaskDataset):
    def __init__(self, original: Dataset, additions: Additions) -> None:
        original = original.original if isinstance(original, Extended) else original
        if not isinstance(original, MaskDataset):
            raise InputError(f"{original.path} has no masks, so no labelled images can be added to it.")
        super().__init__(original.path, original.options, original.layout, original.workspace, original.workers)
        self.original: MaskDataset = original
        self.additions = additions

    @cached_property
    def opened(self) -> list[Dataset]:
        from ltss_data.datasets.opening import open_dataset  # which opens manifests, and so imports this

        require_present(self.additions.batches)
        return [
            open_dataset(batch.place, batch.options, workspace=self.workspace, workers=self.workers)
            for batch in self.additions.batches
        ]

    def listing(self, split: str) -> Listing:
        return self.split(split).require_masks()[0] if split == self.additions.split else self.original.listing(split)

    def _read_split(self, name: str) -> Split:
        own, added = self.original.split(name), self.additions.classes
        # A run's table has them already.
        names = own.classes.names + [name for name in added.names if name not in own.classes.names]
        classes = msgspec.structs.replace(
            own.classes, names=names, descriptions=added.descriptions | own.classes.descriptions
        )
        listing, legend = own.require_masks()
        own = replace(own, classes=classes, counts=replace(own.counts, names=names))
        if name != self.additions.split:
            return own
        masks, pictures, tables = dict(listing.masks), dict(own.pictures), [own.counts]
        for part, new_ids, train_ids in self._parts():
            files, reading = part.require_masks()
            reading = replace(reading, train_ids=train_ids[reading.train_ids] - IGNORE)
            masks |= {
                new: RelabelledMask(files.masks[old].path, files.masks[old], reading) for old, new in new_ids.items()
            }
            pictures |= {new: part.pictures[old] for old, new in new_ids.items() if old in part.pictures}
            tables.append(_translated(part.counts, new_ids, train_ids, names))
        listing = Listing(dict(sorted(masks.items())), pictures.copy)
        return Split(
            f"{own.origin} with its added images", classes, _joined(tables), listing, _widened(legend, classes)
        )

    def _parts(self) -> Iterator[tuple[Split, dict[str, str], np.ndarray]]:
        """Of each split of each batch: the images that were added, their new ids, and (C + 1,) its classes' ids."""
        for batch, dataset in zip(self.additions.batches, self.opened):
            for name in dataset.split_names:
                part = dataset.split(name)
                new_ids = {
                    old: new for new, (at, old) in batch.images.items() if at == name and old in part.counts.row_of
                }
                train_ids = np.array([*(batch.classes.get(name, IGNORE) for name in part.classes.names), IGNORE])
                yield part.select(list(new_ids)), new_ids, train_ids


def _translated(counts: ClassCounts, new_ids: dict[str, str], train_ids: np.ndarray, names: list[str]) -> ClassCounts:
    assert counts.pixels is not None
    kept, ids = train_ids[counts.classes] != IGNORE, [new_ids[old] for old in counts.ids]
    entries = counts.rows[kept], train_ids[counts.classes[kept]], counts.pixels[kept]
    return ClassCounts.from_entries(ids, names, *entries, counts.sizes)


def _joined(tables: list[ClassCounts]) -> ClassCounts:
    ids = [image_id for table in tables for image_id in table.ids]
    row_of = {image_id: row for row, image_id in enumerate(sorted(ids))}
    if len(row_of) < len(ids):
        raise InputError(
            "The dataset has gained an image with the name of an added one. Rename it, or add the batch again."
        )
    places = [np.array([row_of[image_id] for image_id in table.ids], int) for table in tables]
    rows = np.concatenate([own[table.rows] for own, table in zip(places, tables)])
    classes, pixels, sizes = (
        np.concatenate([vars(table)[key] for table in tables]) for key in ("classes", "pixels", "sizes")
    )
    order = np.argsort(np.concatenate(places))
    return ClassCounts.from_entries(list(row_of), tables[0].names, rows, classes, pixels, sizes[order])


def _widened(legend: Legend, classes: ClassTable) -> Legend:
    """It also reads the masks of a batch."""
    train_ids = np.arange(IGNORE, len(classes))
    codes = np.concatenate([legend.codes, (train_ids - IGNORE) | Kind.TRAIN_IDS << KIND_AT])
    order = np.argsort(codes)
    ids, values = (np.concatenate([own, train_ids])[order] for own in (legend.train_ids, legend.values))
    return Legend(classes, codes[order], ids.astype(classes.dtype), values, legend.by_colour)
