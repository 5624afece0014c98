"""The plot of class weights, and the saving of any plot."""

from collections.abc import Iterable, Mapping
from itertools import cycle
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from ltss_data.figures.axes import COLOURS, SHADES, UNITS, as_written, finish, legend, log_ticks, name_ticks, short
from ltss_data.stats.measures import LEVELS, Distribution, Groups, frequency_groups, gini
from ltss_data.support.errors import InputError
from ltss_data.support.outputs import open_output, require_outside

FORMATS = ("png", "svg", "pdf")
MAX_NAMED = 60  # more classes than this are shown by rank


def plot_format(path: Path) -> str:
    if path.suffix.lower()[1:] not in FORMATS:
        raise InputError(f"{path}: a plot's name must end in .png, .svg or .pdf.")
    return path.suffix.lower()[1:]


def save_plot(figure: Figure, path: str | Path, force: bool = False) -> None:
    format = plot_format(Path(path))
    # Journals refuse Type 3 fonts. Without a date or random ids, the same figure is the same file.
    style: Any = {"pdf.fonttype": 42, "svg.hashsalt": "ltss"}
    undated = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}.get(format)
    with open_output(path, force=force) as temporary, matplotlib.rc_context(style):
        figure.savefig(temporary, format=format, dpi=200, metadata=undated)


def save_pdfs(figures: Mapping[str, Figure], folder: str | Path, keep_out: Iterable[Path], force: bool) -> None:
    if Path(folder).is_file():
        raise InputError(f"{folder} is a file, and the figures need a folder. Choose another name.")
    require_outside(Path(folder), keep_out)
    for name, figure in figures.items():
        save_plot(figure, Path(folder, f"{name}.pdf"), force)


def distribution_figure(distributions: Mapping[str, Distribution], shaded: str | None = None) -> Figure:
    """A row for each level: the weights by rank (the paper's Figure 2) and the Lorenz curves (the survey's Figure 5).

    The groups and class names are those of `shaded`, by default the last distribution.
    """
    shaded = shaded or list(distributions)[-1]
    main = distributions[shaded]
    levels = [level for level in LEVELS if any(level in other.weights for other in distributions.values())]
    same_classes = all(other.names == main.names for other in distributions.values())
    named = same_classes and len(main.names) <= MAX_NAMED
    row_height = 3.7 if named else 3.1
    figure = Figure(figsize=(10, row_height * len(levels)), layout="constrained")
    rank_title = "class rank" if same_classes else "class rank (%)"
    rows = figure.subplots(len(levels), 2, squeeze=False, width_ratios=(2.6, 1))
    for level, (ranks, lorenz) in zip(levels, rows):
        curves = {label: other.weights[level] for label, other in distributions.items() if level in other.weights}
        has_groups = same_classes and level in main.weights
        if named and has_groups:
            _plot_by_name(ranks, curves, shaded, [main.names[label] for label in main.class_ids(level)])
        else:
            _plot_by_rank(ranks, curves, "o" if named else "-", in_percent=not same_classes)
        if any(map(_spans_a_decade, curves.values())):
            ranks.set_yscale("log")
            log_ticks(ranks.yaxis)
        if has_groups:
            title = f"groups of {short(shaded, 16)}:" if len(curves) > 1 else None
            _shade(ranks, frequency_groups(main.weights[level]), title)
        finish(ranks, "" if named else rank_title, UNITS[level], f"{level.capitalize()} level")
        _plot_lorenz(lorenz, curves)
    return figure


def _plot_by_name(axes: Axes, curves: Mapping[str, np.ndarray], leader: str, names: list[str]) -> None:
    """All curves take the order of `leader`, so that each point stands over its name."""
    order = np.argsort(-curves[leader], kind="stable")
    ranks = np.arange(1, len(order) + 1)
    for (label, weights), colour in zip(curves.items(), cycle(COLOURS)):
        _plot_weights(axes, ranks, weights[order], "o-" if label == leader else "o", colour)
    size = 8 if len(names) < 35 else 6.5
    name_ticks(axes.xaxis, ranks, [names[place] for place in order], rotation=90, fontsize=size)


def _plot_by_rank(axes: Axes, curves: Mapping[str, np.ndarray], style: str, in_percent: bool) -> None:
    for weights, colour in zip(curves.values(), cycle(COLOURS)):
        step = 100 / len(weights) if in_percent else 1
        _plot_weights(axes, np.arange(1, len(weights) + 1) * step, np.sort(weights)[::-1], style, colour)


def _plot_weights(axes: Axes, x: np.ndarray, weights: np.ndarray, style: str, colour: str) -> None:
    axes.plot(x, np.where(weights > 0, weights, np.nan), style, color=colour, markersize=3, linewidth=1.4)


def _spans_a_decade(weights: np.ndarray) -> bool:
    return weights.max() > 10 * weights[weights > 0].min(initial=weights.max())


def _plot_lorenz(axes: Axes, curves: Mapping[str, np.ndarray]) -> None:
    for weights, colour in zip(curves.values(), cycle(COLOURS)):
        shares = np.append(0, np.cumsum(np.sort(weights))) / max(weights.sum(), 1e-300)
        axes.plot(np.linspace(0, 1, len(shares)), shares, color=colour, linewidth=1.6)
    finish(axes, "share of classes", "share of weight", "Lorenz curve")
    axes.plot((0, 1), (0, 1), ":", color="grey", linewidth=1)
    axes.set(xlim=(0, 1), ylim=(0, 1))
    labels = [f"{short(label, 18)}: {gini(weights):.3f}" for label, weights in curves.items()]
    legend(axes, labels, loc="upper left", title="Gini")


def _shade(axes: Axes, groups: Groups, title: str | None) -> None:
    edge = 0.5
    patches = [Patch(visible=False, label=title)] if title else []
    for name, shade in SHADES.items():
        axes.axvspan(edge, edge + len(groups[name]), color=shade, linewidth=0, zorder=0)
        patches.append(Patch(facecolor=shade, edgecolor="grey", linewidth=0.4, label=f"{name} ({len(groups[name])})"))
        edge += len(groups[name])
    axes.set_xlim(0.5, edge)
    # It stands above the plot, because on a flat curve there is no corner without points.
    spacing: Any = {"borderpad": 0, "borderaxespad": 0.6, "handlelength": 1, "handletextpad": 0.4, "columnspacing": 0.9}
    key = axes.legend(
        handles=patches, loc="lower right", bbox_to_anchor=(1, 1), ncols=4, fontsize=8, frameon=False, **spacing
    )
    as_written(key.get_texts())
