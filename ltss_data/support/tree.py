"""Listing a folder and those below it, in time linear in their size however they are linked."""

import os
import re
from collections import defaultdict, deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

from ltss_data.support import sources

SYSTEM_NAMES = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}
SYSTEM_NAMES |= {"Thumbs.db", "desktop.ini", "Desktop.ini"}


@dataclass(frozen=True)
class Tree:
    """Paths start at `root`, and a folder is "" or "a/b/". Hidden and system entries are not in it."""

    root: Path
    files: dict[str, list[str]]  # the names in each folder, sorted
    linked_files: set[str]
    skipped: list[str]  # the folders that were not entered


def walk(root: Path, enter: Callable[[str], bool] = lambda folder: True) -> dict[str, list[str]]:
    """File names by folder. `enter` picks the subfolders."""
    return explore(root, enter).files


def explore(
    root: Path, enter: Callable[[str], bool] = lambda folder: True, meaning: Callable[[str], Hashable] = lambda _: None
) -> Tree:
    """A folder that several paths lead to is listed once, by the path without links if there is one.

    It is listed again where a link's name gives it another `meaning`, as when two splits share their pictures.
    """
    files, skipped = {}, []
    linked_files: set[str] = set()
    real_root = os.path.realpath(root)
    meanings_of: dict[str, set[Hashable]] = defaultdict(set)  # by real path
    plain = deque([("", real_root)])
    linked: deque[tuple[str, str]] = deque()
    while plain or linked:
        is_link = not plain
        folder, real = linked.popleft() if is_link else plain.popleft()
        seen, meant = meanings_of[real], meaning(folder)
        if meant in seen or (seen and is_link and meant == meaning(folder[: folder.rfind("/", 0, -1) + 1])):
            skipped.append(folder)
            continue
        seen.add(meant)
        files[folder], subfolders, links = _entries(root / folder)
        linked_files.update(folder + name for name in links.difference(subfolders))
        for name in subfolders:
            subfolder, target = f"{folder}{name}/", os.path.join(real, name)
            if not enter(subfolder):
                skipped.append(subfolder)
            elif name not in links:
                plain.append((subfolder, target))
            elif _holds(target := os.path.realpath(target), real) or _holds(target, real_root):  # it leads back up
                skipped.append(subfolder)
            else:
                linked.append((subfolder, target))
    return Tree(root, dict(sorted(files.items())), linked_files, sorted(skipped))


def expand(root: Path, pattern: str) -> list[Path]:
    """The files and folders that fit. Only `*` is a wildcard, and it covers one name that is not hidden."""
    paths = [root]
    for part in Path(pattern).parts:
        if "*" in part:
            fits = re.compile(r"(?!\.)" + ".*".join(map(re.escape, part.split("*")))).fullmatch
            folders = filter(sources.is_folder, paths)
            paths = [folder / entry.name for folder in folders for entry in sources.entries(folder) if fits(entry.name)]
            paths = [path for path in paths if path.suffix.lower() != ".zip" or sources.is_plain_folder(path)]
        else:
            paths = [path / part for path in paths]
    return sorted(path for path in paths if sources.is_file(path) or sources.is_folder(path))


def folders_along(folder: str) -> list[str]:
    """The folder and those above it, from the top down."""
    return list(accumulate(name + "/" for name in folder.split("/")[:-1]))


def _entries(folder: Path) -> tuple[list[str], list[str], set[str]]:
    """The names of the files, of the subfolders, and of the links among both."""
    files: list[str] = []
    subfolders: list[str] = []
    links = set()
    for entry in sources.entries(folder):
        name = entry.name
        if name[0] == "." or name in SYSTEM_NAMES:
            continue
        if entry.is_symlink():
            links.add(name)
            is_folder = os.path.isdir(f"{folder}/{name}")  # `is_dir` raises on links that form a circle
        else:
            is_folder = entry.is_dir()
        (subfolders if is_folder else files).append(name)
    return sorted(files), sorted(subfolders), links


def _holds(outer: str, inner: str) -> bool:
    return os.path.join(inner, "").startswith(os.path.join(outer, ""))
