"""sweep."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from ltss_cli.console import say, show_json, show_table
from ltss_cli.flags import Seen
from ltss_cli.source import Source
from ltss_cli.train_commands import collect_settings
from ltss_data.support.errors import InputError, bullets, plural, printable

if TYPE_CHECKING:
    from ltss_train.sweep.sweeps import Sweep


def sweep(
    source: Source,
    grid: Annotated[
        str, Argument(help="A TOML file, or a shipped grid: methods, table-2 … table-6.", show_default=False)
    ],
    path: Annotated[
        str | None,
        Argument(metavar="[DATASET]", help="By default the grid's, or else the workspace's.", show_default=False),
    ] = None,
    data: Annotated[
        list[str] | None, Option(metavar="NAME=FOLDER", help="Where a dataset that the grid names is; may be repeated.")
    ] = None,
    out: Annotated[Path | None, Option(help="The folder for the runs. By default the workspace's sweeps/.")] = None,
    only: Annotated[
        str, Option(help="Only the runs with this in their name; * is any text.", show_default=False)
    ] = "*",
    dry_run: Annotated[bool, Option("--dry-run", help="Check and list the runs.")] = False,
    seen: Seen = "refuse",
    preset: Annotated[str | None, Option(help="For every run, whatever the grid says; so are the next three.")] = None,
    steps: Annotated[int | None, Option(help="Optimiser steps.")] = None,
    device: Annotated[str | None, Option(help="auto, cpu, cuda, cuda:N or mps.")] = None,
    assignments: Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any setting.")] = None,
) -> None:
    """Train a grid of models, methods and seeds, and compare them. Run it again to continue it."""
    from ltss_cli.score_view import show_comparison
    from ltss_train.sweep.grid import grid_path, needs_dataset
    from ltss_train.sweep.sweeps import plan_sweep, run_sweep

    flags = {"preset": preset, "steps": steps, "device": device, "workers": source.workers}
    settings = collect_settings(flags, assignments)
    source.announce(f"Input: {grid}")
    named = {}
    for binding in data or ():
        name, _, place = binding.partition("=")
        if not place:
            raise InputError(f"--data takes NAME=FOLDER, and '{binding}' names no folder.")
        named[name.strip()] = source.open(place)
    needs_default = needs_dataset(grid_path(grid), settings)
    dataset = source.open(path) if path or needs_default or (source.dataset and not data) else None
    source.guard([out])
    planned = plan_sweep(grid, dataset, data=named, out=out, only=only, workspace=source.workspace, **settings)
    if dry_run:
        return show_json({"runs": _rows(planned), "missing": planned.missing}) if source.json else _show_plan(planned)
    result = run_sweep(planned, seen)
    if source.json:
        show_json({"runs": _rows(planned), "comparisons": result.comparisons, "failures": result.failures})
    for name, comparison in () if source.json else result.comparisons.items():
        say(f"\n{printable(name)}", "bold")
        show_comparison(comparison)
        say(f"\nTable: {comparison['table']}")
    if result.failures:
        causes = bullets(f"{name}: {cause}" for name, cause in result.failures.items())
        raise InputError(f"{plural(len(result.failures), 'run')} failed:{causes}The same command tries them again.")
    return None


def _rows(planned: "Sweep") -> list[dict[str, Any]]:
    return [
        {"name": job.name, "run": str(job.folder), "state": job.state, "method": list(job.settings.methods)}
        | {key: getattr(job.settings, key) for key in ("model", "backbone", "preset", "seed")}
        | {"steps": job.settings.steps or None}
        for job in planned.jobs
    ]


def _show_plan(planned: "Sweep") -> None:
    from ltss_data.support.text import number

    rows = _rows(planned)
    show_table(["Run", "state", "steps"], [[row["name"], row["state"], number(row["steps"])] for row in rows], 2)
    say(f"\n{plural(len(rows), 'run')}, of which {sum(row['state'] == 'finished' for row in rows)} finished.")
    if planned.missing:
        say(f"To run them, add: {' '.join(f'--data {name}=FOLDER' for name in planned.missing)}")
