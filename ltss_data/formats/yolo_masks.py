"""Ultralytics' semantic masks: a data.yaml whose `masks_dir` takes the place of images in each picture's path."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path

from ltss_data.formats.core.annotations import find_annotations
from ltss_data.formats.core.data_yaml import (
    DATA_YAML,
    DataYaml,
    class_names,
    labels_of,
    only_one,
    read_settings,
    split_files,
)
from ltss_data.formats.core.format import Claim, Evidence, Format
from ltss_data.formats.core.layout import MASK_EXTENSIONS, Layout, Listing, image_ids, stem_of
from ltss_data.formats.core.target import Target
from ltss_data.labels.classes import IGNORE, ClassTable, parse_number
from ltss_data.masks.pictures import PictureFile
from ltss_data.masks.read import MaskFile
from ltss_data.support import sources
from ltss_data.support.errors import InputError
from ltss_data.support.progress import log

VOID = 255
_USUAL_FOLDER = "masks"  # which Ultralytics takes if it is there
_VOID_WORDS = ("ignore_label", "", "null", "~")


class YoloMasks(Format):
    names = ("yolo", "ultralytics")
    strongest = Evidence.LAYOUT

    def recognise(self, target: Target) -> Claim | None:
        is_named = self in target.named or not target.is_folder
        if not (files := [file for file in _described(target) if _has_masks(file, is_named)]):
            return None
        file = only_one(files)
        settings, read, splits = read_settings(file), [str(file)], {}
        for split, found in split_files(file, settings, read):
            pictures = [picture for picture in found.values() if picture]
            masks = {picture: _mask_of(picture, settings.masks_dir or _USUAL_FOLDER) for picture in pictures}
            if paired := {picture: mask for picture, mask in masks.items() if mask}:
                splits[split] = partial(_listing, paired, pictures)
                read += paired
            elif split != "train":
                log.warning(f"{file}: no image of {split} has a mask, so that split is left out.")
            elif is_named or not sources.is_folder(file.parent / settings.masks_dir):
                error = InputError(f"{file}: no train image has a mask under {settings.masks_dir or _USUAL_FOLDER}/.")
                return Claim.refusing(Evidence.LAYOUT, error)
            else:  # another program's settings, for masks that are named otherwise
                return None
        return Claim(Evidence.LAYOUT, partial(self._layout, target, file, Layout(self.name, dict(splits)), set(read)))

    def _layout(self, target: Target, file: Path, layout: Layout, read: set[str]) -> Layout:
        layout = replace(layout, encodings={"declared": _classes(file, read_settings(file))}, reads=read.__contains__)
        return target.audited(layout, target.tree if target.is_folder else None)


def _described(target: Target) -> list[Path]:
    if not target.is_folder:
        return [target.path] if DATA_YAML.fits(target.path) else []
    found = find_annotations(target.tree, [DATA_YAML])
    return [target.path / folder / name for _, folder, names in found for name in names]


def _has_masks(file: Path, is_named: bool) -> bool:
    """Unless it is named, a data.yaml beside a folder of masks may be of something else."""
    states_folder = b"masks_dir" in sources.read(file) and bool(read_settings(file).masks_dir)
    return states_folder or (is_named and sources.is_folder(file.parent / _USUAL_FOLDER))


def _mask_of(picture: str, folder: str) -> str | None:
    stem = stem_of(labels_of(picture, folder.strip("./")))
    paths = (stem + ending for ending in MASK_EXTENSIONS)
    return next((path for path in paths if path != picture and sources.is_file(path)), None)


def _listing(masks: dict[str, str], pictures: list[str]) -> Listing:
    shared = os.path.commonpath([os.path.dirname(picture) for picture in pictures]) + "/"
    folders = [picture[len(shared) : picture.rfind("/") + 1] for picture in pictures]
    ids = image_ids(folders, [stem_of(os.path.basename(picture)) for picture in pictures], pictures)
    paths = dict(sorted(zip(ids, pictures)))
    files = {image_id: PictureFile(picture) for image_id, picture in paths.items()}
    return Listing({image_id: MaskFile(masks[path]) for image_id, path in paths.items() if path in masks}, files.copy)


def _classes(file: Path, settings: DataYaml) -> ClassTable:
    """A value that the mapping does not list is its own id. With one name, 0 is the background."""
    names = class_names(file, settings)
    names = ["background", *names] if len(names) == 1 else names
    numbers = {value: value for value in range(len(names))}  # 255 is void, as in any mask
    for stored, meant in settings.label_mapping.items() if isinstance(settings.label_mapping, dict) else ():
        value, label = parse_number(stored), VOID if meant.strip().lower() in _VOID_WORDS else parse_number(meant)
        if value is None or label is None or not (0 <= label < len(names) or label == VOID):
            raise InputError(f"{file}: its label_mapping has '{stored}: {meant}'. Map a value to a class's id, or 255.")
        numbers[value] = IGNORE if label == VOID else label
    return ClassTable(names, {value: label for value, label in numbers.items() if value >= 0})
