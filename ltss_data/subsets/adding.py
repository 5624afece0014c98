"""Adding a labelled batch to the training images. Val and test stay as they are, and no file is copied."""

import difflib
import os
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import UNSET
from msgspec.structs import replace

from ltss_data.datasets.batches import Additions, Batch, Extended, require_present
from ltss_data.datasets.dataset import Dataset, Split
from ltss_data.datasets.identity import Identity, find_copies, identify, require_readable
from ltss_data.datasets.manifest import Manifest, Subset, manifest_of, portable_options
from ltss_data.datasets.mask_dataset import MaskDataset
from ltss_data.datasets.opening import DatasetLike, as_dataset, open_dataset
from ltss_data.formats.core.picture_paths import photos_for
from ltss_data.labels.classes import IGNORE, ClassTable, is_background, name_key
from ltss_data.labels.options import ReadOptions
from ltss_data.stats.counts import ClassCounts
from ltss_data.support.errors import InputError, bullets, plural, some
from ltss_data.support.progress import log

Key = tuple[str, str]  # an image's split and id in the batch


def add_batch(
    dataset: DatasetLike,
    batch: str | Path,
    options: ReadOptions | None = None,
    *,
    skip_copies: bool = False,
    drop_missing: bool = False,
) -> Manifest:
    """`options` say how to read the batch. Earlier batches are read again, with any corrections.

    Copies of val and test photos are refused, or with `skip_copies` left out. `drop_missing` lets go of earlier batches
    whose folders are gone.
    """
    dataset, place = as_dataset(dataset), Path(os.path.abspath(Path(batch).expanduser()))
    dataset.require_split("train")
    batches, named = _batches_with(dataset, place, options or ReadOptions(), drop_missing)
    own = _without_batches(dataset)
    if not isinstance(base := own.base, MaskDataset):
        raise InputError(f"{dataset.path} has no masks, so no labelled images can be added to it.")
    origins = own.drawn_from if isinstance(own, Subset) else {name: name for name in own.split_names}
    classes = own.split("train").classes
    opened = [_open_batch(entry.place, entry.options, base, classes) for entry in batches]
    identified = list(map(_identities, opened))
    for entry, labelled, identities in zip(batches, opened, identified):
        entry.options, entry.images = portable_options(labelled.options), _still_there(entry, identities)
    lists, known = _members(dataset, own, list(origins), list(zip(batches, identified)))

    row, kept = batches.index(named), set(named.images.values())
    labelled, fresh = opened[row], {key: identity for key, identity in identified[row].items() if key not in kept}
    taken = {key for origin in origins.values() for key in base.split(origin).ids}.union(
        *(old.images for old in batches)
    )
    added = _new_ids(_without_copies(fresh, known, labelled.path, skip_copies), taken, labelled.name)
    named.images = named.images | added
    if not named.images:
        raise InputError(f"{place} has no photo that {dataset.path} lacks.")
    lists["train"] += added

    appended = ClassTable([])
    for entry, labelled in zip(batches, opened):
        entry.classes, appended = _match_classes(labelled, list(entry.images.values()), classes, appended, base)
    extended = Extended(base, Additions(origins["train"], batches, appended))
    statistics = _statistics(extended.split(origins["train"]).counts, lists["train"], list(added))
    old_names = dataset.manifest.source.classes if isinstance(dataset, Subset) else []
    statistics["new_classes"] = _announced([name for name in appended.names if name not in old_names], classes)
    return manifest_of(
        extended, {name: (origins[name], lists[name]) for name in lists}, {"strategy": "add"}, statistics
    )


def _batches_with(dataset: Dataset, place: Path, options: ReadOptions, drop_missing: bool) -> tuple[list[Batch], Batch]:
    """Copies of the dataset's batches with the one at this place, and that one."""
    earlier = dataset.base.additions.batches if isinstance(dataset.base, Extended) else []
    if not drop_missing:
        require_present(earlier)
    batches = [replace(old) for old in earlier if old.place.exists()]
    if not (named := next((old for old in batches if old.place.resolve() == place.resolve()), None)):
        batches.append(named := Batch([str(place)], ReadOptions(), {}, {}))
    named.options = named.options.overridden_by(options)
    return batches, named


def _members(
    dataset: Dataset, own: Dataset, splits: list[str], batches: list[tuple[Batch, dict[Key, Identity]]]
) -> tuple[dict[str, list[str]], dict[str, list[Identity]]]:
    """Each split's ids and photos so far. An added image stays in the split that it has since been put in."""
    lists = {name: list(own.split(name).ids) for name in splits}
    known = {name: identify(own, own.split(name)) for name in splits}
    listed = dataset.manifest.lists if isinstance(dataset, Subset) else {}
    was_in = {image_id: name for name, ids in listed.items() for image_id in ids}
    for batch, identities in batches:
        for image_id in filter(was_in.__contains__, batch.images):
            lists[was_in[image_id]].append(image_id)
            known[was_in[image_id]].append(identities[batch.images[image_id]])
    return lists, known


def _without_batches(dataset: Dataset) -> Dataset:
    if not isinstance(dataset, Subset) or not isinstance(base := dataset.base, Extended):
        return dataset
    manifest, added = dataset.manifest, {image_id for batch in base.additions.batches for image_id in batch.images}
    lists, origins = {}, {}
    for name, ids in manifest.lists.items():
        rows, origin = [row for row, image_id in enumerate(ids) if image_id not in added], manifest.source.origins[name]
        lists[name] = [ids[row] for row in rows]
        origins[name] = replace(origin, checksums="".join(origin.checksums[8 * row : 8 * row + 8] for row in rows))
    names = manifest.source.classes[: len(manifest.source.classes) - len(base.additions.classes)]
    source = replace(manifest.source, classes=names, origins=origins, additions=UNSET)
    return Subset(dataset.path, replace(manifest, source=source, **lists), base.original)


def _open_batch(path: Path, options: ReadOptions, base: MaskDataset, classes: ClassTable) -> MaskDataset:
    def opened(options: ReadOptions) -> MaskDataset:
        batch = open_dataset(path, options, workspace=base.workspace, workers=base.workers)
        if not isinstance(batch, MaskDataset):
            raise InputError(f"{path} has no masks or outlines to add. Name the folder of an export that has them.")
        return batch

    batch = opened(options)
    if not batch.encodings:
        batch = opened(replace(batch.options, classes=_own_table(classes, batch.path)))
    if not options.photos and not any(batch.listing(name).pictures() for name in batch.split_names):
        return opened(replace(batch.options, photos=_mined_folder(batch)))
    return batch


def _mined_folder(batch: MaskDataset) -> str | None:
    """Of those that `ltss mine` wrote, the one that has the batch's pictures."""
    listings, fitting = {name: batch.listing(name) for name in batch.split_names}, {}
    for folder in batch.workspace.mined():
        found = [photos_for(folder, name, listing.stated_paths()) for name, listing in listings.items()]
        if list(map(len, found)) == [len(listing.masks) for listing in listings.values()]:
            fitting[hash(tuple(hash(file.data()) for files in found for file in files.values()))] = folder
    if len(fitting) > 1:
        raise InputError(
            f"{batch.path} has no pictures, and they could be in:{bullets(fitting.values())}Pass --photos."
        )
    for folder in fitting.values():
        log.info(f"{batch.path} has no pictures, so they are taken from {folder}.")
    return next(iter(fitting.values()), None)


def _own_table(classes: ClassTable, batch: Path) -> ClassTable:
    """For masks without a class file, which hold the dataset's own values or else its train ids."""
    train_ids = {label: label for label in range(len(classes))}
    if classes.numbers | train_ids != train_ids | classes.numbers:
        raise InputError(
            f"{batch} has no class file, and its values could be the dataset's own or train ids, which differ. "
            "Pass --classes FILE, or --format if it is laid out like a known dataset."
        )
    return replace(classes, numbers=train_ids | classes.numbers)


def _identities(batch: MaskDataset) -> dict[Key, Identity]:
    found: dict[Key, Identity] = {}
    for name in batch.split_names:
        split = batch.split(name)
        split.require_pictures()
        require_readable(identities := identify(batch, split), split)
        found |= {(name, identity.image): identity for identity in identities}
    return found


def _still_there(batch: Batch, identities: dict[Key, Identity]) -> dict[str, Key]:
    if gone := [image_id for image_id, key in batch.images.items() if key not in identities]:
        log.warning(
            f"{batch.place} no longer has {plural(len(gone), 'image')} that were added from it, so they leave the "
            f"dataset: {some(gone)}. Keep each batch in a folder of its own."
        )
    return {image_id: key for image_id, key in batch.images.items() if key in identities}


def _without_copies(fresh: dict[Key, Identity], known: dict[str, list[Identity]], batch: Path, skip: bool) -> list[Key]:
    keys, twins = list(fresh), {}
    for name, identities in known.items():
        pairs = find_copies(list(fresh.values()), identities)
        twins[name] = {keys[row]: f"{keys[row][1]} is {identities[other].image} of {name}" for row, other in pairs}
    trained_on = twins.pop("train")
    held_out = {key: twin for found in twins.values() for key, twin in found.items()}
    if held_out and not skip:
        raise InputError(
            f"{batch} has copies of photos that the model is scored on:{bullets(held_out.values(), 5)}"
            "Remove them, or pass --skip-copies to add the rest."
        )
    if copies := trained_on | held_out:
        log.warning(f"Left out {plural(len(copies), 'photo')} that the dataset has: {some(copies.values(), 3)}.")
    if any(split != "train" for split, _ in keys):
        log.info(f"All of {batch} becomes training images, whatever split it has them in.")
    return [key for key in keys if key not in copies]


def _new_ids(keys: list[Key], taken: set[str], batch: str) -> dict[str, Key]:
    """An id that is in use gets the batch's name in front."""
    images: dict[str, Key] = {}
    for key in keys:
        image_id = key[1]
        while image_id in taken or image_id in images:
            image_id = f"{batch}/{image_id}"
        images[image_id] = key
    return images


def _match_classes(
    batch: MaskDataset, keys: list[Key], own: ClassTable, appended: ClassTable, base: MaskDataset
) -> tuple[dict[str, int], ClassTable]:
    """The train id for each name in the batch, and the appended classes with those that it brings."""
    parts = [batch.split(name).select([key for split, key in keys if split == name]) for name in batch.split_names]
    names = own.names + appended.names
    known = {_key(name): label for label, name in reversed(list(enumerate(names)))}
    left_out = {_key(name) for table in base.encodings.values() for name in table.names} - known.keys()  # by --ignore
    train_ids = {}
    for name in _present(parts):
        if names.count(name) > 1:
            raise InputError(f"{base.path} has several classes named '{name}', so the batch's fits none. Rename them.")
        if name in names or _key(name) in known:
            train_ids[name] = names.index(name) if name in names else known[_key(name)]
        elif _key(name) in left_out or is_background(name):
            log.info(f"The dataset has no class '{name}', so those pixels are ignored.")
            train_ids[name] = IGNORE
        else:
            train_ids[name] = known[_key(name)] = len(names)
            names.append(name)
    new, described = names[len(own) :], parts[0].classes.descriptions | appended.descriptions
    return train_ids, ClassTable(new, descriptions={name: described[name] for name in new if name in described})


def _announced(new: list[str], own: ClassTable) -> list[str]:
    for name in new:
        for close in difflib.get_close_matches(name.lower(), own.names, 1, 0.8):
            log.warning(f"'{name}' becomes a new class. If it is '{close}', rename it and add the batch again.")
    return new


def _statistics(counts: ClassCounts, train: list[str], added: list[str]) -> dict[str, Any]:
    gained = counts.select(added).weights()
    before = counts.select(train).weights() - gained
    rarest_first = sorted(np.flatnonzero(gained).tolist(), key=before.__getitem__)
    classes = [{"name": counts.names[c], "before": int(before[c]), "added": int(gained[c])} for c in rarest_first]
    return {"added": len(added), "images": len(train), "classes": classes}


def _key(name: str) -> str:
    return "background" if is_background(name) else name_key(name)


def _present(parts: list[Split]) -> list[str]:
    return list(dict.fromkeys(part.classes.names[label] for part in parts for label in np.unique(part.counts.classes)))
