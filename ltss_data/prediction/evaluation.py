"""What may be scored of a model's data, and the scores of an exported model."""

from pathlib import Path
from typing import Any

from ltss_data.datasets.dataset import Dataset, Split
from ltss_data.datasets.identity import identify
from ltss_data.datasets.opening import DatasetLike
from ltss_data.runs.exports import OnnxExport
from ltss_data.runs.leaks import Seen, held_out
from ltss_data.runs.run import Calibration, Run
from ltss_data.scoring.confusion import Confusion
from ltss_data.scoring.evaluation import Evaluation
from ltss_data.scoring.run_scores import data_state
from ltss_data.support.errors import InputError, some
from ltss_data.support.parallel import read_ahead
from ltss_data.support.progress import track


def evaluate_onnx(
    export: OnnxExport | str | Path,
    dataset: DatasetLike | None = None,
    *,
    split: str | None = None,
    seen: Seen = "refuse",
) -> Evaluation:
    """As `ltss_train.evaluate`, for the folder of `export_onnx`."""
    from ltss_data.prediction.onnx_predictor import OnnxPredictor

    export = export if isinstance(export, OnnxExport) else OnnxExport.open(export)
    run, record, dataset = export.run, export.record, run_data(export.run, dataset)
    split = split or dataset.held_out_split
    data, seen_counts = scored_split(run, dataset, split, seen)
    if record.calibration:
        require_untuned(record.calibration, dataset, data)
    predictor, confusion = OnnxPredictor.load(export, for_many=True), Confusion(len(run.record.classes))
    with track("Scoring", len(data.ids)) as advance:
        samples = zip(data.ids, read_ahead(data.sample, data.ids))
        for (image_id, truth), (labels, _) in predictor.stream(
            ((key, truth), picture) for key, (picture, truth) in samples
        ):
            flat = -1, truth.shape[-1]  # a volume is one image
            confusion.update(labels.reshape(flat), truth.reshape(flat), image_id)
            advance()
    about = about_scores(run, dataset, split, record.weights, record.step, bool(record.calibration)) | data_state(
        dataset, split
    )
    about |= {"precision": "int8" if record.int8 else "fp32"}
    about |= {"run": export.folder.resolve().name, "seen": {**seen_counts, "policy": seen}}
    return Evaluation(confusion, run.record.classes.names, run.counts.distribution().weights, about)


def about_scores(run: Run, dataset: Dataset, split: str, weights: str, step: int, calibrated: bool) -> dict[str, Any]:
    return {
        "run": run.folder.resolve().name,
        "dataset": str(dataset.base.path),
        "split": split,
        "weights": weights,
        "step": step,
        "steps": run.record.settings["steps"],
        "chosen_on_val": weights == "best",
        "calibrated": calibrated,
    }


def require_untuned(calibration: Calibration, dataset: Dataset, data: Split) -> None:
    pictures = {identity.picture for identity in identify(dataset, data)}
    if calibration.tuned_on == data.counts.fingerprint() or not pictures.isdisjoint(calibration.tuned_pictures):
        raise InputError(
            "The calibration was tuned on these images, or on some of them. "
            "`ltss calibrate` gives its cross-fitted score there, and --tune-on takes another split."
        )


def run_data(run: Run, dataset: DatasetLike | None) -> Dataset:
    return dataset if isinstance(dataset, Dataset) else run.dataset(dataset)


def scored_split(run: Run, dataset: Dataset, split: str, seen: Seen = "refuse") -> tuple[Split, dict[str, int]]:
    """What may be scored of a split, and how many of the images that the run was trained on are skipped and kept."""
    if split == "val" and split not in dataset.split_names:
        is_other_data = not run.dataset_place.exists() or not dataset.base.path.samefile(run.dataset_place)
        fix = "Run `ltss split`, and train on that split. Or pass --dataset with other images."
        other = f"Name the manifest of `ltss split` that it was trained on, or pass --split {dataset.main_split}."
        raise InputError(f"{dataset.path} has no val split. " + (other if is_other_data else fix))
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
