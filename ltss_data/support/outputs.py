"""The one guard on what a command writes: nothing goes into a dataset, and nothing is replaced unasked."""

import filecmp
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ltss_data.support.errors import InputError
from ltss_data.support.files import atomic

WORKSPACE_NAME = "ltss-work"
NEW_NAME = "Choose another --out."
FORCE = "Choose another name, or pass --force (force=True in Python) to replace it."
RUN_FILES = ("run.json", "counts.parquet", "manifest.json", "pictures.parquet", "progress.json", "calibration.json")
_SCORE_FILES = ("confusion.parquet", "scores.json", "classes.csv")
_PICTURE_FOLDERS, _MASK_FOLDERS = {"images", "imgs", "img", "photos"}, {"masks", "labels", "annotations"}


@contextmanager
def open_output(
    path: str | Path, keep_out: Iterable[Path] = (), force: bool = False, fix: str = FORCE
) -> Iterator[Path]:
    """Yields a temporary path for a file or a folder, which becomes `path` once it is complete.

    `keep_out` are the folders of the data in use. `force` replaces a file, and never a folder that holds anything.
    A file that is already as it would be written is no obstacle, so a command can be repeated.
    """
    path = Path(path)
    require_outside(path, keep_out)
    if not path.is_file():
        require_new(path)
    with atomic(path) as temporary:
        yield temporary
        if path.is_file() and not (temporary.is_file() and (force or filecmp.cmp(temporary, path, shallow=False))):
            require_new(path, fix)


def require_outside(path: Path, keep_out: Iterable[Path]) -> None:
    """By the path as it is written and as its links lead, since a dataset may be reached or left through one."""
    spellings = {Path(os.path.abspath(path)), path.parent.resolve() / path.name, path.resolve()}
    inside = [
        folder
        for folder in keep_out
        if any(place.is_relative_to(root) for place in spellings for root in (folder.absolute(), folder.resolve()))
    ]
    inside += filter(None, map(dataset_around, spellings))
    if inside:
        raise InputError(f"{path} is inside the dataset {inside[0]}, which ltss never writes to. Choose another place.")
    for kind, names in (("run", RUN_FILES), ("scores", _SCORE_FILES)):
        if path.name.lower() in names and os.path.isfile(path.parent / names[0]):
            raise InputError(f"{path} is one of the files of the {kind} {path.parent}. Choose another name.")


def dataset_around(path: Path) -> Path | None:
    """A dataset that was not named, if the path leads into its pictures or masks and they lie side by side as usual."""
    path = Path(os.path.abspath(path))
    for folder in (path, *path.parents):
        name = folder.name.lower()
        others = _MASK_FOLDERS if name in _PICTURE_FOLDERS else _PICTURE_FOLDERS
        with suppress(OSError):
            if name in _PICTURE_FOLDERS | _MASK_FOLDERS and any(folder.iterdir()):
                siblings = (sibling for sibling in folder.parent.iterdir() if sibling.name.lower() in others)
                if any(any(sibling.iterdir()) for sibling in siblings):
                    return folder.parent
    return None


def require_new(path: Path, fix: str = NEW_NAME) -> None:
    """A folder counts as new if it is empty, or holds only the workspace that ltss has made there."""
    if os.path.lexists(path) and not (path.is_dir() and set(os.listdir(path)) <= {WORKSPACE_NAME}):
        raise InputError(f"{path} exists already, and is not overwritten. {fix}")
