"""What a teacher says of the unlabelled photos that add most to the tail. It stays in the workspace's cache."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from zipfile import BadZipFile
from zlib import error as ZlibError

import numpy as np

from ltss_data.datasets.dataset import Dataset
from ltss_data.datasets.identity import Identity
from ltss_data.labels.classes import IGNORE
from ltss_data.labels.sides import find_sides
from ltss_data.masks.mask import UnreadableError
from ltss_data.masks.pictures import PictureFile
from ltss_data.runs.run import Run
from ltss_data.support.errors import InputError, plural
from ltss_data.support.files import atomic
from ltss_data.support.progress import log, track
from ltss_train.mining.choosing import needs
from ltss_train.mining.pool import Pool, picks_among
from ltss_train.models.feature_cache import caching
from ltss_train.prediction.predictor import Inference, Predictor
from ltss_train.processes import Processes
from ltss_train.settings import Settings

LEVELS = 256  # of a stored confidence


@dataclass(frozen=True)
class Teacher:
    predictor: Predictor
    photos: list[Identity]  # those that it has chosen, by id
    cache: Path

    @classmethod
    def of(cls, run: Run, dataset: Dataset, settings: Settings, processes: Processes) -> "Teacher":
        """It chooses and labels its photos. Each process takes its share."""
        with processes.first_goes_first():
            pool = Pool.open(settings.unlabelled, run, dataset)
        predictor = Predictor.load(run, device=settings.device, inference=Inference(precision=settings.precision))
        held, count = needs(run.counts.weights(), None), settings.unlabelled_count
        features = pool.workspace.features.path, predictor.settings.cache_gib
        with caching(*features):
            sightings, copies, _ = pool.shortlist(predictor, held, count, processes)
        if 0 < count < len(sightings):
            sightings = [sightings[pick.row] for pick in picks_among(sightings, held, count)]
        log.info(
            f"{run.folder} labels {len(sightings):,} of {plural(len(pool.files), 'photo')}."
            + (f" Left out {copies:,} that the dataset or the teacher has already." if copies else "")
        )
        mirrors = not find_sides(predictor.classes).unpaired
        careful = replace(predictor.inference, flip=mirrors and settings.teacher_flip, scales=settings.teacher_scales)
        predictor, photos = replace(predictor, inference=careful), sorted(each.identity for each in sightings)
        teacher = cls(predictor, photos, pool.cache_for("teaching", predictor))
        own, failure = processes.share(teacher.photos), None
        try:
            with track("Labelling photos", len(own)) as advance, caching(*features, adds=False):
                for photo in own:
                    teacher.opinion(photo)
                    advance()
        except InputError as error:
            failure = error
        processes.raise_together(failure)
        return teacher

    def opinion(self, photo: Identity) -> tuple[np.ndarray, np.ndarray]:
        """(H, W) twice: train ids, and their confidence in `LEVELS` steps."""
        path = self.cache / f"{photo.picture % 2**64:016x}.npz"
        with suppress(OSError, EOFError, ValueError, KeyError, BadZipFile, ZlibError), np.load(path) as stored:
            return stored["labels"], stored["confidence"]
        try:
            picture = self.predictor.read(PictureFile(photo.path))
        except UnreadableError as error:
            raise InputError(f"{photo.path}: {error}. Run the command again.") from error
        labels, probability = self.predictor.labels_and_confidence_of(picture)
        confidence = (probability * (LEVELS - 1)).astype(np.uint8)
        with atomic(path) as temporary:
            np.savez_compressed(temporary, labels=labels, confidence=confidence)
        return labels, confidence

    def label_maps(self, least_confidence: float) -> Iterator[np.ndarray]:
        """For each photo, with IGNORE where it is unsure."""
        histograms = np.zeros(len(self.predictor.classes) * LEVELS, np.int64)
        for labels, confidence in map(self.opinion, self.photos):
            histograms += np.bincount((labels.astype(int) * LEVELS + confidence).ravel(), minlength=len(histograms))
        least = thresholds(histograms.reshape(-1, LEVELS), least_confidence)
        for labels, confidence in map(self.opinion, self.photos):
            yield np.where(confidence >= least[labels], labels, IGNORE)


def thresholds(histograms: np.ndarray, least_confidence: float) -> np.ndarray:
    """(C, LEVELS) pixels → (C,) levels. A model is seldom sure of a rare class, so each keeps its surer half."""
    running = histograms.cumsum(1)
    medians = (2 * running > running[:, -1:]).argmax(1)
    return np.minimum(medians, int(least_confidence * (LEVELS - 1)))
