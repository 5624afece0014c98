"""`ltss mine`: from a folder of photos to those that are worth labelling, with pre-labels."""

from collections.abc import Iterable
from pathlib import Path

import msgspec
import numpy as np

from ltss_data.datasets.dataset import Dataset
from ltss_data.datasets.extent import folders_of
from ltss_data.datasets.opening import DatasetLike
from ltss_data.figures.mining_report import Card, Reason, write_mining_report
from ltss_data.figures.overlays import backgrounds
from ltss_data.formats.core.writer import PICTURE_FOLDER
from ltss_data.formats.writers import writer_named
from ltss_data.labels.classes import name_key
from ltss_data.prediction.evaluation import run_data
from ltss_data.prediction.label_files import LabelFolder, Labelled
from ltss_data.runs.run import Run
from ltss_data.scoring.evaluation import Evaluation
from ltss_data.scoring.run_scores import has_current_scores
from ltss_data.support.errors import InputError
from ltss_data.support.files import write_json
from ltss_data.support.outputs import open_output, require_new, require_outside
from ltss_data.support.progress import log, track
from ltss_train.mining.choosing import Pick, needs
from ltss_train.mining.new_classes import with_new_classes
from ltss_train.mining.pool import MAX_COUNT, Pool, picks_among
from ltss_train.mining.survey import Sighting
from ltss_train.models.feature_cache import caching
from ltss_train.prediction.predictor import Inference, Predictor
from ltss_train.processes import Processes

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
    precision: str = "auto",
) -> Mined:
    """It looks only for `classes` if they are given. No copy of a photo of the run's data or `dataset` is chosen."""
    run, processes = Run.of(run), Processes.join(device)
    if not 0 < count <= MAX_COUNT:
        raise InputError(f"--count takes 1 to {MAX_COUNT:,} photos. Label those, train again, and mine once more.")
    writer_named(format)
    with processes.first_goes_first():
        data = run_data(run, dataset)
        keep_out = [Path(photos), *folders_of(data)]
        if out:
            require_outside(Path(out), keep_out)
            require_new(Path(out))
        pool = Pool.open(photos, run, data)
    workspace, name = pool.workspace, pool.folder.name
    predictor = Predictor.load(run, device=device, inference=Inference(precision=precision))
    with caching(workspace.features.path, predictor.settings.cache_gib):
        predictor, wanted = _looking_for([classes] if isinstance(classes, str) else list(classes), predictor, data)
        held = np.pad(run.counts.weights(), (0, len(predictor.classes) - len(run.record.classes)))
        worth_of = np.where(wanted, needs(held, _val_iou(run, len(held))), np.inf)
        shortlist, copies, unreadable = pool.shortlist(predictor, worth_of, count, processes)
        picks = picks_among(shortlist, worth_of, count)
        folder = processes.gather(out or (processes.is_first and workspace.new_path("mined", name)))[0]
        selected = [_choice(shortlist[pick.row], pick, predictor.classes.names) for pick in picks]
        mined = Mined(selected, str(folder), len(pool.files), copies, unreadable)
        if processes.is_first:
            with open_output(mined.folder, keep_out) as temporary:
                labels = LabelFolder(predictor, temporary, format, confidence, has_pictures=True)
                cards = _write_labels(labels, pool, [(shortlist[pick.row], pick) for pick in picks], held)
                write_json(temporary / "selected.json", mined)
                write_mining_report(temporary / "report.html", name, cards, len(pool.files), copies, unreadable)
            workspace.note_mined(Path(mined.folder, PICTURE_FOLDER))
    return mined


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


def _reasons(pick: Pick) -> list[int]:
    first, *others = np.argsort(-pick.shares, kind="stable").tolist()
    return [first, *(label for label in others if pick.shares[label] >= LEAST_SHARE)]


def _choice(sighting: Sighting, pick: Pick, names: list[str]) -> Choice:
    return Choice(sighting.identity.path, [names[label] for label in _reasons(pick)], pick.gain)


def _write_labels(folder: LabelFolder, pool: Pool, chosen: list[tuple[Sighting, Pick]], held: np.ndarray) -> list[Card]:
    cards, names = [], folder.predictor.classes.names
    by_name = {identity.image: (presence, pick) for (identity, presence), pick in chosen}

    def note(photo: Labelled) -> None:
        presence, pick = by_name[photo.name]
        reasons = [Reason(label, names[label], float(presence[label]), int(held[label])) for label in _reasons(pick)]
        cards.append(Card.of(photo.name, photo.picture, photo.labels, len(names), reasons, backgrounds(names)))
        advance()

    with track("Writing pre-labels", len(chosen)) as advance:
        folder.fill(((name, pool.files[name]) for name in by_name), note)
    if folder.failures:
        raise InputError(f"{folder.failures[0]}. Run the command again.")
    return cards
