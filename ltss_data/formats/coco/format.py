"""Telling COCO files from others."""

import re
from functools import partial
from pathlib import Path

from ltss_data.formats.coco.layout import coco_layout
from ltss_data.formats.core.annotations import AnnotationKind, Annotations, several_exports_error
from ltss_data.formats.core.format import Claim, Evidence, Format
from ltss_data.formats.core.layout import MASK_EXTENSIONS, PICTURE_EXTENSIONS, Layout
from ltss_data.formats.core.left_out import name_left_out
from ltss_data.formats.core.mask_search import masks_beside_pictures, unless_photos
from ltss_data.formats.core.names import Names
from ltss_data.formats.core.places import place_of
from ltss_data.formats.core.target import Target
from ltss_data.support import sources

MAX_FILES = 50  # more JSON files than this are mostly one per image, so only their starts are searched
_OTHER_TASKS = ("captions", "person_keypoints", "image_info", "lvis_v1_image_info")
_TOP_KEY = re.compile(rb'"(info|licenses|images|annotations|categories)"')
_BESIDE_MASKS = AnnotationKind("several exports in one folder", (".json",), fix="Name one export's folder.")


class Coco(Format):
    names = ("coco-json", "coco-panoptic", "lvis")
    strongest = Evidence.CONTENT
    extensions = (".json",)

    def recognise(self, target: Target) -> Claim | None:
        if not target.is_folder:
            if target.path.suffix.lower() not in self.extensions:
                return None
            return Claim(Evidence.EXTENSION, partial(self.read_files, target, target.path.parent, [target.path]))
        paths = [target.path / folder / name for _, folder, names in target.annotations_of(self) for name in names]
        if not paths:
            return None
        # Beside folders of masks they are a second export of those, unless the masks are the panoptic files' own.
        is_panoptic = any("panoptic" in path.name for path in paths)
        if target.mask_folders and not (is_panoptic or self in target.named):
            return None
        return Claim(Evidence.CONTENT, partial(self._read_folder, target, paths))

    def annotations(self, target: Target) -> list[Annotations]:
        if target.format and self not in target.named:
            return []
        files = [(folder, name) for folder, names in target.files(*self.extensions).items() for name in names]
        if len(files) > MAX_FILES:
            files = [file for file in files if _TOP_KEY.search(_ascii(target.path.joinpath(*file), 4096))]
        return [
            Annotations(_BESIDE_MASKS, folder, [name])
            for folder, name in files
            if not name.startswith(_OTHER_TASKS) and _has_annotations(_ascii(target.path / folder / name))
        ]

    def read_files(self, target: Target, root: Path, paths: list[Path]) -> Layout:
        return coco_layout(root, paths, target.format if self in target.named else None)

    def _read_folder(self, target: Target, paths: list[Path]) -> Layout:
        layout, tree = self.read_files(target, target.path, paths), target.tree
        masks = {}
        if layout.format != "coco-panoptic":
            beside = masks_beside_pictures(tree, target.files(*MASK_EXTENSIONS))
            masks = target.mask_folders | unless_photos(tree, beside)
        if not target.format:
            self._refuse_other_exports(target, paths, masks)
        unread = {f"{tree.root}/{folder}{name}" for folder, names in masks.items() for name in names}
        read = target.also_read | set(map(str, paths))
        name_left_out(tree, read, lambda path: path.lower().endswith(PICTURE_EXTENSIONS) and path not in unread)
        return layout

    def _refuse_other_exports(self, target: Target, paths: list[Path], masks: Names) -> None:
        """Beside COCO files that each have a folder to themselves, annotations elsewhere are another export."""
        root = target.path
        relative = [path.relative_to(root).parts for path in paths]
        if any(len(parts) == 1 or place_of(parts[0] + "/").role for parts in relative):
            return
        exports = {parts[0] for parts in relative}

        def is_elsewhere(folder: str) -> bool:
            top = folder.partition("/")[0]
            return bool(top) and top not in exports and not place_of(top + "/").role

        if folder := next(filter(is_elsewhere, masks), None):
            raise several_exports_error(root, root / folder / masks[folder][0])
        for found in target.annotations_besides(self):
            if found.kind.holds_masks and is_elsewhere(found.folder):
                raise found.error(root, "To measure only the COCO files beside them, pass --format coco-json.")


def _has_annotations(text: bytes) -> bool:
    return b'"annotations"' in text and (b'"categories"' in text or (b'"category_id"' in text and b'"images"' in text))


def _ascii(path: Path, limit: int = -1) -> bytes:
    """Without zero bytes, so that a file in UTF-16 is found too, and then refused by name."""
    return sources.read(path, limit).replace(b"\0", b"")
