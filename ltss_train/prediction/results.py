"""What `ltss compare` and `ltss report` do with runs. torch is imported only if a model has to run."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from ltss_data.datasets.dataset import Dataset
from ltss_data.runs.exports import is_onnx_export
from ltss_data.runs.leaks import Seen
from ltss_data.runs.run import Run
from ltss_data.scoring.comparison import Entry, chosen_labels, load_entries
from ltss_data.support.errors import InputError

Paths = Sequence[str | Path] | str | Path
OpenData = Callable[[Run], Dataset]


def scored_entries(
    paths: Paths,
    split: str = "val",
    other_data: str | Path | None = None,
    *,
    seen: Seen = "refuse",
    device: str = "auto",
    open_data: OpenData | None = None,
) -> list[Entry]:
    """As `load_entries`, but a run that lacks scores on its data as that is now gets them first."""

    for path in filter(is_onnx_export, [paths] if isinstance(paths, str | Path) else paths):
        raise InputError(
            f"{path} is an ONNX export. Run `ltss eval` on it, and name the folder of scores that it writes."
        )

    def score(run: Run, dataset: Dataset, folder: Path) -> None:
        from ltss_train.prediction.evaluation import current_scores

        current_scores(run, dataset, split, folder, device, seen)

    return load_entries(paths, split, other_data, seen=seen, open_data=open_data, score=score)


def report_runs(
    entries: list[Entry],
    path: str | Path,
    split: str = "val",
    other_data: str | Path | None = None,
    *,
    seen: Seen = "refuse",
    device: str = "auto",
    open_data: OpenData | None = None,
    allow_mixed: bool = False,
    force: bool = False,
    labels: Sequence[str] | None = None,
    figures: str | Path | None = None,
) -> None:
    """The page of `ltss report`. It shows example predictions if the runs' data is at hand."""
    from ltss_data.figures.run_report import doubted_regions, write_run_report

    labels = chosen_labels([entry.label for entry in entries], labels)
    entries = [replace(entry, label=label) for entry, label in zip(entries, labels)]
    runs = {entry.label: entry.run for entry in entries if entry.run}
    first, images, predictors, doubted = next(iter(runs.values()), None), None, {}, []
    if first and (other_data or first.dataset_place.exists()):
        from ltss_data.prediction.evaluation import scored_split
        from ltss_train.prediction.predictor import Predictor

        dataset = open_data(first) if open_data else first.dataset(other_data)
        images, _ = scored_split(first, dataset, split, seen)
        doubted = [] if other_data else doubted_regions(first, dataset)
        predictors = {label: Predictor.load(run, device=device).labels_of for label, run in runs.items()}
    write_run_report(entries, path, images, predictors, allow_mixed, force, doubted, figures)
