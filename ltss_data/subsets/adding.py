"""Adding a labelled batch to the training images. Val and test stay as they are, and no file is copied."""

import difflib
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from ltss_data.datasets.batches import Additions, Batch, Extended
from ltss_data.datasets.dataset import Dataset, Split
from ltss_data.datasets.identity import find_copies, identify, require_readable
from ltss_data.datasets.manifest import Manifest, Subset, manifest_of, portable_options
from ltss_data.datasets.mask_dataset import MaskDataset
from ltss_data.datasets.opening import DatasetLike, as_dataset, open_dataset
from ltss_data.labels.classes import IGNORE, ClassTable, is_background, name_key
from ltss_data.labels.options import ReadOptions
from ltss_data.support.errors import InputError, bullets, plural, some
from ltss_data.support.progress import log

Key = tuple[str, str]  # an image's split and id in the batch


def add_batch(
    dataset: DatasetLike,
    batch: str | Path,
    options: ReadOptions | None = None,
    *,
    skip_copies: bool = False,
    mined: str | Path | None = None,
) -> Manifest:
    """`options` say how to read the batch. If it has no pictures, they are looked for in the folder `mined`.

    Copies of val and test photos are refused, or with `skip_copies` left out. A batch from the same place as an earlier
    one takes its place.
    """
    dataset = as_dataset(dataset)
    dataset.require_split("train")
    dataset, replaced = _without_batch(dataset, Path(batch).expanduser().resolve())
    base, train = dataset.base, dataset.split("train")
    if not isinstance(base, MaskDataset):
        raise InputError(f"{dataset.path} has no masks, so no labelled images can be added to it.")
    labelled = _open_batch(Path(batch), options or ReadOptions(), base, train.classes, mined)
    keys = _new_images(dataset, labelled, skip_copies)
    drawn_from = dataset.drawn_from if isinstance(dataset, Subset) else {name: name for name in dataset.split_names}
    taken = {image_id for origin in drawn_from.values() for image_id in base.split(origin).ids}
    images = _new_ids(keys, taken, labelled.name)
    if gone := replaced - set(keys):
        log.warning(
            f"{labelled.path} no longer has {plural(len(gone), 'image')} that were added from it before, so they leave "
            f"the dataset: {some(sorted(image_id for _, image_id in gone))}. Keep each batch in a folder of its own."
        )

    train_ids, new = _match_classes(labelled, keys, train.classes, base)
    earlier = base.additions if isinstance(base, Extended) else Additions(drawn_from["train"], [], ClassTable([]))
    appended = ClassTable(
        earlier.classes.names + new.names, descriptions=earlier.classes.descriptions | new.descriptions
    )
    entry = Batch([str(labelled.path)], portable_options(labelled.options), images, train_ids)
    extended = Extended(base, Additions(earlier.split, [*earlier.batches, entry], appended))

    drawn = {name: (origin, dataset.split(name).ids) for name, origin in drawn_from.items()}
    drawn["train"] = earlier.split, [*train.ids, *images]
    gained = extended.split(earlier.split).counts.select(list(images))
    before = np.pad(train.counts.weights(), (0, len(new)))
    statistics = {
        "added": len(images),
        "images": len(train.ids) + len(images),
        "new_classes": new.names,
        "classes": [
            {"name": gained.names[label], "before": int(before[label]), "added": int(gained.weights()[label])}
            for label in sorted(np.unique(gained.classes).tolist(), key=before.__getitem__)
        ],
    }
    return manifest_of(extended, drawn, {"strategy": "add"}, statistics)


def _without_batch(dataset: Dataset, place: Path) -> tuple[Dataset, set[Key]]:
    """And the images that it had from there, whose labels may have been corrected since."""
    if not isinstance(dataset, Subset) or not (additions := dataset.manifest.source.additions):
        return dataset, set()
    others = [batch for batch in additions.batches if batch.place.resolve() != place]
    dropped = {new: key for batch in additions.batches if batch not in others for new, key in batch.images.items()}
    if not dropped:
        return dataset, set()
    log.info(f"{place} was added before. It is read again, and takes the place of what it held then.")
    manifest, origin = dataset.manifest, dataset.manifest.source.origins["train"]
    rows = [row for row, image_id in enumerate(manifest.train) if image_id not in dropped]
    origin = replace(origin, checksums="".join(origin.checksums[8 * row : 8 * row + 8] for row in rows))
    origins = manifest.source.origins | {"train": origin}
    source = replace(manifest.source, origins=origins, additions=replace(additions, batches=others))
    manifest = replace(manifest, source=source, train=[manifest.train[row] for row in rows])
    return Subset(dataset.path, manifest, dataset.base), set(dropped.values())


def _open_batch(
    path: Path, options: ReadOptions, base: MaskDataset, classes: ClassTable, mined: str | Path | None
) -> MaskDataset:
    def opened(options: ReadOptions) -> MaskDataset:
        batch = open_dataset(path, options, workspace=base.workspace, workers=base.workers)
        if not isinstance(batch, MaskDataset):
            raise InputError(f"{path} has no masks or outlines to add. Name the folder of an export that has them.")
        return batch

    batch = opened(options)
    if not batch.encodings:
        batch = opened(replace(batch.options, classes=_own_table(classes, batch.path)))
    if mined and not options.photos and not any(batch.listing(name).pictures() for name in batch.split_names):
        log.info(f"{path} has no pictures, so they are taken from {mined}. --photos names another folder.")
        batch = opened(replace(batch.options, photos=str(mined)))
    return batch


def _own_table(classes: ClassTable, batch: Path) -> ClassTable:
    """For masks without a class file, which hold the dataset's own values or else its train ids."""
    train_ids = {label: label for label in range(len(classes))}
    if classes.numbers | train_ids != train_ids | classes.numbers:
        raise InputError(
            f"{batch} has no class file, and its values could be the dataset's own or train ids, which differ. "
            "Pass --classes FILE, or --format if it is laid out like a known dataset."
        )
    return replace(classes, numbers=train_ids | classes.numbers)


def _new_images(dataset: Dataset, batch: MaskDataset, skip_copies: bool) -> list[Key]:
    """Those that the dataset has no copy of."""
    keys, identities = [], []
    for name in batch.split_names:
        split = batch.split(name)
        split.require_pictures()
        identities += (own := identify(batch, split))
        require_readable(own, split)
        keys += [(name, identity.image) for identity in own]
    if batch.split_names != ["train"]:
        log.info(f"All of {batch.path} becomes training images, whatever split it has them in.")
    twins: dict[str, dict[int, str]] = {}
    for name in dataset.split_names:
        known = identify(dataset, dataset.split(name))
        twins[name] = {
            row: f"{keys[row][1]} is {known[other].image} of {name}" for row, other in find_copies(identities, known)
        }
    trained_on = twins.pop("train")
    held_out = {row: twin for found in twins.values() for row, twin in found.items()}
    if held_out and not skip_copies:
        raise InputError(
            f"{batch.path} has copies of photos that the model is scored on:{bullets(held_out.values(), 5)}"
            "Remove them, or pass --skip-copies to add the rest."
        )
    if copies := trained_on | held_out:
        log.warning(
            f"Left out {plural(len(copies), 'photo')} that the dataset has already: {some(copies.values(), 3)}."
        )
    if len(copies) == len(keys):
        raise InputError(f"{batch.path} has no photo that {dataset.path} lacks.")
    return [key for row, key in enumerate(keys) if row not in copies]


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
    batch: MaskDataset, keys: list[Key], ours: ClassTable, base: MaskDataset
) -> tuple[dict[str, int], ClassTable]:
    """The train id for each name in the batch, and the classes that are new."""
    parts = [batch.split(name).select([key for split, key in keys if split == name]) for name in batch.split_names]
    known = {_key(name): label for label, name in reversed(list(enumerate(ours.names)))}
    left_out = {_key(name) for table in _declared(base) for name in table.names} - known.keys()
    train_ids: dict[str, int] = {}
    new: list[str] = []
    for name in _present(parts):
        if ours.names.count(name) > 1:
            raise InputError(f"{base.path} has several classes named '{name}', so the batch's fits none. Rename them.")
        if name in ours.names or _key(name) in known:
            train_ids[name] = ours.names.index(name) if name in ours.names else known[_key(name)]
        elif _key(name) in left_out or is_background(name):
            log.info(f"The dataset has no class '{name}', so those pixels are ignored.")
            train_ids[name] = IGNORE
        else:
            train_ids[name] = known[_key(name)] = len(ours) + len(new)
            new.append(name)
            for close in difflib.get_close_matches(name.lower(), ours.names, 1, 0.8):
                log.warning(f"'{name}' becomes a new class. If it is '{close}', rename it and add the batch again.")
    described = parts[0].classes.descriptions
    return train_ids, ClassTable(new, descriptions={name: described[name] for name in new if name in described})


def _key(name: str) -> str:
    return "background" if is_background(name) else name_key(name)


def _declared(base: MaskDataset) -> list[ClassTable]:
    """With the classes that --ignore takes out."""
    return list((base.original if isinstance(base, Extended) else base).encodings.values())


def _present(parts: list[Split]) -> list[str]:
    return list(dict.fromkeys(part.classes.names[label] for part in parts for label in np.unique(part.counts.classes)))
