"""cache."""

import os
from typing import Annotated

from typer import Option

from ltss_cli.console import say, show_json
from ltss_data.datasets.workspace import Workspace
from ltss_data.support.errors import plural


def cache(
    clear: Annotated[bool, Option("--clear", help="Delete the features. They are made again when needed.")] = False,
    json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Show or clear the workspace's cache of frozen features."""
    folder = Workspace().features
    entries = folder.entries()
    size = sum(entry.size for entry in entries)
    if clear:
        folder.clear()
    if json:
        show_json({"folder": os.path.abspath(folder.path), "files": len(entries), "bytes": size, "cleared": clear})
    else:
        verb = "Deleted" if clear else "Cached"
        say(f"{verb}: {plural(len(entries), 'file')}, {size / 2**30:.2f} GiB, in {folder.path}")
