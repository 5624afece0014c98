"""Scoring a run."""

from dataclasses import asdict
from pathlib import Path

from ltss_data.datasets.dataset import Dataset
from ltss_data.datasets.opening import DatasetLike
from ltss_data.prediction.evaluation import about_scores, require_untuned, run_data, scored_split
from ltss_data.runs.leaks import Seen
from ltss_data.runs.run import Run
from ltss_data.scoring.evaluation import Evaluation
from ltss_data.scoring.run_scores import data_state, has_current_scores
from ltss_train.models.feature_cache import caching, feature_folder
from ltss_train.precision import precision_name
from ltss_train.prediction.predictor import Inference, Predictor
from ltss_train.processes import Processes


def evaluate(
    run: Run | str | Path,
    dataset: DatasetLike | None = None,
    *,
    split: str | None = None,
    weights: str = "last",
    device: str = "auto",
    inference: Inference | None = None,
    calibrated: bool = False,
    seen: Seen = "refuse",
) -> Evaluation:
    """On a split of the run's own data, or of `dataset`. The groups are always those of its training images.

    Images that it was trained on are refused, unless `seen` is "skip" or "keep".
    """
    run, processes = Run.of(run), Processes.join(device)
    with processes.first_goes_first():
        dataset = run_data(run, dataset)
        split = split or dataset.held_out_split
        data, seen_counts = scored_split(run, dataset, split, seen)
        state = data_state(dataset, split)
    predictor = Predictor.load(run, weights, device, inference, calibrated)
    if calibrated:
        require_untuned(run.calibration(predictor.step), dataset, data)
    run.warn_if_unfinished()
    with caching(feature_folder(dataset), predictor.settings.cache_gib):
        (confusion,) = predictor.confusions(data, processes, [predictor.shift])
    about = about_scores(run, dataset, split, weights, predictor.step, calibrated) | state
    about |= {"precision": precision_name(predictor.device, predictor.inference.precision)}
    about |= {"seen": {**seen_counts, "policy": seen}, "inference": asdict(predictor.inference)}
    return Evaluation(confusion, run.record.classes.names, run.counts.distribution().weights, about)


def current_scores(
    run: Run, dataset: Dataset, split: str, folder: Path, device: str, seen: Seen = "refuse"
) -> Evaluation:
    """Of the last weights: those in the folder if they are up to date, or else new ones, which it saves there."""
    processes = Processes.join(device)
    with processes.first_goes_first():
        state = data_state(dataset, split)
    if processes.gather(has_current_scores(run, folder, state))[0]:
        return Evaluation.load(folder)
    evaluation = evaluate(run, dataset, split=split, device=device, seen=seen)
    if processes.is_first:
        evaluation.save(folder, evaluation.scores(), force=True)
    return evaluation
