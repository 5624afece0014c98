"""Writing label maps in the form that a tool opens."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ltss_data.labels.classes import ClassTable, is_background
from ltss_data.masks.pictures import PictureFile
from ltss_data.masks.regions import Patch, regions_of
from ltss_data.support.errors import InputError

PICTURE_FOLDER = "images"


class Writer(ABC):
    needs_pictures = False  # whether its tool looks for them in the folder

    def __init__(self, folder: Path, classes: ClassTable, has_pictures: bool = False) -> None:
        self.folder, self.classes, self.has_pictures = folder, classes, has_pictures

    @abstractmethod
    def add(self, name: str, labels: np.ndarray, confidence: np.ndarray | None = None) -> None:
        """`name` is the picture's path below PICTURE_FOLDER. `confidence` (H, W) is in 0…1."""

    def add_for(self, file: PictureFile, name: str, labels: np.ndarray, confidence: np.ndarray | None) -> None:
        """For a format that keeps more of the picture's file than its name."""
        if labels.ndim == 3:
            raise InputError(f"{file.path} is a volume, whose labels can only be written with --format masks.")
        self.add(name, labels, confidence)

    def finish(self) -> None:  # noqa: B027
        """Writes what all the images share."""

    @property
    def drawn(self) -> list[int]:
        """The classes that get shapes. In these tools, background is what no shape covers."""
        return [label for label, name in enumerate(self.classes.names) if not is_background(name)]

    def shapes(self, labels: np.ndarray, confidence: np.ndarray | None) -> Iterator[tuple[int, Patch, float | None]]:
        """Each one's class, pixels and mean confidence."""
        for label, patch in regions_of(labels):
            if label >= 0 and not is_background(self.classes.names[label]):
                score = None if confidence is None else round(float(confidence[patch.window][patch.inside].mean()), 3)
                yield label, patch, score
