"""Pascal VOC's variants: the augmented training set, and other datasets that are exported in its layout."""

from dataclasses import replace
from pathlib import Path

from ltss_data.formats.globs import Form
from ltss_data.formats.known import VOC_FORM, encodings_of
from ltss_data.formats.layout import Layout, Listing, folder_split


def voc_like_layout(root: Path) -> Layout | None:
    if not (root / "SegmentationClass").is_dir():
        return None
    lists = {
        folder_split(path.stem): path.stem for path in sorted(root.glob("ImageSets/Segmentation/*.txt"), reverse=True)
    }
    form = Form("SegmentationClass/**/*.png", ("JPEGImages/**/*.*",), {"train": ""})
    if named := {split: name for split, name in lists.items() if split}:
        form = replace(form, splits=named, lists=VOC_FORM.lists)
    splits = form.find_splits(root)
    return Layout("folders", splits, class_folders=[root]) if splits else None


def voc_augmented_layout(root: Path) -> Layout | None:
    """VOC's train and all of SBD, less VOC's val, which SBD overlaps. VOC's own mask wins where both have one."""
    voc = VOC_FORM.find_splits(root)
    sbd = Form("SegmentationClassAug/*.png", VOC_FORM.pictures, {"train": ""}).find_splits(root)
    if len(voc) < 2 or not sbd:
        return None

    def train() -> Listing:
        extra, val = sbd["train"](), voc["val"]().masks
        masks = {
            image_id: mask
            for image_id, mask in sorted((extra.masks | voc["train"]().masks).items())
            if image_id not in val
        }
        return Listing(masks, lambda: {key: file for key, file in extra.pictures().items() if key in masks})

    return Layout("voc-aug", {"train": train, "val": voc["val"]}, encodings_of("voc"))
