"""Everything that would spoil training, found before it starts."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import combinations
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ltss_data.datasets.dataset import Dataset, Split
from ltss_data.datasets.identity import Identity, find_copies, identify
from ltss_data.datasets.manifest import Subset
from ltss_data.datasets.mask_dataset import MaskDataset
from ltss_data.datasets.opening import DatasetLike, as_dataset
from ltss_data.masks.mask import UnreadableError
from ltss_data.masks.pictures import PictureFile, SizeError, as_image, as_picture
from ltss_data.masks.pillow import open_image
from ltss_data.masks.ranges import in_own_ranges
from ltss_data.support.errors import InputError, some
from ltss_data.support.parallel import map_chunks

if TYPE_CHECKING:
    from PIL import Image

# kind → whether it is an error, and the fix
KINDS = {
    "dataset": (True, "Follow the message; the checks that rest on this were not made."),
    "unreadable mask": (True, "Replace the file, or pass --skip-bad."),
    "unreadable image": (True, "Replace the file, or remove it and its mask."),
    "mask without image": (True, "Add an image of the same name, or remove the mask."),
    "image without mask": (True, "Add a mask of the same name, or remove the image. As it is, it is never used."),
    "size mismatch": (True, "Export the mask at the image's size."),
    "other bands": (True, "Give all images the same bands."),
    "value outside the class table": (True, "Add it to the class table, pass --ignore VALUE, or correct the mask."),
    "identical images in two splits": (True, "Remove one of them: the score would count an image that was trained on."),
    "the same photo in two splits": (
        True,
        "Remove one of them, or split again with `ltss split`, which keeps them together.",
    ),
    "EXIF rotation": (False, "Check that the mask lies on the image as it is read here, or save the image upright."),
    "mask with no class": (False, "Label it or remove it. It trains, but teaches only 'no object'."),
    "class missing from train": (False, "Add images of it, or drop it with --ignore NAME. It cannot be learnt."),
    "class missing from val": (False, "Add images of it, or split again with `ltss split`. It cannot be scored."),
    "no images": (False, "Statistics and subsets work; training needs the images."),
    "no val split": (False, "Make one with `ltss split`."),
}


class Finding(NamedTuple):
    kind: str
    file: str
    cause: str

    @property
    def is_error(self) -> bool:
        return KINDS[self.kind][0]

    @property
    def fix(self) -> str:
        return KINDS[self.kind][1]


def check_dataset(dataset: DatasetLike, splits: list[str] | None = None, workers: int | None = None) -> list[Finding]:
    """Errors first. Every picture is decoded."""
    dataset = as_dataset(dataset)
    findings: list[Finding] = []
    copies: dict[bytes, list[tuple[str, str]]] = defaultdict(list)  # pixels → split and path
    bands: dict[str, int] = {}  # by path
    identities: dict[str, list[Identity]] = {}
    for name in [splits] if isinstance(splits, str) else splits or dataset.split_names:
        dataset.require_split(name)
        split = _read_leniently(dataset, name, findings)
        if split is None:
            continue
        if split.legend or not split.listing:
            findings += _check_classes(split, name)
        if split.listing:
            findings += _check_pictures(
                split, name, copies, bands, whole=not isinstance(dataset, Subset), workers=workers
            )
            with suppress(InputError):  # it is a finding of the pictures
                identities[name] = identify(dataset, split)
    if isinstance(dataset, MaskDataset) and any(finding.kind == "image without mask" for finding in findings):
        paired = _paired_pictures(dataset)  # splits may share a folder
        findings = [found for found in findings if found.kind != "image without mask" or found.file not in paired]
    findings += _check_bands(bands)
    for (split_name, path), *others in copies.values():
        twins = [(other, twin) for other, twin in others if other != split_name]
        findings += [
            Finding("identical images in two splits", twin, f"in {other}, and in {split_name} as {path}")
            for other, twin in twins
        ]
    identical = {finding.file for finding in findings if finding.kind == "identical images in two splits"}
    findings += [finding for finding in _check_copies(identities) if finding.file not in identical]
    if "val" not in dataset.split_names:
        findings.append(Finding("no val split", str(dataset.path), "a model could not be scored"))
    return sorted(dict.fromkeys(findings), key=lambda finding: list(KINDS).index(finding.kind))


def _check_bands(bands: dict[str, int]) -> Iterator[Finding]:
    for usual, _ in Counter(bands.values()).most_common(1):
        for path in (path for path, count in bands.items() if count != usual):
            yield Finding("other bands", path, f"it is read with {bands[path]} bands, and most images with {usual}")


def _check_copies(identities: dict[str, list[Identity]]) -> Iterator[Finding]:
    for (first, in_first), (second, in_second) in combinations(identities.items(), 2):
        for row, other in find_copies(in_second, in_first):
            cause = f"in {second}, and saved again in {first} as {in_first[other].path}"
            yield Finding("the same photo in two splits", in_second[row].path, cause)


def _paired_pictures(dataset: MaskDataset) -> set[str]:
    paths = set()
    for name in dataset.split_names:
        with suppress(InputError):  # it is a finding of that split
            listing = dataset.listing(name)
            paths |= {picture.path for key, picture in listing.pictures().items() if key in listing.masks}
    return paths


def _read_leniently(dataset: Dataset, name: str, findings: list[Finding]) -> Split | None:
    """What can be read of the split. What cannot goes into `findings`."""
    partial = None
    try:
        if isinstance(dataset, MaskDataset):
            unreadable = dataset.scan(name).unreadable
            findings += [Finding("unreadable mask", path, cause) for path, cause in unreadable.items()]
            partial = dataset.assemble(name, None)
            dataset.refuse_jpeg(name)
            legend = dataset.legend(name)
            strays = dataset.strays(name, legend)
            findings += [
                Finding("value outside the class table", path, some(values)) for path, values in strays.items()
            ]
            return dataset.assemble(name, legend)
        return dataset.split(name)
    except InputError as error:
        findings.append(Finding("dataset", str(dataset.path), str(error)))
        return partial


def _check_classes(split: Split, name: str) -> Iterator[Finding]:
    for row in np.flatnonzero(np.diff(split.counts.offsets) == 0):
        place = split.listing.masks[split.ids[row]].path if split.listing else split.ids[row]
        yield Finding("mask with no class", place, "every pixel is ignored" if split.listing else "it has no label")
    if name == "test":
        return
    for label in np.flatnonzero(split.counts.weights() == 0):
        yield Finding(f"class missing from {name}", split.origin, f"no image holds '{split.classes.names[label]}'")


def _check_pictures(
    split: Split,
    name: str,
    copies: dict[bytes, list[tuple[str, str]]],
    bands: dict[str, int],
    whole: bool,
    workers: int | None,
) -> Iterator[Finding]:
    assert split.listing is not None and split.counts.sizes is not None
    masks = split.listing.masks
    try:
        pictures = split.pictures
    except InputError as error:
        yield Finding("dataset", split.origin, str(error))
        return
    if not pictures:
        yield Finding("no images", split.origin, "it has masks only")
        return
    ids = list(masks) if whole else split.ids
    for key in ids:
        if key not in pictures:
            yield Finding("mask without image", masks[key].path, f"no image is named {key}")
    if whole:
        for key in sorted(pictures.keys() - masks.keys()):
            yield Finding("image without mask", pictures[key].path, "no mask has its name")
    sizes = dict(zip(split.ids, map(tuple, split.counts.sizes.tolist())))

    def inspect(chunk: Sequence[str]) -> list[tuple[str, bytes | None, int, list[Finding]]]:
        return [(pictures[key].path, *_inspect(pictures[key], sizes.get(key))) for key in chunk]

    for results in map_chunks(
        inspect, [key for key in ids if key in pictures], f"Checking {name} images", split.workers(workers)
    ):
        for path, digest, count, found in results:
            yield from found
            if digest:
                copies[digest].append((name, path))
                bands[path] = count


def _inspect(picture: PictureFile, mask_size: tuple[int, int] | None) -> tuple[bytes | None, int, list[Finding]]:
    """A digest of the decoded pixels, their number of bands, and what is wrong."""
    findings = []
    try:
        try:
            pixels = picture.read(mask_size)
        except SizeError as error:
            findings.append(Finding("size mismatch", picture.path, str(error)))
            pixels = picture.read()
        pixels = in_own_ranges(picture, pixels)
        if turn := picture.exif_turn():
            findings.append(Finding("EXIF rotation", picture.path, _describe_turn(picture, turn[0], as_image(pixels))))
    except UnreadableError as error:
        return None, 0, [Finding("unreadable image", picture.path, str(error))]
    return hashlib.sha256(f"{pixels.shape}".encode() + pixels.tobytes()).digest(), pixels.shape[-1], findings


def _describe_turn(picture: PictureFile, orientation: int, as_read: "Image.Image") -> str:
    with open_image(picture.data()) as stored:
        is_as_stored = stored.size == as_read.size and as_picture(stored).tobytes() == as_read.tobytes()
    return f"its orientation tag is {orientation}; it is read " + (
        "as stored, like its mask" if is_as_stored else "turned upright"
    )
