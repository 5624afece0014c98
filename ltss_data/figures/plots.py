"""The plots. They use no global state of matplotlib's, and never read a name as mathematics."""

from collections.abc import Mapping
from itertools import cycle
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from ltss_data.stats.measures import LEVELS, Distribution, Groups, Level, frequency_groups, gini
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
    levels = [level for level in LEVELS if any(level in own.weights for own in distributions.values())]
    alike = all(own.names == main.names for own in distributions.values())
    named = alike and len(main.names) <= MAX_NAMED
    figure = Figure(figsize=(10, (3.7 if named else 3.1) * len(levels)), layout="constrained")
    for level, (ranks, lorenz) in zip(levels, figure.subplots(len(levels), 2, squeeze=False, width_ratios=(2.6, 1))):
        curves = {label: own.weights[level] for label, own in distributions.items() if level in own.weights}
        shading = alike and level in main.weights
        order = np.argsort(-main.weights[level], kind="stable") if shading else None
        for (label, weights), colour in zip(curves.items(), cycle(COLOURS)):
            descending = np.sort(weights)[::-1].astype(float)
            if named and order is not None:  # each point must stand over its own name
                descending = weights[order].astype(float)
            x = np.arange(1, len(weights) + 1) * (1 if alike else 100 / len(weights))
            style = ("o-" if label == shaded else "o") if named else "-"
            ranks.plot(
                x, np.where(descending > 0, descending, np.nan), style, color=colour, markersize=3, linewidth=1.4
            )
            shares = np.append(0, np.cumsum(np.sort(weights))) / max(weights.sum(), 1e-300)
            lorenz.plot(np.linspace(0, 1, len(shares)), shares, color=colour, linewidth=1.6)
        if any(weights.max() > 10 * weights[weights > 0].min(initial=weights.max()) for weights in curves.values()):
            ranks.set_yscale("log")
        _finish(
            ranks,
            "" if named else "class rank" if alike else "class rank (%)",
            UNITS[level],
            f"{level.capitalize()} level",
        )
        _finish(lorenz, "share of classes", "share of weight", "Lorenz curve")
        lorenz.plot((0, 1), (0, 1), ":", color="grey", linewidth=1)
        lorenz.set(xlim=(0, 1), ylim=(0, 1))
        _legend(
            lorenz,
            [f"{_short(label, 18)}: {gini(weights):.3f}" for label, weights in curves.items()],
            loc="upper left",
            title="Gini",
        )
        if order is not None:
            _shade(
                ranks,
                frequency_groups(main.weights[level]),
                f"groups of {_short(shaded, 24)}" if len(curves) > 1 else None,
            )
            if named:
                names = [_short(main.names[label], 16) for label in main.class_ids(level)[order]]
                ranks.set_xticks(
                    np.arange(1, len(names) + 1),
                    names,
                    rotation=90,
                    fontsize=8 if len(names) < 35 else 6.5,
                    parse_math=False,
                )
    return figure


def _shade(axes: Axes, groups: Groups, title: str | None) -> None:
    edge, patches = 0.5, []
    for name, shade in SHADES.items():
        axes.axvspan(edge, edge + len(groups[name]), color=shade, linewidth=0, zorder=0)
        patches.append(Patch(facecolor=shade, edgecolor="grey", linewidth=0.4, label=f"{name} ({len(groups[name])})"))
        edge += len(groups[name])
    axes.set_xlim(0.5, edge)
    axes.legend(
        handles=patches, loc="upper right", ncols=3, fontsize=8, title=title, title_fontsize=8
    ).get_title().set_parse_math(False)


def training_figure(metrics: Mapping[str, list[dict[str, Any]]]) -> Figure:
    figure = Figure(figsize=(10, 3.2), layout="constrained")
    panels = (("train", "loss", "Training loss"), ("train", "class", "Class loss"), ("val", "miou", "Validation mIoU"))
    for axes, (kind, key, title) in zip(figure.subplots(1, 3), panels):
        for records, colour in zip(metrics.values(), cycle(COLOURS)):
            points = [
                (record["step"], record[key])
                for record in records
                if record["kind"] == kind and record.get(key) is not None
            ]
            axes.plot(
                *np.reshape(points, (-1, 2)).T,
                "o-" if kind == "val" else "-",
                color=colour,
                linewidth=1.2,
                markersize=4,
            )
        _finish(axes, "step", "", title)
        axes.update_datalim([(0, 0)])
        axes.autoscale()
    _legend(figure.axes[0], list(metrics), loc="upper right")
    return figure


def iou_figure(ious: Mapping[str, list[float | None]], weights: Mapping[Level, np.ndarray]) -> Figure:
    """Each class's IoU against its training weight."""
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    for axes, (level, own) in zip(figure.subplots(1, len(weights), squeeze=False)[0], weights.items()):
        present = own > 0
        for values, colour in zip(ious.values(), cycle(COLOURS)):
            axes.plot(
                own[present],
                np.array(values, float)[present],
                "o",
                color=colour,
                markersize=4.5 if len(own) < 200 else 2.5,
                alpha=0.75,
                markeredgewidth=0,
            )
        ends = own[present].min() / 1.5, own.max() * 1.5
        limits = np.sort(own)[[len(own) // 5, 2 * len(own) // 5]].clip(ends[0])
        for name, left, right in zip(("rare", "common", "frequent"), (ends[0], *limits), (*limits, ends[1])):
            axes.axvspan(left, right, color=SHADES[name], linewidth=0, zorder=0)
        axes.set(xscale="log", xlim=ends, ylim=(-3, 103))
        _finish(axes, f"{UNITS[level]} in training", "IoU", f"{level.capitalize()} level: rare, common and frequent")
    _legend(figure.axes[0], list(ious), loc="upper left")
    return figure


def _finish(axes: Axes, x: str, y: str, title: str) -> None:
    axes.set(xlabel=x, ylabel=y)
    axes.set_title(title, fontsize=11, loc="left")
    axes.spines[["top", "right"]].set_visible(False)


def _legend(axes: Axes, labels: list[str], **options: Any) -> None:
    lines = [Line2D([], [], color=colour) for _, colour in zip(labels, cycle(COLOURS))]
    for text in axes.legend(
        lines, [_short(label, 40) for label in labels], fontsize=8, title_fontsize=8, **options
    ).get_texts():
        text.set_parse_math(False)


def _short(text: str, length: int) -> str:
    text = printable(text)
    return text if len(text) <= length else text[: length - 1] + "…"
