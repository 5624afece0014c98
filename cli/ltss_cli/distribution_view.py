"""Distributions in the terminal."""

from typing import Any

import numpy as np

from ltss_cli.console import say, show_table
from ltss_data.stats.measures import LEVELS, Distribution
from ltss_data.support.errors import plural, printable, some
from ltss_data.support.text import number

NAMED = 5
_SPREADS = {"max": "max", "min": "min", "imbalance_factor": "max/min", "std": "std", "mean_over_median": "mean/median"}
_ROWS = {
    "imbalance_factor": "Imbalance factor",
    "std": "Standard deviation",
    "mean_over_median": "Mean / median",
    "max": "Largest",
    "min": "Smallest",
    "absent": "Absent classes",
}


def size_of(summary: dict[str, Any]) -> str:
    nouns = {"images": "image", "classes": "class", "instances": "instance"}
    return ", ".join(plural(summary[key], noun) for key, noun in nouns.items() if summary[key] is not None)


def show_distribution(distribution: Distribution) -> None:
    summary = distribution.summary()
    levels = list(distribution.weights)
    say(size_of(summary))
    rows = [
        ["Gini", *(number(summary[level]["gini"], 3) for level in levels)],
        ["Verdict", *(summary[level]["verdict"] or "n/a" for level in levels)],
    ]
    rows += [[title, *(number(summary[level][key]) for level in levels)] for key, title in _ROWS.items()]
    show_table(["", *(f"{level} level" for level in levels)], rows)
    names = [printable(name) for name in distribution.names]
    for level, weights in distribution.weights.items():
        ids = distribution.class_ids(level)
        order = np.argsort(-weights, kind="stable")
        weighed = [f"{names[ids[place]]} ({number(weights[place])})" for place in order if weights[place]]
        rows = [["head", "; ".join(weighed[:NAMED])], ["tail", "; ".join(weighed[::-1][:NAMED])]]
        if level == levels[0] and not weights.all():
            rows.append(["absent", some((names[label] for label in ids[weights == 0]), 12, "; ")])
        for group, members in summary[level]["groups"].items():
            rows.append([f"{group} ({len(members)})", some((names[member] for member in members), 12, "; ")])
        show_table([f"{level} level", ""], rows, text_columns=2)


def show_side_by_side(summaries: dict[str, dict[str, Any]]) -> None:
    """A row for each input and level, as in the survey's Tables 3 and 10."""
    verdicts, spreads = [], []
    for level in LEVELS:
        for label, summary in summaries.items():
            if measures := summary[level]:
                sizes = [number(summary["images"]), number(summary["classes"])]
                verdicts.append([label, level, *sizes, number(measures["gini"], 3), measures["verdict"] or "n/a"])
                spreads.append([label, level, *(number(measures[key]) for key in _SPREADS)])
    show_table(["", "level", "images", "classes", "Gini", "verdict"], verdicts, text_columns=2)
    show_table(["", "level", *_SPREADS.values()], spreads, text_columns=2)
