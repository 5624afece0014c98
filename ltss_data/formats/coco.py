"""COCO JSON: instances, stuff, panoptic and LVIS files, and the exports of CVAT, Label Studio and Roboflow."""

import operator
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

import msgspec
import numpy as np

from ltss_data import files
from ltss_data.classes import ClassTable
from ltss_data.errors import InputError, plural, some
from ltss_data.formats.coco_masks import VOID, PaintedMask, PanopticMask
from ltss_data.formats.layout import PICTURE_EXTENSIONS, SPLITS, Layout, Listing, image_ids, split_named, stem_of
from ltss_data.masks.read import MaskFile
from ltss_data.pictures import PictureFile
from ltss_data.progress import log
from ltss_data.tree import walk

FORMATS = ("coco-json", "coco-panoptic", "lvis")
MAX_FILES = 50  # more JSON files than this are one per image, and so not COCO
_OTHER_TASKS = ("captions", "person_keypoints", "image_info", "lvis_v1_image_info")
_NO_SHAPE = msgspec.Raw(b"null")


class Category(msgspec.Struct):
    id: int | str
    name: str
    frequency: str | None = None
    supercategory: str | None = None


class Picture(msgspec.Struct, gc=False):
    id: int | str
    height: float
    width: float
    file_name: str = ""
    coco_url: str | int | None = None


class Segment(msgspec.Struct, gc=False):
    id: int
    category_id: int | str


class Annotation(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int | str | None = None
    segmentation: msgspec.Raw = _NO_SHAPE  # decoded when it is painted
    file_name: str = ""
    segments_info: list[Segment] | None = None


class COCO(msgspec.Struct):
    images: list[Picture]
    categories: list[Category]
    annotations: list[Annotation]


@dataclass(frozen=True)
class Document:
    path: Path
    stamp: int
    content: COCO

    @classmethod
    def read(cls, path: Path) -> "Document":
        return cls(path, files.stamp(str(path)), files.read_json(path, COCO))

    @property
    def format(self) -> str:
        if any(annotation.segments_info is not None for annotation in self.content.annotations[:1]):
            return "coco-panoptic"
        return "lvis" if any(category.frequency for category in self.content.categories) else "coco-json"

    @property
    def is_stuff(self) -> bool:
        return {(92, "banner"), (183, "other")} <= {
            (c.id, c.name) for c in self.content.categories
        } or self.path.name.startswith("stuff_")


def find_coco_files(root: Path, tree: dict[str, list[str]]) -> list[Path]:
    names = [folder + name for folder, names in tree.items() for name in names if name.endswith((".json", ".JSON"))]
    paths = [root / name for name in names if name.count("/") <= 2 and not Path(name).name.startswith(_OTHER_TASKS)]
    return [path for path in paths if _has_coco_keys(path)] if len(paths) <= MAX_FILES else []


def _has_coco_keys(path: Path) -> bool:
    text = path.read_bytes()
    return b'"categories"' in text and b'"annotations"' in text


def coco_layout(root: Path, paths: list[Path], format: str | None) -> Layout:
    documents = [Document.read(path) for path in paths]
    formats = sorted({document.format for document in documents})
    if not format and len(formats) > 1:
        raise InputError(
            f"{root} has annotations of several kinds. Pass {' or '.join(f'--format {f}' for f in formats)}."
        )
    format = format or formats[0]
    documents = [d for d in documents if d.format == format] or [
        d for d in documents if (d.format == "coco-panoptic") == (format == "coco-panoptic")
    ]
    if not documents:
        raise InputError(f"{root} has no {format} file, but {formats[0]}. Leave --format out.")
    by_split = defaultdict(list)
    for document in sorted(documents, key=lambda document: document.is_stuff):
        parts = document.path.relative_to(root).parts[::-1]
        by_split[next(filter(None, map(split_named, parts)), "train")].append(document)
    for split, own in by_split.items():
        if len(own) > len({document.is_stuff for document in own}):
            raise InputError(
                f"{root}: several files could hold its {split} split: {some(d.path.name for d in own)}. "
                "Name one of them instead of the folder."
            )

    ordered = [document for split in SPLITS for document in by_split.get(split, [])]
    has_background = format == "coco-json" and not any(document.is_stuff for document in ordered)
    names, values = _classes(ordered, has_background)
    first, *others = ordered[0].content.categories or [Category(0, "")]
    if (first.id, first.supercategory) == (0, "none") and {other.supercategory for other in others} == {first.name}:
        log.info(
            f"Category 0, '{first.name}', only heads the others, as in Roboflow's exports. --ignore 0 leaves it out."
        )
    if root.name in ("annotations", "lvis"):  # the pictures lie beside it
        root = root.parent
    splits: dict[str, Callable[[], Listing]] = {
        split: partial(_listing, root, own, values, 0 if has_background else VOID, format)
        for split, own in by_split.items()
    }
    counted = np.array(sorted({value for mapping in values.values() for value in mapping.values()}))
    categories = {0: 0} if has_background else {}
    categories |= {
        int(key): value for document in ordered[::-1] for key, value in values[document.path].items() if key.isdecimal()
    }
    return Layout(
        format, splits, {"declared": ClassTable.numbered(names)}, instance_values=counted, category_values=categories
    )


def _classes(documents: list[Document], has_background: bool) -> tuple[list[str], dict[Path, dict[str, int]]]:
    """The class names, and each file's category ids as train ids. Files may number one name differently."""
    things_with_stuff = len({document.is_stuff for document in documents}) > 1
    train_ids = {("background", 0): 0} if has_background else {}
    names, values = ["background"] * has_background, {}
    for document in documents:
        mapping: dict[str, int] = {}
        repeats: dict[str, int] = defaultdict(int)
        for category in sorted(
            document.content.categories, key=lambda category: (len(str(category.id)), str(category.id))
        ):
            name = (
                "background" if has_background and category.name.strip("_").lower() == "background" else category.name
            )
            if str(category.id) in mapping:
                raise InputError(f"{document.path}: category id {category.id} is given twice. Keep one.")
            if things_with_stuff and document.is_stuff and name == "other":  # it covers the things
                mapping[str(category.id)] = VOID
                continue
            mapping[str(category.id)] = train_ids.setdefault((name, repeats[name]), len(names))
            names += [name] * (len(train_ids) - len(names))
            repeats[name] += 1
        values[document.path] = mapping
    if not 0 < len(names) < VOID:
        raise InputError(f"{documents[0].path}: it has {len(names):,} categories; 1 to {VOID - 1:,} can be read.")
    return names, values


def _listing(
    root: Path, documents: list[Document], values: dict[Path, dict[str, int]], uncovered: int, format: str
) -> Listing:
    pictures = {str(picture.id): picture for document in documents for picture in document.content.images}
    names = {key: _file_name(picture, format) for key, picture in pictures.items()}
    for document in documents:
        for picture in document.content.images:
            if (name := _file_name(picture, format)) != names[str(picture.id)]:
                raise InputError(
                    f"{document.path}: {name} and {names[str(picture.id)]} share the image id {picture.id}. "
                    "Give each its own."
                )
    folders = [name[: name.rfind("/") + 1] for name in names.values()]
    stems = [stem_of(name.rpartition("/")[2]) for name in names.values()]
    id_of = dict(zip(pictures, image_ids(folders, stems, [f"{documents[0].path} (image id {key})" for key in names])))
    state = hash((uncovered, *(number for d in documents for number in (d.stamp, *values[d.path].values()))))
    masks: dict[str, MaskFile] = {}
    instances: dict[str, list[int]] = {image_id: [] for image_id in id_of.values()}
    shapes: dict[str, list[tuple[int, msgspec.Raw]]] = {key: [] for key in pictures}
    for document in documents:
        value_of, shapeless = values[document.path], 0
        folder = _panoptic_folder(document.path)
        for annotation in document.content.annotations:
            try:
                image_id = id_of[str(annotation.image_id)]
                if annotation.segments_info is not None:
                    segments = {segment.id: value_of[str(segment.category_id)] for segment in annotation.segments_info}
                    masks[image_id] = PanopticMask(str(folder / annotation.file_name), state, segments)
                    instances[image_id] += segments.values()
                    continue
                value = value_of[str(annotation.category_id)]
            except KeyError as error:
                kind = "category" if str(annotation.image_id) in id_of else "image"
                raise InputError(
                    f"{document.path}: an annotation names {kind} {error}, which the file does not list. Add it."
                ) from error
            instances[image_id].append(value)
            shapeless += len(annotation.segmentation) < 10
            if value != VOID:
                shapes[str(annotation.image_id)].append((value, annotation.segmentation))
        if shapeless:
            log.warning(
                f"{document.path}: "
                f"{plural(shapeless, 'annotation')} without a segmentation count at the instance level only."
            )
    if format != "coco-panoptic":
        for key, picture in pictures.items():
            place = f"{documents[0].path} (image {id_of[key]})"
            masks[id_of[key]] = PaintedMask(
                place, state, (int(picture.height), int(picture.width)), uncovered, shapes[key]
            )
    wanted = {id_of[key]: name for key, name in names.items()}
    return Listing(
        dict(sorted(masks.items())),
        partial(_find_pictures, root, documents[0].path, wanted, masks, format == "lvis"),
        instances,
    )


def _file_name(picture: Picture, format: str) -> str:
    """LVIS's own `file_name` is missing or obsolete."""
    if isinstance(picture.coco_url, str) and picture.coco_url and (format == "lvis" or not picture.file_name):
        return "/".join(picture.coco_url.split("/")[-2:])
    return picture.file_name.replace("\\", "/") or str(picture.id)


def _panoptic_folder(path: Path) -> Path:
    beside, above = path.with_suffix(""), path.parent.parent / path.stem
    return above if above.is_dir() and not beside.is_dir() else beside


def _find_pictures(
    root: Path, document: Path, wanted: dict[str, str], masks: dict[str, MaskFile], is_sample: bool
) -> dict[str, PictureFile]:
    """Exports state paths from anywhere, so each is the file of its name whose path ends most like the stated one."""
    mask_paths = {mask.path for mask in masks.values()}
    folders_with = defaultdict(list)
    for folder, names in walk(root).items():
        for name in names:
            if name.lower().endswith(PICTURE_EXTENSIONS) and f"{root}/{folder}{name}" not in mask_paths:
                folders_with[name].append(folder)
    split = split_named(str(document.relative_to(root)))

    def likeness(stated: str, folder: str) -> tuple[int, bool, bool]:
        agreeing = map(operator.eq, stated.split("/")[-2::-1], folder.split("/")[-2::-1])
        return sum(takewhile(bool, agreeing)), root / folder == document.parent, split_named(folder) == split

    pictures = {}
    for image_id, stated in wanted.items():
        name = stated.rpartition("/")[2]
        name = name if name in folders_with else unquote(name)
        if folders := folders_with.get(name):
            folder = folders[0] if len(folders) == 1 else max(folders, key=partial(likeness, stated))
            pictures[image_id] = PictureFile(f"{root}/{folder}{name}")
    if not is_sample:  # for `ltss check`: the other pictures of these folders
        paths = {picture.path for picture in pictures.values()}
        used = {path.rpartition("/")[0] for path in paths}
        listed = (f"{root}/{folder}{name}" for name, folders in folders_with.items() for folder in folders)
        pictures |= {
            path: PictureFile(path) for path in listed if path not in paths and path.rpartition("/")[0] in used
        }
    return pictures
