"""The Medical Segmentation Decathlon's layout and nnU-Net's: dataset.json, imagesTr/ and labelsTr/."""

import re
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from ltss_data.formats.core.format import Claim, Evidence, Format
from ltss_data.formats.core.layout import PICTURE_EXTENSIONS, Layout, Listing, stem_of
from ltss_data.formats.core.target import Target
from ltss_data.labels.classes import IGNORE, ClassTable, parse_number
from ltss_data.masks import nifti
from ltss_data.masks.channels import channel_files
from ltss_data.masks.pictures import PictureFile
from ltss_data.masks.read import MaskFile
from ltss_data.support import sources
from ltss_data.support.errors import InputError
from ltss_data.support.files import read_json
from ltss_data.support.tree import walk

FILE = "dataset.json"
_FOLDERS = {"train": "Tr", "val": "Val", "test": "Ts"}
_CHANNEL = re.compile(r"(.+)_[0-9]{4}")


class DatasetJson(msgspec.Struct):
    labels: dict[str, str | int | list[int]]  # value → name in the Decathlon, and name → value in nnU-Net
    modality: Any = None  # each channel's name by its number, in the Decathlon
    channel_names: Any = None  # and in nnU-Net

    @property
    def modalities(self) -> tuple[str, ...]:
        names = self.channel_names or self.modality
        return tuple(str(names.get(str(at), "")) for at in range(len(names))) if isinstance(names, dict) else ()


class Decathlon(Format):
    names = ("nifti", "decathlon", "nnunet")
    strongest = Evidence.LAYOUT

    def recognise(self, target: Target) -> Claim | None:
        for root in target.unwrapped or ([target.path.parent] if target.path.name == FILE else []):
            if sources.is_file(root / FILE) and _files(root / "labelsTr"):
                return Claim(Evidence.LAYOUT, partial(self._layout, target, root))
        return None

    def _layout(self, target: Target, root: Path) -> Layout:
        listed = {split: _files(root / f"labels{ending}") for split, ending in _FOLDERS.items()}
        stated = read_json(root / FILE, DatasetJson)
        splits = {
            split: partial(_listing, masks, root / f"images{_FOLDERS[split]}", stated.modalities)
            for split, masks in listed.items()
            if masks
        }
        read = str(root / FILE), *(f"{root}/images{_FOLDERS[split]}/" for split in splits)
        classes = {"declared": _classes(root / FILE, stated)}
        return target.audited(Layout(self.name, dict(splits), classes, reads=lambda path: path.startswith(read)), root)


def _files(folder: Path) -> dict[str, str]:
    """By stem."""
    names = walk(folder, lambda below: False)[""] if sources.is_folder(folder) else []
    paths: dict[str, str] = {}
    for name in (name for name in names if name.lower().endswith(nifti.EXTENSIONS + PICTURE_EXTENSIONS)):
        if paths.setdefault(stem_of(name), f"{folder}/{name}") != f"{folder}/{name}":
            raise InputError(f"{paths[stem_of(name)]} and {name} both stand for one image. Remove one.")
    return dict(sorted(paths.items()))


def _listing(masks: dict[str, str], folder: Path, modalities: tuple[str, ...]) -> Listing:
    def pictures() -> dict[str, PictureFile]:
        channels = defaultdict(list)
        for stem, path in _files(folder).items():
            numbered = _CHANNEL.fullmatch(stem)
            channels[numbered[1] if numbered and stem not in masks else stem].append(path)
        return {case: channel_files(paths, masks.get(case), modalities) for case, paths in channels.items()}

    return Listing({case: MaskFile(path) for case, path in masks.items()}, pictures)


def _classes(path: Path, stated: DatasetJson) -> ClassTable:
    labels = stated.labels
    if any(isinstance(value, list) for value in labels.values()):
        raise InputError(
            f"{path}: its labels are regions that overlap. Give each value of the masks a name of its own."
        )
    by_value = all(parse_number(key) is not None for key in labels)
    pairs = [(key, str(other)) if by_value else (str(other), key) for key, other in labels.items()]
    name_of = {value: name.strip() for text, name in pairs if (value := parse_number(text)) is not None}
    if len(name_of) < len(pairs) or not all(name_of.values()):
        raise InputError(f"{path}: each of its labels needs a name, and a whole number of its own.")
    kept = [value for value in sorted(name_of) if name_of[value] != "ignore"]
    numbers = dict.fromkeys(name_of, IGNORE) | {value: train_id for train_id, value in enumerate(kept)}
    return ClassTable([name_of[value] for value in kept], numbers)
