"""CVAT for images 1.1: one XML file with each image's masks, polygons, ellipses and boxes."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, SubElement, TreeBuilder, XMLParser, indent, tostring

import numpy as np

from ltss_data.figures.overlays import class_colours
from ltss_data.formats.coco.masks import polygon_patch
from ltss_data.formats.core.annotations import AnnotationKind
from ltss_data.formats.core.drawings import Drawing, Drawings, DrawnFormat, Shape
from ltss_data.formats.core.layout import SPLITS, split_along, split_named, stem_of
from ltss_data.formats.core.picture_paths import match_pictures, picture_paths
from ltss_data.formats.core.target import Target
from ltss_data.formats.core.writer import Writer
from ltss_data.labels.classes import ClassTable
from ltss_data.masks.figures import Size, ellipse, turned
from ltss_data.masks.mask import UnreadableError, require_size
from ltss_data.masks.pictures import PictureFile
from ltss_data.masks.regions import Patch, from_runs, runs_of
from ltss_data.support import sources
from ltss_data.support.errors import InputError
from ltss_data.support.files import Spool, write_json
from ltss_data.support.tree import folders_along

_KINDS = {"mask": "outline", "polygon": "outline", "ellipse": "outline", "box": "box"}
_TYPES_WITH_AREA = ("any", "mask", "polygon", "ellipse", "rectangle")
_NOT_IN_XML = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")


class Cvat(DrawnFormat):
    names = ("cvat",)
    kinds = (AnnotationKind("CVAT XML annotations", (".xml",), r"<annotations>", format="cvat"),)

    def drawings(self, target: Target, root: Path, paths: list[Path]) -> Drawings:
        images: list[Drawing] = []
        declared, below = {}, defaultdict(list)
        for picture in picture_paths(root, ()):
            for folder in ("", *folders_along(picture)):
                below[root / folder].append(picture)
        for path in paths:
            document = _parse(path)
            if document.find("track") is not None:
                raise InputError(f"{path} holds tracks. Export the task as 'CVAT for images 1.1'.")
            try:
                images += _images(root, path, document, below.get(path.parent) or below[root])
            except InputError:
                raise
            except (KeyError, ValueError) as error:
                raise InputError(f"{path}: an image or a shape has a missing or bad attribute: {error}.") from error
            for label in document.iterfind("meta//labels/label"):
                if label.findtext("type", "any") in _TYPES_WITH_AREA and label.find("parent") is None:
                    declared[label.findtext("name", "")] = True
        subsets = {image.split for image in images}
        if (unclear := subsets - {*SPLITS, "default"}) and subsets & set(SPLITS):
            raise InputError(
                f"{root}: it is unclear which split subset '{min(unclear)}' is. Name it train, val or test."
            )
        images = [image if image.split in SPLITS else image._replace(split="train") for image in images]
        kinds = {shape[:2] for image in images for shape in image.shapes}
        only_marks = {label for label, _ in kinds} - {label for label, kind in kinds if kind != "mark"}
        return Drawings(images, [label for label in declared if label not in only_marks], [f"{root}/labels.json"])

    @staticmethod
    def patch(data: tuple[str, dict[str, str]], size: Size) -> Patch:
        tag, shape = data
        if tag == "mask":
            top, left, height, width = (int(shape[key]) for key in ("top", "left", "height", "width"))
            require_size(height, width)
            runs = np.array(shape["rle"].split(","), np.int64)
            if runs.sum() != height * width or not 0 <= runs.min() <= runs.max() <= height * width:
                raise UnreadableError("a mask's runs do not add up to its size")
            return Patch(top, left, from_runs(runs, (height, width)))
        return polygon_patch(_corners(tag, shape), size)  # as CVAT's own masks are


class _WithoutEntities(TreeBuilder):
    def doctype(self, name: str, public: str | None, system: str | None) -> None:
        raise ParseError("it has a DOCTYPE, which CVAT never writes")


def _parse(path: Path) -> Element:
    parser = XMLParser(target=_WithoutEntities())
    try:
        parser.feed(sources.read(path).lstrip())
        return parser.close()
    except (ParseError, LookupError, ValueError) as error:  # the last two are of a stated encoding
        raise InputError(f"{path}: not valid XML: {error}. Export it again.") from error


def _images(root: Path, path: Path, document: Element, listed: list[str]) -> Iterator[Drawing]:
    elements = document.findall("image")
    names = [image.attrib["name"].replace("\\", "/") for image in elements]
    # A project's export keeps each subset's pictures in a folder of its name.
    stated = {str(row): f"{image.get('subset', '')}/{name}" for row, (image, name) in enumerate(zip(elements, names))}
    found = match_pictures(root, path, stated, listed)
    task_subset = document.findtext("meta/*/subset")
    relative = path.relative_to(root)
    folder = relative.as_posix().removesuffix(path.name)
    own_split = split_along(relative)
    for row, (image, name) in zip(stated, zip(elements, names)):
        drawn = sorted((shape for shape in image if "label" in shape.attrib), key=lambda e: int(e.get("z_order", 0)))
        shapes = [Shape(e.attrib["label"], _KINDS.get(e.tag, "mark"), (e.tag, e.attrib)) for e in drawn]  # type: ignore[arg-type]
        picture = PictureFile(f"{root}/{found[row]}") if row in found else None
        size = int(image.attrib["height"]), int(image.attrib["width"])
        subset = image.get("subset") or task_subset or "default"
        split = split_named(subset) or own_split or subset.lower()
        yield Drawing(str(path), folder + stem_of(name), split, shapes, picture, size)


def _corners(tag: str, shape: dict[str, str]) -> np.ndarray:
    """(N, 2). Boxes and ellipses turn clockwise about their centres."""
    if tag == "polygon":
        points = np.array(shape["points"].strip("; ").replace(";", ",").split(","), float).reshape(-1, 2)
        return points if len(points) > 2 else np.resize(points, (3, 2))
    if tag == "box":
        low, high = np.array([shape[key] for key in ("xtl", "ytl", "xbr", "ybr")], float).reshape(2, 2)
        centre, offsets = (low + high) / 2, np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * (high - low) / 2
    else:
        centre, radii = np.array([shape[key] for key in ("cx", "cy", "rx", "ry")], float).reshape(2, 2)
        offsets = ellipse(radii)
    return centre + turned(offsets, float(shape.get("rotation", 0)))


class CvatWriter(Writer):
    """annotations.xml with masks, and labels.json for the "Raw" tab of a new task."""

    def __init__(self, folder: Path, classes: ClassTable, has_pictures: bool = False) -> None:
        super().__init__(folder, classes, has_pictures)
        self.images = Spool(folder / "annotations.xml")
        self.names = [_NOT_IN_XML.sub(" ", name) for name in classes.names]

    def add(self, name: str, labels: np.ndarray, confidence: np.ndarray | None = None) -> None:
        height, width = map(str, labels.shape)
        image = Element("image", id=str(len(self.images)), name=_NOT_IN_XML.sub(" ", name), width=width, height=height)
        for label, patch, _ in self.shapes(labels, confidence):
            box = dict(zip(("top", "left", "height", "width"), map(str, (patch.top, patch.left, *patch.inside.shape))))
            rle = ", ".join(map(str, runs_of(patch.inside).tolist()))
            SubElement(image, "mask", box, label=self.names[label], source="auto", occluded="0", z_order="0", rle=rle)
        self.images.add(_xml(image))

    def finish(self) -> None:
        colours = class_colours(len(self.classes))
        labels = [
            {"name": self.names[label], "color": "#" + colours[label].tobytes().hex(), "type": "any", "attributes": []}
            for label in self.drawn
        ]
        write_json(self.folder / "labels.json", labels)
        meta = Element("meta")
        listed = SubElement(SubElement(meta, "task"), "labels")
        for label in labels:
            element = SubElement(listed, "label")
            for key, text in label.items():
                SubElement(element, key).text = str(text or "")
        opening = b'<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n  <version>1.1</version>\n'
        self.images.write(opening + _xml(meta), b"</annotations>\n")


def _xml(element: Element) -> bytes:
    indent(element, level=1)
    return f"  {tostring(element, 'unicode')}\n".encode()
