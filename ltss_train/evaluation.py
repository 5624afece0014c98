"""Scoring a run."""

from dataclasses import asdict
from pathlib import Path

from ltss_data.dataset import Dataset, Split
from ltss_data.errors import InputError, some
from ltss_data.run import Run
from ltss_data.scoring.comparison import has_current_scores
from ltss_data.scoring.evaluation import Evaluation
from ltss_train.inference import Inference, Predictor
from ltss_train.processes import Processes


def evaluate(
    run: Run | str | Path,
    dataset: Dataset | None = None,
    *,
    split: str | None = None,
    weights: str = "last",
    device: str = "auto",
    inference: Inference | None = None,
    calibrated: bool = False,
) -> Evaluation:
    """On a split of the run's own data, or of `dataset`. The groups are always those of its training images."""
    run, processes = Run.of(run), Processes.join(device)
    with processes.first_goes_first():
        dataset = dataset or run.dataset()
        split = split or dataset.held_out_split
        data = scored_split(run, dataset, split)
    predictor = Predictor.load(run, weights, device, inference, calibrated)
    if calibrated and run.calibration(predictor.step).tuned_on == data.counts.fingerprint():
        raise InputError(
            f"The calibration was tuned on {data.origin}. `ltss calibrate` gives its cross-fitted score there."
        )
    run.warn_if_unfinished()
    (confusion,) = predictor.confusions(data, processes, [predictor.shift])
    about = {"run": run.folder.resolve().name, "split": split, "weights": weights, "step": predictor.step}
    about |= {"steps": run.record.settings["steps"], "data": data.counts.fingerprint()}
    about |= {"chosen_on_val": weights == "best", "calibrated": calibrated, "inference": asdict(predictor.inference)}
    return Evaluation(confusion, run.record.classes.names, run.counts.distribution().weights, about)


def current_scores(run: Run, dataset: Dataset, split: str, folder: Path, device: str) -> Evaluation:
    """Of the last weights: those in the folder if they are up to date, or else new ones, which it saves there."""
    processes = Processes.join(device)
    if processes.gather(has_current_scores(run, folder, dataset.split(split).counts.fingerprint()))[0]:
        return Evaluation.load(folder)
    evaluation = evaluate(run, dataset, split=split, device=device)
    if processes.is_first:
        evaluation.save(folder, evaluation.scores())
    return evaluation


def scored_split(run: Run, dataset: Dataset | None, split: str) -> Split:
    """The split, once it is known to have pictures and the run's classes."""
    data = (dataset or run.dataset()).split(split)
    ours, theirs = run.record.classes.names, data.classes.names
    if ours != theirs:
        differences = [f"'{a}' is '{b}'" for a, b in zip(ours, theirs) if a != b]
        cause = (
            f"{len(theirs)} classes, and the run {len(ours)}"
            if len(ours) != len(theirs)
            else f"other classes than the run: {some(differences)}"
        )
        raise InputError(f"{data.origin} has {cause}. Score the run on data with its class table.")
    data.require_pictures()
    return data
