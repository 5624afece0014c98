"""Ultralytics' polygons: a data.yaml, and for each picture a text file with one shape a line."""

import os
from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np

from ltss_data.formats.core.annotations import AnnotationKind, Annotations
from ltss_data.formats.core.drawings import Drawing, Drawings, DrawnFormat, Shape, Size, filled
from ltss_data.formats.core.format import Evidence
from ltss_data.formats.core.layout import PICTURE_EXTENSIONS, SPLITS, split_named, stem_of
from ltss_data.formats.core.picture_paths import photos_for
from ltss_data.formats.core.target import Target
from ltss_data.formats.core.writer import PICTURE_FOLDER, Writer
from ltss_data.labels.classes import parse_number
from ltss_data.masks.mask import UnreadableError
from ltss_data.masks.pictures import PictureFile
from ltss_data.masks.regions import Patch, outlines_of
from ltss_data.support import sources
from ltss_data.support.errors import InputError
from ltss_data.support.files import read_text, write_text
from ltss_data.support.progress import log
from ltss_data.support.tree import walk

_NAME, _SETTINGS = "Ultralytics (YOLO) labels", (".yaml", ".yml")
_LINE = r"\A\s*[0-9]+([ \t]+-?[01]\.[0-9e-]+|[ \t]+[01]\b){4}"
_KEYS = r"(?ms)\A(?=.*^(names|nc) *:)(?=.*^(train|val) *:)"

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
    kpt_shape: Places = ""


class Yolo(DrawnFormat):
    names = ("yolo", "ultralytics")
    kinds = (
        AnnotationKind(_NAME, _SETTINGS, _KEYS, labels_images=False, format="yolo"),
        AnnotationKind(_NAME, (".txt",), _LINE, per_image=True, format="yolo"),
    )
    smaller_on_top, paints_boxes = True, False

    def evidence(self, found: list[Annotations]) -> Evidence:
        """Datasets for classifying have a data.yaml too."""
        return Evidence.CONTENT if any(entry.kind.per_image for entry in found) else Evidence.TRACE

    def drawings(self, target: Target, root: Path, paths: list[Path]) -> Drawings:
        described = [path for path in paths if path.suffix.lower() in _SETTINGS]
        if not described:
            raise InputError(f"{paths[0]}: {_NAME} need their data.yaml. Name the folder that holds it.")
        if len(described) > 1:
            raise InputError(f"{described[0]} and {described[1]} each describe a dataset. Name one of these files.")
        file, images = described[0], []
        taken: set[str] = set()
        settings = _read_settings(file)
        names, read = _class_names(file, settings), [str(file)]
        for split, places in zip(SPLITS, (settings.train, settings.val or settings.validation, settings.test)):
            found: dict[str, str | None] = {}
            for place in filter(None, [places] if isinstance(places, str) else places):
                found |= _labelled(file, settings.path, place, read)
            if places and not found:
                if split == "train":
                    raise InputError(f"{file}: its train images are not at {places}. Give their path from this file.")
                log.warning(f"{file}: there are no images at {places}, so it has no {split} split.")
            if repeated := taken & found.keys():
                log.warning(
                    f"{file}: {len(repeated):,} images of {split} are in an earlier split, and stay only there."
                )
            if split != "train" and found and not any(map(sources.is_file, found)):
                log.warning(f"{file}: no image of {split} has a label file, so that split is left out.")
                continue
            stated = {labels: Path(os.path.relpath(labels, file.parent)).as_posix()[: -len(".txt")] for labels in found}
            pictures = {labels: PictureFile(path) for labels, path in found.items() if path}
            if target.options.photos:  # only they give the sizes
                pictures = photos_for(target.options.photos, split, stated)
            for labels in sorted(found.keys() - taken):
                images.append(
                    Drawing(labels, stated[labels], split, list(_shapes(labels, names)), pictures.get(labels))
                )
            taken |= found.keys()
        return Drawings(images, names, read)

    def numbers(self, declared: list[str], names: list[str], values: dict[str, int]) -> dict[int, int]:
        return {number: values[name] for number, name in enumerate(declared)}

    @staticmethod
    def patch(data: str, size: Size) -> Patch:
        points = np.array(data.split(), np.float32).reshape(-1, 2)
        if not (np.abs(points - 0.5) < 1).all():
            raise UnreadableError("its coordinates must run from 0 to 1")
        if len(points) == 2:
            centre, sides = points
            return filled("rectangle", np.stack([centre - sides / 2, centre + sides / 2]) * size[::-1], size)
        return filled("polygon", np.trunc(points * np.array(size[::-1], np.float32)), size)


def _read_settings(file: Path) -> DataYaml:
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
    if settings.masks_dir:
        raise InputError(f"{file} has a masks_dir. Name the folder around it, and pass --format folders and --classes.")
    return settings


def _class_names(file: Path, settings: DataYaml) -> list[str]:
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


def _labels_of(picture: str) -> str:
    """The last folder named images becomes labels."""
    return "/labels/".join(picture.rsplit("/images/", 1))


def _spellings(file: Path, base: str, place: str) -> Iterator[str]:
    """A stated `path` is often stale, and so are the first parts of the others. A split's name is never dropped."""
    parts = place.replace("\\", "/").split("/")
    last = max((at for at, part in enumerate(parts) if split_named(part)), default=len(parts) - 1)
    tails = [file.parent.joinpath(*parts[start:]) for start in range(last + 1) if ".." not in parts[start:]]
    stated = file.parent / base / "/".join(parts)
    # Roboflow writes ../train/images for ./train/images.
    return map(os.path.normpath, [*tails[:1], stated, *tails[1:]] if parts[0] == ".." else [stated, *tails])


def _labelled(file: Path, base: str, place: str, read: list[str]) -> dict[str, str | None]:
    """Each image's label file, which need not exist, and its picture if that does."""
    for path in _spellings(file, base, place):
        if sources.is_file(path):
            read.append(path)
            lines = filter(None, map(str.strip, read_text(Path(path)).splitlines()))
            return dict(_listed(Path(path), line) for line in lines)
        pictures, labels = _files_in(path + "/", PICTURE_EXTENSIONS), _files_in(_labels_of(path + "/"), (".txt",))
        if pictures:
            return {stem_of(_labels_of(picture)) + ".txt": picture for picture in pictures}
        if labels:
            return dict.fromkeys(labels)
    return {}


def _listed(file: Path, line: str) -> tuple[str, str | None]:
    for picture in _spellings(file, "", line):
        labels = stem_of(_labels_of(picture)) + ".txt"
        if sources.is_file(picture) or sources.is_file(labels):
            return labels, picture if sources.is_file(picture) else None
    return os.path.normpath(file.parent / stem_of(_labels_of("/" + line))[1:]) + ".txt", None  # it has no object


def _files_in(folder: str, extensions: tuple[str, ...]) -> list[str]:
    tree = walk(Path(folder)) if sources.is_folder(folder) else {}
    return [
        folder + below + name for below, names in tree.items() for name in names if name.lower().endswith(extensions)
    ]


def _shapes(file: str, names: list[str]) -> Iterator[Shape]:
    for number, line in enumerate(read_text(Path(file)).splitlines() if sources.is_file(file) else (), 1):
        if words := line.split():
            label = parse_number(words[0])
            if label is None or not 0 <= label < len(names) or len(words) % 2 == 0 or len(words) < 5:
                raise InputError(
                    f"{file}, line {number}: a line is a class from 0 to {len(names) - 1}, and then a box's four "
                    "numbers or a polygon's pairs, with spaces between them."
                )
            yield Shape(names[label], "box" if len(words) == 5 else "outline", " ".join(words[1:]))


class YoloWriter(Writer):
    needs_pictures = True

    def add(self, name: str, labels: np.ndarray, confidence: np.ndarray | None = None) -> None:
        numbers, lines = {label: number for number, label in enumerate(self.drawn)}, []
        for label, patch, _ in self.shapes(labels, None):
            for outline in outlines_of(patch):
                shares = (outline + 0.5) / labels.shape[::-1]
                lines.append(f"{numbers[label]} {' '.join(f'{share:.6f}' for share in shares.ravel().tolist())}\n")
        write_text(
            Path(stem_of(_labels_of(f"{self.folder.as_posix()}/{PICTURE_FOLDER}/{name}")) + ".txt"), "".join(lines)
        )

    def finish(self) -> None:
        import yaml

        names = dict(enumerate(self.classes.names[label] for label in self.drawn))
        listed = yaml.safe_dump({"names": names}, allow_unicode=True)
        write_text(self.folder / "data.yaml", f"train: {PICTURE_FOLDER}\nval:\n{listed}")
