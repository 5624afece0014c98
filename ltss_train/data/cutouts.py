"""Pools of RGBA cut-outs by class. A cut-out is made when it is first drawn."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

from ltss_data.datasets.dataset import Split
from ltss_data.masks.mask import UnreadableError
from ltss_data.masks.pillow import open_image
from ltss_data.masks.read import read_bytes
from ltss_data.support.errors import InputError, some
from ltss_data.support.progress import log
from ltss_data.support.text import heading
from ltss_data.support.tree import walk

MAX_SIDE = 384
CACHED_PIXELS = 100_000_000


@dataclass
class Pool:
    members: dict[int, list[str]]  # by class: files, or the ids of images in `split`
    split: Split | None = None
    cache: dict[tuple[int, int], Image.Image] = field(default_factory=dict)
    cached_pixels: int = 0

    def cutout(self, label: int, index: int) -> Image.Image:
        """Cropped to its box, with an alpha of 0 or 255."""
        if (label, index) in self.cache:
            return self.cache[label, index]
        member = self.members[label][index]
        pixels, inside = _from_masks(self.split, member, label) if self.split else _from_file(member)
        box = ndimage.find_objects(inside.astype(np.uint8))[0]
        cutout = Image.fromarray(np.dstack([pixels[box][..., :3], inside[box].astype(np.uint8) * 255]))
        if (factor := max(cutout.size) // MAX_SIDE) > 1 and (smaller := cutout.reduce(factor)).getbbox():
            cutout = smaller
        if self.cached_pixels < CACHED_PIXELS:
            self.cache[label, index] = cutout
            self.cached_pixels += cutout.width * cutout.height
        return cutout


def _from_masks(split: Split, image_id: str, label: int) -> tuple[np.ndarray, np.ndarray]:
    """The class's largest connected part."""
    picture, labels = split.sample(image_id)
    parts, _ = ndimage.label(labels == label)
    return picture, parts == 1 + np.bincount(parts.ravel())[1:].argmax()


def _from_file(path: str) -> tuple[np.ndarray, np.ndarray]:
    try:
        with open_image(read_bytes(path)) as image:
            pixels = np.asarray(image.convert("RGBA"))
            if not image.has_transparency_data or pixels[..., 3].max() < 128:
                raise UnreadableError("a cut-out needs an alpha channel that marks the object")
    except UnreadableError as error:
        raise InputError(f"{path}: {error}. Replace or remove it.") from error
    return pixels, pixels[..., 3] >= 128


def mask_pool(split: Split, per_class: int, seed: int) -> Pool:
    counts = split.counts
    members: dict[int, list[str]] = {}
    for entry in np.random.default_rng([seed, 3]).permutation(len(counts.classes)).tolist():
        images = members.setdefault(int(counts.classes[entry]), [])
        if len(images) < per_class:
            images.append(counts.ids[counts.rows[entry]])
    return Pool(members, split)


def folder_pool(folder: Path, split: Split) -> Pool:
    """A class's folder has its name, in any letter case and punctuation, or its train id."""
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder. The X-Paste pool holds a folder of RGBA files for each class.")
    names, present = split.classes.names, split.counts.weights() > 0
    label_of = {str(label): label for label in range(len(names))} | {
        heading(name): label for label, name in enumerate(names)
    }
    members: dict[int, list[str]] = {}
    for subfolder, listed in walk(folder).items():
        paths = [
            f"{folder}/{subfolder}{name}"
            for name in listed
            if name.lower().endswith((".png", ".webp", ".tif", ".tiff"))
        ]
        if paths and (label := label_of.get(heading(subfolder.partition("/")[0]))) is None:
            raise InputError(
                f"{folder / subfolder}: this folder is named after no class. Use a name such as {some(names, 3)}."
            )
        if paths and not present[label]:
            log.warning(
                f"The pool's '{subfolder}' has no effect: no training mask holds that class, so its size is unknown."
            )
        elif paths:
            _from_file(paths[0])
            members.setdefault(label, []).extend(paths)  # type: ignore[arg-type]
    if not members:
        raise InputError(f"{folder}: no cut-outs. It needs a folder of RGBA PNG files for each class to paste.")
    return Pool(members)
