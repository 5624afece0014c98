"""Ultralytics' data.yaml: the classes, and where each split's images are."""

import os
from collections.abc import Iterator
from pathlib import Path

import msgspec

from ltss_data.formats.core.annotations import AnnotationKind
from ltss_data.formats.core.layout import PICTURE_EXTENSIONS, SPLITS, split_named, stem_of
from ltss_data.labels.classes import parse_number
from ltss_data.support import sources
from ltss_data.support.errors import InputError
from ltss_data.support.files import read_text
from ltss_data.support.progress import log
from ltss_data.support.tree import walk

DATA_YAML = AnnotationKind(
    "Ultralytics (YOLO) labels",
    (".yaml", ".yml"),
    r"(?ms)\A(?=.*^(names|nc) *:)(?=.*^(train|val) *:)",
    labels_images=False,
    format="yolo",
)

Places = str | list[str]


class DataYaml(msgspec.Struct):
    names: list[str] | dict[str, str] | str = ""
    nc: str = ""
    path: str = ""
    train: Places = ""
    val: Places = ""
    validation: Places = ""
    test: Places = ""
    masks_dir: str = ""
    label_mapping: dict[str, str] | str = ""
    kpt_shape: Places = ""


def read_settings(file: Path) -> DataYaml:
    import yaml

    text = read_text(file)
    try:
        if any(isinstance(token, yaml.TagToken) for token in yaml.scan(text)):
            raise InputError(f"{file}: it has a YAML tag, which ltss does not read. Write the value plainly.")
        settings = msgspec.convert(yaml.load(text, yaml.BaseLoader), DataYaml)  # which makes nothing but strings
    except (yaml.YAMLError, msgspec.ValidationError, RecursionError) as error:
        raise InputError(f"{file}: not a valid data.yaml: {' '.join(str(error).split())}.") from error
    if settings.kpt_shape:
        raise InputError(f"{file} describes key points, which have no area. Export the dataset with polygons.")
    return settings


def class_names(file: Path, settings: DataYaml) -> list[str]:
    names, count = settings.names, parse_number(settings.nc)
    if isinstance(names, dict):
        by_number = {parse_number(key): name for key, name in names.items()}
        if by_number.keys() != set(range(len(names))):
            raise InputError(f"{file}: its names must be numbered from 0 to {len(names) - 1}.")
        names = [by_number[number] for number in range(len(names))]
    if not names and count and count < 2**16:
        names = [f"class_{number}" for number in range(count)]
    if isinstance(names, str) or count not in (None, len(names)):
        raise InputError(f"{file}: `names` must list the classes, as many as `nc` says.")
    return [name.strip() for name in names]


def labels_of(picture: str, folder: str = "labels") -> str:
    """The last folder named images becomes labels."""
    return f"/{folder}/".join(picture.rsplit("/images/", 1))


def split_files(file: Path, settings: DataYaml, read: list[str]) -> Iterator[tuple[str, dict[str, str | None]]]:
    """For each split that has images: each one's label file, which need not exist, and its picture if that does.

    The lists of files that it opens are added to `read`.
    """
    taken: set[str] = set()
    for split, places in zip(SPLITS, (settings.train, settings.val or settings.validation, settings.test)):
        found: dict[str, str | None] = {}
        places = [] if places in ("", "null", "~") else places
        for place in [places] if isinstance(places, str) else places:
            found |= _labelled(file, settings.path, place, read)
        if places and not found:
            if split == "train":
                raise InputError(f"{file}: its train images are not at {places}. Give their path from this file.")
            log.warning(f"{file}: there are no images at {places}, so it has no {split} split.")
        if repeated := taken & found.keys():
            log.warning(f"{file}: {len(repeated):,} images of {split} are in an earlier split, and stay only there.")
        if own := {labels: found[labels] for labels in sorted(found.keys() - taken)}:
            yield split, own
        taken |= found.keys()


def _spellings(file: Path, base: str, place: str) -> Iterator[str]:
    """A stated `path` is often stale, and so are the first parts of the others. A split's name is never dropped."""
    parts = place.replace("\\", "/").split("/")
    last = max((at for at, part in enumerate(parts) if split_named(part)), default=len(parts) - 1)
    tails = [file.parent.joinpath(*parts[start:]) for start in range(last + 1) if ".." not in parts[start:]]
    stated = file.parent / base / "/".join(parts)
    # Roboflow writes ../train/images for ./train/images.
    return map(os.path.normpath, [*tails[:1], stated, *tails[1:]] if parts[0] == ".." else [stated, *tails])


def _labelled(file: Path, base: str, place: str, read: list[str]) -> dict[str, str | None]:
    for path in _spellings(file, base, place):
        if sources.is_file(path):
            read.append(path)
            lines = filter(None, map(str.strip, read_text(Path(path)).splitlines()))
            return dict(_listed(Path(path), line) for line in lines)
        pictures, labels = _files_in(path + "/", PICTURE_EXTENSIONS), _files_in(labels_of(path + "/"), (".txt",))
        if pictures:
            return {stem_of(labels_of(picture)) + ".txt": picture for picture in pictures}
        if labels:
            return dict.fromkeys(labels)
    return {}


def _listed(file: Path, line: str) -> tuple[str, str | None]:
    for picture in _spellings(file, "", line):
        labels = stem_of(labels_of(picture)) + ".txt"
        if sources.is_file(picture) or sources.is_file(labels):
            return labels, picture if sources.is_file(picture) else None
    return os.path.normpath(file.parent / stem_of(labels_of("/" + line))[1:]) + ".txt", None  # it has no object


def _files_in(folder: str, extensions: tuple[str, ...]) -> list[str]:
    tree = walk(Path(folder)) if sources.is_folder(folder) else {}
    return [
        folder + below + name for below, names in tree.items() for name in names if name.lower().endswith(extensions)
    ]


def only_one(files: list[Path]) -> Path:
    if len(files) > 1:
        raise InputError(f"{files[0]} and {files[1]} each describe a dataset. Name one of these files.")
    return files[0]
