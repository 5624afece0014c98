"""The formats that predictions are written in."""

from pathlib import Path

import numpy as np

from ltss_data.figures.overlays import save_labels
from ltss_data.formats.coco.writer import CocoWriter
from ltss_data.formats.core.layout import stem_of
from ltss_data.formats.core.writer import Writer
from ltss_data.formats.cvat import CvatWriter
from ltss_data.formats.labelme import LabelMeWriter
from ltss_data.formats.yolo import YoloWriter
from ltss_data.masks.nifti import Volume, is_volume
from ltss_data.masks.pictures import PictureFile
from ltss_data.masks.read import read_bytes
from ltss_data.masks.tiff import georeference, save_geotiff
from ltss_data.support.errors import unknown
from ltss_data.support.files import write_json


class MaskWriter(Writer):
    """A palette PNG of train ids for each image, and the class list."""

    def add(self, name: str, labels: np.ndarray, confidence: np.ndarray | None = None) -> None:
        folder = self.folder / "masks" if self.has_pictures else self.folder
        save_labels(folder / f"{stem_of(name)}.png", labels, len(self.classes), coloured=True)

    def add_for(self, file: PictureFile, name: str, labels: np.ndarray, confidence: np.ndarray | None) -> None:
        """A volume's labels lie on its grid, and a GeoTIFF's at its place on the earth."""
        stem = (self.folder / "masks" if self.has_pictures else self.folder) / stem_of(name)
        if is_volume(file.path):
            Volume(read_bytes(file.path)).save_alike(Path(f"{stem}.nii.gz"), labels)
        elif tags := georeference(file.path):
            save_geotiff(Path(f"{stem}.tif"), labels.astype(np.uint8 if len(self.classes) < 256 else np.uint16), tags)
        else:
            self.add(name, labels, confidence)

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
