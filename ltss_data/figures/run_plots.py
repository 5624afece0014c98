"""Training curves, and each class's IoU against its training weight."""

import unicodedata
from collections.abc import Mapping
from itertools import cycle, pairwise
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ltss_data.figures.axes import COLOURS, SHADES, UNITS, as_written, finish, legend, log_ticks, short
from ltss_data.stats.measures import Level, group_limits

Records = list[dict[str, Any]]
CURVES = (
    ("train", "loss", "Training loss"),
    ("train", "class", "Class loss"),
    ("val", "miou", "Validation mIoU"),
    ("val", "image_rare", "Validation mIoU, rare"),
)
MAX_NAMES, NAME_SIZE = 60, 7
PANEL = (640, 195)  # in points: a little less than a scatter plot gets, so that names which fit this fit the plot
SIDES = ((1, 0), (-1, 0), (0, 1), (0, -1))


def training_figure(metrics: Mapping[str, Records]) -> Figure | None:
    """A panel for each curve that some run has recorded."""
    panels = {title: [_curve(records, kind, key) for records in metrics.values()] for kind, key, title in CURVES}
    panels = {title: curves for title, curves in panels.items() if any(curves)}
    if not panels:
        return None
    figure = Figure(figsize=(10, 3.2), layout="constrained")
    for axes, (title, curves) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items()):
        if max(map(len, curves)) == 1:  # a lone point is easily taken for an empty plot
            _plot_bars(axes, curves)
        else:
            _plot_curves(axes, curves)
        finish(axes, "step", "", title)
    legend(figure, metrics, loc="outside upper right", ncols=3, frameon=False)
    return figure


def _curve(records: Records, kind: str, key: str) -> dict[int, float]:
    return {record["step"]: record[key] for record in records if record["kind"] == kind and record.get(key) is not None}


def _plot_curves(axes: Axes, curves: list[dict[int, float]]) -> None:
    for curve, colour in zip(curves, cycle(COLOURS)):
        style = "o-" if len(curve) < 20 else "-"
        axes.plot(list(curve), list(curve.values()), style, color=colour, linewidth=1.2, markersize=4)
    is_all_zero = not any(any(curve.values()) for curve in curves)
    axes.update_datalim([(0, 0), (0, int(is_all_zero))])
    axes.autoscale()
    axes.xaxis.set_major_locator(MaxNLocator(3, steps=[1, 2, 5], integer=True))


def _plot_bars(axes: Axes, curves: list[dict[int, float]]) -> None:
    bars = [(*point, colour) for curve, colour in zip(curves, cycle(COLOURS)) for point in curve.items()]
    steps, values, colours = zip(*bars)
    axes.bar_label(axes.bar(range(len(bars)), values, 0.6, color=colours), fmt="%.1f", fontsize=8)
    axes.set_xticks(range(len(bars)), map(str, steps), fontsize=8)
    axes.set(xlim=(-1, len(bars)), ylim=(0, 1.15 * max(*values, 1)))


def iou_figure(ious: Mapping[str, list[float | None]], weights: Mapping[Level, np.ndarray], names: list[str]) -> Figure:
    """The weights and names are the first model's, whose points are named where there is room."""
    scores = np.full((len(ious), len(names)), np.nan)
    for row, values in zip(scores, ious.values()):
        row[: len(values)] = np.array(values[: len(names)], float)  # `ltss add` may have brought new classes
    figure = Figure(figsize=(10, 3.7 * len(weights) + 0.2 * -(-len(ious) // 3)), layout="constrained")
    for axes, level in zip(figure.subplots(len(weights), squeeze=False)[:, 0], weights):
        present = np.flatnonzero(weights[level])
        _plot_ious(axes, weights[level][present], scores[:, present], group_limits(weights[level]))
        _name_points(axes, weights[level][present], scores[:, present], [names[label] for label in present])
        finish(axes, f"{UNITS[level]} in training", "IoU", f"{level.capitalize()} level: rare, common and frequent")
    legend(figure, ious, "o", loc="outside upper right", ncols=3, frameon=False)
    return figure


def _plot_ious(axes: Axes, weights: np.ndarray, scores: np.ndarray, limits: np.ndarray) -> None:
    size = 4.5 if len(weights) < 200 else 2.5
    for values, colour in zip(scores, cycle(COLOURS)):
        axes.plot(weights, values, "o", color=colour, markersize=size, alpha=0.75, markeredgewidth=0)
    low, high = weights.min() / 1.5, weights.max() * 1.5
    for name, (left, right) in zip(("rare", "common", "frequent"), pairwise([low, *limits.clip(low), high])):
        axes.axvspan(left, right, color=SHADES[name], linewidth=0, zorder=0)
    axes.set(xscale="log", xlim=(low, high), ylim=(-8, 108))
    log_ticks(axes.xaxis)


def _name_points(axes: Axes, weights: np.ndarray, scores: np.ndarray, names: list[str]) -> None:
    """The lowest first, each on a side where it covers no point and no other name."""
    (left, right), (bottom, top) = np.log(axes.get_xlim()), axes.get_ylim()
    shares = np.broadcast_arrays((np.log(weights) - left) / (right - left), (scores - bottom) / (top - bottom))
    points = np.stack(shares, axis=-1) * PANEL  # (models, C, 2)
    centres = points.reshape(-1, 2)
    halves = np.full_like(centres, 2)
    for label in np.argsort(scores[0], kind="stable")[: np.isfinite(scores[0]).sum()]:
        name = short(names[label], 20)
        ems = sum(1 if unicodedata.east_asian_width(letter) in "WF" else 0.6 for letter in name)
        half = NAME_SIZE * np.array([ems, 1.1]) / 2
        for side in SIDES:
            centre = points[0, label] + side * (half + 3)
            is_inside = (centre >= half).all() and (centre + half <= PANEL).all()
            if is_inside and not (np.abs(centres - centre) < halves + half).all(1).any():
                centres, halves = np.vstack([centres, centre]), np.vstack([halves, half + 1])
                _write_beside(axes, (weights[label], scores[0, label]), name, side)
                break
        if len(axes.texts) == MAX_NAMES:
            break


def _write_beside(axes: Axes, point: tuple[float, float], name: str, side: tuple[int, int]) -> None:
    across, up = side
    text = axes.annotate(name, point, (3.5 * across, 3 * up), textcoords="offset points", fontsize=NAME_SIZE)
    text.set(ha=("center", "left", "right")[across], va=("center", "bottom", "top")[up], in_layout=False)
    as_written([text])
