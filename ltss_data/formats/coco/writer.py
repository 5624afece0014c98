"""Writing a COCO instances file."""

from pathlib import Path

import msgspec
import numpy as np

from ltss_data.formats.core.writer import Writer
from ltss_data.labels.classes import ClassTable
from ltss_data.masks.regions import Patch
from ltss_data.support.files import Spool


class CocoWriter(Writer):
    """Shapes are run lengths, which keep holes. COCO marks those that are not compressed as crowds."""

    def __init__(self, folder: Path, classes: ClassTable, has_pictures: bool = False) -> None:
        super().__init__(folder, classes, has_pictures)
        self.images: list[dict] = []
        self.annotations = Spool(folder / "annotations.json", b",\n")
        self.ids = {label: number for number, label in enumerate(self.drawn, 1)}

    def add(self, name: str, labels: np.ndarray, confidence: np.ndarray | None = None) -> None:
        height, width = labels.shape
        self.images.append({"id": len(self.images) + 1, "file_name": name, "height": height, "width": width})
        for label, patch, score in self.shapes(labels, confidence):
            annotation = {
                "id": len(self.annotations) + 1,
                "image_id": len(self.images),
                "category_id": self.ids[label],
                "segmentation": {"size": labels.shape, "counts": _column_runs(patch, height, width)},
                "bbox": [patch.left, patch.top, *patch.inside.shape[::-1]],
                "area": int(patch.inside.sum()),
                "iscrowd": 1,
            }
            self.annotations.add(msgspec.json.encode(annotation | ({} if score is None else {"score": score})))

    def finish(self) -> None:
        names = self.classes.names
        categories = [{"id": number, "name": names[label], "supercategory": ""} for label, number in self.ids.items()]
        rest = msgspec.json.encode({"info": {}, "licenses": [], "categories": categories, "images": self.images})
        self.annotations.write(rest[:-1] + b',"annotations":[\n', b"\n]}\n")


def _column_runs(patch: Patch, height: int, width: int) -> list[int]:
    """Down the columns of the whole image, in the time that the patch takes."""
    columns, rows = np.nonzero(np.diff(patch.inside.T, prepend=False, append=False))
    edges, uses = np.unique((columns + patch.left) * height + rows + patch.top, return_counts=True)
    edges = edges[(uses == 1) & (edges < height * width)]  # a run may go on into the next column
    return np.diff(edges, prepend=0, append=height * width).tolist()
