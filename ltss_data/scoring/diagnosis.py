"""Why a class scores badly: which way its errors go, which classes share them, and which images hold them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from ltss_data.scoring.confusion import Confusion
from ltss_data.scoring.metrics import percent

Fault = Literal["missed", "over-predicted", "confused"]
Shares = list[tuple[int, float]]  # class ids with a percentage each, the largest first
LOPSIDED = 2  # one kind of error names the fault if it has more than this many times the pixels of the other
PARTNERS = 3


def fault_of(missed: int, extra: int) -> Fault | None:
    """From a class's false negatives and false positives."""
    if missed > LOPSIDED * extra:
        return "missed"
    if extra > LOPSIDED * missed:
        return "over-predicted"
    return "confused" if missed else None


@dataclass(frozen=True)
class Diagnosis:
    confusion: Confusion

    @cached_property
    def _columns(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        return self.confusion.columns()

    @cached_property
    def _ids(self) -> list[str]:
        return sorted(self.confusion.images)

    def given_to(self, label: int) -> np.ndarray:
        """(C,) what its true pixels were predicted as, in percent. Its own entry is the recall."""
        _, truth, prediction, _ = self._columns
        return self._shares(prediction, truth == label)

    def taken_from(self, label: int) -> np.ndarray:
        """(C,) what its predicted pixels really are, in percent. Its own entry is the precision."""
        _, truth, prediction, _ = self._columns
        return self._shares(truth, prediction == label)

    def _shares(self, classes: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        pixels = np.bincount(classes[chosen], self._columns[3][chosen], self.confusion.classes)
        return percent(pixels, pixels.sum())

    def worst_images(self, label: int, count: int) -> list[str]:
        """Those with the most missed and extra pixels of the class, which cost its IoU most."""
        images, truth, prediction, pixels = self._columns
        wrong = (truth == label) != (prediction == label)
        errors = np.bincount(images[wrong], pixels[wrong])
        return [self._ids[row] for row in np.argsort(-errors, kind="stable")[:count] if errors[row]]

    def truth_of_errors(self, label: int, image_id: str) -> int:
        """The true class of the largest error that involves `label` in an image."""
        truth, prediction, pixels = self.confusion.images[image_id].T
        return int(truth[(pixels * ((truth == label) != (prediction == label))).argmax()])


def partners(shares: np.ndarray, label: int) -> Shares:
    """The other classes with the largest shares, unless those would be shown as 0%."""
    others = [other for other in np.argsort(-shares, kind="stable")[: PARTNERS + 1].tolist() if other != label]
    return [(other, float(shares[other])) for other in others[:PARTNERS] if shares[other] > 0.5]


def worst_classes(iou: list[float | None], images: list[int]) -> list[int]:
    """The imperfect classes of the truth, lowest IoU first. Of equals, the one in more images is the surer failure."""
    failing = [label for label, score in enumerate(iou) if images[label] and score is not None and score < 100]
    return sorted(failing, key=lambda label: (iou[label], -images[label]))
