"""The formats that predictions are written in."""

import numpy as np

from ltss_data.figures.overlays import save_labels
from ltss_data.formats.coco.writer import CocoWriter
from ltss_data.formats.core.layout import stem_of
from ltss_data.formats.core.writer import Writer
from ltss_data.formats.cvat import CvatWriter
from ltss_data.formats.labelme import LabelMeWriter
from ltss_data.formats.yolo import YoloWriter
from ltss_data.support.errors import unknown
from ltss_data.support.files import write_json


class MaskWriter(Writer):
    """A palette PNG of train ids for each image, and the class list."""

    def add(self, name: str, labels: np.ndarray, confidence: np.ndarray | None = None) -> None:
        folder = self.folder / "masks" if self.has_pictures else self.folder
        save_labels(folder / f"{stem_of(name)}.png", labels, len(self.classes), coloured=True)

    def finish(self) -> None:
        write_json(self.folder / "classes.json", dict(enumerate(self.classes.names)))


WRITERS: dict[str, type[Writer]] = {
    "masks": MaskWriter,
    "coco": CocoWriter,
    "cvat": CvatWriter,
    "labelme": LabelMeWriter,
    "yolo": YoloWriter,
}


def writer_named(name: str) -> type[Writer]:
    name = {"coco-json": "coco", "ultralytics": "yolo"}.get(name.lower(), name.lower())
    if name not in WRITERS:
        raise unknown("format", name, WRITERS)
    return WRITERS[name]
