"""Ultralytics' polygons: a data.yaml, and for each picture a text file with one shape a line."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ltss_data.formats.core.annotations import AnnotationKind, Annotations
from ltss_data.formats.core.data_yaml import DATA_YAML, class_names, labels_of, only_one, read_settings, split_files
from ltss_data.formats.core.drawings import Drawing, Drawings, DrawnFormat, Shape
from ltss_data.formats.core.format import Evidence
from ltss_data.formats.core.layout import stem_of
from ltss_data.formats.core.picture_paths import photos_for
from ltss_data.formats.core.target import Target
from ltss_data.formats.core.writer import PICTURE_FOLDER, Writer
from ltss_data.labels.classes import parse_number
from ltss_data.masks.figures import Size, filled, polygon
from ltss_data.masks.mask import UnreadableError
from ltss_data.masks.pictures import PictureFile
from ltss_data.masks.regions import Patch, outlines_of
from ltss_data.support import sources
from ltss_data.support.errors import InputError
from ltss_data.support.files import read_text, write_text
from ltss_data.support.progress import log

_LINE = r"\A\s*[0-9]+([ \t]+-?[01]\.[0-9e-]+|[ \t]+[01]\b){4}"


class Yolo(DrawnFormat):
    names = ("yolo", "ultralytics")
    kinds = DATA_YAML, AnnotationKind(DATA_YAML.name, (".txt",), _LINE, per_image=True, format="yolo")
    smaller_on_top, paints_boxes, reads_several = True, False, False

    def evidence(self, found: list[Annotations]) -> Evidence:
        """Datasets for classifying have a data.yaml too."""
        return Evidence.CONTENT if any(entry.kind.per_image for entry in found) else Evidence.TRACE

    def drawings(self, target: Target, root: Path, paths: list[Path]) -> Drawings:
        described = [path for path in paths if path.suffix.lower() in DATA_YAML.extensions]
        if not described:
            raise InputError(f"{paths[0]}: {DATA_YAML.name} need their data.yaml. Name the folder that holds it.")
        file, images = only_one(described), []
        settings = read_settings(file)
        names, read = class_names(file, settings), [str(file)]
        for split, found in split_files(file, settings, read):
            if split != "train" and not any(map(sources.is_file, found)):
                log.warning(f"{file}: no image of {split} has a label file, so that split is left out.")
                continue
            above = f"{file.parent}/"
            stated = {labels: labels.removeprefix(above)[: -len(".txt")] for labels in found}
            pictures = {labels: PictureFile(path) for labels, path in found.items() if path}
            if target.options.photos:  # only they give the sizes
                pictures = photos_for(target.options.photos, split, stated)
            for labels in found:
                shapes = list(_shapes(labels, names))
                images.append(Drawing(labels, stated[labels], split, shapes, pictures.get(labels)))
        return Drawings(images, names, read)

    def numbers(self, declared: list[str], names: list[str], values: dict[str, int]) -> dict[int, int]:
        return {number: values[name] for number, name in enumerate(declared)}

    @staticmethod
    def patch(data: str, size: Size) -> Patch:
        points = np.array(data.split(), np.float32).reshape(-1, 2)
        if not np.abs(points - 0.5).max() < 1:
            raise UnreadableError("its coordinates must run from 0 to 1")
        if len(points) == 2:
            centre, sides = points
            return filled("rectangle", np.stack([centre - sides / 2, centre + sides / 2]) * size[::-1], size)
        return polygon(points * np.array(size[::-1], np.float32), size)


def _shapes(file: str, names: list[str]) -> Iterator[Shape]:
    for number, line in enumerate(read_text(Path(file)).splitlines() if sources.is_file(file) else (), 1):
        if words := line.split():
            label = parse_number(words[0])
            if label is None or not 0 <= label < len(names) or len(words) % 2 == 0 or len(words) < 5:
                raise InputError(
                    f"{file}, line {number}: a line is a class from 0 to {len(names) - 1}, and then a box's four "
                    "numbers or a polygon's pairs, with spaces between them."
                )
            yield Shape(names[label], "box" if len(words) == 5 else "outline", line.lstrip()[len(words[0]) :])


class YoloWriter(Writer):
    needs_pictures = True

    def add(self, name: str, labels: np.ndarray, confidence: np.ndarray | None = None) -> None:
        numbers, lines = {label: number for number, label in enumerate(self.drawn)}, []
        for label, patch, _ in self.shapes(labels, None):
            for outline in outlines_of(patch):
                shares = (outline + 0.5) / labels.shape[::-1]
                lines.append(f"{numbers[label]} {' '.join(f'{share:.6f}' for share in shares.ravel().tolist())}\n")
        write_text(
            Path(stem_of(labels_of(f"{self.folder.as_posix()}/{PICTURE_FOLDER}/{name}")) + ".txt"), "".join(lines)
        )

    def finish(self) -> None:
        import yaml

        names = dict(enumerate(self.classes.names[label] for label in self.drawn))
        listed = yaml.safe_dump({"names": names}, allow_unicode=True)
        write_text(self.folder / "data.yaml", f"train: {PICTURE_FOLDER}\nval:\n{listed}")
