"""Scores and comparisons in the terminal."""

from typing import Any

from ltss_cli.console import say, show_table
from ltss_data.scoring.metrics import FEW_IMAGES
from ltss_data.scoring.tables import caption, cells, span
from ltss_data.support.errors import plural, printable
from ltss_data.support.text import number

_RULES = {"union": "in the truth or the prediction", "truth": "in the truth"}


def show_scores(scores: dict[str, Any], per_class: bool = False) -> None:
    intervals = scores["intervals"]

    def row(title: str, value: float | None, ends: list[float] | None, *more: str) -> list[str]:
        return [title, number(value, 1), span(ends), *more]

    rows = [row("mIoU", scores["miou"], intervals["miou"], number(scores["classes_scored"]), number(scores["images"]))]
    for level, groups in scores["groups"].items():
        for name, group in groups.items():
            classes, images = (
                f"{group['scored']} of {len(group['classes'])}",
                number(group["images"]) + " *" * group["few_images"],
            )
            rows.append(row(f"{level} level: {name}", scores[level][name], intervals[level][name], classes, images))
    rows += [row(key.replace("_", " "), scores[key], intervals[key]) for key in ("mean_accuracy", "pixel_accuracy")]
    show_table(["", "score", "95% interval", "classes", "images"], rows)
    say(
        "\nmIoU rule: "
        f"{scores['miou_rule']}, the {plural(scores['classes_scored'], 'class')} {_RULES[scores['miou_rule']]}."
    )
    if any(group["few_images"] for groups in scores["groups"].values() for group in groups.values()):
        say(f"* Few images: most of the group's classes are in under {FEW_IMAGES}, so its interval is too narrow.")
    if scores["about"].get("chosen_on_val"):
        say("These weights were chosen on val, which inflates val scores.", "yellow")
    seen = scores["about"].get("seen", {})
    if seen.get("skipped"):
        say(f"Left out: {plural(seen['skipped'], 'image')} that the model was trained on.")
    if seen.get("kept"):
        say(f"The model was trained on {seen['kept']:,} of these images, so this is no held-out score.", "yellow")
    if per_class:
        columns = zip(
            scores["names"], scores["iou"], intervals["iou"], scores["support"]["images"], scores["support"]["pixels"]
        )
        show_table(
            ["class", "IoU", "95% interval", "images", "pixels"],
            [
                row(printable(name), iou, ends, number(images), number(pixels))
                for name, iou, ends, images, pixels in columns
            ],
        )


def show_comparison(comparison: dict[str, Any]) -> None:
    """With the scores down the side and two models at a time, which fits a terminal."""
    for start in range(0, len(comparison["rows"]), 2):
        header, *rows = zip(*cells(comparison | {"rows": comparison["rows"][start : start + 2]}))
        show_table(header, rows)
    say(f"\n{caption(comparison)}")
    for row in comparison["rows"][1:]:
        movers = [
            [printable(own["name"]), own["group"], number(own["delta"], 1, "+"), span(own["interval"], "+")]
            for own in row["won"] + row["lost"][::-1]
        ]
        if movers:
            show_table(
                [f"{printable(row['label'])}: most won and lost", "group", "Δ IoU", "95% interval"],
                movers,
                text_columns=2,
            )
