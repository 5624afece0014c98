"""The plots. They use no global state of matplotlib's, and never read a name as mathematics."""

from collections.abc import Mapping
from itertools import cycle, pairwise
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from ltss_data.stats.measures import LEVELS, Distribution, Groups, Level, frequency_groups, gini, group_limits
from ltss_data.support.errors import InputError, printable
from ltss_data.support.outputs import open_output

FORMATS = ("png", "svg", "pdf")
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")  # Okabe and Ito's, for any colour vision
SHADES = {"frequent": "#E8F1F8", "common": "#FDF3D9", "rare": "#FBE0DA"}
UNITS = {"image": "images", "pixel": "sum of pixel shares", "instance": "instances"}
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
        if has_groups:
            title = f"groups of {_short(shaded, 24)}" if len(curves) > 1 else None
            _shade(ranks, frequency_groups(main.weights[level]), title)
        _finish(ranks, "" if named else rank_title, UNITS[level], f"{level.capitalize()} level")
        _plot_lorenz(lorenz, curves)
    return figure


def _plot_by_name(axes: Axes, curves: Mapping[str, np.ndarray], leader: str, names: list[str]) -> None:
    """All curves take the order of `leader`, so that each point stands over its name."""
    order = np.argsort(-curves[leader], kind="stable")
    ranks = np.arange(1, len(order) + 1)
    for (label, weights), colour in zip(curves.items(), cycle(COLOURS)):
        _plot_weights(axes, ranks, weights[order], "o-" if label == leader else "o", colour)
    ticks = [_short(names[place], 16) for place in order]
    axes.set_xticks(ranks, ticks, rotation=90, fontsize=8 if len(ticks) < 35 else 6.5, parse_math=False)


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
    _finish(axes, "share of classes", "share of weight", "Lorenz curve")
    axes.plot((0, 1), (0, 1), ":", color="grey", linewidth=1)
    axes.set(xlim=(0, 1), ylim=(0, 1))
    labels = [f"{_short(label, 18)}: {gini(weights):.3f}" for label, weights in curves.items()]
    _legend(axes, labels, loc="upper left", title="Gini")


def _shade(axes: Axes, groups: Groups, title: str | None) -> None:
    edge = 0.5
    patches = []
    for name, shade in SHADES.items():
        axes.axvspan(edge, edge + len(groups[name]), color=shade, linewidth=0, zorder=0)
        patches.append(Patch(facecolor=shade, edgecolor="grey", linewidth=0.4, label=f"{name} ({len(groups[name])})"))
        edge += len(groups[name])
    axes.set_xlim(0.5, edge)
    legend = axes.legend(handles=patches, loc="upper right", ncols=3, fontsize=8, title=title, title_fontsize=8)
    legend.get_title().set_parse_math(False)


def training_figure(metrics: Mapping[str, list[dict[str, Any]]]) -> Figure:
    figure = Figure(figsize=(10, 3.2), layout="constrained")
    panels = (("train", "loss", "Training loss"), ("train", "class", "Class loss"), ("val", "miou", "Validation mIoU"))
    for axes, (kind, key, title) in zip(figure.subplots(1, 3), panels):
        for records, colour in zip(metrics.values(), cycle(COLOURS)):
            shown = [record for record in records if record["kind"] == kind and record.get(key) is not None]
            steps = [record["step"] for record in shown]
            values = [record[key] for record in shown]
            axes.plot(steps, values, "o-" if kind == "val" else "-", color=colour, linewidth=1.2, markersize=4)
        _finish(axes, "step", "", title)
        axes.update_datalim([(0, 0)])
        axes.autoscale()
    _legend(figure.axes[0], list(metrics), loc="upper right")
    return figure


def iou_figure(ious: Mapping[str, list[float | None]], weights: Mapping[Level, np.ndarray]) -> Figure:
    """Each class's IoU against its training weight."""
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    for axes, level in zip(figure.subplots(1, len(weights), squeeze=False)[0], weights):
        _plot_ious(axes, ious, weights[level])
        _finish(axes, f"{UNITS[level]} in training", "IoU", f"{level.capitalize()} level: rare, common and frequent")
    _legend(figure.axes[0], list(ious), loc="upper left")
    return figure


def _plot_ious(axes: Axes, ious: Mapping[str, list[float | None]], weights: np.ndarray) -> None:
    present = weights > 0
    size = 4.5 if len(weights) < 200 else 2.5
    for values, colour in zip(ious.values(), cycle(COLOURS)):
        scores = np.array(values, float)[present]
        axes.plot(weights[present], scores, "o", color=colour, markersize=size, alpha=0.75, markeredgewidth=0)
    low, high = weights[present].min() / 1.5, weights.max() * 1.5
    edges = [low, *group_limits(weights).clip(low), high]
    for name, (left, right) in zip(("rare", "common", "frequent"), pairwise(edges)):
        axes.axvspan(left, right, color=SHADES[name], linewidth=0, zorder=0)
    axes.set(xscale="log", xlim=(low, high), ylim=(-3, 103))


def _finish(axes: Axes, x: str, y: str, title: str) -> None:
    axes.set(xlabel=x, ylabel=y)
    axes.set_title(title, fontsize=11, loc="left")
    axes.spines[["top", "right"]].set_visible(False)


def _legend(axes: Axes, labels: list[str], **options: Any) -> None:
    lines = [Line2D([], [], color=colour) for _, colour in zip(labels, cycle(COLOURS))]
    legend = axes.legend(lines, [_short(label, 40) for label in labels], fontsize=8, title_fontsize=8, **options)
    for text in legend.get_texts():
        text.set_parse_math(False)


def _short(text: str, length: int) -> str:
    text = printable(text)
    return text if len(text) <= length else text[: length - 1] + "…"
