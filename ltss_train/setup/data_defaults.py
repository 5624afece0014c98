"""Defaults that the data decides, where a preset's own would spoil the model: channels, mirroring, and tiles."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import msgspec

from ltss_data.datasets.dataset import Split
from ltss_data.formats.core.layout import JPEG_EXTENSIONS, stem_of
from ltss_data.labels.sides import find_sides
from ltss_data.masks.channels import ChannelFiles
from ltss_data.masks.ranges import band_count, total_bands
from ltss_data.support.config_files import convert
from ltss_data.support.errors import InputError, plural, some
from ltss_data.support.progress import log
from ltss_train.data.thickness import vanishing_classes
from ltss_train.settings import BackboneSettings, Settings

VISIBLE = 8  # pixels across, for the thinnest class in a tile: two cells of a model's finest output


def channels_for(split: Split, bands: object) -> dict[str, Any]:
    """By the first picture, if there is one."""
    chosen = convert({"bands": bands}, BackboneSettings, "Settings").bands
    first = None
    with suppress(InputError):  # training reports it
        first = split.pictures.get(split.ids[0])
    if first and chosen:
        total = total_bands([split.pictures[image_id] for image_id in split.ids if image_id in split.pictures])
        if max(chosen) > total:
            raise InputError(f"--bands counts from 1, and {first.path} has {plural(total, 'band')}.")
    count = len(chosen) or (band_count(first) if first and not first.path.lower().endswith(JPEG_EXTENSIONS) else 3)
    files = first.paths if isinstance(first, ChannelFiles) else [first.path] if first else []
    is_numbered = bool(files) and stem_of(files[0]).endswith(f"{split.ids[0].rpartition('/')[2]}_0000")
    return {"bands": chosen, "input_channels": 3 if count == 1 else count, "channel_files": len(files) * is_numbered}


def with_mirror_pairs(split: Split) -> Split:
    pairs = find_sides(split.classes).pairs
    return replace(split, classes=msgspec.structs.replace(split.classes, flip_pairs=pairs))


def flip_default(split: Split) -> dict[str, bool]:
    return {"flip": False} if find_sides(split.classes).unpaired else {}


def tell_of_flips(split: Split, settings: Settings, chosen: bool) -> None:
    names, sides = split.classes.names, find_sides(split.classes)
    unpaired = some(f"'{names[label]}'" for label in sides.unpaired)
    if settings.flip and sides.pairs:
        pairs = some((f"{names[left]} ↔ {names[right]}" for left, right in sides.pairs), 4, "; ")
        log.info(f"Mirrored images swap {pairs}. --no-flip turns mirroring off.")
    if unpaired and settings.flip:
        log.warning(f"Mirroring teaches {unpaired} on the wrong side too, as no class is named for the other side.")
    elif unpaired and not chosen:
        log.info(
            f"Images are not mirrored, as no class is named for the other side of {unpaired}. "
            "Pass --flip if a mirror leaves that class as it is, or state flip_pairs in an ltss.toml."
        )


def tile_default(split: Split, settings: Settings, chosen: bool) -> int:
    """The side of the tiles that keep every class in sight, or 0 where whole images do."""
    if settings.tile_side:
        return settings.tile_side
    vanishing = vanishing_classes(split, settings.size, settings.max_size)
    if not vanishing:
        return 0
    listed = some(f"'{split.classes.names[label]}' ({across:.0f} pixels across)" for label, across in vanishing.items())
    cause = f"Shrinking whole images to {settings.size} pixels loses {listed}"
    if chosen:
        log.warning(f"{cause}. Leave `tile_side` out to train in tiles.")
        return 0
    side = round(settings.size * max(1, min(vanishing.values()) / VISIBLE))
    log.info(f"{cause}, so this run trains and predicts in tiles of {side}×{side}. --set tile_side=N changes that.")
    return side
