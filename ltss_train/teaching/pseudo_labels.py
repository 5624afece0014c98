"""A run's pseudo-labels. It keeps them, so that it resumes without its teacher and a person can look at them."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from ltss_data.datasets.dataset import Split
from ltss_data.datasets.identity import Identity, identity_of, read_identities, write_identities
from ltss_data.figures.overlays import save_labels, void_value
from ltss_data.formats.core.layout import Listing
from ltss_data.labels.classes import IGNORE
from ltss_data.masks.legend import Legend
from ltss_data.masks.mask import KIND_AT, Kind
from ltss_data.masks.pictures import PictureFile
from ltss_data.masks.read import MaskFile
from ltss_data.runs.leaks import changed_images
from ltss_data.runs.run import Run
from ltss_data.stats.counts import ClassCounts
from ltss_data.stats.parquet import read_counts, write_counts
from ltss_data.support.errors import InputError, bullets
from ltss_data.support.files import atomic
from ltss_data.support.parallel import map_chunks
from ltss_data.support.progress import track
from ltss_train.data.extras import Extra
from ltss_train.data.tiles import TileSplit
from ltss_train.methods.base import Stages

FOLDER = "pseudo-labels"


def write_pseudo_labels(run: Run, photos: list[Identity], label_maps: Iterable[np.ndarray]) -> None:
    """The photos are in the order of their ids."""
    names, classes, pixels, sizes = run.record.classes.names, [], [], []
    with atomic(run.folder / FOLDER) as folder, track("Writing pseudo-labels", len(photos)) as advance:
        for photo, labels in zip(photos, label_maps):
            save_labels(folder / f"{photo.image}.png", labels, len(names))
            areas = np.bincount(labels.ravel() - IGNORE)[1:]
            classes.append(np.flatnonzero(areas))
            pixels.append(areas[areas > 0])
            sizes.append(labels.shape)
            advance()
        rows = np.repeat(np.arange(len(photos)), list(map(len, classes)))
        ids, labels, areas = [photo.image for photo in photos], np.concatenate(classes), np.concatenate(pixels)
        counts = ClassCounts.from_entries(ids, names, rows, labels, areas, np.array(sizes))
        write_counts(folder / "counts.parquet", counts)
        split = _split_of(run, folder, counts, photos)
        write_identities(folder / "photos.parquet", _identities(split))


def read_pseudo_labels(run: Run, stages: Stages, tile_cache: Path) -> Extra:
    folder = run.folder / FOLDER
    fix = "Put the old files back, or start the run again: the teacher's work is in the cache."
    if not folder.is_dir():
        raise InputError(f"{run.folder} has lost its {FOLDER}. {fix}")
    photos = read_identities(folder / "photos.parquet")
    split = _split_of(run, folder, read_counts(folder / "counts.parquet"), photos)
    if changed := changed_images(_identities(split), photos):
        raise InputError(
            f"These unlabelled photos, or their files in {folder}, are gone or have changed:{bullets(changed, 5)}{fix}"
        )
    if side := stages.settings.tile_side:
        split = TileSplit.of(split, side).stored_in(tile_cache, split, photos)
    return Extra(split, chances(split.counts, stages.split.counts), stages.settings.unlabelled_share)


def chances(counts: ClassCounts, labelled: ClassCounts) -> np.ndarray:
    """(N,) in proportion to 1/√n, where n is the images of a photo's rarest class, labelled or not."""
    images = labelled.weights() + counts.weights()
    weights = np.zeros(len(counts))
    np.maximum.at(weights, counts.rows, images[counts.classes] ** -0.5)
    return weights / weights.sum()


def _split_of(run: Run, folder: Path, counts: ClassCounts, photos: list[Identity]) -> Split:
    classes = run.record.classes
    masks = {photo.image: MaskFile(str(folder / f"{photo.image}.png")) for photo in photos}
    pictures = {photo.image: PictureFile(photo.path) for photo in photos}
    values = np.array([*range(len(classes)), void_value(len(classes))])
    kind = Kind.GREY_8 if values[-1] == 255 else Kind.GREY_16
    train_ids = np.array([*range(len(classes)), IGNORE], classes.dtype)
    legend = Legend(classes, values | kind << KIND_AT, train_ids, values, by_colour=False)
    return Split(str(folder), classes, counts, Listing(masks, pictures.copy), legend, scaling=run.record.scaling)


def _identities(split: Split) -> list[Identity]:
    def read(ids: Sequence[str]) -> list[Identity]:
        return [identity_of(split, image_id) for image_id in ids]

    chunks = map_chunks(read, split.ids, "Checking pseudo-labels", split.workers())
    return [identity for chunk in chunks for identity in chunk]
