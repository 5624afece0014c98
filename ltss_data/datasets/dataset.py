"""What every input looks like once it is opened: named splits, each with counts and perhaps masks and pictures."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from types import EllipsisType

import numpy as np

from ltss_data.formats.core.layout import Listing
from ltss_data.labels.classes import ClassTable
from ltss_data.labels.options import ReadOptions
from ltss_data.masks.legend import Legend
from ltss_data.masks.mask import UnreadableError
from ltss_data.masks.nifti import is_volume
from ltss_data.masks.pictures import PictureFile, Scaling
from ltss_data.stats.counts import ClassCounts
from ltss_data.stats.measures import Distribution, Level
from ltss_data.support.errors import InputError, bullets, plural
from ltss_data.support.parallel import available_cores

PIXELS_AT_ONCE = 800_000_000  # in all processes; each takes about ten bytes while it is worked on


def workers_for(pixels: int, wanted: int | None = None) -> int:
    """As many as fit in memory with an image of this size each."""
    return min(wanted or available_cores(), max(1, PIXELS_AT_ONCE // max(1, pixels)))


@dataclass(frozen=True)
class Split:
    origin: str  # names the split in messages
    classes: ClassTable
    counts: ClassCounts
    listing: Listing | None = None  # None for labels without masks
    legend: Legend | None = None
    instances: "Instances | None" = None
    scaling: Scaling = "own"  # of pictures that are deeper than 8 bits

    @property
    def ids(self) -> list[str]:
        return self.counts.ids

    @cached_property
    def pictures(self) -> dict[str, PictureFile]:
        return self.listing.pictures() if self.listing else {}

    def select(self, ids: list[str]) -> "Split":
        return replace(self, counts=self.counts.select(ids))

    def workers(self, wanted: int | None = None) -> int:
        sizes = self.counts.sizes
        return workers_for(0 if sizes is None else int(sizes.prod(axis=1).max(initial=0)), wanted)

    def distribution(self) -> Distribution:
        distribution = self.counts.distribution()
        if self.instances is None:
            return distribution
        found = [train_id for image_id in self.ids for train_id in self.instances.of_image.get(image_id, ())]
        totals = np.bincount(np.array(found, int), minlength=len(self.classes))[self.instances.classes]
        weights: dict[Level, np.ndarray] = {**distribution.weights, "instance": totals}
        return replace(distribution, weights=weights, instance_classes=self.instances.classes)

    def require_masks(self) -> tuple[Listing, Legend]:
        if self.listing is None or self.legend is None:
            if self.instances:
                raise InputError(f"{self.origin} has boxes but no outlines. Export it with polygons or RLE.")
            raise InputError(f"{self.origin} has labels but no masks. Pass --dataset with the folder of the masks.")
        return self.listing, self.legend

    def require_pictures(self) -> None:
        listing, _ = self.require_masks()
        if missing := [listing.masks[image_id].path for image_id in self.ids if image_id not in self.pictures]:
            raise InputError(
                f"{self.origin}: no picture has the name of {plural(len(missing), 'mask')}:{bullets(missing, 5)}"
                "Give the folder that holds both pictures and masks, pass --photos, or state both in an ltss.toml."
            )

    def label_map(self, image_id: str) -> np.ndarray:
        """(H, W) train ids, and IGNORE. A volume's are (D, H, W)."""
        listing, legend = self.require_masks()
        try:
            return listing.masks[image_id].read().relabel(legend.lookup)
        except UnreadableError as error:
            raise InputError(f"{listing.masks[image_id].path}: {error}.") from error

    def sample(self, image_id: str) -> tuple[np.ndarray, np.ndarray]:
        """The (H, W, channels) picture and its label map. A volume has its slices as a first axis."""
        labels = self.label_map(image_id)
        try:
            return self.pictures[image_id].read(
                (labels.size // labels.shape[-1], labels.shape[-1]), self.scaling
            ), labels
        except UnreadableError as error:
            path = self.pictures[image_id].path
            raise InputError(f"{path}: {error}. Replace it; `ltss check` lists every such file.") from error

    def view(self, image_id: str, label: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The sample, or a volume's most telling slice."""
        picture, labels = self.sample(image_id)
        index = telling_slice(labels, label)
        return picture[index], labels[index]

    @cached_property
    def has_volumes(self) -> bool:
        return self.listing is not None and any(is_volume(mask.path) for mask in self.listing.masks.values())


def telling_slice(labels: np.ndarray, label: int | None = None) -> int | EllipsisType:
    """Of a volume, the one with most of a class, or else with most classes and least background. Of an image, all."""
    if labels.ndim == 2:
        return ...
    if label is not None:
        return int((labels == label).sum((1, 2)).argmax())
    return max(range(len(labels)), key=lambda index: (len(np.unique(labels[index])), np.count_nonzero(labels[index])))


@dataclass(frozen=True)
class Instances:
    classes: np.ndarray  # the train ids that the instance level counts over
    of_image: dict[str, list[int]]  # the train id of each annotation

    @classmethod
    def of(cls, classes: ClassTable, counted: np.ndarray, values: dict[str, list[int]]) -> "Instances":
        """From stored values: those that the level counts over, and each image's."""

        def train_ids(stored: list[int]) -> list[int]:
            return [train_id for value in stored if (train_id := classes.numbers.get(value, -1)) >= 0]

        return cls(np.unique(train_ids(counted.tolist())), {name: train_ids(stored) for name, stored in values.items()})


class Dataset(ABC):
    def __init__(self, path: Path, options: ReadOptions, format: str, split_names: list[str]) -> None:
        self.path, self.options, self.format, self.split_names = path, options, format, split_names
        self._splits: dict[str, Split] = {}

    @property
    def name(self) -> str:
        return self.path.name if self.path.is_dir() else self.path.stem

    @property
    def base(self) -> "Dataset":
        """The dataset that holds the files."""
        return self

    @property
    def main_split(self) -> str:
        """Train, or else the first that there is."""
        return self.split_names[0]

    @property
    def held_out_split(self) -> str:
        """Val, even if there is none, unless there is only test."""
        return "test" if self.split_names == ["test"] else "val"

    def split(self, name: str | None = None) -> Split:
        name = name or self.main_split
        if name not in self._splits:
            self.require_split(name)
            self._splits[name] = self._read_split(name)
        return self._splits[name]

    def require_split(self, name: str) -> None:
        if name not in self.split_names:
            fix = f"Pass --split {self.split_names[0]}" + (
                "." if name == "train" else ", or make one with `ltss split`."
            )
            raise InputError(f"{self.path} has no {name} split, only {' and '.join(self.split_names)}. {fix}")

    def distribution(self, split: str | None = None) -> Distribution:
        return self.split(split).distribution()

    @abstractmethod
    def _read_split(self, name: str) -> Split: ...
