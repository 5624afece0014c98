"""Listing a folder and those below it."""

import os
from collections.abc import Callable
from pathlib import Path

SYSTEM_NAMES = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}


def walk(root: Path, enter: Callable[[str], bool] = lambda folder: True) -> dict[str, list[str]]:
    """File names by folder ("" or "a/b/"), without hidden and system entries. `enter` picks the subfolders."""
    found = {}
    pending: list[tuple[str, frozenset[str]]] = [("", frozenset())]
    while pending:
        folder, ancestors = pending.pop()
        real = os.path.realpath(root / folder)
        if real in ancestors:  # a link that leads back up the tree
            continue
        names = []
        with os.scandir(root / folder) as entries:
            for entry in entries:
                if entry.name[0] == "." or entry.name in SYSTEM_NAMES:
                    continue
                if not entry.is_dir():
                    names.append(entry.name)
                elif enter(subfolder := f"{folder}{entry.name}/"):
                    pending.append((subfolder, ancestors | {real}))
        found[folder] = sorted(names)
    return dict(sorted(found.items()))
