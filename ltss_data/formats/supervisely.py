"""Supervisely: meta.json with the classes, and DATASET/ann/NAME.jpg.json for each DATASET/img/NAME.jpg."""

import base64
import zlib
from pathlib import Path

import msgspec
import numpy as np

from ltss_data.formats.core.annotations import AnnotationKind
from ltss_data.formats.core.drawings import Drawing, Drawings, DrawnFormat, Shape
from ltss_data.formats.core.format import Claim, Evidence
from ltss_data.formats.core.layout import stem_of
from ltss_data.formats.core.mask_search import find_masks
from ltss_data.formats.core.places import place_of
from ltss_data.formats.core.target import Target
from ltss_data.masks.figures import Size, filled, polygon
from ltss_data.masks.mask import UnreadableError
from ltss_data.masks.pictures import PictureFile
from ltss_data.masks.pillow import open_image
from ltss_data.masks.regions import Patch
from ltss_data.support import sources
from ltss_data.support.errors import InputError
from ltss_data.support.files import read_json

MAX_BITMAP_BYTES = 2**28
_NAME, _META = "Supervisely annotations", "meta.json"
_CLASSES = AnnotationKind(_NAME, (".json",), r'(?s)\A(?=.*"classes"\s*:)(?=.*"title"\s*:)(?=.*"shape"\s*:)')
_KINDS = {"bitmap": "outline", "alpha_mask": "outline", "polygon": "outline", "multipolygon": "outline"}
_KINDS |= {"rectangle": "box", "point": "mark", "line": "mark", "graph": "mark", "cuboid_2d": "mark"}

Points = list[tuple[float, float]]


class Rings(msgspec.Struct):
    exterior: Points
    interior: list[Points] = []


class Bitmap(msgspec.Struct):
    data: str  # a PNG, compressed once more
    origin: tuple[int, int]  # x and y


class Figure(msgspec.Struct, rename="camel"):
    class_title: str
    geometry_type: str = ""  # older exports have only the class's shape
    bitmap: Bitmap | None = None
    points: msgspec.Raw = msgspec.Raw()  # Rings, which the workers decode
    parts: list[Rings] = []


class Sides(msgspec.Struct):
    height: int
    width: int


class SuperviselyFile(msgspec.Struct):
    size: Sides
    objects: list[Figure]
    frames: msgspec.Raw = msgspec.Raw()


class DeclaredClass(msgspec.Struct):
    title: str
    shape: str = "any"


class SuperviselyMeta(msgspec.Struct):
    classes: list[DeclaredClass]


class Supervisely(DrawnFormat):
    names = ("supervisely",)
    kinds = (
        AnnotationKind(
            _NAME,
            (".json",),
            r'(?s)\A(?=.*"objects"\s*:)(?=.*"(size|classTitle)"\s*:)',
            per_image=True,
            format="supervisely",
        ),
    )

    def recognise(self, target: Target) -> Claim | None:
        if claim := super().recognise(target):
            return claim
        metas = [folder / _META for folder in target.unwrapped] or [target.path]
        if not (meta := next((path for path in metas if path.name == _META and _CLASSES.fits(path)), None)):
            return None
        if not target.is_folder:
            problem = "has only the classes of a Supervisely project. Name its folder."
        elif target.annotations_of(self) or target.annotations_besides(self) or find_masks(target.tree, trusted=False):
            return None
        else:
            problem = (
                "has the classes of a Supervisely project, but no annotations lie in DATASET/ann/ beside it. "
                "Export the project again, with its annotations."
            )
        return Claim.refusing(Evidence.CONTENT, InputError(f"{meta} {problem}"))

    def drawings(self, target: Target, root: Path, paths: list[Path]) -> Drawings:
        above = dict.fromkeys(folder for parent in {path.parent for path in paths} for folder in parent.parents[:2])
        metas = sorted(folder / _META for folder in above if sources.is_file(folder / _META))
        shape_of = {each.title: each.shape for meta in metas for each in read_json(meta, SuperviselyMeta).classes}
        images = []
        for path in paths:
            content = read_json(path, SuperviselyFile)
            if len(content.frames):
                raise InputError(f"{path} annotates a video. Export the project as images.")
            file, folder = path.name[: -len(".json")], path.parent.parent.as_posix()
            picture = PictureFile(f"{folder}/img/{file}")
            dataset = f"{folder}/".removeprefix(f"{root}/") if folder.startswith(str(root)) else ""
            shapes = [_shape(path, figure, shape_of) for figure in content.objects]
            size, split = (content.size.height, content.size.width), place_of(dataset).split or "train"
            found = picture if sources.is_file(picture.path) else None
            images.append(Drawing(str(path), dataset + stem_of(file), split, shapes, found, size))
        declared = [title for title, shape in shape_of.items() if _KINDS.get(shape) != "mark"]
        return Drawings(images, declared, map(str, metas))

    @staticmethod
    def patch(data: tuple[str, Figure], size: Size) -> Patch:
        kind, figure = data
        if figure.bitmap:
            return Patch(*figure.bitmap.origin[::-1], _bitmap(figure.bitmap.data))
        parts = [msgspec.json.decode(figure.points, type=Rings)] if len(figure.points) else figure.parts
        numbers = (number for part in parts for point in part.exterior for number in point)
        outline = np.fromiter(numbers, float).reshape(-1, 2)
        if kind == "rectangle":
            return filled("rectangle", np.stack([outline.min(0), outline.max(0)]), size)
        if len(parts) == 1:
            return _with_holes(polygon(outline, size), parts[0].interior, size)
        whole = np.zeros(size, bool)
        for part in parts:
            _with_holes(polygon(np.array(part.exterior), size), part.interior, size).paint(whole, True)
        return Patch(0, 0, whole)


def _with_holes(patch: Patch, holes: list[Points], size: Size) -> Patch:
    for top, left, inside in (polygon(np.array(hole), size) for hole in holes):
        Patch(top - patch.top, left - patch.left, inside).paint(patch.inside, False)
    return patch


def _shape(path: Path, figure: Figure, shape_of: dict[str, str]) -> Shape:
    kind = figure.geometry_type or ("bitmap" if figure.bitmap else shape_of.get(figure.class_title, ""))
    if kind not in _KINDS:
        raise InputError(f"{path}: '{figure.class_title}' has a shape of the unknown type {kind!r}. Draw a polygon.")
    return Shape(figure.class_title, _KINDS[kind], (kind, figure))  # type: ignore[arg-type]


def _bitmap(text: str) -> np.ndarray:
    data = base64.b64decode(text)
    if not data.startswith(b"\x89PNG"):
        try:
            data = zlib.decompressobj().decompress(data, MAX_BITMAP_BYTES)
        except zlib.error as error:
            raise UnreadableError("a bitmap is damaged") from error
    with open_image(data) as image:
        is_clear_outside = image.has_transparency_data
        return np.asarray(image.convert("RGBA").getchannel("A") if is_clear_outside else image.convert("L")) > 0
