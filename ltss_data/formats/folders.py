"""A user's own folders of masks and pictures, recognised by their usual names."""

from functools import partial

from ltss_data.formats.binary_masks import layered
from ltss_data.formats.core.annotations import several_exports_error
from ltss_data.formats.core.format import Claim, Evidence, Format
from ltss_data.formats.core.layers import LayersError
from ltss_data.formats.core.layout import Layout, split_named
from ltss_data.formats.core.mask_search import find_masks
from ltss_data.formats.core.names import Names
from ltss_data.formats.core.places import place_of
from ltss_data.formats.core.target import Target
from ltss_data.support import sources
from ltss_data.support.tree import Tree


class Folders(Format):
    names = ("folders",)
    strongest = Evidence.LOOKS
    takes_convention = True

    def recognise(self, target: Target) -> Claim | None:
        if not target.is_folder:
            return None
        if masks := find_masks(target.tree, trusted=target.format is not None):
            return Claim(Evidence.LOOKS, partial(self._layout, target, masks))
        if not target.format:
            return None
        annotations = target.annotations_besides(self)
        error = annotations[0].error(target.path) if annotations else target.nothing_found()
        return Claim.refusing(Evidence.TRACE, error)

    def _layout(self, target: Target, masks: Names) -> Layout:
        _refuse_unread_lists(target.tree)
        try:
            return target.paired(self, masks)
        except LayersError:
            if self in target.named or not (layout := layered(target, masks)):
                raise
            return layout


def _refuse_unread_lists(tree: Tree) -> None:
    """Exports in VOC's layout, side by side, would pass for plain folders and lose their splits."""
    for folder, names in tree.files.items():
        if folder.endswith("ImageSets/Segmentation/") and not place_of(folder).split:
            export = tree.root / folder.removesuffix("ImageSets/Segmentation/")
            if sources.is_folder(export / "SegmentationClass") and any(map(split_named, names)):
                raise several_exports_error(tree.root, export)
