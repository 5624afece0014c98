"""Post-hoc logit adjustment (Menon et al., 2021): subtract τ·log(prior) from the class logits."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ltss_data.datasets.identity import identify
from ltss_data.datasets.opening import DatasetLike
from ltss_data.prediction.evaluation import run_data, scored_split
from ltss_data.runs.leaks import Seen
from ltss_data.runs.run import CALIBRATION_VERSION, Calibration, Run
from ltss_data.scoring.confusion import Confusion
from ltss_data.scoring.evaluation import Evaluation
from ltss_data.stats.frequencies import log_prior
from ltss_data.stats.measures import Level
from ltss_data.subsets.problem import seeded_order
from ltss_data.support.errors import InputError
from ltss_data.support.files import write_json
from ltss_train.models.feature_cache import caching, feature_folder
from ltss_train.prediction.predictor import Inference, Predictor
from ltss_train.processes import Processes

TAUS = (0.0, 0.1, 0.25, 0.5, 0.75, 1.0, 1.5)
FOLDS = 5


@dataclass(frozen=True)
class Calibrated:
    tau: float  # the one that is saved
    fold_taus: list[float]  # the one that each fold was scored with
    before: Evaluation
    after: Evaluation


def calibrate(
    run: Run | str | Path,
    dataset: DatasetLike | None = None,
    *,
    split: str = "val",
    tune_on: str | None = None,
    level: Level | None = None,
    device: str = "auto",
    seen: Seen = "refuse",
    inference: Inference | None = None,
) -> Calibrated:
    """No image is scored with a τ that it helped to choose: τ comes from `tune_on`, or else from the other folds."""
    run, processes = Run.of(run), Processes.join(device)
    data = run_data(run, dataset)
    if tune_on == split:
        raise InputError("--tune-on must differ from --split. Leave it out to cross-fit.")
    predictor, weights = Predictor.load(run, device=device, inference=inference), run.counts.distribution().weights
    level = level or ("pixel" if predictor.settings.per_pixel else "image")
    shifts = [-tau * log_prior(weights[level]) for tau in TAUS]

    def candidates(name: str) -> list[Evaluation]:
        images, seen_counts = scored_split(run, data, name, seen)
        with caching(feature_folder(data), predictor.settings.cache_gib):
            confusions = predictor.confusions(images, processes, shifts)
        return [
            Evaluation(confusion, run.record.classes.names, weights, {"seen": seen_counts}) for confusion in confusions
        ]

    scored = candidates(split)
    if tune_on:
        chosen = choose(candidates(tune_on))
        after, folds = scored[chosen], [chosen]
    else:
        (after, folds), chosen = cross_fit(scored), choose(scored)
    if processes.is_first:
        tuning = data.split(tune_on or split)
        pictures = [identity.picture for identity in identify(data, tuning)]
        shift, fingerprint = shifts[chosen].tolist(), tuning.counts.fingerprint()
        calibration = Calibration(
            CALIBRATION_VERSION, TAUS[chosen], level, shift, predictor.step, fingerprint, pictures
        )
        write_json(run.folder / "calibration.json", calibration)
    return Calibrated(TAUS[chosen], [TAUS[index] for index in folds], scored[0], after)


def choose(candidates: list[Evaluation], ids: list[str] | None = None) -> int:
    """The best mean of the group scores, in which the tail has two thirds of the say. A tie goes to the earlier one."""
    means = []
    for candidate in candidates:
        confusion = candidate.confusion if ids is None else candidate.confusion.select(ids)
        scores = replace(candidate, confusion=confusion, resamples=0).scores(rule="truth")
        means.append(
            np.mean(
                [score for level in scores["groups"] for score in scores[level].values() if score is not None] or [0]
            )
        )
    return int(np.argmax(means))


def cross_fit(candidates: list[Evaluation]) -> tuple[Evaluation, list[int]]:
    ids = sorted(candidates[0].confusion.images)
    if len(ids) < 2:
        raise InputError("Cross-fitting needs at least two images. Pass --tune-on with another split.")
    pooled, choices = Confusion(candidates[0].confusion.classes), []
    for fold in np.array_split(seeded_order(len(ids), 0), min(FOLDS, len(ids))):
        held_out = [ids[row] for row in fold]
        choices.append(choose(candidates, sorted(set(ids) - set(held_out))))
        pooled.merge(candidates[choices[-1]].confusion.select(held_out))
    return replace(candidates[0], confusion=pooled), choices
