"""Scoring a run."""

from dataclasses import asdict
from pathlib import Path

from ltss_data.datasets.dataset import Dataset, Split
from ltss_data.datasets.identity import identify
from ltss_data.datasets.opening import DatasetLike
from ltss_data.runs.leaks import Seen, held_out
from ltss_data.runs.run import Calibration, Run
from ltss_data.scoring.evaluation import Evaluation
from ltss_data.scoring.run_scores import data_state, has_current_scores
from ltss_data.support.errors import InputError, some
from ltss_train.models.feature_cache import caching, feature_folder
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
        _require_untuned(run.calibration(predictor.step), dataset, data)
    run.warn_if_unfinished()
    with caching(feature_folder(dataset), predictor.settings.cache_gib):
        (confusion,) = predictor.confusions(data, processes, [predictor.shift])
    about = {"run": run.folder.resolve().name, "split": split, "weights": weights, "step": predictor.step}
    about |= {
        "dataset": str(dataset.base.path),
        "steps": run.record.settings["steps"],
        "seen": {**seen_counts, "policy": seen},
        **state,
    }
    about |= {"chosen_on_val": weights == "best", "calibrated": calibrated, "inference": asdict(predictor.inference)}
    return Evaluation(confusion, run.record.classes.names, run.counts.distribution().weights, about)


def _require_untuned(calibration: Calibration, dataset: Dataset, data: Split) -> None:
    pictures = {identity.picture for identity in identify(dataset, data)}
    if calibration.tuned_on == data.counts.fingerprint() or not pictures.isdisjoint(calibration.tuned_pictures):
        raise InputError(
            f"The calibration was tuned on {data.origin}, or on some of its images. "
            "`ltss calibrate` gives its cross-fitted score there."
        )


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


def run_data(run: Run, dataset: DatasetLike | None) -> Dataset:
    return dataset if isinstance(dataset, Dataset) else run.dataset(dataset)


def scored_split(run: Run, dataset: Dataset, split: str, seen: Seen = "refuse") -> tuple[Split, dict[str, int]]:
    """What may be scored of a split, and how many of the images that the run was trained on are skipped and kept."""
    if split == "val" and split not in dataset.split_names:
        is_other_data = not run.dataset_place.exists() or not dataset.base.path.samefile(run.dataset_place)
        fix = "Run `ltss split`, and train on that split. Or pass --dataset with other images."
        raise InputError(
            f"{dataset.path} has no val split. "
            + (f"Pass --split {dataset.main_split}, or make one with `ltss split`." if is_other_data else fix)
        )
    require_scorable(run, dataset.split(split))
    data, counts = held_out(run, dataset, split, seen)
    return run.reading(data), counts


def require_scorable(run: Run, data: Split) -> None:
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
