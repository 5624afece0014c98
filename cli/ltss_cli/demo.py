"""demo."""

import os
import shlex
from pathlib import Path
from typing import Annotated
from unittest.mock import patch

from typer import Context, Exit, Option

from ltss_cli.console import say, suggest
from ltss_data.datasets.workspace import Workspace


def demo(
    context: Context,
    steps: Annotated[int | None, Option(min=1, help="Training steps. By default the tiny preset's.")] = None,
    data: Annotated[
        Path | None, Option(help="Only write the tutorials' dataset and unlabelled photos, into this new folder.")
    ] = None,
) -> None:
    """Run the four commands on a small synthetic dataset, offline."""
    from ltss_data.datasets.synthetic import write_sample, write_scenes

    if data:
        write_sample(data)
        say(f"Synthetic scenes with masks: {data / 'scenes'}\nMore of them, without masks: {data / 'photos'}")
        return suggest(f"ltss gini {shlex.quote(str(data / 'scenes'))}")
    import ltss_train.engine.training  # noqa: F401 - if torch is missing, say so before any work

    folder = Workspace().root / "demo"
    scenes = folder / "scenes"
    if not scenes.exists():
        say(f"Drawing synthetic scenes into {scenes}")
        write_scenes(scenes)
    commands = (
        ["gini", str(scenes)],
        ["build-subset", "--target-gini", "0.67"],
        ["train", "--method", "fm", "--preset", "tiny", *(["--steps", str(steps)] if steps else [])],
        ["eval", "--splits", "image,pixel"],
    )
    with patch.dict(os.environ, LTSS_WORKSPACE=str(folder)):  # a workspace of its own leaves the user's chain alone
        for arguments in commands:
            say(f"\n$ ltss {' '.join(arguments)}", "bold cyan")
            if status := context.find_root().command.main(arguments, "ltss", standalone_mode=False):
                raise Exit(status)
    return None
