"""`ltss mine`: from a folder of photos to those that are worth labelling, with pre-labels."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

import msgspec
import numpy as np

from ltss_data.datasets.dataset import Dataset
from ltss_data.datasets.extent import folders_of
from ltss_data.datasets.identity import Identity, find_copies, identify
from ltss_data.datasets.mask_dataset import MaskDataset
from ltss_data.datasets.opening import DatasetLike
from ltss_data.figures.mining_report import Card, Reason, write_mining_report
from ltss_data.formats.core.writer import PICTURE_FOLDER
from ltss_data.formats.writers import writer_named
from ltss_data.labels.classes import name_key
from ltss_data.masks.pictures import PictureFile
from ltss_data.runs.leaks import trained_on
from ltss_data.runs.run import Run, weights_checksum
from ltss_data.scoring.evaluation import Evaluation
from ltss_data.scoring.run_scores import has_current_scores
from ltss_data.support.errors import InputError, bullets, plural
from ltss_data.support.files import write_json
from ltss_data.support.outputs import open_output, require_new, require_outside
from ltss_data.support.progress import log, track
from ltss_train.mining.choosing import Pick, choose, needs
from ltss_train.mining.new_classes import with_new_classes
from ltss_train.mining.survey import Sighting, shards_of, survey
from ltss_train.models.feature_cache import caching
from ltss_train.prediction.evaluation import run_data
from ltss_train.prediction.label_files import LabelFolder, pictures_in
from ltss_train.prediction.predictor import Inference, Predictor
from ltss_train.processes import Processes

MAX_COUNT = 10_000
LEAST_SHARE = 0.1  # of a photo's gain, for a class to be given as a reason


class Choice(msgspec.Struct):
    file: str
    classes: list[str]  # that it was chosen for
    score: float


class Mined(msgspec.Struct):
    selected: list[Choice]  # the best first
    folder: str
    photos: int
    copies: int  # of the dataset's photos
    unreadable: int


def mine(
    run: Run | str | Path,
    photos: str | Path,
    count: int = 50,
    *,
    classes: Iterable[str] | str = (),
    format: str = "masks",
    out: str | Path | None = None,
    confidence: bool = False,
    dataset: DatasetLike | None = None,
    device: str = "auto",
    precision: str = "fp32",
) -> Mined:
    """It looks only for `classes` if they are given. No copy of a photo of the run's data or `dataset` is chosen."""
    run, processes, photos = Run.of(run), Processes.join(device), Path(os.path.abspath(photos))
    if not 0 < count <= MAX_COUNT:
        raise InputError(f"--count takes 1 to {MAX_COUNT:,} photos. Label those, train again, and mine once more.")
    writer_named(format)
    with processes.first_goes_first():
        files, data = pictures_in(photos, skip_namesakes=True), run_data(run, dataset)
        if not isinstance(data.base, MaskDataset):
            raise InputError(f"{data.path} has no pictures to tell copies by. Pass --dataset with the run's images.")
        workspace, keep_out = data.base.workspace, [photos, *folders_of(data)]
        workspace.require_outside(photos)
        if out:
            require_outside(Path(out), keep_out)
            require_new(Path(out))
        known = _known_photos(run, data)
    predictor = Predictor.load(run, device=device, inference=Inference(precision=precision))
    with caching(workspace.features.path, predictor.settings.cache_gib):
        predictor, wanted = _looking_for([classes] if isinstance(classes, str) else list(classes), predictor, data)
        held = np.pad(run.counts.weights(), (0, len(predictor.classes) - len(run.record.classes)))
        worth_of = np.where(wanted, needs(held, _val_iou(run, len(held))), np.inf)
        recipe = weights_checksum(str(run.folder)), predictor.classes, precision, predictor.device.type
        cache = workspace.file_for("cache/mining", photos, hashlib.sha256(repr(recipe).encode()).hexdigest()[:10], "")
        shortlist, copies, failures = _shortlist(predictor, files, cache, known, worth_of, count, processes)
        if failures:
            log.warning(f"Left out {plural(len(failures), 'file')} that cannot be read:{bullets(failures, 5)}".rstrip())
        if not shortlist:
            raise InputError(f"{photos} has no readable photo that {data.path} lacks.")
        picks = _picks(shortlist, worth_of, count)
        folder = processes.gather(out or (processes.is_first and workspace.new_path("mined", photos.name)))[0]
        selected = [_choice(shortlist[pick.row], pick, predictor.classes.names) for pick in picks]
        mined = Mined(selected, str(folder), len(files), copies, len(failures))
        if processes.is_first:
            with open_output(mined.folder, keep_out) as temporary:
                labels = LabelFolder(predictor, temporary, format, confidence, has_pictures=True)
                cards = _write_labels(labels, [(shortlist[pick.row], pick) for pick in picks], held)
                write_json(temporary / "selected.json", mined)
                write_mining_report(temporary / "report.html", photos.name, cards, len(files), copies, len(failures))
            workspace.note_mined(Path(mined.folder, PICTURE_FOLDER))
    return mined


def _known_photos(run: Run, data: Dataset) -> list[Identity]:
    splits = [identity for name in data.base.split_names for identity in identify(data, data.base.split(name))]
    return list({identity.picture: identity for identity in [*trained_on(run.folder, data), *splits]}.values())


def _looking_for(names: list[str], predictor: Predictor, data: Dataset) -> tuple[Predictor, np.ndarray]:
    """A predictor that knows these classes, and (C,) which they are."""
    assert predictor.run
    spelt = {name_key(name): name.strip() for name in names}
    if "" in spelt:
        raise InputError("--class needs a name.")
    trained = zip(predictor.classes.names, predictor.run.counts.weights())
    if spelt.keys() - {name_key(name) for name, photos in trained if photos}:
        predictor = with_new_classes(predictor, list(spelt.values()), data)
    return predictor, np.array([not spelt or name_key(name) in spelt for name in predictor.classes.names])


def _val_iou(run: Run, classes: int) -> np.ndarray | None:
    if not has_current_scores(run, run.scores_folder()):
        return None
    log.info("Classes that scored badly on val count as rarer than they are.")
    tallies = Evaluation.load(run.scores_folder()).tallies
    iou = np.where(tallies.scored("truth"), tallies.iou[0], np.nan)
    return np.pad(iou, (0, classes - len(iou)), constant_values=np.nan)


def _shortlist(
    predictor: Predictor,
    files: dict[str, PictureFile],
    cache: Path,
    known: list[Identity],
    photos: np.ndarray,
    count: int,
    processes: Processes,
) -> tuple[list[Sighting], int, list[str]]:
    """The best of each shard, each photo once; how many photos the dataset has; and the failures."""
    shards, best, copies = processes.share(list(enumerate(shards_of(files)))), [], 0
    failures: list[str] = []
    with track("Looking at photos", sum(len(shard) for _, shard in shards)) as advance:
        for number, shard in shards:
            sightings, failed = survey(predictor, shard, cache / f"{number}.parquet", advance)
            old = {row for row, _ in find_copies([sighting.identity for sighting in sightings], known)}
            new = [sighting for row, sighting in enumerate(sightings) if row not in old]
            best += [new[pick.row] for pick in _picks(new, photos, 30 + count // 8)]  # eight times its likely share
            copies, failures = copies + len(old), failures + failed
    all_best, all_copies, all_failures = zip(*processes.gather((best, copies, failures)))
    best = sorted((each for own in all_best for each in own), key=lambda s: (-s.identity.pixels, s.identity.image))
    repeats = {max(pair) for pair in find_copies([sighting.identity for sighting in best])}
    once = [sighting for row, sighting in enumerate(best) if row not in repeats]
    return once, sum(all_copies), sorted(failure for own in all_failures for failure in own)


def _picks(sightings: list[Sighting], photos: np.ndarray, count: int) -> list[Pick]:
    presence = np.array([sighting.presence for sighting in sightings]).reshape(-1, len(photos))
    thumbnails = np.frombuffer(b"".join(sighting.identity.thumbnail for sighting in sightings), np.uint8)
    return choose(presence, thumbnails, photos, count)


def _reasons(pick: Pick) -> list[int]:
    first, *others = np.argsort(-pick.shares, kind="stable").tolist()
    return [first, *(label for label in others if pick.shares[label] >= LEAST_SHARE)]


def _choice(sighting: Sighting, pick: Pick, names: list[str]) -> Choice:
    return Choice(sighting.identity.path, [names[label] for label in _reasons(pick)], pick.gain)


def _write_labels(folder: LabelFolder, chosen: list[tuple[Sighting, Pick]], held: np.ndarray) -> list[Card]:
    cards, names = [], folder.predictor.classes.names
    with track("Writing pre-labels", len(chosen)) as advance:
        for (identity, presence), pick in chosen:
            picture, labels = folder.add(identity.image, PictureFile(identity.path))
            reasons = [
                Reason(label, names[label], float(presence[label]), int(held[label])) for label in _reasons(pick)
            ]
            cards.append(Card.of(identity.image, picture, labels, len(names), reasons))
            advance()
    folder.finish()
    return cards
