"""Arguments and flags that several commands have."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

Input = Annotated[
    str | None,
    Argument(metavar="[DATASET]", help="A dataset or a manifest. By default the workspace's.", show_default=False),
]
RunInput = Annotated[str | None, Argument(metavar="[RUN]", help="By default the workspace's.", show_default=False)]
Plot = Annotated[Path | None, Option(help="Draw the distributions into this PNG, SVG or PDF file.")]
Seed = Annotated[int, Option(min=0, help="The same seed gives the same result.")]
Force = Annotated[bool, Option("--force", help="Replace a file that an output flag names.")]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:N or mps.")]
Weights = Annotated[
    Literal["last", "best"], Option(help="The best weights were chosen on val, which inflates val scores.")
]
Levels = Annotated[str | None, Option("--splits", help="The levels to group classes at.", show_default="image,pixel")]
Grouping = Annotated[str, Option("--groups", help="paper, head-body-tail, lvis or shots.")]
AllowMixed = Annotated[bool, Option("--allow-mixed", help="Accept results with different scored images or groups.")]

Seen = Annotated[
    Literal["refuse", "skip", "keep"], Option(help="What to do with scored images that the model was trained on.")
]
Sliding = Annotated[
    bool, Option("--sliding", help="Use overlapping windows of the training crop.", rich_help_panel="Inference")
]
Flip = Annotated[bool, Option("--flip", help="Average with the mirrored image.", rich_help_panel="Inference")]
SecondLook = Annotated[
    bool, Option("--second-look", help="Zoom in where small things are in doubt.", rich_help_panel="Inference")
]
Scales = Annotated[str, Option(help="Average over these multiples of the training size.", rich_help_panel="Inference")]
Calibrated = Annotated[
    bool, Option("--calibrated", help="Apply what `ltss calibrate` saved.", rich_help_panel="Inference")
]
TileSide = Annotated[
    int | None,
    Option(
        help="Predict in tiles of this many pixels; 0 is whole pictures. By default as trained.",
        rich_help_panel="Inference",
    ),
]
Precision = Annotated[
    Literal["auto", "fp32", "bf16", "fp16"],
    Option(help="Of the network. auto is the fastest that the hardware has.", rich_help_panel="Inference"),
]
LabelFormat = Annotated[str, Option("--format", help="Of the labels: masks, coco, cvat, labelme or yolo.")]
Confidence = Annotated[bool, Option("--confidence", help="Also write how sure the model is of each pixel.")]


def listed(text: str | None) -> list[str] | None:
    return [part.strip().lower() for part in text.split(",") if part.strip()] if text else None
