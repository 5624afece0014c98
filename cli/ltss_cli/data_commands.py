"""gini, scan and check."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from ltss_cli.console import say, show_json
from ltss_cli.flags import Input, Plot
from ltss_cli.source import Source
from ltss_data.errors import InputError, plural

if TYPE_CHECKING:
    from ltss_data.dataset import Dataset
    from ltss_data.measures import Distribution


def gini(
    source: Source,
    datasets: Annotated[
        list[str] | None,
        Argument(
            help="Datasets, manifests, count tables or benchmarks. By default the workspace's.", show_default=False
        ),
    ] = None,
    plot: Plot = None,
) -> None:
    """Show how long-tailed a dataset is, or set several side by side."""
    from ltss_cli.distribution_view import show_distribution, show_side_by_side

    distributions: dict[str, Distribution] = {}
    for given in datasets or [None]:  # type: ignore[list-item]
        dataset = source.open(given)
        check_plot(plot, dataset)
        label = dataset.name if dataset.name not in distributions else f"{dataset.name} ({len(distributions) + 1})"
        distributions[label] = dataset.distribution(source.split)
        if dataset.format not in ("counts", "table", "manifest"):
            _store_counts(source, dataset)
    summaries = {label: distribution.summary() for label, distribution in distributions.items()}
    if len(distributions) == 1:
        source.remember(dataset)
        show_json(summaries[label]) if source.json else show_distribution(distributions[label])
    elif source.json:
        show_json({"datasets": [{"name": label, **summary} for label, summary in summaries.items()]})
    else:
        show_side_by_side(summaries)
    draw(plot, distributions)


def check_plot(plot: Path | None, dataset: "Dataset") -> None:
    if plot:
        from ltss_data.figures.plots import plot_format

        plot_format(plot)
        dataset.refuse_output(plot)


def draw(plot: Path | None, distributions: "dict[str, Distribution]", shaded: str | None = None) -> None:
    if plot:
        from ltss_data.figures.plots import distribution_figure, save_plot

        save_plot(distribution_figure(distributions, shaded), plot)
        say(f"Plot: {plot}", stderr=True)


def _store_counts(source: Source, dataset: "Dataset", out: Path | None = None) -> Path:
    from ltss_data.parquet import write_counts

    split = source.split or dataset.main_split
    path = out or source.workspace.file_for("counts", dataset.path, split, ".parquet")
    dataset.refuse_output(path)
    write_counts(path, dataset.split(split).counts)
    return path


def scan(
    source: Source,
    path: Input = None,
    out: Annotated[Path | None, Option(help="The Parquet file to write. By default one in the workspace.")] = None,
) -> None:
    """Count each class's pixels in each mask, into a Parquet table."""
    from ltss_data.mask_dataset import MaskDataset

    if out and out.suffix.lower() != ".parquet":
        raise InputError(f"{out}: the table's name must end in .parquet.")
    dataset = source.open(path, "dataset")
    table, split = _store_counts(source, dataset, out), source.split or dataset.main_split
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
    return say(f"Table: {table}")


def check(source: Source, path: Input = None) -> None:
    """List everything that would spoil training. Exits with 1 if there is an error."""
    from itertools import groupby

    from ltss_data.check import check_dataset

    dataset = source.open(path, "dataset")
    findings = check_dataset(dataset, [source.split] if source.split else None, source.workers)
    errors = sum(finding.is_error for finding in findings)
    source.remember(dataset)
    if source.json:
        listed = [finding._asdict() | {"fix": finding.fix, "error": finding.is_error} for finding in findings]
        show_json({"errors": errors, "warnings": len(findings) - errors, "findings": listed})
    else:
        for kind, group in groupby(findings, lambda finding: finding.kind):
            own = list(group)
            say(
                f"\n{'Error' if own[0].is_error else 'Warning'}: {kind} ({len(own):,})",
                "bold red" if own[0].is_error else "bold yellow",
            )
            say("".join(f"  {finding.file}: {finding.cause}\n" for finding in own) + f"  Fix: {own[0].fix}")
        say(f"\n{plural(errors, 'error')}, {plural(len(findings) - errors, 'warning')}")
    if errors:
        raise Exit(1)
