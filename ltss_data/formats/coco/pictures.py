"""The pictures of a COCO split, and which way up their shapes were drawn.

A browser shows a photo turned by its EXIF tag, and many scripts then state the size that it is stored in. Other tools
ignore the tag throughout. So a stated size proves nothing, and the shapes decide: one tool drew all of a file's.
"""

import os
from collections import defaultdict
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from ltss_data.formats.coco.documents import Annotation
from ltss_data.formats.coco.shapes import Rle, Size, fit, readable_shapes
from ltss_data.formats.core.picture_paths import match_pictures, picture_paths
from ltss_data.masks.mask import UnreadableError
from ltss_data.masks.pictures import ORIENTATION, Header, PictureFile
from ltss_data.masks.pillow import open_image
from ltss_data.support import sources

if TYPE_CHECKING:
    from PIL import Image

SAMPLE = 2000  # images whose shapes show whether a file's stated sizes can be taken as they are


@dataclass(slots=True)
class Entry:
    """What the file says of one picture."""

    path: str
    size: Size | None
    annotations: list[Annotation] = field(default_factory=list)
    values: list[int] = field(default_factory=list)  # the train id of each instance

    def frames_that_fit(self, upright: Size) -> list["Frame"]:
        shapes = list(readable_shapes(self.annotations))
        return [frame for frame, size in ((Frame.UPRIGHT, upright), (Frame.STORED, upright[::-1])) if fit(shapes, size)]

    def fits_only_when_turned(self) -> bool:
        shapes = list(readable_shapes(self.annotations))
        return self.size is not None and not fit(shapes, self.size) and fit(shapes, self.size[::-1])

    def rle_size(self) -> Size | None:
        return next((shape.size for shape in readable_shapes(self.annotations) if isinstance(shape, Rle)), None)


class Frame(Enum):
    UPRIGHT = "upright"
    STORED = "stored"
    UNKNOWN = "unknown"


def _read_header(path: str) -> Header | None:
    try:
        with sources.open_file(path) as file, open_image(file) as image:
            return Header.of(image)
    except (OSError, UnreadableError):  # reading the picture gives the cause
        return None


@dataclass
class Pictures:
    """They are looked at only when they are needed, as statistics mostly need none."""

    root: Path
    document: Path
    entries: dict[str, Entry]  # by image id
    mask_paths: set[str] = field(default_factory=set)  # of a panoptic file
    is_sample: bool = False  # of the pictures in their folders

    def files(self) -> dict[str, PictureFile]:
        """With the other pictures of their folders, for `ltss check`."""
        pictures: dict[str, PictureFile] = {
            image_id: PictureFile(path) if self.mask_paths else AnnotatedPicture(path, image_id, self)
            for image_id, path in self._paths.items()
        }
        if not self.is_sample:
            used = set(self._paths.values())
            folders = set(map(os.path.dirname, used))
            others = (path for name in self._listed if (path := f"{self.root}/{name}") not in used)
            pictures |= {path: PictureFile(path) for path in others if os.path.dirname(path) in folders}
        return pictures

    def canvas_sizes(self) -> dict[str, Size | None]:
        """The size that each image's shapes were drawn at."""
        sizes = {image_id: entry.size for image_id, entry in self.entries.items()}
        if None not in sizes.values() and not self._states_a_wrong_frame():
            return sizes
        for image_id, entry in self.entries.items():
            header = self._headers.get(image_id)
            if header and entry.size in (None, header.stored, header.upright) and header.stored != header.upright:
                sizes[image_id] = header.stored if self.frames[image_id] is Frame.STORED else header.upright
            elif entry.size is None:
                sizes[image_id] = header.stored if header else entry.rle_size()
        return sizes

    def _states_a_wrong_frame(self) -> bool:
        sample = list(self.entries)[:: 1 + len(self.entries) // SAMPLE]
        suspects = (image_id for image_id in sample if self.entries[image_id].fits_only_when_turned())
        headers = (_read_header(self._paths[image_id]) for image_id in suspects if image_id in self._paths)
        return any(header and header.stored != header.upright for header in headers)

    @cached_property
    def frames(self) -> dict[str, Frame]:
        """Of the pictures with a tag. Where an image's own shapes fit both ways, the others' decide."""
        frames, states_stored = {}, {}
        proven = defaultdict(set)  # by whether the stored size is stated, as files may be merged from several tools
        for image_id, header in self._headers.items():
            if header.stored != header.upright:
                entry = self.entries[image_id]
                states_stored[image_id] = entry.size == header.stored
                if len(fitting := entry.frames_that_fit(header.upright)) == 1:
                    frames[image_id] = fitting[0]
                    proven[states_stored[image_id]].add(fitting[0])
        for image_id in states_stored.keys() - frames.keys():
            if len(evidence := proven[states_stored[image_id]]) == 1:
                (frames[image_id],) = evidence
            elif not states_stored[image_id]:
                frames[image_id] = Frame.UPRIGHT
            else:
                frames[image_id] = Frame.UNKNOWN if self.entries[image_id].annotations else Frame.STORED
        ignores_tags = set(frames.values()) == {Frame.STORED} and any(proven.values())
        return dict.fromkeys(self._headers, Frame.STORED if ignores_tags else Frame.UPRIGHT) | frames

    @cached_property
    def _headers(self) -> dict[str, Header]:
        return {image_id: header for image_id, path in self._paths.items() if (header := _read_header(path))}

    @cached_property
    def _listed(self) -> list[str]:
        return picture_paths(self.root, self.mask_paths)

    @cached_property
    def _paths(self) -> dict[str, str]:
        stated = {image_id: entry.path for image_id, entry in self.entries.items()}
        matched = match_pictures(self.root, self.document, stated, self._listed)
        return {image_id: f"{self.root}/{path}" for image_id, path in matched.items()}


@dataclass(slots=True)
class AnnotatedPicture(PictureFile):
    image_id: str
    split: Pictures = field(repr=False, compare=False)

    def upright(self, image: "Image.Image", mask_size: Size | None) -> "Image.Image":
        """The way up that its shapes were drawn."""
        if image.getexif().get(ORIENTATION, 1) == 1:
            return image
        frame = self.split.frames.get(self.image_id)
        if frame is Frame.UNKNOWN and mask_size:
            raise UnreadableError(
                f"its EXIF tag turns it, {self.split.document.name} states its unturned size, and the shapes fit both "
                "ways. Swap its `height` and `width` if they were drawn on the upright photo, or else remove the tag"
            )
        return image if frame is Frame.STORED else PictureFile.upright(self, image, None)
