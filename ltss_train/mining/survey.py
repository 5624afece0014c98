"""What a model sees in each photo of a pool. It is kept on disk in shards, so that no photo is looked at twice."""

import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ltss_data.datasets.identity import Identity, picture_identity
from ltss_data.masks.mask import UnreadableError
from ltss_data.masks.pictures import PictureFile
from ltss_data.stats.parquet import bytes_column, number_column, read_table, write_table
from ltss_data.support.errors import InputError
from ltss_data.support.files import Stored
from ltss_data.support.parallel import read_ahead
from ltss_data.support.progress import Advance
from ltss_train.prediction.predictor import Predictor

FORMAT_VERSION = 1
SHARDS = 64
SECONDS_BETWEEN_SAVES = 60


class Sighting(NamedTuple):
    identity: Identity
    presence: np.ndarray  # (C,) float16


def shards_of(files: dict[str, PictureFile]) -> list[dict[str, PictureFile]]:
    """By name, so that new photos move no others."""
    shards: list[dict[str, PictureFile]] = [{} for _ in range(SHARDS)]
    for name, file in files.items():
        shards[zlib.crc32(name.encode()) % SHARDS][name] = file
    return shards


def survey(
    predictor: Predictor, files: dict[str, PictureFile], cache: Path, advance: Advance
) -> tuple[list[Sighting], list[str]]:
    """Of one shard, with the cause for each file that cannot be read."""
    stamps, failures = {}, []
    for name, file in files.items():
        try:
            stamps[name] = file.stamp()
        except OSError as error:
            failures.append(f"{file.path}: {error.strerror}")
    known = {
        identity.image: Sighting(identity._replace(path=files[identity.image].path), presence)
        for identity, presence in _load(cache)
        if stamps.get(identity.image) == identity.stamp
    }
    pending, saved, saved_at = [name for name in stamps if name not in known], len(known), time.monotonic()
    advance(len(files) - len(pending))

    def read(names: tuple[str, ...]) -> list[tuple[Identity, np.ndarray]]:
        photos = []
        for name in names:
            try:
                picture = predictor.read(files[name])
                usual = picture if predictor.scaling == "own" else files[name].read()
                photos.append((picture_identity(name, files[name], usual)._replace(stamp=stamps[name]), picture))
            except UnreadableError as error:
                failures.append(f"{files[name].path}: {error}")
        return photos

    batches = list(batched(pending, 1 if predictor.device.type == "cpu" else predictor.batch_size))
    try:
        for names, photos in zip(batches, read_ahead(read, batches)):
            for (identity, _), presence in zip(photos, predictor.presence([picture for _, picture in photos])):
                known[identity.image] = Sighting(identity, presence.astype(np.float16))
            advance(len(names))
            if time.monotonic() > saved_at + SECONDS_BETWEEN_SAVES:
                _save(cache, list(known.values()))
                saved, saved_at = len(known), time.monotonic()
    finally:
        if len(known) > saved:
            _save(cache, list(known.values()))
    return [known[name] for name in sorted(known)], failures


def _save(path: Path, sightings: list[Sighting]) -> None:
    identities = [sighting.identity for sighting in sightings]
    columns = {"image": bytes_column([identity.image.encode() for identity in identities])}
    for key in ("stamp", "picture", "pixels"):
        columns[key] = number_column(np.array([getattr(identity, key) for identity in identities], np.int64))
    columns["thumbnail"] = bytes_column([identity.thumbnail for identity in identities])
    columns["presence"] = bytes_column([sighting.presence.tobytes() for sighting in sightings])
    with suppress(InputError):  # it is only a cache
        write_table(path, columns, Stored(FORMAT_VERSION))


def _load(path: Path) -> Iterator[Sighting]:
    with suppress(InputError):
        table, _ = read_table(path, Stored, FORMAT_VERSION)
        for image, stamp, picture, pixels, thumbnail, presence in zip(*(c.to_pylist() for c in table.columns)):
            identity = Identity(image.decode(), "", stamp, picture, 0, pixels, thumbnail)
            yield Sighting(identity, np.frombuffer(presence, np.float16))
