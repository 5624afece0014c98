"""Label Studio's JSON: a list of tasks, with polygons, brushes, ellipses and rectangles in percent of the sides."""

import base64
import os
import re
from collections import defaultdict
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import msgspec
import numpy as np
from numba import njit

from ltss_data.formats.coco.masks import polygon_patch
from ltss_data.formats.core.annotations import AnnotationKind
from ltss_data.formats.core.drawings import Drawing, Drawings, DrawnFormat, Shape
from ltss_data.formats.core.layout import PICTURE_EXTENSIONS, split_along, split_named, stem_of
from ltss_data.formats.core.picture_paths import match_pictures, picture_paths
from ltss_data.formats.core.places import place_of
from ltss_data.formats.core.target import Target
from ltss_data.masks.figures import Size, ellipse, turned
from ltss_data.masks.mask import UnreadableError
from ltss_data.masks.pictures import PictureFile
from ltss_data.masks.pillow import open_image
from ltss_data.masks.regions import Patch
from ltss_data.support import sources
from ltss_data.support.errors import InputError, plural, some
from ltss_data.support.files import read_json, read_text
from ltss_data.support.progress import log

_UPLOAD_PREFIX = re.compile(r"(?<![^/])[0-9a-f]{8}-(?=[^/]+$)")
_MARK = r'"(from_name|original_width|polygonlabels|brushlabels)"\s*:'


class Value(msgspec.Struct):
    points: msgspec.Raw = msgspec.Raw()  # these two are long, so the workers decode them
    rle: msgspec.Raw = msgspec.Raw()
    png: str | None = msgspec.field(default=None, name="imageDataURL")
    x: float | None = None
    y: float | None = None
    width: float | None = None
    height: float | None = None
    radius_x: float | None = msgspec.field(default=None, name="radiusX")
    radius_y: float | None = msgspec.field(default=None, name="radiusY")
    rotation: float = 0
    labels: list[str] = []
    polygonlabels: list[str] = []
    brushlabels: list[str] = []
    bitmasklabels: list[str] = []
    ellipselabels: list[str] = []
    rectanglelabels: list[str] = []
    keypointlabels: list[str] = []

    def named(self) -> list[str]:
        drawn = self.polygonlabels + self.brushlabels + self.bitmasklabels + self.ellipselabels + self.rectanglelabels
        return self.labels + drawn + self.keypointlabels


class Result(msgspec.Struct):
    type: str
    id: str | int = ""
    value: Value = msgspec.field(default_factory=Value)
    original_height: int = 0
    original_width: int = 0


class Annotation(msgspec.Struct):
    result: list[Result]
    was_cancelled: bool = False
    ground_truth: bool = False
    updated_at: str | None = None


class Task(msgspec.Struct):
    data: dict[str, Any]
    annotations: list[Annotation] = []
    completions: list[Annotation] = []  # their name before version 1


class LabelStudio(DrawnFormat):
    names = ("label-studio",)
    kinds = (AnnotationKind("Label Studio tasks", (".json",), _MARK, format="label-studio"),)

    def drawings(self, target: Target, root: Path, paths: list[Path]) -> Drawings:
        listed, by_folder = picture_paths(root, ()), defaultdict(list)
        for path in paths:
            by_folder[path.parent, split_named(path.name)].append(path)
        return Drawings([image for own in by_folder.values() for image in _images(target, root, own, listed)])

    @staticmethod
    def patch(data: Value, size: Size) -> Patch:
        if len(data.rle):
            return Patch(0, 0, _brush(data.rle, size))
        if data.png:
            with open_image(base64.b64decode(data.png.partition(",")[2])) as image:
                if image.size != size[::-1]:
                    raise UnreadableError("a mask has another size than its image")
                return Patch(0, 0, np.asarray(image.convert("RGBA").getchannel("A")) > 0)
        scale = np.array(size[::-1]) / 100
        if len(data.points):
            points = msgspec.json.decode(data.points, type=list[tuple[float, float]])
            return polygon_patch(np.array(points) * scale, size)
        anchor = np.array([data.x, data.y], float) * scale  # an ellipse's centre, or a rectangle's first corner
        if data.radius_x is not None:
            offsets = ellipse(np.array([data.radius_x, data.radius_y], float) * scale)
        else:
            offsets = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * np.array([data.width, data.height], float) * scale
        return polygon_patch(anchor + turned(offsets, data.rotation), size)


def _tasks(path: Path) -> list[Task]:
    if b'"result"' not in sources.read(path):
        raise InputError(f"{path} looks like Label Studio's JSON-MIN. Export the project as JSON.")
    is_list = read_text(path).lstrip().startswith("[")
    return read_json(path, list[Task]) if is_list else [read_json(path, Task)]


def _images(target: Target, root: Path, paths: list[Path], listed: list[str]) -> list[Drawing]:
    """Of files that share a folder and a split."""
    tasks, path = [(file, task) for file in paths for task in _tasks(file)], paths[0]
    stated = {str(row): _picture_path(*pair) for row, pair in enumerate(tasks)}
    plain = {row: _UPLOAD_PREFIX.sub("", place) for row, place in stated.items()}
    found = match_pictures(root, path, plain, listed) | match_pictures(root, path, stated, listed)
    names = [place.rpartition("/")[2] for place in plain.values()]
    names = names if len(set(names)) == len(names) else list(stated.values())
    relative = path.relative_to(root)
    folder = relative.as_posix().removesuffix(path.name)
    own_split = split_along(relative)
    images, unlabelled, several = [], [], 0
    for row, (file, task), name in zip(stated, tasks, names):
        done = [annotation for annotation in task.annotations + task.completions if not annotation.was_cancelled]
        chosen = max(done[::-1], key=lambda each: (each.ground_truth, each.updated_at or ""), default=None)
        results = chosen.result if chosen else []
        size = next(((each.original_height, each.original_width) for each in results if each.original_width), None)
        picture = PictureFile(f"{root}/{found[row]}") if row in found else None
        if not chosen or not (size or picture or target.options.photos):
            unlabelled.append(name)
            continue
        several += len(done) > 1
        split = own_split or place_of(os.path.dirname(found.get(row, stated[row])) + "/").split or "train"
        images.append(Drawing(str(file), folder + stem_of(name), split, _shapes(file, name, results), picture, size))
    if unlabelled:
        log.info(f"Left out of {path}, as they have no annotation, or no shape and no picture: {some(unlabelled)}.")
    if several:
        log.info(f"{path}: of several annotations, {plural(several, 'task')} took the ground truth or else the latest.")
    return images


def _picture_path(path: Path, task: Task) -> str:
    """From an upload's path, a link to local files or a URL."""
    texts = (unquote(text).replace("\\", "/") for text in task.data.values() if isinstance(text, str))
    places = [text.rpartition("?d=")[2].partition("?")[0] for text in texts]
    places = [place for place in places if place.lower().endswith(PICTURE_EXTENSIONS)]
    if len(places) != 1:
        raise InputError(f"{path}: a task's data names {plural(len(places), 'picture')}, and ltss needs one.")
    return places[0].lstrip("/")


def _shapes(path: Path, image: str, results: list[Result]) -> list[Shape]:
    """A region whose tool has no labels of its own comes twice under one id, the second time with them."""
    named = {result.id for result in results if result.value.named()}
    shapes = []
    for result in results:
        value, labels = result.value, result.value.named()
        has_area = bytes(value.points).count(b"]") > 3 or len(value.rle) or value.png or value.radius_x is not None
        is_box = value.height is not None
        if result.type.lower().startswith("vector"):
            raise InputError(f"{path}: {image} has a vector shape, which ltss does not read. Draw it as a polygon.")
        if len(labels) > 1 or (not labels and (has_area or is_box) and result.id not in named):
            raise InputError(f"{path}: a region of {image} has {plural(len(labels), 'label')}. Give it one.")
        if labels:
            shapes.append(Shape(labels[0], "outline" if has_area else "box" if is_box else "mark", value))
    return shapes


def _brush(runs: msgspec.Raw, size: Size) -> np.ndarray:
    alpha = np.zeros(size[0] * size[1], bool)
    if not _expand(np.array(msgspec.json.decode(runs, type=list[int]), np.uint8), alpha):
        raise UnreadableError("a brush's runs do not add up to the image's size")
    return alpha.reshape(size)


@njit(cache=True, nogil=True)
def _bits(data: np.ndarray, at: int, count: int) -> int:
    """The highest first, and 0 past the end."""
    number = 0
    for bit in range(at, at + count):
        byte = int(np.int64(data[bit >> 3])) if bit < 8 * len(data) else 0
        number = 2 * number + (byte >> (7 - bit % 8) & 1)
    return number


@njit(cache=True, nogil=True)
def _expand(data: np.ndarray, alpha: np.ndarray) -> bool:
    """The runs go over R, G, B and A in turn, pixel by pixel.

    The header has their total in 32 bits, a value's width in 5, and four widths for lengths in 4 each. A run has a bit
    for whether its values repeat, 2 that choose a width, its length, and then one value or all. Widths and lengths are
    stored less 1.
    """
    total, width, at, done = _bits(data, 0, 32), _bits(data, 32, 5) + 1, 53, 0
    if total != 4 * len(alpha):
        return False
    while done < total and at < 8 * len(data):
        repeats, length_width = _bits(data, at, 1), _bits(data, 37 + 4 * _bits(data, at + 1, 2), 4) + 1
        end = min(total, done + _bits(data, at + 3, length_width) + 1)
        at += 3 + length_width
        while done < end:
            stop = end if repeats else done + 1
            alpha[done // 4 : stop // 4] = _bits(data, at, width) > 0
            at, done = at + width, stop
    return done == total and at <= 8 * len(data)
