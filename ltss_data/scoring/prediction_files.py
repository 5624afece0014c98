"""Finding each image's prediction, in a folder of label images or in detectron2's JSON file."""

import os
from collections import defaultdict
from pathlib import Path
from typing import Annotated

import msgspec

from ltss_data.datasets.dataset import Split
from ltss_data.formats.coco.masks import VOID, PaintedMask
from ltss_data.formats.core.layout import MASK_EXTENSIONS, stem_of
from ltss_data.masks import nifti
from ltss_data.masks.read import MaskFile
from ltss_data.support.errors import InputError, bullets, plural, some
from ltss_data.support.files import read_text
from ltss_data.support.tree import walk

DETECTRON2_FILE = "sem_seg_predictions.json"
_SUFFIXES = ("", "_leftImg8bit", "_pred", "_prediction")


class Region(msgspec.Struct):
    file_name: str
    category_id: Annotated[int, msgspec.Meta(ge=0, le=VOID)]
    segmentation: msgspec.Raw


class PredictionFiles:
    def __init__(self, path: Path) -> None:
        if not path.exists():
            raise InputError(f"{path}: no such file or folder. Check the path.")
        tree = walk(path, lambda folder: folder != "overlays/") if path.is_dir() else {}
        names = [
            folder + name
            for folder, listed in tree.items()
            for name in listed
            if name.lower().endswith(MASK_EXTENSIONS + nifti.EXTENSIONS)
        ]
        if path.is_dir() and not names and (path / DETECTRON2_FILE).is_file():
            path = path / DETECTRON2_FILE
        self.path, self.regions = path, _read_regions(path) if path.is_file() else {}
        self.by_ending = defaultdict(list)
        for name in self.regions or names:
            parts = stem_of(name).replace("\\", "/").split("/")
            for start in range(len(parts)):
                self.by_ending["/".join(parts[start:])].append(name)

    def names_for(self, image_id: str, mask: MaskFile) -> list[str]:
        for suffix in _SUFFIXES:
            if found := self.by_ending.get(image_id + suffix):
                return found
        return self.by_ending.get(stem_of(os.path.basename(mask.path)), [])

    def file(self, name: str, height: int, width: int) -> MaskFile:
        if self.regions:
            return PaintedMask(f"{self.path} ({name})", 0, (height, width), VOID, self.regions[name])
        return MaskFile(f"{self.path}/{name}")

    def one_for_each(self, truth: Split) -> dict[str, MaskFile]:
        masks, predicted, missing = truth.require_masks()[0].masks, {}, []
        for image_id, size in zip(truth.ids, truth.counts.sizes.tolist()):  # type: ignore[union-attr]
            found = self.names_for(image_id, masks[image_id])
            if len(found) > 1:
                raise InputError(
                    f"{self.path}: several files could be the prediction for {image_id}: {some(found)}. Keep one."
                )
            if found:
                predicted[image_id] = self.file(found[0], *size)
            else:
                missing.append(image_id)
        if missing:
            raise InputError(
                f"{self.path} has no prediction for {len(missing):,} of the {plural(len(truth.ids), 'image')} of "
                f"{truth.origin}:{bullets(missing, 20)}Each needs a PNG, TIFF or BMP file with its name. Check --split."
            )
        return predicted


def _read_regions(path: Path) -> dict[str, list[tuple[int, msgspec.Raw]]]:
    regions = defaultdict(list)
    try:
        for region in msgspec.json.decode(read_text(path), type=list[Region]):
            regions[region.file_name].append((region.category_id, region.segmentation))
    except msgspec.DecodeError as error:
        raise InputError(f"{path}: not in the form of detectron2's {DETECTRON2_FILE}: {error}.") from error
    return regions
