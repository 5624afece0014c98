"""gini, scan and check."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from ltss_cli.console import say, show_json, suggest
from ltss_cli.flags import Device, Force, Input, Plot
from ltss_cli.source import Source
from ltss_data.support.errors import InputError, plural
from ltss_data.support.files import WriteError
from ltss_data.support.outputs import open_output

if TYPE_CHECKING:
    from ltss_data.datasets.dataset import Dataset
    from ltss_data.stats.measures import Distribution


def gini(
    source: Source,
    datasets: Annotated[
        list[str] | None,
        Argument(
            help="Datasets, manifests, count tables or benchmarks. By default the workspace's.", show_default=False
        ),
    ] = None,
    plot: Plot = None,
    force: Force = False,
) -> None:
    """Show how long-tailed a dataset is, or set several side by side."""
    from ltss_cli.distribution_view import show_distribution, show_side_by_side
    from ltss_data.datasets.label_datasets import CountTable, ScannedTable
    from ltss_data.datasets.manifest import Subset

    check_plot(plot)
    distributions: dict[str, Distribution] = {}
    for given in datasets or [None]:  # type: ignore[list-item]
        dataset = source.open(given)
        source.guard([plot], dataset)
        label = dataset.name if dataset.name not in distributions else f"{dataset.name} ({len(distributions) + 1})"
        distributions[label] = dataset.distribution(source.split)
        if not isinstance(dataset, CountTable | ScannedTable | Subset):
            with suppress(WriteError):  # the measures do not need it
                _store_counts(source, dataset)
    draw(plot, distributions, force)
    summaries = {label: distribution.summary() for label, distribution in distributions.items()}
    if len(distributions) == 1:
        source.remember(dataset)
        show_json(summaries[label]) if source.json else show_distribution(distributions[label])
        if not (source.json or isinstance(dataset, CountTable | ScannedTable)):
            _suggest_use_of(dataset, summaries[label]["image"]["gini"])
    elif source.json:
        show_json({"datasets": [{"name": label, **summary} for label, summary in summaries.items()]})
    else:
        show_side_by_side(summaries)


def _suggest_use_of(dataset: "Dataset", gini: float | None) -> None:
    """A benchmark is more long-tailed than its source."""
    subset = [f"ltss build-subset --target-gini {gini + (1 - gini) / 10:.2f}"] if gini and gini < 0.9 else []
    suggest("ltss train --preset best" if "val" in dataset.split_names else "ltss split", *subset)


def check_plot(plot: Path | None) -> None:
    if plot:
        from ltss_data.figures.plots import plot_format

        plot_format(plot)


def draw(plot: Path | None, distributions: "dict[str, Distribution]", force: bool, shaded: str | None = None) -> None:
    if plot:
        from ltss_data.figures.plots import distribution_figure, save_plot

        save_plot(distribution_figure(distributions, shaded), plot, force)
        say(f"Plot: {plot}", stderr=True)


def _store_counts(source: Source, dataset: "Dataset") -> Path:
    """The workspace's table of this split, which is kept up to date."""
    from ltss_data.stats.parquet import holds_counts, write_counts

    split = source.split or dataset.main_split
    path, counts = source.workspace.file_for("counts", dataset.path, split, ".parquet"), dataset.split(split).counts
    if not holds_counts(path, counts):
        write_counts(path, counts)
    return path


def scan(
    source: Source,
    path: Input = None,
    out: Annotated[Path | None, Option(help="The Parquet file to write. By default one in the workspace.")] = None,
    force: Force = False,
) -> None:
    """Count each class's pixels in each mask, into a Parquet table."""
    from ltss_data.datasets.mask_dataset import MaskDataset
    from ltss_data.stats.parquet import write_counts

    if out and out.suffix.lower() != ".parquet":
        raise InputError(f"{out}: the table's name must end in .parquet.")
    dataset = source.open(path, "dataset")
    split = source.split or dataset.main_split
    source.guard([out], dataset)
    table = out or source.workspace.file_for("counts", dataset.path, split, ".parquet")
    with open_output(table, force=force or not out) as temporary:
        write_counts(temporary, dataset.split(split).counts)
    counts, scanned = dataset.split(split).counts, dataset.scan(split) if isinstance(dataset, MaskDataset) else None
    decoded, skipped = (scanned.decoded, len(scanned.unreadable)) if scanned else (None, 0)
    source.remember(dataset)
    if source.json:
        return show_json(
            {
                "images": len(counts),
                "classes": len(counts.names),
                "decoded": decoded,
                "skipped": skipped,
                "table": str(table),
            }
        )
    say(
        f"{plural(len(counts), 'image')}, {plural(len(counts.names), 'class')}"
        + (f"; {plural(decoded, 'mask')} decoded" if decoded is not None else "")
    )
    say(f"Table: {table}")
    return suggest("ltss gini")


def check(
    source: Source,
    path: Annotated[
        str | None,
        Argument(metavar="[INPUT]", help="A dataset, a manifest or a run. By default the workspace's dataset."),
    ] = None,
    count: Annotated[int, Option(min=1, help="For a run, how many doubtful labels to list.")] = 50,
    device: Device = "auto",
) -> None:
    """List everything that would spoil training, and for a run its doubtful labels. Exits with 1 on an error."""
    from itertools import groupby

    from ltss_data.datasets.check import check_dataset
    from ltss_data.runs.run import RECORD_FILE

    run = source.open_run(path) if path and Path(path, RECORD_FILE).is_file() else None
    dataset = source.run_data(run) if run else source.open_whole(path)
    findings = check_dataset(dataset, [source.split] if source.split else None, source.workers)
    errors, suspects = sum(finding.is_error for finding in findings), None
    source.remember_run(run) if run else source.remember(dataset)
    if run and not errors:
        from ltss_train.mining.suspects import suspect_labels

        suspects = suspect_labels(run, count, dataset=dataset, device=device)
    if source.json:
        listed = [finding._asdict() | {"fix": finding.fix, "error": finding.is_error} for finding in findings]
        show_json({"errors": errors, "warnings": len(findings) - errors, "findings": listed, "suspects": suspects})
    else:
        for kind, group in groupby(findings, lambda finding: finding.kind):
            alike = list(group)
            heading, colour = ("Error", "red") if alike[0].is_error else ("Warning", "yellow")
            say(f"\n{heading}: {kind} ({len(alike):,})", f"bold {colour}")
            say("".join(f"  {finding.file}: {finding.cause}\n" for finding in alike) + f"  Fix: {alike[0].fix}")
        if suspects:
            say(f"\nDoubtful labels, the most doubted first ({len(suspects):,})", "bold")
            say(
                "".join(f"  {each.file}: '{each.label}' looks like '{each.looks_like}'\n" for each in suspects)
                + "  `ltss report` shows them."
            )
        say(f"\n{plural(errors, 'error')}, {plural(len(findings) - errors, 'warning')}")
        if not errors:
            suggest("ltss report" if run else "ltss gini")
    if errors:
        raise Exit(1)
