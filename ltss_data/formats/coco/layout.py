"""The classes, splits and masks of COCO files."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from ltss_data.formats.coco.documents import Category, Document, key_of
from ltss_data.formats.coco.masks import VOID, PaintedMask, PanopticMask
from ltss_data.formats.coco.pictures import Entry, Pictures
from ltss_data.formats.coco.shapes import Rle, are_fractions, readable_shapes
from ltss_data.formats.core.layout import SPLITS, Layout, Listing, image_ids, split_along, stem_of
from ltss_data.labels.classes import ClassTable
from ltss_data.masks.read import MaskFile
from ltss_data.support import sources
from ltss_data.support.errors import InputError, plural, some
from ltss_data.support.progress import log

PAINTING_VERSION = 2  # a change to how shapes are painted must outdate the cached counts

Values = dict[Path, dict[str, int]]  # for each file, its category ids as train ids


def coco_layout(root: Path, paths: list[Path], format: str | None) -> Layout:
    documents = [Document.read(path) for path in paths]
    unlabelled = [document.path for document in documents if not document.content.annotations]
    if len(unlabelled) == len(documents):
        raise InputError(f"{paths[0]}: its `annotations` are empty. Label the images, and export them again.")
    if unlabelled:
        log.info(f"Left out, as they hold no annotations: {some(path.relative_to(root) for path in unlabelled)}")
    documents = [document for document in documents if document.content.annotations]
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
        by_split[split_along(document.path.relative_to(root)) or "train"].append(document)
    for split, rivals in by_split.items():
        if len(rivals) > len({document.is_stuff for document in rivals}):
            raise InputError(
                f"{root}: several files could hold its {split} split: "
                f"{some(document.path.relative_to(root) for document in rivals)}. "
                "Name one of them instead of the folder, or move the others away."
            )

    ordered = [document for split in SPLITS for document in by_split.get(split, [])]
    has_background = format == "coco-json" and not any(document.is_stuff for document in ordered)
    names, values = _classes(ordered, has_background)
    first, *others = ordered[0].content.categories or [Category(0, "")]
    is_root = (key_of(first.id), first.supercategory) == ("0", "none")
    if is_root and others and all(other.supercategory == first.name for other in others):
        log.info(
            f"Category 0, '{first.name}', only heads the others, as in Roboflow's exports. --ignore 0 leaves it out."
        )
    if root.name in ("annotations", "lvis"):  # the pictures lie beside it
        root = root.parent
    only_boxes = format != "coco-panoptic" and all(
        len(annotation.segmentation) < 10 for document in ordered for annotation in document.content.annotations
    )
    splits: dict[str, Callable[[], Listing]] = {
        split: partial(_listing, root, sources, values, 0 if has_background else VOID, format, only_boxes)
        for split, sources in by_split.items()
    }
    counted = np.array(sorted({value for mapping in values.values() for value in mapping.values()}))
    categories = {0: 0} if has_background else {}
    categories |= {
        int(key): value for document in ordered[::-1] for key, value in values[document.path].items() if key.isdecimal()
    }
    return Layout(
        format,
        splits,
        {"declared": ClassTable.numbered(names)},
        instance_values=counted,
        category_values=categories,
        only_boxes=only_boxes,
    )


def _classes(documents: list[Document], has_background: bool) -> tuple[list[str], Values]:
    """The class names, and each file's category ids as train ids. Files may number one name differently."""
    things_with_stuff = len({document.is_stuff for document in documents}) > 1
    train_ids = {("background", 0): 0} if has_background else {}  # by name, and how often the file had it before
    values = {}
    for document in documents:
        mapping: dict[str, int] = {}
        repeats: dict[str, int] = defaultdict(int)
        for key, name in _categories(document):
            if has_background and name.strip("_").lower() == "background":
                name = "background"
            if things_with_stuff and name == "other" and document.is_stuff:  # it covers the things
                mapping[key] = VOID
                continue
            mapping[key] = train_ids.setdefault((name, repeats[name]), len(train_ids))
            repeats[name] += 1
        values[document.path] = mapping
    if not 0 < len(train_ids) < VOID:
        raise InputError(f"{documents[0].path}: it has {len(train_ids):,} categories; 1 to {VOID - 1:,} can be read.")
    return [name for name, _ in train_ids], values


def _categories(document: Document) -> list[tuple[str, str]]:
    """Ids and names, in the order of the ids."""
    names: dict[str, str] = {}
    for category in document.content.categories:
        key, name = key_of(category.id), str(category.name).replace("\xa0", " ").strip()
        if names.setdefault(key, name) != name:
            raise InputError(f"{document.path}: category id {key} is given to {names[key]} and {name}. Keep one.")
    return sorted(names.items(), key=lambda category: (len(category[0]), category[0]))


def _listing(
    root: Path, documents: list[Document], values: Values, uncovered: int, format: str, only_boxes: bool
) -> Listing:
    by_path: dict[str, Entry] = {}
    for document in documents:
        _gather(document, values[document.path], format, by_path)
    source = documents[0].path
    folders = [path[: path.rfind("/") + 1] for path in by_path]
    stems = [stem_of(path.rpartition("/")[2]) for path in by_path]
    entries = dict(zip(image_ids(folders, stems, [f"{source} ({path})" for path in by_path]), by_path.values()))
    instances = {image_id: entry.values for image_id, entry in entries.items()}
    if only_boxes:
        return Listing({}, dict, instances)
    state = hash(
        (PAINTING_VERSION, uncovered, *(number for d in documents for number in (d.stamp, *values[d.path].values())))
    )
    masks: dict[str, MaskFile]
    if format == "coco-panoptic":
        masks = _panoptic_masks(source, entries, state)
        pictures = Pictures(root, source, entries, mask_paths={mask.path for mask in masks.values()})
    else:
        pictures = Pictures(root, source, entries, is_sample=format == "lvis")
        masks = _painted_masks(source, entries, pictures, state, uncovered)
    stated = {image_id: folder + stem for image_id, folder, stem in zip(entries, folders, stems)}
    return Listing(dict(sorted(masks.items())), pictures.files, instances, stated)


def _gather(document: Document, value_of: dict[str, int], format: str, by_path: dict[str, Entry]) -> None:
    """Adds the file's images and annotations. A picture that it lists under several ids is one image."""
    by_key: dict[str, Entry] = {}
    for picture in document.content.images:
        path, size = picture.path(format), picture.size
        entry = by_path.setdefault(path, Entry(path, size))
        entry.size = entry.size or size
        if size and size != entry.size:
            raise InputError(f"{document.path}: {path} is listed with two sizes. Give each picture a name of its own.")
        if (rival := by_key.setdefault(key_of(picture.id), entry)) is not entry:
            raise InputError(
                f"{document.path}: {path} and {rival.path} share the image id {picture.id}. Give each its own."
            )
    for annotation in document.content.annotations:
        try:
            entry = by_key[key_of(annotation.image_id)]
            if annotation.segments_info is None:
                entry.values.append(value_of[key_of(annotation.category_id)])
            else:
                entry.values += [value_of[key_of(segment.category_id)] for segment in annotation.segments_info]
        except KeyError as error:
            kind = "category" if key_of(annotation.image_id) in by_key else "image"
            raise InputError(
                f"{document.path}: an annotation names {kind} {error}, which the file does not list. Add it."
            ) from error
        entry.annotations.append(annotation)


def _painted_masks(
    source: Path, entries: dict[str, Entry], pictures: Pictures, state: int, uncovered: int
) -> dict[str, MaskFile]:
    annotations = [annotation for entry in entries.values() for annotation in entry.annotations]
    in_fractions = all(isinstance(shape, Rle) or are_fractions(shape) for shape in readable_shapes(annotations))
    sizes = pictures.canvas_sizes()
    masks = {}
    for image_id, entry in entries.items():
        shapes = [(value, annotation.segmentation) for value, annotation in zip(entry.values, entry.annotations)]
        boxes = [annotation.bbox for annotation in entry.annotations]
        place = f"{source} (image {image_id})"
        masks[image_id] = PaintedMask(place, state, sizes[image_id], uncovered, shapes, boxes, in_fractions)
    if all(mask.paints_nothing() for mask in masks.values() if mask.shapes):
        raise InputError(
            f"{source}: no annotation covers a pixel, as they hold only boxes or empty outlines. "
            "Export it with polygons or RLE under `segmentation`."
        )
    if shapeless := sum(len(annotation.segmentation) < 10 for annotation in annotations):
        log.warning(
            f"{source}: {plural(shapeless, 'annotation')} without a segmentation count at the instance level only, "
            "and the pixels in their boxes are ignored."
        )
    return dict(masks)


def _panoptic_masks(source: Path, entries: dict[str, Entry], state: int) -> dict[str, MaskFile]:
    beside, above = source.with_suffix(""), source.parent.parent / source.stem
    folder = above if sources.is_folder(above) and not sources.is_folder(beside) else beside
    masks: dict[str, MaskFile] = {}
    for image_id, entry in entries.items():
        names = {annotation.file_name or "" for annotation in entry.annotations}
        if len(names) > 1:
            raise InputError(f"{source}: {entry.path} has several masks: {some(sorted(names))}. Keep one.")
        if names:
            ids = [segment.id for annotation in entry.annotations for segment in annotation.segments_info or ()]
            masks[image_id] = PanopticMask(str(folder / names.pop()), state, dict(zip(ids, entry.values)))
    return masks
