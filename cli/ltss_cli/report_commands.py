"""compare and report."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ltss_cli import flags
from ltss_cli.console import say, show_json
from ltss_cli.source import Source
from ltss_data.support.errors import InputError

if TYPE_CHECKING:
    from ltss_data.runs.leaks import Seen
    from ltss_data.scoring.comparison import Entry


def _entries(source: Source, paths: list[str], device: str, seen: "Seen", outputs: list[Path | None]) -> "list[Entry]":
    from ltss_data.runs.run import RECORD_FILE, Run
    from ltss_train.prediction.results import scored_entries

    source.announce("Input: " + (", " if len(", ".join(paths)) < 70 else "\n       ").join(paths))
    split, runs = source.split or "val", [Run.open(path) for path in paths if (Path(path) / RECORD_FILE).is_file()]
    for run in runs:
        source.workspace.require_outside(run.dataset_place)
    source.guard(outputs, *runs)
    entries = scored_entries(paths, split, source.dataset, seen=seen, device=device, open_data=source.run_data)
    source.guard(outputs, *(entry.evaluation for entry in entries))
    return entries


def compare(
    source: Source,
    paths: Annotated[
        list[str], Argument(help="Runs or scored folders. The first is the reference.", show_default=False)
    ],
    levels: flags.Levels = None,
    grouping: flags.Grouping = "paper",
    allow_mixed: flags.AllowMixed = False,
    seen: flags.Seen = "refuse",
    force: flags.Force = False,
    device: flags.Device = "auto",
    out: Annotated[
        list[Path] | None, Option(help="Also write the table to this .md, .csv, .tex or .json file; may be repeated.")
    ] = None,
    labels: Annotated[
        list[str] | None, Option("--label", help="A row's name. Repeat it for every row, in order.")
    ] = None,
    intervals: Annotated[bool, Option("--intervals", help="Put the intervals into a .tex table too.")] = False,
) -> None:
    """Compare results, with paired intervals."""
    from ltss_cli.score_view import show_comparison
    from ltss_data.scoring import comparison, tables

    entries = _entries(source, paths, device, seen, list(out or ()))
    result = comparison.compare(entries, flags.listed(levels), grouping, allow_mixed, labels)
    for path in out or []:
        tables.export_comparison(result, path, force, intervals)
    show_json(result) if source.json else show_comparison(result)


def report(
    source: Source,
    paths: Annotated[
        list[str] | None,
        Argument(
            help="A dataset or a manifest, or runs and scored folders. By default the workspace's last link.",
            show_default=False,
        ),
    ] = None,
    out: Annotated[Path | None, Option(help="The HTML file. By default a new one in the workspace.")] = None,
    figures: Annotated[Path | None, Option(help="Also write the plots into this folder, as PDF files.")] = None,
    labels: Annotated[
        list[str] | None, Option("--label", help="A result's name. Repeat it for every result, in order.")
    ] = None,
    allow_mixed: flags.AllowMixed = False,
    seen: flags.Seen = "refuse",
    force: flags.Force = False,
    device: flags.Device = "auto",
) -> None:
    """Write one self-contained HTML page about a dataset or about runs."""
    from ltss_data.runs.run import RECORD_FILE
    from ltss_data.scoring.evaluation import CONFUSION_FILE

    if out and out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{out}: a report's name must end in .html.")
    paths = paths or list(filter(None, [source.workspace.chain().run]))
    if len(paths) > 1 or any((Path(path) / name).is_file() for path in paths for name in (RECORD_FILE, CONFUSION_FILE)):
        from ltss_train.prediction.results import report_runs

        entries = _entries(source, paths, device, seen, [out, figures])
        out = out or source.workspace.new_path("reports", "-".join(entry.label for entry in entries), ".html")
        report_runs(
            entries,
            out,
            source.split or "val",
            source.dataset,
            seen=seen,
            device=device,
            open_data=source.run_data,
            allow_mixed=allow_mixed,
            force=force,
            labels=labels,
            figures=figures,
        )
    elif labels:
        raise InputError("--label names runs and scored folders. Leave it out for a dataset's report.")
    else:
        from ltss_data.figures.dataset_report import write_dataset_report

        dataset = source.open(paths[0] if paths else None)
        source.guard([out, figures])
        out = out or source.workspace.new_path("reports", dataset.name, ".html")
        write_dataset_report(dataset, out, source.split, source.workers, force, figures)
        source.remember(dataset)
    written = {key: str(place) for key, place in (("report", out), ("figures", figures)) if place}
    if source.json:
        return show_json(written)
    return say("\n".join(f"{key.capitalize()}: {place}" for key, place in written.items()))
