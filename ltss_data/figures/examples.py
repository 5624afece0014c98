"""Close views of one class in one image: the picture, the truth, and each model's prediction."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from PIL import Image

from ltss_data.datasets.dataset import Split
from ltss_data.figures.overlays import backgrounds, overlay, swatch
from ltss_data.figures.page import thumbnail, window_around
from ltss_data.labels.classes import IGNORE
from ltss_data.masks.pictures import Scaling, as_image

Predict = Callable[[np.ndarray], np.ndarray]


class Model(NamedTuple):
    predict: Predict
    names: list[str]
    scaling: Scaling


class Panel(NamedTuple):
    title: str
    picture: Image.Image
    name: str = ""  # of the class that has most of the pixels in question
    colour: str = ""


class Example(NamedTuple):
    image_id: str
    panels: list[Panel]


@dataclass(frozen=True)
class Examples:
    split: Split
    models: Mapping[str, Model]

    def of_truth(self, image_id: str, label: int) -> Example:
        """Around the class's true pixels."""
        picture, truth, predictions = self._look(image_id, label)
        return Example(image_id, self._panels(picture, truth, predictions, label, truth == label))

    def of_error(self, image_id: str, label: int, slice_with: int) -> Example | None:
        """Around the pixels that the first model missed or added, whichever are more. A slice may have neither."""
        picture, truth, predictions = self._look(image_id, slice_with)
        true, predicted = truth == label, (predictions[0] == label) & (truth != IGNORE)
        wrong = max(true & ~predicted, predicted & ~true, key=np.count_nonzero)
        return Example(image_id, self._panels(picture, truth, predictions, label, wrong)) if wrong.any() else None

    def _look(self, image_id: str, label: int) -> tuple[Image.Image, np.ndarray, list[np.ndarray]]:
        scalings = {self.split.scaling, *(model.scaling for model in self.models.values())}
        views = {scaling: replace(self.split, scaling=scaling).view(image_id, label) for scaling in scalings}
        pixels, truth = views[self.split.scaling]
        return as_image(pixels), truth, [model.predict(views[model.scaling][0]) for model in self.models.values()]

    def _panels(
        self, picture: Image.Image, truth: np.ndarray, predictions: list[np.ndarray], label: int, focus: np.ndarray
    ) -> list[Panel]:
        window = window_around(focus)
        panels = [Panel("image", thumbnail(picture, window))]
        tables = [self.split.classes.names, *(model.names for model in self.models.values())]
        for title, labels, names in zip(["truth", *self.models], [truth, *predictions], tables):
            given, clear = int(np.bincount(labels[focus]).argmax()), backgrounds(names)
            view = thumbnail(overlay(picture, labels, len(names), clear), window, labels == label)
            panels.append(Panel(title, view, names[given], swatch(given, len(names), clear)))
        return panels
