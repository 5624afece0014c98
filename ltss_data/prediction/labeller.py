"""What every predictor does alike, whatever runs its network."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from ltss_data.labels.classes import ClassTable
from ltss_data.masks.channels import channel_files
from ltss_data.masks.mask import UnreadableError
from ltss_data.masks.pictures import PictureFile, Scaling, as_picture, require_channels
from ltss_data.masks.scaling import Bands
from ltss_data.runs.run import Run
from ltss_data.support.errors import InputError

PictureLike = Image.Image | np.ndarray | str | Path


class Prediction(NamedTuple):
    labels: np.ndarray  # (H, W) train ids, or (slices, H, W) for a volume
    confidence: np.ndarray | None = None  # the probability of each


class Labeller(ABC):
    classes: ClassTable
    scaling: Scaling  # of pictures that are deeper than 8 bits
    run: Run | None

    @property
    @abstractmethod
    def channels(self) -> int:
        """Of the pictures that it takes."""

    @property
    def channel_files(self) -> int:
        """How many files hold one picture's channels, or 0."""
        return self.run.record.settings.get("channel_files", 0) if self.run else 0

    @property
    def pictures_at_once(self) -> int:
        return 1

    @abstractmethod
    def predictions(self, pictures: list[np.ndarray], confidence: bool = False) -> list[Prediction]:
        """Of what `read` or a split gave, which is scaled already."""

    def stream[T](
        self, pictures: Iterable[tuple[T, np.ndarray]], confidence: bool = False
    ) -> Iterator[tuple[T, Prediction]]:
        """In order, each with whatever came beside its picture."""
        for batch in batched(pictures, self.pictures_at_once):
            tags, own = zip(*batch)
            yield from zip(tags, self.predictions(list(own), confidence))

    def labels_of(self, picture: np.ndarray) -> np.ndarray:
        return self.predictions([picture])[0].labels

    def labels_and_confidence_of(self, picture: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        ((labels, confidence),) = self.predictions([picture], confidence=True)
        assert confidence is not None
        return labels, confidence

    def with_confidence(self, picture: PictureLike) -> tuple[np.ndarray, np.ndarray]:
        """(H, W) twice: the train ids, and the probability of each."""
        return self.labels_and_confidence_of(self.picture_of(picture))

    def read(self, file: PictureFile) -> np.ndarray:
        """As the training pictures were."""
        return require_channels(file.read(scaling=self.scaling), self.channels)

    def picture_of(self, picture: PictureLike) -> np.ndarray:
        if isinstance(picture, str | Path):
            try:
                return self.read(channel_files([str(picture)]))
            except UnreadableError as error:
                raise InputError(f"{picture}: {error}.") from error
        # To a model of ordinary photos, an array of another type is such a photo, and is not to be stretched.
        if isinstance(picture, np.ndarray) and not isinstance(self.scaling, tuple | Bands) and picture.size:
            lowest, highest = picture.min(), picture.max()
            if 0 <= lowest <= highest <= 255 and (self.scaling == "own" or picture.dtype != np.uint16):
                return as_picture(picture, (0, 1 if highest <= 1 and picture.dtype.kind == "f" else 255))
        return as_picture(picture, self.scaling)
