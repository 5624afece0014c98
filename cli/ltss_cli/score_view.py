"""Scores and comparisons in the terminal."""

from typing import Any

from ltss_cli.console import say, show_table
from ltss_data.scoring.metrics import FEW_IMAGES
from ltss_data.scoring.tables import caption, cells, span
from ltss_data.support.errors import plural, printable
from ltss_data.support.text import number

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
        say(f"* Few images: most of the group's classes are in under {FEW_IMAGES}, so its interval is too narrow.")
    if scores["about"].get("chosen_on_val"):
        say("These weights were chosen on val, which inflates val scores.", "yellow")
    seen = scores["about"].get("seen", {})
    if seen.get("skipped"):
        say(f"Left out: {plural(seen['skipped'], 'image')} that the model was trained on.")
    if seen.get("kept"):
        say(f"The model was trained on {seen['kept']:,} of these images, so this is no held-out score.", "yellow")


def _show_classes(scores: dict[str, Any]) -> None:
    support = scores["support"]
    columns = scores["names"], scores["iou"], scores["intervals"]["iou"], scores["dice"], scores["dice_by_image"]
    rows = [
        _row(printable(name), iou, ends, number(dice, 1), number(by_image, 1), number(images), number(pixels))
        for name, iou, ends, dice, by_image, images, pixels in zip(*columns, support["images"], support["pixels"])
    ]
    show_table(["class", "IoU", "95% interval", "Dice", "by image", "images", "pixels"], rows)


def show_comparison(comparison: dict[str, Any]) -> None:
    """With the scores down the side and two models at a time, which fits a terminal."""
    for start in range(0, len(comparison["rows"]), 2):
        pair = comparison | {"rows": comparison["rows"][start : start + 2]}
        header, *rows = zip(*cells(pair))
        show_table(header, rows)
    say(f"\n{caption(comparison)}")
    for row in comparison["rows"][1:]:
        movers = [
            [printable(mover["name"]), mover["group"], number(mover["delta"], 1, "+"), span(mover["interval"], "+")]
            for mover in row["won"] + row["lost"][::-1]
        ]
        if movers:
            show_table(
                [f"{printable(row['label'])}: most won and lost", "group", "Δ IoU", "95% interval"],
                movers,
                text_columns=2,
            )
