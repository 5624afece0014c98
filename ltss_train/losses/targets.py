"""The targets of a batch: one binary mask per class present, kept as label maps and never materialised."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ltss_data.classes import IGNORE
from ltss_data.masks.mask import grey_mask


@dataclass(frozen=True)
class Targets:
    label_maps: Tensor  # (B, H, W) train ids, or IGNORE
    classes: list[np.ndarray]  # each image's classes, ascending; on the host, so that no shape waits for the device
    has_ignored: bool

    @classmethod
    def of(cls, label_maps: Tensor) -> "Targets":
        found = [values_in(labels) for labels in label_maps.cpu().numpy()]
        return cls(
            label_maps, [values[values != IGNORE] for values in found], any(IGNORE in values for values in found)
        )

    def __getitem__(self, images: slice) -> "Targets":
        return Targets(self.label_maps[images], self.classes[images], self.has_ignored)

    def to(self, device: torch.device) -> "Targets":
        return Targets(self.label_maps.to(device, non_blocking=True), self.classes, self.has_ignored)

    def pin_memory(self) -> "Targets":
        return Targets(self.label_maps.pin_memory(), self.classes, self.has_ignored)

    def padded_classes(self) -> Tensor:
        """(B, T), T being the most targets in one image. The padding is IGNORE."""
        padded = np.full((len(self.classes), max(map(len, self.classes))), IGNORE)
        for row, classes in zip(padded, self.classes):
            row[: len(classes)] = classes
        return torch.from_numpy(padded).to(self.label_maps.device, non_blocking=True)


def values_in(label_map: np.ndarray) -> np.ndarray:
    codes, _ = grey_mask(label_map).histogram()
    return np.sort(codes.astype(np.int32).astype(label_map.dtype)).astype(np.int64)


@dataclass(frozen=True)
class Totals:
    """Of one optimiser step, over all its micro-batches and processes. Losses are divided by these."""

    queries: int
    targets: np.ndarray  # (C,)
    matches: np.ndarray  # (C,) queries matched to each class, in each prediction
