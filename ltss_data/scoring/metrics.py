"""IoU and accuracy, in percent, with bootstrap intervals over images. NaN stands for undefined."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numba import njit

from ltss_data.scoring.confusion import Confusion

Rule = Literal["union", "truth"]
RESAMPLES = 1000
BLOCK = 64  # resamples that are tallied in one vectorised pass
FEW_IMAGES = 10  # a group whose median class is in fewer scored images than this has an unreliable interval


@dataclass(frozen=True)
class Tallies:
    """Pixels by class, each (1 + R, C): first for the split itself, then for R resamples of its images."""

    correct: np.ndarray
    true: np.ndarray
    predicted: np.ndarray

    @classmethod
    def of(cls, confusion: Confusion, resamples: int = RESAMPLES) -> "Tallies":
        """The resamples depend only on the number of images, so those of two models on one split are paired."""
        images = len(confusion.images)
        columns = confusion.columns()
        rng = np.random.default_rng(0)
        tallies = np.zeros((1 + resamples, 3, confusion.classes), np.int64)
        for start in range(0, len(tallies), BLOCK):
            block = tallies[start : start + BLOCK]
            uses = np.ones((BLOCK, images), np.int32)
            for row in range(len(block)):
                if images and start + row > 0:  # the very first row is the split itself
                    uses[row] = np.bincount(rng.integers(images, size=images), minlength=images)
            sums = np.zeros((3, confusion.classes, BLOCK), np.int64)
            _tally(uses.T.copy(), *columns, sums)
            block[:] = sums.transpose(2, 0, 1)[: len(block)]
        return cls(*tallies.transpose(1, 0, 2))

    def scored(self, rule: Rule) -> np.ndarray:
        """(C,) the classes that a mean is over: those in the truth, and under "union" those only predicted too."""
        return (self.true[0] > 0) | ((self.predicted[0] > 0) & (rule == "union"))

    @cached_property
    def iou(self) -> np.ndarray:
        """(1 + R, C). A resample that misses every image of a class says nothing about it."""
        missed = (self.true == 0) & (self.true[0] > 0)
        return np.where(missed, np.nan, percent(self.correct, self.true + self.predicted - self.correct))

    def miou(self, classes: np.ndarray) -> np.ndarray:
        """(1 + R,) over the given class ids or mask."""
        return mean_over_classes(self.iou[:, classes])

    def precision(self) -> np.ndarray:
        return percent(self.correct, self.predicted)

    def recall(self) -> np.ndarray:
        return percent(self.correct, self.true)

    def mean_accuracy(self) -> np.ndarray:
        return mean_over_classes(self.recall())

    def pixel_accuracy(self) -> np.ndarray:
        return percent(self.correct.sum(1), self.true.sum(1))


@njit(cache=True, nogil=True)
def _tally(
    uses: np.ndarray, images: np.ndarray, truth: np.ndarray, prediction: np.ndarray, pixels: np.ndarray, out: np.ndarray
) -> None:
    """uses (images, BLOCK) → out (3, C, BLOCK)"""
    for entry in range(len(images)):
        image_uses = uses[images[entry]]
        count = pixels[entry]
        for kind, label in enumerate((truth[entry], truth[entry], prediction[entry])):
            if kind > 0 or truth[entry] == prediction[entry]:  # the kinds are correct, true and predicted
                sums = out[kind, label]
                for resample in range(BLOCK):
                    sums[resample] += image_uses[resample] * count


def dice_of(iou: np.ndarray) -> np.ndarray:
    return 200 * iou / (100 + iou)


def dice_by_image(confusion: Confusion) -> np.ndarray:
    """(C,) the mean over the images whose truth or prediction holds the class, as nnU-Net reports it."""
    images, truth, prediction, pixels = confusion.columns()
    pairs, places = np.unique(
        np.tile(images, 2) * confusion.classes + np.append(truth, prediction), return_inverse=True
    )
    dice = np.bincount(places, np.tile(pixels * (truth == prediction), 2)) / np.bincount(places, np.tile(pixels, 2))
    classes = pairs % confusion.classes
    return percent(np.bincount(classes, dice, confusion.classes), np.bincount(classes, None, confusion.classes))


def percent(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return 100 * (part / np.where(whole > 0, whole, np.nan))


def mean_over_classes(values: np.ndarray) -> np.ndarray:
    """(1 + R, K) → (1 + R,), over the classes that have a score.

    One that a resample misses keeps its score. Leaving it out would lift the mean, as such classes are the hard ones.
    """
    values = np.where(np.isnan(values), values[0], values)[:, ~np.isnan(values[0])]
    return values.mean(1) if values.size else np.full(len(values), np.nan)


def estimate(values: np.ndarray) -> float | None:
    return None if np.isnan(values[0]) else float(values[0])


def interval(values: np.ndarray) -> list[float] | None:
    """The middle 95% of the resamples."""
    resampled = values[1:][~np.isnan(values[1:])]
    if np.isnan(values[0]) or not len(resampled):
        return None
    return np.percentile(resampled, [2.5, 97.5]).tolist()
