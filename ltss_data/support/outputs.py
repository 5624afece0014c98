"""The one guard on what a command writes: nothing goes into a dataset, and nothing is replaced unasked."""

import filecmp
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ltss_data.support.errors import InputError
from ltss_data.support.files import atomic

NEW_NAME = "Choose another --out."
FORCE = "Choose another name, or pass --force (force=True in Python) to replace it."
RUN_FILES = ("run.json", "counts.parquet", "manifest.json", "pictures.parquet", "progress.json", "calibration.json")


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
    for folder in keep_out:
        if any(place.is_relative_to(root) for place in spellings for root in (folder.absolute(), folder.resolve())):
            raise InputError(
                f"{path} is inside the dataset {folder}, which ltss never writes to. Choose another place."
            )
    if path.name.lower() in RUN_FILES and (path.parent / RUN_FILES[0]).is_file():
        raise InputError(f"{path} is one of the files of the run {path.parent}. Choose another name.")


def require_new(path: Path, fix: str = NEW_NAME) -> None:
    """An empty folder counts as new."""
    if os.path.lexists(path) and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{path} exists already, and is not overwritten. {fix}")
