"""Pascal VOC's variants: the augmented training set, and other datasets that are exported in its layout."""

from dataclasses import replace
from pathlib import Path

from ltss_data.formats.globs import Form, find_files, reached_by
from ltss_data.formats.known import VOC_FORM, encodings_of
from ltss_data.formats.layers import refuse_layers
from ltss_data.formats.layout import Layout, Listing, folder_split, split_named, words
from ltss_data.formats.places import place_of
from ltss_data.formats.unsupported import several_exports_error
from ltss_data.support.errors import InputError
from ltss_data.support.tree import Tree

_SBD_FORM = Form("SegmentationClassAug/*.png", VOC_FORM.pictures, {"train": ""})


def voc_like_layout(root: Path) -> Layout | None:
    if not (root / "SegmentationClass").is_dir():
        return None
    form = Form("SegmentationClass/**/*.*", ("JPEGImages/**/*.*",), {"train": ""})
    if other := next(root.glob("*/SegmentationClass"), None):
        raise several_exports_error(root, other)
    if any(root.glob("SegmentationClass/*/")):
        refuse_layers(root, find_files(root, form.masks), find_files(root, form.pictures[0]))
    if lists := _split_lists(root):
        form = replace(form, splits=lists, lists=VOC_FORM.lists)
    splits = form.find_splits(root)
    reads = reached_by(root, form.besides_masks())
    return Layout("folders", splits, class_folders=[root], reads=reads) if splits else None


def refuse_unread_lists(tree: Tree) -> None:
    """Exports in VOC's layout, side by side, would pass for plain folders and lose their splits."""
    for folder, names in tree.files.items():
        if folder.endswith("ImageSets/Segmentation/") and not place_of(folder).split:
            export = tree.root / folder.removesuffix("ImageSets/Segmentation/")
            if (export / "SegmentationClass").is_dir() and any(map(split_named, names)):
                raise several_exports_error(tree.root, export)


def _split_lists(root: Path) -> dict[str, str]:
    """The name of each split's list. Any other list, such as CVAT's default.txt, would lose its images."""
    lists: dict[str, str] = {}
    others = []
    for path in sorted(root.glob("ImageSets/Segmentation/[!.]*.txt")):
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


def voc_augmented_layout(root: Path) -> Layout | None:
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
    return Layout("voc-aug", {"train": train, "val": voc["val"]}, encodings_of("voc"), reads=reads)
