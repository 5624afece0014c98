"""The known datasets. Adding one is a table in `tables/` and an entry in KNOWN."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ltss_data.formats import readers
from ltss_data.formats.globs import Form, reached_by
from ltss_data.formats.layout import Layout
from ltss_data.labels.classes import IGNORE, ClassTable
from ltss_data.masks.read import MaskFile


@dataclass(frozen=True)
class Known:
    forms: tuple[Form, ...]
    encodings: tuple[str, ...] = ("raw", "prepared")  # the download's values, and train ids
    usual_encoding: str | None = None  # None: where the values fit both, ask
    raw_ignored: Iterable[int] = ()
    flip_pairs: list[tuple[int, int]] = field(default_factory=list)
    colours: dict[int, int] = field(default_factory=dict)
    reader: Callable[[str], MaskFile] = MaskFile


def _voc_colour(index: int) -> int:
    """Bits 3j, 3j + 1 and 3j + 2 of the index are bit 7 − j of red, green and blue."""
    return sum((index >> 3 * j + channel & 1) << 8 * channel + 7 - j for j in range(3) for channel in range(3))


_ADE = {"train": "training", "val": "validation"}
_ADE_STEMS = r"ADE_[a-z]+_[0-9]{8}"
_COCO = {"train": "train2017", "val": "val2017"}
_COCO_PICTURES = ("images/{split}/*.jpg", "{split}/*.jpg")
_CITY_PICTURES = ("leftImg8bit/{split}/**/*_leftImg8bit.*",)
VOC_FORM = Form(
    "SegmentationClass/*.png",
    ("JPEGImages/*.*",),
    stems=r"20[01][0-9]_[0-9]{6}",
    lists="ImageSets/Segmentation/{split}.txt",
)


def _coco(masks: str, encoding: str | None = None) -> Form:
    return Form(masks, _COCO_PICTURES, _COCO, r"[0-9]{12}", skip_suffix="_labelTrainIds", encoding=encoding)


def _mhp(masks: str, pictures: str, stems: str = "[0-9]+", **more: Any) -> Form:
    return Form(masks, (pictures,), stems=stems, picture_reader=readers.MhpPicture, **more)


KNOWN = {
    "ade20k": Known(
        (
            Form("annotations/{split}/*.png", ("images/{split}/*.jpg",), _ADE, _ADE_STEMS),
            Form(
                "annotations_detectron2/{split}/*.png", ("images/{split}/*.jpg",), _ADE, _ADE_STEMS, encoding="prepared"
            ),
        ),
        usual_encoding="raw",
        raw_ignored=[0],
    ),
    "ade20k-full": Known(
        (
            Form("annotations_detectron2/{split}/*.tif", ("images_detectron2/{split}/*.jpg",), _ADE, _ADE_STEMS),
            Form(
                "images/ADE/{split}/**/*_seg.png",
                ("images/ADE/{split}/**/*.jpg",),
                _ADE,
                _ADE_STEMS,
                picture_reader=readers.AdeFullPicture,
            ),
        ),
        encodings=("prepared",),  # its reader prepares the download's masks
        reader=readers.AdeFullMask,
    ),
    "coco-stuff": Known(
        (
            _coco("annotations/{split}/*.png"),
            _coco("annotations/{split}/*_labelTrainIds.png", "prepared"),
            _coco("stuffthingmaps_trainval2017/{split}/*.png", "raw"),
            _coco("stuffthingmaps/{split}/*.png", "raw"),
            _coco("{split}/*.png"),
        ),
        raw_ignored=[255],
    ),
    "mhp-v2": Known(
        (
            _mhp(
                "{split}/parsing_annos/*.png",
                "{split}/images/*.jpg",
                stems=readers.PERSON_STEM,
                gather=readers.gather_people,
            ),
            _mhp("{split}_seg/*.png", "{split}_img/*.jpg", root_name="mhp"),
            _mhp(
                "{split}/Category_ids/*.png",
                "{split}/Images/*.jpg",
                splits={"train": "Training", "val": "Validation"},
                root_name="mhp",
            ),
            _mhp("annotations/{split}/*.png", "images/{split}/*.jpg", root_name="mhp"),
        ),
        encodings=("raw",),
        flip_pairs=[(left, left + 1) for left in (5, 7, 22, 24, 26, 28, 30, 32)],
        reader=readers.FirstChannelMask,
    ),
    "cityscapes": Known(
        (
            Form("gtFine/{split}/**/*_gtFine_labelIds.png", _CITY_PICTURES, encoding="raw"),
            Form("gtFine/{split}/**/*_gtFine_labelTrainIds.png", _CITY_PICTURES, encoding="prepared"),
        ),
        raw_ignored=range(34),
    ),
    "voc": Known(
        (VOC_FORM,),
        encodings=("raw",),
        colours={_voc_colour(index): index for index in range(21)} | {_voc_colour(255): IGNORE},
    ),
}


def raw_table(name: str) -> ClassTable:
    table = readers.download_table(name)
    return ClassTable(table.names, dict.fromkeys(KNOWN[name].raw_ignored, IGNORE) | table.numbers)


def encodings_of(format: str) -> dict[str, ClassTable]:
    """`format` may end in ":raw" or ":prepared"."""
    name, _, only = format.partition(":")
    known, table = KNOWN[name], readers.download_table(name)
    numbers = {
        "raw": dict.fromkeys(known.raw_ignored, IGNORE) | table.numbers,
        "prepared": ClassTable.numbered(table.names).numbers,
    }
    chosen = [only] if only in known.encodings else known.encodings
    return {own: ClassTable(table.names, numbers[own], known.colours, known.flip_pairs) for own in chosen}


def known_layout(root: Path, format: str | None = None, within: Path | None = None) -> Layout | None:
    """The layout of the named dataset, or of any that the names of the folders and files prove.

    With `within`, only the masks in that folder count.
    """
    named, _, encoding = (format or "").partition(":")
    for name in [named] if named else KNOWN:
        known = KNOWN[name]
        for form in sorted(known.forms, key=lambda form: bool(encoding) and form.encoding not in (None, encoding)):
            if splits := form.find_splits(root, known.reader, needs_proof=not named, within=within):
                usual = form.encoding or known.usual_encoding
                reads = reached_by(root, form.besides_masks())
                folders = [] if named else [root]
                return Layout(
                    name, splits, encodings_of(format or name), usual, folders, download=raw_table(name), reads=reads
                )
    return None
