"""Pascal VOC's variants: the augmented training set, and other datasets that are exported in its layout."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from ltss_data.formats.core.annotations import several_exports_error
from ltss_data.formats.core.format import Claim, Evidence, Format
from ltss_data.formats.core.globs import Form, find_files, matches, reached_by
from ltss_data.formats.core.layers import refuse_layers
from ltss_data.formats.core.layout import Layout, Listing, folder_split, words
from ltss_data.formats.core.target import Target
from ltss_data.formats.known import VOC_FORM, KnownDataset
from ltss_data.support import sources
from ltss_data.support.errors import InputError
from ltss_data.support.tree import expand

_EXPORT_FORM = Form("SegmentationClass/**/*.*", ("JPEGImages/**/*.*",), {"train": ""})
_SBD_FORM = Form("SegmentationClassAug/*.png", VOC_FORM.pictures, {"train": ""})


class VocExport(Format):
    """Any dataset in VOC's layout, such as CVAT's segmentation masks."""

    names = ("folders",)
    strongest = Evidence.LAYOUT

    def recognise(self, target: Target) -> Claim | None:
        for root in target.unwrapped:
            if any(matches(root, _EXPORT_FORM.masks)):
                return Claim(Evidence.LAYOUT, partial(_export_layout, target, root))
        return None


class VocAugmented(Format):
    """It has to be named, as its folder also holds plain VOC."""

    names = ("voc-aug",)
    strongest = Evidence.DOWNLOAD

    def recognise(self, target: Target) -> Claim | None:
        if self not in target.named:
            return None
        for root in target.unwrapped:
            if layout := _augmented_layout(root):
                return Claim(Evidence.DOWNLOAD, partial(target.audited, layout, target.path))
        return None


def _export_layout(target: Target, root: Path) -> Layout:
    form = _EXPORT_FORM
    if others := expand(root, "*/SegmentationClass"):
        raise several_exports_error(root, others[0])
    if any(entry.is_dir() for entry in sources.entries(root / "SegmentationClass")):
        refuse_layers(root, find_files(root, form.masks), find_files(root, form.pictures[0]))
    if lists := _split_lists(root):
        form = replace(form, splits=lists, lists=VOC_FORM.lists)
    reads = reached_by(root, form.besides_masks())
    return target.audited(Layout("folders", form.find_splits(root), class_folders=[root], reads=reads), target.path)


def _split_lists(root: Path) -> dict[str, str]:
    """The name of each split's list. Any other list, such as CVAT's default.txt, would lose its images."""
    lists: dict[str, str] = {}
    others = []
    for path in expand(root, "ImageSets/Segmentation/*.txt"):
        split = folder_split(path.stem)
        if split and split not in lists:
            lists[split] = path.stem
        elif split or {"trainval", "all", "aug", "trainaug", "train"}.isdisjoint(words(path.stem)):  # not their union
            others.append(path)
    if lists and others:
        raise InputError(
            f"{others[0]} lists images beside {' and '.join(lists.values())}, and its split is unclear. Add them to a "
            'split\'s list, or write an ltss.toml with masks = "SegmentationClass", images = "JPEGImages" and [lists].'
        )
    return lists


def _augmented_layout(root: Path) -> Layout | None:
    """VOC's train and all of SBD, less VOC's val, which SBD overlaps. VOC's own mask wins where both have one."""
    voc, sbd = VOC_FORM.find_splits(root), _SBD_FORM.find_splits(root)
    if len(voc) < 2 or not sbd:
        return None

    def train() -> Listing:
        val = voc["val"]().masks
        masks = sbd["train"]().masks | voc["train"]().masks
        kept = {image_id: masks[image_id] for image_id in sorted(masks) if image_id not in val}
        return _SBD_FORM.listing_of(root, "", kept, [], is_part=True)

    reads = reached_by(root, VOC_FORM.besides_masks())
    return Layout(
        "voc-aug", {"train": train, "val": voc["val"]}, KnownDataset("voc").convention("voc").encodings, reads=reads
    )
