"""The part of the confusion matrix that explains the worst classes, which is as large for 847 classes as for 20."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ltss_data.figures.axes import finish, name_ticks
from ltss_data.scoring.diagnosis import Diagnosis

ROWS = COLUMNS = 15


def confusion_figure(diagnosis: Diagnosis, worst: list[int], names: list[str]) -> Figure:
    labels = worst[:ROWS]
    figure = Figure(figsize=(10, 2 + 0.23 * len(labels)), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)
    for axes, shares_of, colours, own, x, title in (
        (left, diagnosis.given_to, "Blues", "recall", "predicted as", "Its true pixels (%)"),
        (right, diagnosis.taken_from, "Oranges", "precision", "really are", "The pixels predicted as it (%)"),
    ):
        columns, table = condensed(np.stack([shares_of(label) for label in labels]), labels)
        _plot_table(axes, table, colours)
        name_ticks(
            axes.xaxis,
            range(table.shape[1]),
            [f"correct ({own})", *(names[column] for column in columns), "all others"],
            rotation=90,
            fontsize=8,
        )
        finish(axes, x, "", title)
    name_ticks(left.yaxis, range(len(labels)), [names[label] for label in labels], fontsize=8)
    figure.align_xlabels()
    return figure


def condensed(shares: np.ndarray, labels: list[int]) -> tuple[list[int], np.ndarray]:
    """(K, C) → the chosen classes, and a table of each row's own class, those classes and the rest.

    Every row's largest error gets a column, and the next largest errors get those that are left.
    """
    errors, rows = np.nan_to_num(shares), np.arange(len(labels))
    errors[rows, labels] = 0
    leading = [int(row.argmax()) for row in errors if row.any()]
    largest = errors.max(0)
    following = [column for column in np.argsort(-largest, kind="stable").tolist() if largest[column] > 0.5]
    columns = list(dict.fromkeys(leading + following))[:COLUMNS]
    rest = np.delete(errors, columns, axis=1).sum(1)
    return columns, np.column_stack([shares[rows, labels], errors[:, columns], rest])


def _plot_table(axes: Axes, table: np.ndarray, colours: str) -> None:
    rows, columns = table.shape
    shown = np.where(table > 0.5, table, np.nan)
    shown[:, 0] = table[:, 0]
    edges = np.arange(columns + 1) - 0.5, np.arange(rows + 1) - 0.5
    axes.pcolormesh(*edges, shown, cmap=colours, vmin=-10, vmax=100, edgecolors="#E8EBEF", linewidth=0.4)
    axes.vlines([0.5, columns - 1.5], -0.5, rows - 0.5, "grey", linewidth=0.8)
    for row, column in np.argwhere(np.isfinite(shown)):
        share = shown[row, column]
        colour = "white" if share > 55 else "black"
        axes.text(column, row, f"{share:.0f}", color=colour, fontsize=7, ha="center", va="center", in_layout=False)
    axes.set_ylim(rows - 0.5, -0.5)
    axes.tick_params(length=0)
