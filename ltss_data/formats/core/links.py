"""Masks that links make appear more than once."""

import os
from contextlib import suppress
from dataclasses import replace
from functools import partial

from ltss_data.formats.core.layout import Listing
from ltss_data.masks.pictures import PictureFile
from ltss_data.support.errors import InputError

Identity = tuple[int, int] | str


def without_repeats(listings: dict[str, Listing], linked_files: set[str]) -> dict[str, Listing]:
    """Each image once. Two that share a mask but not a picture are two, as in stores that keep equal files once."""
    images = [(split, key, mask.path) for split, listing in listings.items() for key, mask in listing.masks.items()]
    identities = {path: _identity(path) for _, _, path in images}
    if len(set(identities.values())) == len(identities):
        return listings
    pictures = {split: listing.pictures() for split, listing in listings.items()}
    first_of: dict[tuple[Identity, Identity], tuple[str, str]] = {}
    repeats: dict[str, set[str]] = {split: set() for split in listings}
    for split, key, path in sorted(images, key=lambda image: image[2] in linked_files):
        mask = identities[path]
        if key in pictures[split]:
            image = (mask, _identity(pictures[split][key].path))
        elif path in linked_files and (mask, "") in first_of:
            image = (mask, "")
        else:
            image = (mask, os.path.basename(path))
        first_split, first_path = first_of.setdefault(image, (split, path))
        if path not in linked_files:
            first_of.setdefault((mask, ""), (split, path))
        if first_path == path:
            continue
        if first_split != split:
            raise two_splits_error(first_path, first_split, path, split)
        repeats[split].add(key)
    return {split: _without(listing, repeats[split]) for split, listing in listings.items()}


def two_splits_error(first: str, first_split: str, second: str, second_split: str) -> InputError:
    return InputError(
        f"{first} in {first_split} and {second} in {second_split} are one file, through a link, so a score would "
        "count images that were trained on. Remove the link; `ltss split` makes a val split."
    )


def _identity(path: str) -> Identity:
    with suppress(OSError):  # the scan names a broken link
        status = os.stat(path)
        return status.st_dev, status.st_ino
    return path


def _without(listing: Listing, ids: set[str]) -> Listing:
    masks = {key: mask for key, mask in listing.masks.items() if key not in ids}
    return replace(listing, masks=masks, pictures=partial(_pictures_without, listing, ids)) if ids else listing


def _pictures_without(listing: Listing, ids: set[str]) -> dict[str, PictureFile]:
    return {key: picture for key, picture in listing.pictures().items() if key not in ids}
