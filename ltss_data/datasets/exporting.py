"""Handing a dataset or a subset to other tools."""

import json
import os
from collections.abc import Callable
from importlib import resources
from pathlib import Path

import numpy as np

from ltss_data.datasets.batches import Extended
from ltss_data.datasets.dataset import Dataset, Split
from ltss_data.datasets.extent import folders_of
from ltss_data.datasets.mask_dataset import MaskDataset
from ltss_data.datasets.opening import DatasetLike, as_dataset
from ltss_data.figures.overlays import label_png, void_value
from ltss_data.formats.core.layout import JPEG_EXTENSIONS, folder_split
from ltss_data.masks.mask import UnreadableError
from ltss_data.masks.pictures import Header, PictureFile, as_image
from ltss_data.masks.pillow import open_image
from ltss_data.masks.ranges import band_count, deep_raster, value_range
from ltss_data.masks.raster import Raster
from ltss_data.masks.read import read_bytes
from ltss_data.stats.frequencies import class_repeat_factors, queries_per_class, tail_threshold
from ltss_data.stats.measures import frequency_groups, group_names
from ltss_data.support.errors import InputError, unknown
from ltss_data.support.files import write_csv, write_json, write_text
from ltss_data.support.outputs import open_output, require_new
from ltss_data.support.parallel import map_chunks

_FORMAT_AND_ENDING = {".jpg": ("JPEG", b"\xff\xd9"), ".png": ("PNG", b"IEND\xaeB`\x82")}


def _write_lines(out: Path, lines: list[str]) -> None:
    write_text(out, "".join(f"{line}\n" for line in lines))


def _plain_list(dataset: Dataset, split: str, out: Path) -> None:
    _write_lines(out, dataset.split(split).ids)


def _mask2former_lt(dataset: Dataset, split: str, out: Path) -> None:
    _write_lines(out, [f"{image_id}.jpg" for image_id in dataset.split(split).ids])


def _mmsegmentation(dataset: Dataset, split: str, out: Path) -> None:
    """Stems, with the folders below the split's own."""
    data = dataset.split(split)
    if data.listing is None:
        return _write_lines(out, data.ids)
    folders = {image_id: Path(mask.path).parent for image_id, mask in data.listing.masks.items()}
    root = Path(os.path.commonpath(set(folders.values())))
    convention = dataset.base.layout.convention if isinstance(dataset.base, MaskDataset) else None
    if convention and convention.has_subfolders and folder_split(root.parent.name):  # all lie in one of them
        root = root.parent
    return _write_lines(out, [(folders[key].relative_to(root) / key.rpartition("/")[2]).as_posix() for key in data.ids])


def class_columns(dataset: Dataset, split: str) -> dict[str, list]:
    """Weights and groups, with the queries and repeat factors that `fm` and `rfs` would use."""
    distribution = dataset.distribution(split)
    columns: dict[str, list] = {"id": list(range(len(distribution.names))), "name": distribution.names}
    for level, heading in (("image", "image_count"), ("pixel", "pixel_weight")):
        if (weights := distribution.weights.get(level)) is not None:  # type: ignore[call-overload]
            columns |= {heading: weights.tolist(), f"{level}_group": group_names(frequency_groups(weights))}
    if (images := distribution.weights.get("image")) is not None and images.any():
        t = tail_threshold(images)  # only the ratio t/p counts
        columns |= {
            "queries": queries_per_class(images, t).tolist(),
            "repeat_factor": class_repeat_factors(images, t).tolist(),
        }
    return columns


def _csv(dataset: Dataset, split: str, out: Path) -> None:
    write_csv(out, class_columns(dataset, split))


def _json(dataset: Dataset, split: str, out: Path) -> None:
    columns = class_columns(dataset, split)
    write_json(
        out,
        {
            "images": dataset.distribution(split).images,
            "classes": [dict(zip(columns, row)) for row in zip(*columns.values())],
        },
    )


def _detectron2(dataset: Dataset, split: str, out: Path) -> None:
    for name in dataset.split_names:
        _write_pairs(dataset.split(name), out / "images" / name, out / "annotations" / name, link=True)
    names = dataset.split(split).classes.names
    metadata = {"stuff_classes": names, "ignore_label": void_value(len(names)), "evaluator_type": "sem_seg"}
    train = dataset.split()
    if deep_range := value_range([train.pictures[image_id] for image_id in train.ids]):
        metadata["value_range"] = deep_range
    write_json(out / "metadata.json", metadata)
    mapper = resources.files("ltss_data.datasets") / "templates" / "detectron2_mapper.py"
    (out / "mapper.py").write_bytes(mapper.read_bytes())
    (out / "classes.txt").write_text(
        "".join(f"{index}\t{name}\n" for index, name in enumerate(names)), encoding="utf-8"
    )


def _hugging_face(dataset: Dataset, split: str, out: Path) -> None:
    for name in dataset.split_names:
        folder = out / {"val": "validation"}.get(name, name)
        pairs = _write_pairs(dataset.split(name), folder / "images", folder / "labels", link=False)
        rows = ({"image_file_name": f"images/{image}", "label_file_name": f"labels/{mask}"} for image, mask in pairs)
        _write_lines(folder / "metadata.jsonl", list(map(json.dumps, rows)))
    write_json(out / "id2label.json", dict(enumerate(dataset.split(split).classes.names)))


def _ultralytics(dataset: Dataset, split: str, out: Path) -> None:
    """As masks, which keep every pixel and the void."""
    import yaml

    names = dataset.split(split).classes.names
    if len(names) > 255:
        raise InputError(f"{dataset.path} has {len(names):,} classes, and Ultralytics' masks hold at most 255.")
    for name in dataset.split_names:
        _write_pairs(dataset.split(name), out / "images" / name, out / "masks" / name, link=True)
    places = {name: f"images/{name}" for name in dataset.split_names}
    settings = {"train": None, "val": None} | places | {"masks_dir": "masks", "names": dict(enumerate(names))}
    write_text(out / "data.yaml", yaml.safe_dump(settings, allow_unicode=True, sort_keys=False))


def _write_pairs(split: Split, images: Path, masks: Path, link: bool) -> list[tuple[str, str]]:
    """Flat folders with equal stems. 8-bit pictures get one extension, and deeper ones keep their files and values."""
    split.require_pictures()
    if split.ids and (split.has_volumes or band_count(split.pictures[split.ids[0]]) not in (1, 3)):
        raise InputError(f"{split.origin}: that tool takes no volumes or further bands. Export --format list instead.")
    images.mkdir(parents=True)
    masks.mkdir(parents=True)
    stems = {image_id: image_id.replace("/", "__") for image_id in split.ids}
    if len(set(stems.values())) < len(stems):
        raise InputError(f"{split.origin}: two ids become the same name once '/' is replaced by '__'. Rename one.")
    all_jpeg = all(split.pictures[image_id].path.lower().endswith(JPEG_EXTENSIONS) for image_id in split.ids)
    extension = ".jpg" if all_jpeg else ".png"

    def keep(source: PictureFile, name: str) -> str:
        if link and os.path.isfile(source.path):  # and not in a container
            os.symlink(source.path, images / name)
        else:
            (images / name).write_bytes(read_bytes(source.path))
        return name

    def write(image_id: str) -> tuple[str, str]:
        source, stem = split.pictures[image_id], stems[image_id]
        labels = split.label_map(image_id)
        (masks / f"{stem}.png").write_bytes(label_png(labels, len(split.classes)))
        if _reads_as(source, labels.shape[::-1], extension):
            return keep(source, stem + extension), f"{stem}.png"
        picture, raster = as_image(split.sample(image_id)[0]), deep_raster(source)
        if raster and source.exif_turn():
            _save_turned(images / (name := f"{stem}.tif"), raster, source, (picture.height, picture.width))
        elif raster:
            name = keep(source, stem + Path(source.path).suffix.lower())
        else:
            picture.save(images / (name := stem + extension), quality=95, exif=b"")
        return name, f"{stem}.png"

    description = f"Exporting to {images.parent.name}/{images.name}"
    chunks = map_chunks(lambda chunk: list(map(write, chunk)), split.ids, description, split.workers())
    return [pair for chunk in chunks for pair in chunk]


def _save_turned(path: Path, raster: Raster, source: PictureFile, size: tuple[int, int]) -> None:
    """A deep picture with an EXIF tag, the way up that its mask is. Pillow turns it a band at a time."""
    import tifffile
    from PIL import Image

    bands = [Image.fromarray(band) for band in np.moveaxis(raster.colours, 2, 0)]
    for band in bands:
        band.info["exif"] = raster.exif
    turned = np.dstack([np.asarray(source.upright(band, size)) for band in bands])
    tifffile.imwrite(path, turned if len(bands) > 1 else turned[..., 0], photometric="rgb" if len(bands) > 1 else None)


def _reads_as(source: PictureFile, size: tuple[int, ...], extension: str) -> bool:
    """Whether another tool would get our picture from the file as it is: whole, at this size and never turned."""
    try:
        with open_image(data := read_bytes(source.path)) as image:
            format, ending = _FORMAT_AND_ENDING[extension]
            if (image.format, image.size) != (format, size) or image.mode not in ("RGB", "L"):
                return False
            if not data.endswith(ending) or b"eXIf" in data:  # it may be cut short, or have a tag after its pixels
                image.load()
            return Header.of(image).orientation == 1
    except UnreadableError:
        return False


# format → the writer, and the ending of its default name ("" for a folder)
EXPORTS: dict[str, tuple[Callable[[Dataset, str, Path], None], str]] = {
    "list": (_plain_list, ".txt"),
    "mask2former-lt": (_mask2former_lt, ".txt"),
    "mmsegmentation": (_mmsegmentation, ".txt"),
    "detectron2": (_detectron2, ""),
    "huggingface": (_hugging_face, ""),
    "yolo": (_ultralytics, ""),
    "csv": (_csv, ".csv"),
    "json": (_json, ".json"),
}


def export_format(name: str) -> str:
    aliases = {"mmseg": "mmsegmentation", "hf": "huggingface", "imagefolder": "huggingface", "ultralytics": "yolo"}
    name = aliases.get(name.lower(), name.lower())
    if name not in EXPORTS:
        raise unknown("export format", name, [*EXPORTS, "onnx", "hub", "transformers"])
    return name


def export(dataset: DatasetLike, format: str, out: str | Path, split: str | None = None) -> None:
    """Lists and tables are of one split. Folders hold every split."""
    dataset, out = as_dataset(dataset), Path(out)
    write, _ = EXPORTS[export_format(format)]
    require_new(out)
    if write in (_mmsegmentation, _mask2former_lt) and isinstance(dataset.base, Extended):
        raise InputError(
            f"{dataset.path} has added images, which no list can name. Export it as detectron2 or huggingface."
        )
    with open_output(out, folders_of(dataset)) as temporary:
        write(dataset, split or dataset.main_split, temporary)
