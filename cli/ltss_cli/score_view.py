"""Scores and comparisons in the terminal."""

from textwrap import fill
from typing import Any

from ltss_cli.console import say, show_table
from ltss_data.scoring.cells import caption, delta_cell, headings, row_title, score_cell, span
from ltss_data.scoring.metrics import FEW_IMAGES
from ltss_data.support.errors import plural, printable
from ltss_data.support.text import number

WIDTH, NAME_WIDTH = 80, 22  # a name gets what the widest table of numbers leaves
_RULES = {"union": "in the truth or the prediction", "truth": "in the truth"}


def show_scores(scores: dict[str, Any], per_class: bool = False) -> None:
    _show_means(scores)
    _show_notes(scores)
    if per_class:
        _show_classes(scores)


def _row(title: str, value: float | None, ends: list[float] | None, *more: str) -> list[str]:
    return [title, number(value, 1), span(ends), *more]


def _show_means(scores: dict[str, Any]) -> None:
    intervals = scores["intervals"]
    rows = [_row("mIoU", scores["miou"], intervals["miou"], number(scores["classes_scored"]), number(scores["images"]))]
    for level, groups in scores["groups"].items():
        for name, group in groups.items():
            classes = f"{group['scored']} of {len(group['classes'])}"
            images = number(group["images"])
            if group["few_images"]:
                images += " *"
            rows.append(_row(f"{level} level: {name}", scores[level][name], intervals[level][name], classes, images))
    rows.append(_row("mean Dice", scores["mean_dice"], intervals["mean_dice"]))
    rows += [_row(key.replace("_", " "), scores[key], intervals[key]) for key in ("mean_accuracy", "pixel_accuracy")]
    show_table(["", "score", "95% interval", "classes", "images"], rows)


def _show_notes(scores: dict[str, Any]) -> None:
    rule = scores["miou_rule"]
    say(f"\nmIoU rule: {rule}, the {plural(scores['classes_scored'], 'class')} {_RULES[rule]}.")
    if any(group["few_images"] for groups in scores["groups"].values() for group in groups.values()):
        say(f"* Few images: most classes are in under {FEW_IMAGES}, so the interval is too narrow.")
    if scores["about"].get("chosen_on_val"):
        say("These weights were chosen on val, which inflates val scores.", "yellow")
    seen = scores["about"].get("seen", {})
    if seen.get("skipped"):
        say(f"Left out: {plural(seen['skipped'], 'image')} that the model was trained on.")
    if seen.get("kept"):
        say(f"The model was trained on {seen['kept']:,} of these images, so this is no held-out score.", "yellow")


def _name(text: str) -> str:
    return fill(printable(text), NAME_WIDTH, break_long_words=False)


def _show_classes(scores: dict[str, Any]) -> None:
    """In two tables, since one would not fit a terminal."""
    names, support = list(map(_name, scores["names"])), scores["support"]
    columns = scores["iou"], scores["intervals"]["iou"], scores["precision"], scores["recall"], scores["fault"]
    rows = [
        _row(name, iou, ends, number(precision, 1), number(recall, 1), fault or "")
        for name, iou, ends, precision, recall, fault in zip(names, *columns)
    ]
    show_table(["class", "IoU", "95% interval", "precision", "recall", "fault"], rows)
    rows = [
        [name, number(dice, 1), number(by_image, 1), number(images), number(pixels)]
        for name, dice, by_image, images, pixels in zip(
            names, scores["dice"], scores["dice_by_image"], support["images"], support["pixels"]
        )
    ]
    show_table(["class", "Dice", "by image", "images", "pixels"], rows)


def show_comparison(comparison: dict[str, Any]) -> None:
    """All scores at a glance, and then each model's intervals, so that the width does not grow with the models."""
    columns, rows = comparison["columns"], comparison["rows"]
    if len(rows) > 1:
        show_table(
            ["", *(heading.replace(" ", "\n") for heading in headings(comparison))],
            [
                [fill(row_title(row), NAME_WIDTH), *(number(row["scores"][column], 1) for column in columns)]
                for row in rows
            ],
        )
    for row in rows:
        say(f"\n{fill(row_title(row), WIDTH)}", "bold")
        _show_intervals(row, dict(zip(columns, headings(comparison))))
        if row["delta"] and (movers := row["won"] + row["lost"][::-1]):
            _show_movers(movers)
    say(f"\n{fill(caption(comparison), WIDTH)}")


def _show_intervals(row: dict[str, Any], titles: dict[str, str]) -> None:
    parts = {"score": score_cell, "Δ": delta_cell} if row["delta"] else {"score": score_cell}
    show_table(
        ["", *(heading for name in parts for heading in (name, "95% interval"))],
        [[title, *(text for cell in parts.values() for text in cell(row, column))] for column, title in titles.items()],
    )


def _show_movers(movers: list[dict[str, Any]]) -> None:
    rows = [
        [_name(mover["name"]), mover["group"], number(mover["delta"], 1, "+"), span(mover["interval"], "+")]
        for mover in movers
    ]
    show_table(["most won and lost", "group", "Δ IoU", "95% interval"], rows, text_columns=2)
