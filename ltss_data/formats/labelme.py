"""LabelMe: one JSON file for each image, which may hold the picture too."""

import base64
import io
import os
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from ltss_data.formats.core.annotations import AnnotationKind
from ltss_data.formats.core.drawings import Drawing, Drawings, DrawnFormat, Shape
from ltss_data.formats.core.layout import stem_of
from ltss_data.formats.core.picture_paths import match_pictures, picture_paths
from ltss_data.formats.core.places import place_of
from ltss_data.formats.core.target import Target
from ltss_data.formats.core.writer import PICTURE_FOLDER, Writer
from ltss_data.masks.figures import Size, filled, frame_around
from ltss_data.masks.mask import UnreadableError
from ltss_data.masks.pictures import PictureFile
from ltss_data.masks.pillow import open_image
from ltss_data.masks.regions import Patch
from ltss_data.support import sources
from ltss_data.support.errors import InputError
from ltss_data.support.files import read_json, write_json

_WITH_AREA = ("polygon", "circle", "mask", "oriented_rectangle", "rotation")
_WITHOUT_AREA = ("line", "linestrip", "point", "points")


class Figure(msgspec.Struct):
    label: str
    points: list[tuple[float, float]]
    shape_type: str | None = None
    mask: str | None = None  # a PNG of the box that its points span


class LabelMeFile(msgspec.Struct, rename="camel"):
    shapes: list[Figure]
    image_path: str | None = None
    image_data: msgspec.Raw = msgspec.Raw()
    image_height: float | None = None
    image_width: float | None = None


@dataclass(slots=True)
class EmbeddedPicture(PictureFile):
    def data(self) -> bytes:
        try:
            return msgspec.json.decode(read_json(Path(self.path), LabelMeFile).image_data, type=bytes)
        except (InputError, msgspec.DecodeError) as error:
            raise UnreadableError("its imageData is damaged") from error


class LabelMe(DrawnFormat):
    names = ("labelme",)
    kinds = (AnnotationKind("LabelMe annotations", (".json",), r'"shapes"\s*:\s*\[', per_image=True, format="labelme"),)

    def drawings(self, target: Target, root: Path, paths: list[Path]) -> Drawings:
        listed = picture_paths(root, ())
        with_stem = defaultdict(list)
        for name in listed:
            with_stem[stem_of(name)].append(name)
        images: list[Drawing] = []
        stated: dict[str, str] = {}
        for path in paths:
            if b'"shapes"' not in sources.read(path).replace(b"\0", b""):  # another file among them
                continue
            content, name = read_json(path, LabelMeFile), path.relative_to(root).as_posix()[: -len(".json")]
            name, picture = stem_of(name), None
            # Files are often renamed or moved after labelling, so the stated path comes last.
            written = (content.image_path or "").replace("\\", "/")
            if name in with_stem:
                beside = max(with_stem[name], key=lambda own: Path(own).suffix.lower() == Path(written).suffix.lower())
                picture = PictureFile(f"{root}/{beside}")
            elif len(content.image_data) > len("null"):
                picture = EmbeddedPicture(str(path))
            elif written:
                place = os.path.normpath(path.parent / written)
                picture = PictureFile(place) if sources.is_file(place) else None
                stated |= {} if picture else {name: written}
            height, width = int(content.image_height or 0), int(content.image_width or 0)
            size = (height, width) if height and width else None
            split = place_of(name[: name.rfind("/") + 1]).split or "train"
            images.append(Drawing(str(path), name, split, [_shape(path, f) for f in content.shapes], picture, size))
        found = {
            name: PictureFile(f"{root}/{at}") for name, at in match_pictures(root, paths[0], stated, listed).items()
        }
        return Drawings([image._replace(picture=image.picture or found.get(image.name)) for image in images])

    @staticmethod
    def patch(data: tuple[str, np.ndarray, str | None], size: Size) -> Patch:
        kind, points, mask = data
        if kind == "mask":
            frame_around(points, size)
            left, top = np.rint(points.min(0)).astype(int).tolist()
            with open_image(base64.b64decode(mask or "")) as image:
                return Patch(top, left, np.asarray(image.convert("L")) > 0)
        if kind == "circle":
            centre, on_rim = points
            radius = np.hypot(*(on_rim - centre))
            return filled("ellipse", np.stack([centre - radius, centre + radius]), size)
        if kind == "rectangle":
            return filled("rectangle", np.stack([points.min(0), points.max(0)]), size)
        return filled("polygon", points, size)


def _shape(path: Path, figure: Figure) -> Shape:
    kind = (figure.shape_type or "polygon").lower()
    if kind in _WITHOUT_AREA or (kind == "polygon" and len(figure.points) < 3):
        return Shape(figure.label, "mark", None)
    if kind not in (*_WITH_AREA, "rectangle"):
        raise InputError(f"{path}: it has a shape of the unknown type {kind!r}. Draw it as a polygon.")
    return Shape(
        figure.label, "box" if kind == "rectangle" else "outline", (kind, np.array(figure.points), figure.mask)
    )


class LabelMeWriter(Writer):
    """A file beside each picture. Its shapes are masks, which LabelMe has since version 5.4."""

    needs_pictures = True

    def add(self, name: str, labels: np.ndarray, confidence: np.ndarray | None = None) -> None:
        shapes = [self._mask(*shape) for shape in self.shapes(labels, confidence)]
        document = {"version": "5.4.0", "flags": {}, "shapes": shapes, "imagePath": name.rpartition("/")[2]}
        size = {"imageData": None, "imageHeight": labels.shape[0], "imageWidth": labels.shape[1]}
        write_json(self.folder / PICTURE_FOLDER / f"{stem_of(name)}.json", document | size)

    def _mask(self, label: int, patch: Patch, score: float | None) -> dict:
        from PIL import Image

        png, (rows, columns) = io.BytesIO(), patch.window
        Image.fromarray(patch.inside.astype(np.uint8)).save(png, "png")
        return {
            "label": self.classes.names[label],
            "points": [[columns.start, rows.start], [columns.stop - 1, rows.stop - 1]],
            "group_id": None,
            "description": "" if score is None else f"confidence {score}",
            "shape_type": "mask",
            "flags": {},
            "mask": png.getvalue(),
        }
