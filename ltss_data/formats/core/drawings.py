"""What annotation tools have in common: named shapes, drawn over pictures and painted into masks."""

from abc import abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from ltss_data.formats.core.annotations import AnnotationKind, Annotations, find_annotations
from ltss_data.formats.core.format import Claim, Evidence, Format
from ltss_data.formats.core.layout import Layout, Listing, image_ids
from ltss_data.formats.core.left_out import name_left_out
from ltss_data.formats.core.mask_search import find_masks
from ltss_data.formats.core.target import Target
from ltss_data.labels.class_lines import LABELME_VOID
from ltss_data.labels.classes import ClassTable, is_background, name_key
from ltss_data.masks.figures import Size
from ltss_data.masks.mask import Mask, UnreadableError, grey_mask, require_size
from ltss_data.masks.pictures import PictureFile
from ltss_data.masks.read import MaskFile
from ltss_data.masks.regions import Patch
from ltss_data.support import sources
from ltss_data.support.errors import InputError, plural, some
from ltss_data.support.progress import log
from ltss_data.support.text import folded

PAINTING_VERSION = 2  # a change to how shapes are painted must outdate the cached counts
VOID = 65535


class Shape(NamedTuple):
    label: str
    kind: Literal["outline", "box", "mark"]  # a mark, such as a line, a point or a tag, has no area
    data: Any  # as the file has it, until it is painted


class Drawing(NamedTuple):
    """Of one image."""

    file: str
    name: str  # its folders and its stem
    split: str
    shapes: list[Shape]
    picture: PictureFile | None
    size: Size | None = None  # by default the picture's


class Drawings(NamedTuple):
    images: list[Drawing]
    declared: Iterable[str] = ()  # the classes in their order, where the tool lists them
    also_read: Iterable[str] = ()
    reading: int = 0  # which of its ways the format reads the files in


class DrawnFormat(Format):
    strongest = Evidence.CONTENT
    kinds: tuple[AnnotationKind, ...]
    smaller_on_top = False  # or else later shapes lie on earlier ones
    reads_several = True  # exports in one folder, by itself
    paints_boxes = True  # of classes that also have outlines

    @abstractmethod
    def drawings(self, target: Target, root: Path, paths: list[Path]) -> Drawings: ...

    @staticmethod
    @abstractmethod
    def patch(data: Any, size: Size) -> Patch:
        """The pixels of a shape."""

    def annotations(self, target: Target) -> list[Annotations]:
        return find_annotations(target.tree, self.kinds)

    def recognise(self, target: Target) -> Claim | None:
        if not target.is_folder:
            if not any(kind.fits(target.path) for kind in self.kinds):
                return None
            return Claim(Evidence.CONTENT, partial(self._layout, target, target.path.parent, [target.path]))
        if not (found := target.annotations_of(self)):
            return None
        if self not in target.named:
            rivals = [other.kind for other in target.annotations_besides(self) if other.kind.holds_masks]
            if any(not kind.format for kind in rivals) or find_masks(target.tree, trusted=False):
                return None
            if rivals:
                return Claim.refusing(Evidence.TRACE, found[0].error(target.path))
        paths = [target.path / folder / name for _, folder, names in found for name in names]
        return Claim(self.evidence(found), partial(self._layout, target, target.path, paths))

    def evidence(self, found: list[Annotations]) -> Evidence:
        return Evidence.CONTENT

    def _layout(self, target: Target, root: Path, paths: list[Path]) -> Layout:
        images, declared, also_read, reading = self.drawings(target, root, paths)
        tally = Counter((shape.label, shape.kind) for image in images for shape in image.shapes)
        names, values = _classes(list(declared), tally)
        if all(kind == "mark" for _, kind in tally):
            raise InputError(f"{paths[0]}: it has no shape with an area. Label the images, and export them again.")
        if "" in names:
            file = next((image.file for image in images for shape in image.shapes if not shape.label.strip()), paths[0])
            raise InputError(f"{file}: a class has no name. Give it one.")
        if len(names) >= VOID:
            raise InputError(f"{paths[0]}: it has {len(names):,} classes; at most {VOID - 1:,} can be read.")
        outlined = {values[label] for label, kind in tally if kind == "outline"}
        fills = {(label, kind): values[label] for label, kind in tally if kind != "mark"}
        unpainted = [
            key for key in fills if key[1] == "box" and not (self.paints_boxes and fills[key] in {0, VOID, *outlined})
        ]
        fills |= dict.fromkeys(unpainted, VOID)
        _tell_of_unpainted(root, tally, unpainted if outlined else [])
        if target.is_folder:
            read = {image.file for image in images} | {image.picture.path for image in images if image.picture}
            name_left_out(target.tree, read | target.also_read | set(also_read), lambda path: False)
        _refuse_repeats(images)
        by_split = defaultdict(list)
        for image in images:
            by_split[image.split].append(image)
        painter = Painter(self.patch, fills, self.smaller_on_top, reading) if outlined else None
        return Layout(
            self.name,
            {split: partial(_listing, own, values, painter) for split, own in by_split.items()},
            {"declared": ClassTable.numbered(names)},
            instance_values=np.arange(1, len(names)),
            category_values=self.numbers(list(declared), names, values),
            only_boxes=not outlined,
        )

    def numbers(self, declared: list[str], names: list[str], values: dict[str, int]) -> dict[int, int]:
        """The value that each number stands for, as in `--ignore 3`."""
        return {value: value for value in range(len(names))}


def _classes(declared: list[str], tally: Counter) -> tuple[list[str], dict[str, int]]:
    """The names, and each label's value. Labels that were typed are one class in any letter case."""
    typed = [label for (label, kind), _ in tally.most_common() if kind != "mark" and label not in declared]
    tidy = {label: " ".join(label.split()) for label in [*declared, *typed]}
    spellings = {name_key(folded(label)): tidy[label] for label in [*typed[::-1], *declared[::-1]]}
    name_of = tidy | {label: spellings[name_key(folded(label))] for label in typed}
    if merged := [f"'{label}' is '{name}'" for label, name in name_of.items() if tidy[label] != name]:
        log.info(f"Labels that differ only in spelling are one class: {some(merged)}.")
    named = dict.fromkeys([*map(tidy.__getitem__, declared), *sorted(name_of[label] for label in typed)])
    names = ["background", *(name for name in named if not is_background(name) and name != LABELME_VOID)]
    value_of = {name: value for value, name in enumerate(names)} | {LABELME_VOID: VOID}
    return names, {label: value_of.get(name, 0) for label, name in name_of.items()}


def _refuse_repeats(images: list[Drawing]) -> None:
    """Exports side by side often overlap, as when the second holds all of the first."""
    names = [(image.split, image.name.rpartition("/")[2]) for image in images]
    uses = Counter(names)
    first_with: dict[tuple, tuple[str, PictureFile]] = {}  # by name and size
    for name, image in zip(names, images):
        if uses[name] > 1 and image.picture:
            with suppress(OSError, UnreadableError):
                own = image.file, image.picture
                file, picture = first_with.setdefault((name, sources.size(image.picture.path)), own)
                if file != image.file and picture.data() == image.picture.data():
                    raise InputError(f"{file} and {image.file} both annotate {image.name}. Keep one of them.")


def _tell_of_unpainted(root: Path, tally: Counter, boxes: list) -> None:
    def listed(keys: list) -> str:
        return some(f"{tally[key]:,} of '{key[0]}'" for key in keys)

    if marks := [key for key in tally if key[1] == "mark"]:
        log.info(
            f"Left out, as they have no area: {plural(sum(map(tally.__getitem__, marks)), 'shape')}: {listed(marks)}."
        )
    if boxes:
        log.warning(
            f"{root}: boxes without an outline count at the instance level only, and their pixels are ignored: "
            f"{listed(boxes)}."
        )


class Painter(NamedTuple):
    patch: Callable[[Any, Size], Patch]
    fills: dict  # the value for each label and kind that has an area
    smaller_on_top: bool
    reading: int

    def paint(self, shapes: list[Shape], size: Size) -> np.ndarray:
        """A box that stands for a missing outline lies beneath all else."""
        shapes = sorted(shapes, key=lambda shape: shape.label == LABELME_VOID or self.fills[shape[:2]] != VOID)
        layers: Iterable = ((self.patch(shape.data, size), self.fills[shape[:2]]) for shape in shapes)
        if self.smaller_on_top:
            layers = sorted(layers, key=lambda layer: (layer[1] != VOID, -np.count_nonzero(layer[0].inside)))
        canvas = np.zeros(size, np.uint16)
        for patch, value in layers:
            patch.paint(canvas, value)
        return canvas


@dataclass(slots=True)
class DrawnMask(MaskFile):
    drawing: Drawing  # without its marks
    painter: Painter

    def stamp(self) -> int:
        file, _, _, shapes, picture, size = self.drawing
        fills = [self.painter.fills[shape[:2]] for shape in shapes]
        sized_by = size or (picture.stamp() if picture else 0)
        return hash((PAINTING_VERSION, self.painter.reading, sources.stamp(file) if shapes else 0, sized_by, *fills))

    def read(self) -> Mask:
        _, _, _, shapes, picture, size = self.drawing
        if not (size := size or (picture.upright_size() if picture else None)):
            raise UnreadableError("only its picture could give its size; pass --photos with the folder of the pictures")
        require_size(*size)
        try:
            return grey_mask(self.painter.paint(shapes, size))
        except UnreadableError:
            raise
        except (ValueError, KeyError, OverflowError) as error:  # each tool's numbers are parsed as they are painted
            raise UnreadableError(f"a shape is incomplete or damaged ({str(error)[:80]})") from error


def _listing(images: list[Drawing], values: dict[str, int], painter: Painter | None) -> Listing:
    folders, stems = _below_shared_folder([image.name.split("/") for image in images])
    uses = Counter(image.file for image in images)
    places = [
        file if uses[file] == 1 else f"{file} (image {row}, {name})" for row, (file, name, *_) in enumerate(images)
    ]
    masks: dict[str, MaskFile] = {}
    pictures, instances, stated = {}, {}, {}
    for image_id, place, image in sorted(zip(image_ids(folders, stems, places), places, images)):
        shapes = [shape for shape in image.shapes if shape.kind != "mark"]
        instances[image_id] = [values[shape.label] for shape in shapes if values[shape.label]]
        stated[image_id] = image.name
        if painter:
            masks[image_id] = DrawnMask(place, image._replace(shapes=shapes), painter)
        if image.picture:
            pictures[image_id] = image.picture
    return Listing(masks, pictures.copy, instances, stated)


def _below_shared_folder(paths: list[list[str]]) -> tuple[list[str], list[str]]:
    depth = len(list(takewhile(lambda level: len(set(level)) == 1, zip(*(path[:-1] for path in paths)))))
    return ["/".join([*path[depth:-1], ""]) for path in paths], [path[-1] for path in paths]
