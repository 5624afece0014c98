"""Scoring a run."""

import zlib
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ltss_data.dataset import Dataset, Split
from ltss_data.errors import InputError, some
from ltss_data.run import Run
from ltss_data.scoring.evaluation import Evaluation
from ltss_data.workspace import slug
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
        split = split or ("test" if dataset.split_names == ["test"] else "val")
        data = scored_split(run, dataset, split)
    predictor = Predictor.load(run, weights, device, inference, calibrated)
    if calibrated and run.calibration(predictor.step).tuned_on == data.counts.fingerprint():
        raise InputError(
            f"The calibration was tuned on {data.origin}. `ltss calibrate` gives its cross-fitted score there."
        )
    (confusion,) = predictor.confusions(data, processes, [predictor.shift])
    about = {"run": run.folder.resolve().name, "split": split, "weights": weights, "step": predictor.step}
    about |= {"chosen_on_val": weights == "best", "calibrated": calibrated, "inference": asdict(predictor.inference)}
    return Evaluation(confusion, run.record.classes.names, run.counts.distribution().weights, about)


def scores_name(about: dict[str, Any], other_data: Path | None) -> str:
    """The split's name for a plain evaluation. Any other gets a name of its own, so that it replaces nothing."""
    inference = about["inference"]
    parts = [
        about["split"],
        other_data and f"{slug(other_data.resolve().name)}-{zlib.crc32(bytes(other_data.resolve())):08x}",
    ]
    parts += [
        about["chosen_on_val"] and "best",
        about["calibrated"] and "calibrated",
        *(key for key in ("sliding", "flip") if inference[key]),
    ]
    parts += [
        inference["scales"] != (1,) and "x" + "+".join(f"{scale:g}" for scale in inference["scales"]),
        inference["precision"] == "bf16" and "bf16",
    ]
    return "-".join(filter(None, parts))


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
