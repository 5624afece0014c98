"""The known datasets. Adding one is a table in `tables/` and an entry in KNOWN."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from ltss_data.formats import known_readers
from ltss_data.formats.core.format import Claim, Evidence, Format
from ltss_data.formats.core.globs import Form, reached_by
from ltss_data.formats.core.layout import Convention, Layout
from ltss_data.formats.core.target import Target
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
    reader: type[MaskFile] = MaskFile
    has_subfolders: bool = False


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
    return Form(masks, (pictures,), stems=stems, picture_reader=known_readers.MhpPicture, **more)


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
                picture_reader=known_readers.AdeFullPicture,
            ),
        ),
        encodings=("prepared",),  # its reader prepares the download's masks
        reader=known_readers.AdeFullMask,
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
                stems=known_readers.PERSON_STEM,
                gather=known_readers.gather_people,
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
        reader=known_readers.FirstChannelMask,
    ),
    "cityscapes": Known(
        (
            Form("gtFine/{split}/**/*_gtFine_labelIds.png", _CITY_PICTURES, encoding="raw"),
            Form("gtFine/{split}/**/*_gtFine_labelTrainIds.png", _CITY_PICTURES, encoding="prepared"),
        ),
        raw_ignored=range(34),
        has_subfolders=True,
    ),
    "voc": Known(
        (VOC_FORM,),
        encodings=("raw",),
        colours={_voc_colour(index): index for index in range(21)} | {_voc_colour(255): IGNORE},
    ),
}


class KnownDataset(Format):
    """One entry of KNOWN. Its name may end in ":raw" or ":prepared"."""

    strongest = Evidence.DOWNLOAD

    def __init__(self, name: str) -> None:
        self.names, self.known = (name, f"{name}:raw", f"{name}:prepared"), KNOWN[name]

    def recognise(self, target: Target) -> Claim | None:
        if not target.is_folder:
            return None
        for folder in target.unwrapped:
            if layout := self._layout(target, folder):
                return Claim(Evidence.DOWNLOAD, partial(target.audited, layout, target.path))
        for above in target.path.parents[:5]:
            if layout := self._layout(target, above, within=target.path):
                return Claim(Evidence.SURROUNDINGS, partial(target.audited, layout, target.path))
        return None

    def convention(self, name: str) -> Convention:
        known, table, only = self.known, known_readers.download_table(self.name), name.partition(":")[2]
        numbers = {
            "raw": dict.fromkeys(known.raw_ignored, IGNORE) | table.numbers,
            "prepared": ClassTable.numbered(table.names).numbers,
        }
        encodings = {
            encoding: ClassTable(table.names, numbers[encoding], known.colours, known.flip_pairs)
            for encoding in ([only] if only in known.encodings else known.encodings)
        }
        # Many tools store void as the id after the last class. Where raw ids end at that id too, it marks a mix-up.
        has_spare_id = "raw" in known.encodings and max(table.numbers) > len(table)
        return Convention(
            self.name,
            encodings,
            ClassTable(table.names, numbers["raw"]),
            known.reader,
            known.usual_encoding,
            spare_voids={"prepared": len(table)} if has_spare_id else {},
            has_subfolders=known.has_subfolders,
        )

    def _layout(self, target: Target, root: Path, within: Path | None = None) -> Layout | None:
        """Unless it is named, the names of the files must prove it. With `within`, only that folder's masks count."""
        name, is_named = target.format or self.name, self in target.named
        forms = self.known.forms
        if encoding := name.partition(":")[2]:
            forms = tuple(sorted(forms, key=lambda form: form.encoding not in (None, encoding)))
        for form in forms:
            if splits := form.find_splits(root, self.known.reader, needs_proof=not is_named, within=within):
                convention = replace(self.convention(name), folder_encoding=form.encoding)
                class_folders = [] if is_named else [root]
                reads = reached_by(root, form.besides_masks())
                return Layout(
                    self.name, splits, convention.encodings, class_folders, convention=convention, reads=reads
                )
        return None
