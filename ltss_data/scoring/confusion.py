"""The confusion matrix, kept sparse and per image, so that any grouping or resampling needs no second pass."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from ltss_data.labels.classes import IGNORE
from ltss_data.masks.mask import grey_mask
from ltss_data.support.errors import InputError
from ltss_data.support.ragged import offsets_of, row_of_entries


class Confusion:
    """Counts pixels by image, true class and predicted class, in int64.

    `ignore` is the truth's void value. -1 is always void.
    """

    def __init__(self, classes: int, ignore: int | None = None) -> None:
        self.classes, self.ignore = classes, ignore
        self.images: dict[str, np.ndarray] = {}  # id → (K, 3): truth, prediction, pixels

    def update(self, prediction: Any, truth: Any, ids: str | Sequence[str] | None = None) -> None:
        """Adds one (H, W) pair of label maps or a (B, H, W) batch: arrays, or tensors on any device."""
        prediction, truth = _as_array(prediction), _as_array(truth)
        if prediction.shape != truth.shape or truth.ndim not in (2, 3):
            raise InputError(
                f"The prediction's shape is {prediction.shape} and the truth's {truth.shape}. "
                "Both must be (H, W) or (B, H, W)."
            )
        if truth.ndim == 2:
            prediction, truth = prediction[None], truth[None]
        if isinstance(ids, str):
            ids = [ids]
        elif not ids:
            ids = [f"#{len(self.images) + at}" for at in range(len(truth))]
        # The whole batch is checked before any of it is added.
        counted = list(zip(ids, map(self._count, prediction, truth), strict=True))
        for image_id, entries in counted:
            self.add(image_id, entries)

    def _count(self, prediction: np.ndarray, truth: np.ndarray) -> np.ndarray:
        prediction, truth = _as_class_ids(prediction), _as_class_ids(truth)
        true, predicted, pixels = grey_mask(truth).joint_histogram(grey_mask(prediction)).T
        entries = np.stack([_signed(true, truth.dtype), _signed(predicted, prediction.dtype), pixels], axis=1)
        entries = entries[(entries[:, 0] != IGNORE) & (entries[:, 0] != self.ignore)]
        for name, labels in (("truth", entries[:, 0]), ("prediction", entries[:, 1])):
            outside = labels[(labels < 0) | (labels >= self.classes)]
            if len(outside):
                raise InputError(f"The {name} holds {outside[0]}, and the classes are 0 to {self.classes - 1}.")
        return entries

    def add(self, image_id: str, entries: np.ndarray) -> None:
        if image_id in self.images:
            raise InputError(f"Image '{image_id}' has been scored already.")
        self.images[image_id] = entries

    def merge(self, other: "Confusion") -> None:
        """Adds another process's images."""
        for image_id, entries in other.images.items():
            self.add(f"#{len(self.images)}" if re.fullmatch(r"#[0-9]+", image_id) else image_id, entries)

    def select(self, ids: Sequence[str]) -> "Confusion":
        part = Confusion(self.classes, self.ignore)
        part.images = {image_id: self.images[image_id] for image_id in ids}
        return part

    def columns(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Image, truth, prediction and pixels, with the images numbered in the order of their ids."""
        parts = [self.images[image_id] for image_id in sorted(self.images)]
        truth, prediction, pixels = np.concatenate([*parts, np.empty((0, 3), np.int64)]).T
        return row_of_entries(offsets_of([len(part) for part in parts])), truth, prediction, pixels

    def matrix(self) -> np.ndarray:
        """(C, C), truth by prediction."""
        _, truth, prediction, pixels = self.columns()
        matrix = np.zeros((self.classes, self.classes), np.int64)
        np.add.at(matrix, (truth, prediction), pixels)
        return matrix


def _as_array(maps: Any) -> np.ndarray:
    return np.asarray(maps.cpu() if hasattr(maps, "cpu") else maps)


def _as_class_ids(labels: np.ndarray) -> np.ndarray:
    """In this machine's byte order."""
    if labels.dtype.kind not in "iub" or (labels.itemsize > 4 and np.abs(labels).max() >= 2**31):
        raise InputError(f"Label maps must hold class ids, and this one holds {labels.dtype} up to {labels.max()}.")
    return labels.astype(labels.dtype.newbyteorder("="), copy=False)


def _signed(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """A mask's values are unsigned, so this gives them back the sign that they had as `dtype`."""
    return values.astype(np.int32).astype(dtype).astype(np.int64)
