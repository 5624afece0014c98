"""Running a grid: every run is trained, resumed or skipped, and then those of each dataset are compared."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import count
from pathlib import Path
from typing import Any

from ltss_data.datasets.benchmarks import benchmark_names
from ltss_data.datasets.dataset import Dataset
from ltss_data.datasets.identity import identify
from ltss_data.datasets.opening import DatasetLike
from ltss_data.datasets.workspace import Workspace, WorkspaceLike
from ltss_data.labels.sides import find_sides
from ltss_data.masks.ranges import value_range
from ltss_data.runs.leaks import (
    Seen,
    changed_images,
    describe_seen,
    require_policy,
    seen_advice,
    seen_images,
    trained_on,
)
from ltss_data.runs.run import RECORD_FILE, Run, weights_checksum
from ltss_data.runs.runtime import RUNTIME_KEYS
from ltss_data.scoring.comparison import Entry, compare
from ltss_data.scoring.run_scores import seen_variant
from ltss_data.scoring.tables import export_comparison
from ltss_data.support.errors import InputError
from ltss_data.support.files import read_text
from ltss_data.support.progress import log
from ltss_train.engine.training import resume, train
from ltss_train.mining.pool import teaching_checksum
from ltss_train.models.weights import settings_of
from ltss_train.prediction.evaluation import current_scores
from ltss_train.processes import Processes
from ltss_train.settings import Settings
from ltss_train.setup.config import Given, read_config, users_layer
from ltss_train.setup.planning import plan
from ltss_train.setup.resolving import stated_settings
from ltss_train.sweep.grid import Cell, grid_path, read_grid
from ltss_train.sweep.grid_data import dataset_folders, dataset_places, group_source, open_named, source_name


@dataclass(frozen=True)
class Job:
    label: str
    folder: Path
    dataset: Dataset | None  # None while its place is not given
    benchmark: str | None  # whose published settings lie beneath the grid's
    given: dict[str, Any]
    settings: Settings

    @property
    def name(self) -> str:
        return f"{self.folder.parent.name}/{self.folder.name}"

    @property
    def state(self) -> str:
        if self.dataset is None:
            return "no data"
        if not (self.folder / RECORD_FILE).is_file():
            return "new"
        return "finished" if Run.open(self.folder).is_finished else "unfinished"


@dataclass(frozen=True)
class Sweep:
    name: str
    jobs: list[Job]
    missing: list[str]  # the datasets whose place is not given
    datasets: dict[str, Dataset]  # by the folder of their runs; those of the whole grid, whichever runs are chosen


@dataclass(frozen=True)
class SweepResult:
    comparisons: dict[str, dict[str, Any]]  # by dataset; as `ltss compare --json`, plus the "table" that was written
    failures: dict[str, str]  # by run


def plan_sweep(
    grid: str | Path,
    dataset: DatasetLike | None = None,
    *,
    data: Mapping[str, DatasetLike] | None = None,
    out: str | Path | None = None,
    only: str = "*",
    workspace: WorkspaceLike = None,
    **settings: Any,
) -> Sweep:
    """Checks every run and trains none. `data` has the places of the grid's datasets; `settings` override its own."""
    path, workspace = grid_path(grid), Workspace.of(workspace)
    cells, out = read_grid(path, settings), Path(out or workspace.root / "sweeps")
    places = dataset_places(path, list(dict.fromkeys(cell.dataset for cell in cells)), dataset, dict(data or {}))
    folders = dataset_folders(places)
    jobs: list[Job] = []
    with Processes.join(str(cells[0].settings.get("device", "auto"))).first_goes_first():
        opened = {name: open_named(name, place, out, workspace) for name, place in places.items() if place}
        for cell in cells:
            folder = out / folders[cell.dataset] / f"{cell.label}-seed{cell.settings.get('seed', 0)}"
            try:
                job = _job(cell, folder, opened.get(cell.dataset))
            except InputError as error:
                raise InputError(f"{path}, run {folder.name}: {error}") from error
            others = [other for other in jobs if other.folder.parent == folder.parent]
            if not any(_same_recipe(other.settings, job.settings) for other in others):
                jobs.append(replace(job, folder=_folder_of(job, {other.folder for other in others})))
    chosen = [job for job in jobs if fnmatchcase(job.name, f"*{only}*")]
    if not chosen:
        raise InputError(f"{path} has no run with '{only}' in its name. --dry-run lists them.")
    unplaced = {job.folder.parent.name for job in chosen if not job.dataset}
    missing = dict.fromkeys(source_name(str(name)) for name, folder in folders.items() if folder in unplaced)
    datasets = {folders[name]: dataset for name, dataset in opened.items() if "val" in dataset.split_names}
    name = path.stem if len(chosen) == len(jobs) else f"{path.stem}-part"
    return Sweep(name, chosen, list(missing), datasets)


def run_sweep(sweep: Sweep, seen: Seen = "refuse") -> SweepResult:
    """In a single process, a run that fails is reported and the others go on."""
    if sweep.missing:
        raise InputError(f"Say where the data is: {' '.join(f'--data {name}=FOLDER' for name in sweep.missing)}")
    jobs = [(job, job.dataset) for job in sweep.jobs if job.dataset]
    processes = Processes.join(sweep.jobs[0].settings.device)
    with processes.first_goes_first():
        for dataset in {dataset for _, dataset in jobs}:
            _require_scorable(dataset, seen)
    entries: dict[Path, list[tuple[str, Entry]]] = {}
    failures = {}
    for number, (job, dataset) in enumerate(jobs, 1):
        state = processes.gather(job.state)[0]
        log.info(f"Run {number} of {len(jobs)}, {state}: {job.name}")
        try:
            if state == "new":
                given: dict[str, Any] = {"eval_every": 0} | job.given  # it is scored below, and once is enough
                train(dataset, out=job.folder, config=job.benchmark, **given)
            elif state == "unfinished":
                resume(job.folder, dataset, **{key: job.given[key] for key in RUNTIME_KEYS if key in job.given})
            run = Run.open(job.folder)
            folder = run.scores_folder("val", None, seen_variant(seen))
            scores = current_scores(run, dataset, "val", folder, job.settings.device, seen)
            entries.setdefault(job.folder.parent, []).append((job.label, Entry(job.folder.name, scores, run)))
        except Exception as error:
            if processes.count > 1:  # the others may not have failed, and would wait for this one
                raise
            failures[job.name] = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
            log.warning(f"{job.name} failed, and is left out of the comparison: {failures[job.name]}")
            if job.folder.parent not in entries:
                log.warning("The next run that finishes takes its place as the reference.")
    return SweepResult(
        {folder.name: _compared(sweep, folder, runs, processes) for folder, runs in entries.items()}, failures
    )


def _require_scorable(dataset: Dataset, seen: Seen) -> None:
    require_policy(seen)
    val = dataset.split("val")
    val.require_pictures()
    copies = seen_images(identify(dataset, val), identify(dataset, dataset.split()))
    if copies and seen == "refuse":
        raise InputError(describe_seen(copies, val, "the runs would be") + seen_advice(copies, val))


def _compared(sweep: Sweep, folder: Path, labelled: list[tuple[str, Entry]], processes: Processes) -> dict[str, Any]:
    entries, labels = [entry for _, entry in labelled], {entry.label: label for label, entry in labelled}
    if source := group_source(sweep.datasets[folder.name], sweep.datasets):
        weights = sweep.datasets[source].split().counts.distribution().weights
        entries = [replace(entry, evaluation=replace(entry.evaluation, weights=weights)) for entry in entries]
    comparison: dict[str, Any] = compare(entries) | {"groups_of": source or folder.name}
    for row in comparison["rows"]:
        row["label"] = labels[row["label"]]
    if processes.is_first:
        record = folder / f"{sweep.name}.json"
        is_earlier_table = record.is_file() and '"delta_intervals"' in read_text(record)
        for suffix in ("md", "json"):
            export_comparison(comparison, folder / f"{sweep.name}.{suffix}", force=is_earlier_table)
    return comparison | {"table": str(folder / f"{sweep.name}.md")}


def _job(cell: Cell, folder: Path, dataset: Dataset | None) -> Job:
    given = users_layer(cell.settings)
    benchmark = cell.dataset if cell.dataset in benchmark_names() else None
    if dataset:
        settings = plan(dataset, None, benchmark, **given).settings
    else:
        settings = stated_settings(Given.of([read_config(benchmark), given]))
    return Job(cell.label, folder, dataset, benchmark, given, settings)


def _same_recipe(first: Settings, second: Settings) -> bool:
    return replace(first, **{key: getattr(second, key) for key in RUNTIME_KEYS}) == second


def _is_run_of(job: Job, run: Run) -> bool:
    """Another dataset may have the same masks under other pictures, so the place counts unless the data has moved."""
    if job.dataset is None or not _same_recipe(settings_of(run), job.settings):
        return False
    same_place = not run.dataset_place.exists() or run.dataset_place.samefile(job.dataset.base.path)
    images = job.dataset.split()
    if not same_place or run.counts.fingerprint() != images.counts.fingerprint():
        return False
    if job.settings.flip and run.record.classes.flip_pairs != find_sides(images.classes).pairs:
        return False
    if run.record.first_weights not in (None, weights_checksum(job.settings.init)):
        return False
    if run.record.teaching and run.record.teaching != teaching_checksum(job.settings):
        return False
    if run.record.scaling == "type" and value_range(list(images.pictures.values())):
        return False
    return not changed_images(identify(job.dataset, images), trained_on(run.folder, job.dataset))


def _folder_of(job: Job, taken: set[Path]) -> Path:
    """That of the same run, whichever grid made it. Or else one that is free."""
    for record in sorted(job.folder.parent.glob(f"[!.]*/{RECORD_FILE}")):
        with suppress(InputError):
            if _is_run_of(job, Run.open(record.parent)):
                return record.parent
    folders = (Path(f"{job.folder}-{number}") if number > 1 else job.folder for number in count(1))
    return next(folder for folder in folders if folder not in taken and not folder.exists())
