"""From a folder of unlabelled photos to those that add most to the tail."""

import hashlib
import os
import zlib
from contextlib import suppress
from functools import cache
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ltss_data.datasets.dataset import Dataset
from ltss_data.datasets.identity import Identity, find_copies, identify, picture_identity
from ltss_data.datasets.mask_dataset import MaskDataset
from ltss_data.datasets.workspace import Workspace
from ltss_data.masks.mask import UnreadableError
from ltss_data.masks.pictures import PictureFile
from ltss_data.prediction.label_files import pictures_in
from ltss_data.runs.leaks import trained_on
from ltss_data.runs.run import Run, weights_checksum
from ltss_data.support import sources
from ltss_data.support.errors import InputError, bullets, plural
from ltss_data.support.progress import log, track
from ltss_train.mining.choosing import Pick, choose
from ltss_train.mining.survey import Sighting, shards_of, survey
from ltss_train.prediction.predictor import Predictor
from ltss_train.processes import Processes
from ltss_train.settings import Settings

MAX_COUNT = 10_000


class Shortlist(NamedTuple):
    sightings: list[Sighting]
    copies: int  # of known photos
    unreadable: int


class Pool(NamedTuple):
    folder: Path
    files: dict[str, PictureFile]
    data: Dataset
    known: list[Identity]  # the photos of every split, and those whose masks the run has learnt from
    workspace: Workspace

    @classmethod
    def open(cls, photos: str | Path, run: Run, data: Dataset) -> "Pool":
        folder = Path(os.path.abspath(photos))
        files = pictures_in(folder, skip_namesakes=True, files_each=run.record.settings.get("channel_files", 0))
        if not isinstance(data.base, MaskDataset):
            raise InputError(f"{data.path} has no pictures to tell copies by. Pass --dataset with the run's images.")
        data.base.workspace.require_outside(folder)
        labelled = [identity for identity in trained_on(run.folder, data) if identity.mask]  # not by a teacher
        known = {identity.picture: identity for identity in labelled + _photos_of(data)}
        return cls(folder, files, data, list(known.values()), data.base.workspace)

    def cache_for(self, purpose: str, predictor: Predictor) -> Path:
        """A folder for what this predictor makes of these photos."""
        assert predictor.run
        weights = weights_checksum(str(predictor.run.folder))
        recipe = repr((weights, predictor.classes, predictor.inference, predictor.device.type)).encode()
        return self.workspace.file_for(f"cache/{purpose}", self.folder, hashlib.sha256(recipe).hexdigest()[:10], "")

    def shortlist(self, predictor: Predictor, photos: np.ndarray, count: int, processes: Processes) -> Shortlist:
        """The new photos among which the best `count` are likely to be, or all with a count of 0. Each comes once.

        `photos` (C,) is what each class counts as having.
        """
        shards, cache = processes.share(list(enumerate(shards_of(self.files)))), self.cache_for("mining", predictor)
        best, copies = [], 0
        failures: list[str] = []
        with track("Looking at photos", sum(len(shard) for _, shard in shards)) as advance:
            for number, shard in shards:
                sightings, failed = survey(predictor, shard, cache / f"{number}.parquet", advance)
                old = {row for row, _ in find_copies([sighting.identity for sighting in sightings], self.known)}
                new = [sighting for row, sighting in enumerate(sightings) if row not in old]
                wanted = 30 + count // 8  # eight times the shard's likely share
                best += [new[pick.row] for pick in picks_among(new, photos, wanted)] if count else new
                copies, failures = copies + len(old), failures + failed
        all_best, all_copies, all_failures = zip(*processes.gather((best, copies, failures)))
        if failures := sorted(failure for own in all_failures for failure in own):
            log.warning(f"Left out {plural(len(failures), 'file')} that cannot be read:{bullets(failures, 5)}".rstrip())
        best = sorted((each for own in all_best for each in own), key=lambda s: (-s.identity.pixels, s.identity.image))
        if not best:
            raise _nothing_new(self.folder, self.data)
        repeats = {max(pair) for pair in find_copies([sighting.identity for sighting in best])}
        return Shortlist([each for row, each in enumerate(best) if row not in repeats], sum(all_copies), len(failures))


def require_new_photo(folder: Path, data: Dataset) -> None:
    """It needs no model, and reads only as far as the first."""
    known = _photos_of(data)
    for batch in batched(pictures_in(folder, skip_namesakes=True).items(), 16):
        photos = []
        for name, file in batch:
            with suppress(UnreadableError):
                photos.append(picture_identity(name, file, file.read()))
        if len({row for row, _ in find_copies(photos, known)}) < len(photos):
            return
    raise _nothing_new(folder, data)


def _photos_of(data: Dataset) -> list[Identity]:
    return [identity for name in data.base.split_names for identity in identify(data, data.base.split(name))]


def _nothing_new(folder: Path, data: Dataset) -> InputError:
    return InputError(f"{folder} has no readable photo that {data.path} lacks.")


def teaching_checksum(settings: Settings) -> str | None:
    """Of the unlabelled photos and the given teacher's weights, of which the settings have only the paths."""
    if not settings.unlabelled:
        return None
    contents = {}
    for name, file in sorted(pictures_in(Path(settings.unlabelled), skip_namesakes=True).items()):
        with suppress(OSError):
            contents[name] = _file_checksum(file.path, file.stamp())
    return hashlib.sha256(repr((contents, weights_checksum(settings.teacher))).encode()).hexdigest()[:16]


@cache  # a sweep asks for each of its runs
def _file_checksum(path: str, stamp: int) -> int:
    return zlib.crc32(sources.read(path))


def picks_among(sightings: list[Sighting], photos: np.ndarray, count: int) -> list[Pick]:
    presence = np.array([sighting.presence for sighting in sightings]).reshape(-1, len(photos))
    thumbnails = np.frombuffer(b"".join(sighting.identity.thumbnail for sighting in sightings), np.uint8)
    return choose(presence, thumbnails, photos, count)
