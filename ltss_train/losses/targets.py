"""The targets of a batch: one binary mask per class present, kept as label maps."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ltss_data.labels.classes import IGNORE
from ltss_data.masks.mask import grey_mask
from ltss_train.processes import upload


@dataclass(frozen=True)
class Targets:
    label_maps: Tensor  # (B, H, W) train ids, or IGNORE
    classes: list[np.ndarray]  # each image's classes, ascending; on the host, so that no shape waits for the device
    has_ignored: bool

    @classmethod
    def of(cls, label_maps: Tensor) -> "Targets":
        found = [values_in(labels) for labels in label_maps.cpu().numpy()]
        classes = [values[values != IGNORE] for values in found]
        return cls(label_maps, classes, has_ignored=any(IGNORE in values for values in found))

    def __getitem__(self, images: slice) -> "Targets":
        return Targets(self.label_maps[images], self.classes[images], self.has_ignored)

    def to(self, device: torch.device) -> "Targets":
        return Targets(upload(self.label_maps, device), self.classes, self.has_ignored)

    def pin_memory(self) -> "Targets":
        return Targets(self.label_maps.pin_memory(), self.classes, self.has_ignored)

    def padded_classes(self, slots: int | None = None) -> Tensor:
        """(B, T), T being `slots` or else the most targets in one image. The padding is IGNORE."""
        padded = np.full((len(self.classes), slots or max(map(len, self.classes))), IGNORE)
        for row, classes in zip(padded, self.classes):
            row[: len(classes)] = classes
        return upload(padded, self.label_maps.device)

    def presence(self, classes: int) -> Tensor:
        """(B, C)"""
        return (self.padded_classes()[..., None] == torch.arange(classes, device=self.label_maps.device)).any(1)

    def masks(self, slots: int | None = None) -> Tensor:
        """(B, T, H, W); the padding's are empty."""
        classes = self.padded_classes(slots).to(self.label_maps.dtype)
        return self.label_maps[:, None] == classes.masked_fill(classes == IGNORE, IGNORE - 1)[..., None, None]

    def boxes(self, slots: int | None = None) -> Tensor:
        """(B, T, 4) tight around each whole mask: centre x, centre y, width and height, in shares of the image."""
        masks = self.masks(slots).view(torch.uint8)
        lines = masks.amax(2), masks.amax(3)
        low = torch.stack([line.argmax(2) / line.shape[2] for line in lines], dim=2)
        high = torch.stack([1 - line.flip(2).argmax(2) / line.shape[2] for line in lines], dim=2)
        return torch.cat([(low + high) / 2, high - low], dim=2)


def values_in(label_map: np.ndarray) -> np.ndarray:
    return np.sort(_histogram(label_map)[0])


def _histogram(label_map: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    codes, pixels = grey_mask(label_map).histogram()
    return codes.astype(np.int32).astype(label_map.dtype).astype(np.int64), pixels


@dataclass(frozen=True)
class Totals:
    """Of one optimiser step, over all its micro-batches and processes. Losses are divided by these."""

    images: int
    most_targets: int  # in one image
    queries: int
    targets: np.ndarray  # (C,)
    matches: np.ndarray  # (C,) queries matched to each class, in each prediction
    pixels: np.ndarray  # (C,) counted for per-pixel models only

    @classmethod
    def of(cls, targets: Targets, classes: int, with_pixels: bool = False) -> "Totals":
        seen, matches, pixels = np.zeros((3, classes), np.int64)
        for present in targets.classes:
            seen[present] += 1
        if with_pixels:
            for labels, counts in map(_histogram, targets.label_maps.cpu().numpy()):
                known = labels != IGNORE
                pixels[labels[known]] += counts[known]
        return cls(len(targets.classes), max(map(len, targets.classes)), 0, seen, matches, pixels)

    def __add__(self, other: "Totals") -> "Totals":
        sums = {name: value + getattr(other, name) for name, value in vars(self).items()}
        return replace(Totals(**sums), most_targets=max(self.most_targets, other.most_targets))

    @property
    def slots(self) -> int:
        """The size of a group of guided queries."""
        return max(1, self.most_targets)
