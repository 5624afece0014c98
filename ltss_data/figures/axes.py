"""What the plots share. They use no global state of matplotlib's, and never read a name as mathematics."""

from collections.abc import Iterable
from itertools import cycle
from typing import Any

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.ticker import LogLocator, NullFormatter

from ltss_data.figures.fonts import lettering
from ltss_data.support.errors import printable

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")  # Okabe and Ito's, for any colour vision
SHADES = {"frequent": "#E8F1F8", "common": "#FDF3D9", "rare": "#FBE0DA"}
UNITS = {"image": "images", "pixel": "sum of pixel shares", "instance": "instances"}


def finish(axes: Axes, x: str, y: str, title: str) -> None:
    axes.set(xlabel=x, ylabel=y)
    axes.set_title(title, fontsize=11, loc="left")
    axes.spines[["top", "right"]].set_visible(False)


def log_ticks(axis: Axis) -> None:
    """Plain numbers, and none at the minor ticks, where they overprint on an axis of about one decade."""
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
    axis.set_major_formatter("{x:,.10g}")
    axis.set_minor_formatter(NullFormatter())


def legend(owner: Axes | Figure, labels: Iterable[str], marker: str = "", **options: Any) -> None:
    """For series that took `COLOURS` in turn."""
    texts = [short(label, 40) for label in labels]
    style: Any = "" if marker else "-"
    lines = [Line2D([], [], color=colour, marker=marker, linestyle=style) for _, colour in zip(texts, cycle(COLOURS))]
    as_written(owner.legend(lines, texts, fontsize=8, title_fontsize=8, **options).get_texts())


def name_ticks(axis: Axis, places: Iterable[float], names: Iterable[str], **style: Any) -> None:
    axis.set_ticks(list(places), [lettering(short(name, 20))[0] for name in names], **style)
    as_written(axis.get_ticklabels())


def as_written(texts: Iterable[Text]) -> None:
    """For a user's words."""
    for text in texts:
        words, font = lettering(text.get_text())
        text.set(text=words, parse_math=False)
        if not words.isascii():
            text.get_fontproperties().set_file(font)


def short(text: str, length: int) -> str:
    text = printable(text)
    return text if len(text) <= length else text[: length - 1] + "…"
