"""What images are, whatever they are called: digests of their pictures and masks, and a thumbnail."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ltss_data.datasets.dataset import Dataset, Split, workers_for
from ltss_data.datasets.mask_dataset import MaskDataset
from ltss_data.formats.labelme import EmbeddedPicture
from ltss_data.masks.channels import with_further_channels
from ltss_data.masks.copies import MIN_CONTRAST, SIDE, candidates, is_copy, is_copy_in_every_band, thumbnail_of
from ltss_data.masks.mask import UnreadableError
from ltss_data.masks.nifti import is_volume
from ltss_data.masks.pictures import PictureFile, as_image
from ltss_data.masks.ranges import in_own_ranges
from ltss_data.stats.parquet import bytes_column, number_column, read_table, write_table
from ltss_data.support.errors import InputError
from ltss_data.support.files import Stored
from ltss_data.support.parallel import map_chunks

FORMAT_VERSION = 1


class Identity(NamedTuple):
    image: str  # its id
    path: str  # of its picture, when it was read
    stamp: int  # the state of its files then
    picture: int  # digests, with 0 for a file that cannot be read
    mask: int  # 0 too for a photo that has none
    pixels: int
    thumbnail: bytes


def identify(dataset: Dataset, split: Split) -> list[Identity]:
    """Of the images that have a picture. Each file is read once, and again only when it changes."""
    base = dataset.base
    if not isinstance(base, MaskDataset) or split.listing is None:
        return []
    cache, masks, pictures = (
        base.workspace.file_for("cache", base.path, "pictures", ".parquet"),
        split.listing.masks,
        split.pictures,
    )
    known: dict[str, Identity] = {}
    with suppress(InputError):
        known = {identity.path: identity for identity in read_identities(cache)}
    stamps = {}
    for image_id in filter(pictures.__contains__, split.ids):
        stamps[image_id] = 0
        with suppress(OSError):  # reading it will fail too
            stamps[image_id] = hash((pictures[image_id].stamp(), masks[image_id].stamp(), _digest(image_id.encode())))

    def is_known(image_id: str) -> bool:
        identity = known.get(pictures[image_id].path)
        return bool(identity and identity.picture and identity.stamp == stamps[image_id])

    def read(chunk: Sequence[str]) -> list[Identity]:
        return [identity_of(split, image_id, stamps[image_id]) for image_id in chunk]

    if pending := [image_id for image_id in stamps if not is_known(image_id)]:
        try:
            for identities in map_chunks(read, pending, "Reading pictures", split.workers(base.workers)):
                known |= {identity.path: identity for identity in identities}
        finally:
            with suppress(InputError):  # it is only a cache
                write_identities(cache, list(known.values()))
    return [known[pictures[image_id].path]._replace(image=image_id) for image_id in stamps]


def identity_of(split: Split, image_id: str, stamp: int = 0) -> Identity:
    file = split.pictures[image_id]
    try:
        mask = split.require_masks()[0].masks[image_id].read()
        identity = picture_identity(image_id, file, file.read((mask.pixels.shape[0], mask.pixels.shape[1])))
        palette = b"" if mask.palette is None else mask.palette.data
        return identity._replace(stamp=stamp, mask=_digest(mask.pixels.data, palette))
    except UnreadableError:
        return Identity(image_id, file.path, stamp, 0, 0, 0, bytes(SIDE**2))


def picture_identity(image_id: str, file: PictureFile, picture: np.ndarray) -> Identity:
    """`picture` is the file as it is read by default, so that no run's scaling changes what it is."""
    image, content = as_image(picture), picture.tobytes() if is_volume(file.path) else file.data()
    if all(low == high for low, high in image.getextrema()):  # type: ignore[misc]
        content += image_id.encode()  # blank pictures are alike without being copies of each other
    thumbnail = thumbnail_of(image)
    if picture.ndim == 3 and picture.shape[2] > 3 and np.ptp(thumbnail) < MIN_CONTRAST:
        bands = np.split(picture, picture.shape[2], axis=2)
        thumbnail = max((thumbnail_of(as_image(band)) for band in bands), key=lambda each: int(np.ptp(each)))
    return Identity(image_id, file.path, 0, _digest(content), 0, image.width * image.height, thumbnail.tobytes())


def _digest(*parts: bytes | memoryview) -> int:
    digest = blake2b(digest_size=8)
    for part in parts:
        digest.update(part)
    return int.from_bytes(digest.digest(), signed=True)


def require_readable(identities: list[Identity], split: Split) -> None:
    unreadable = next((identity for identity in identities if not identity.picture), None)
    if unreadable:
        split.sample(unreadable.image)  # which names the file and the cause


def content_digests(identities: list[Identity]) -> dict[str, str]:
    """Of all the pictures and of all the masks."""
    columns = {"pictures": [each.picture for each in identities], "masks": [each.mask for each in identities]}
    return {name: f"{_digest(np.array(column, '<i8').data) % 2**64:016x}" for name, column in columns.items()}


def find_copies(identities: list[Identity], among: list[Identity] | None = None) -> list[tuple[int, int]]:
    """Pairs of rows that show the same photo: one of `identities` and one of `among`, or else both of `identities`.

    Where a picture is no longer at its path, the thumbnails decide.
    """
    others = identities if among is None else among
    first_with = {identity.picture: row for row, identity in reversed(list(enumerate(others))) if identity.picture}
    exact = {row: first_with[each.picture] for row, each in enumerate(identities) if each.picture in first_with}
    if among is None:
        exact = {row: other for row, other in exact.items() if row != other}
    # Of a file's exact copies only the first goes on, or they would crowd out the other candidates.
    rows = [row for row, identity in enumerate(identities) if identity.picture and row not in exact]
    other_rows = rows if among is None else list(first_with.values())
    found = candidates(_thumbnails(identities, rows), None if among is None else _thumbnails(others, other_rows))
    suspects = [(rows[row], other_rows[other]) for row, other in found.tolist()]
    if among is None:
        suspects = sorted({(min(pair), max(pair)) for pair in suspects})

    rivals = Counter(row for row, _ in suspects)

    def confirm(chunk: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
        return [(row, other) for row, other in chunk if _same_photo(identities[row], others[other], rivals[row] > 1)]

    workers = workers_for(2 * max((identity.pixels for identity in (*identities, *others)), default=0))
    confirmed = [pair for pairs in map_chunks(confirm, suspects, "Comparing pictures", workers) for pair in pairs]
    return sorted({*exact.items(), *confirmed})


def _thumbnails(identities: list[Identity], rows: list[int]) -> np.ndarray:
    return np.frombuffer(b"".join(identities[row].thumbnail for row in rows), np.uint8).reshape(-1, SIDE**2).copy()


def _same_photo(first: Identity, second: Identity, has_rivals: bool) -> bool:
    if is_volume(first.path) or is_volume(second.path):  # their digests are of their voxels, and have told already
        return False
    with suppress(UnreadableError):
        if (one := _file_of(first)) and (other := _file_of(second)):
            ours, theirs = one.read(), other.read()
            if ours.shape[2] == theirs.shape[2] != 3:
                return is_copy_in_every_band(in_own_ranges(one, ours), in_own_ranges(other, theirs))
            return is_copy(as_image(ours), as_image(theirs))
    # At this size faint pictures look alike, and so do the frames of a fixed camera, which come in numbers.
    return not has_rivals and max(first.thumbnail) - min(first.thumbnail) > 64


def _file_of(identity: Identity) -> PictureFile | None:
    """None if it has changed."""
    path = identity.path
    for opened in [EmbeddedPicture] if path.lower().endswith(".json") else [PictureFile, with_further_channels]:
        data = (file := opened(path)).data()
        if identity.picture == _digest(data) or identity.picture == _digest(data, identity.image.encode()):
            return file
    return None


def write_identities(path: Path, identities: list[Identity]) -> None:
    images, paths, stamps, pictures, masks, pixels, thumbnails = zip(*identities) if identities else [()] * 7
    columns = {"image": bytes_column([image.encode() for image in images])}
    columns["path"] = bytes_column([place.encode(errors="surrogateescape") for place in paths])
    for name, numbers in (("stamp", stamps), ("picture", pictures), ("mask", masks), ("pixels", pixels)):
        columns[name] = number_column(np.array(numbers, np.int64))
    write_table(path, columns | {"thumbnail": bytes_column(thumbnails)}, Stored(FORMAT_VERSION))


def read_identities(path: Path) -> list[Identity]:
    table, _ = read_table(path, Stored, FORMAT_VERSION)
    rows = zip(*(column.to_pylist() for column in table.columns))
    return [Identity(image.decode(), place.decode(errors="surrogateescape"), *rest) for image, place, *rest in rows]
