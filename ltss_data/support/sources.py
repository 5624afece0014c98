"""Where the files of a dataset get their listing, their bytes and their change stamps.

A path alone says where a file is: /data/set.zip/masks/a.png lies in the container /data/set.zip, if a subclass of
Container takes that suffix. So the formats, the worker processes and the paths in a stored run all work unchanged.
"""

import errno
import os
import posixpath
import secrets
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from pathlib import Path
from typing import IO, ClassVar, NamedTuple, Protocol


class Entry(Protocol):
    """As `os.scandir` gives them."""

    @property
    def name(self) -> str: ...
    def is_dir(self) -> bool: ...
    def is_symlink(self) -> bool: ...


class Source(Protocol):
    """Paths are whole, and a failure is an OSError."""

    def entries(self, folder: str) -> Iterator[Entry]: ...
    def is_folder(self, path: str) -> bool: ...
    def is_file(self, path: str) -> bool: ...
    def open(self, path: str) -> IO[bytes]: ...
    def stamp(self, path: str) -> int: ...


class Disk:
    is_folder = staticmethod(os.path.isdir)
    is_file = staticmethod(os.path.isfile)

    def entries(self, folder: str) -> Iterator[Entry]:
        with os.scandir(folder) as found:
            yield from found

    def open(self, path: str) -> IO[bytes]:
        return open(path, "rb", buffering=8192)  # a stated size spares a system call

    def stamp(self, path: str) -> int:
        """The change time catches copies that restore the modified time."""
        status = os.stat(path)
        changed = status.st_ctime_ns
        if changed % 10**9 == 0 and abs(time.time_ns() - changed) < 2 * 10**9:
            return secrets.randbits(63)  # a clock of whole seconds could hide a second change within this one
        return hash((status.st_size, status.st_mtime_ns, changed, status.st_ino))


class _Member(NamedTuple):
    name: str
    is_folder: bool

    def is_dir(self) -> bool:
        return self.is_folder

    def is_symlink(self) -> bool:
        return False


class Container(ABC):
    """One file on disk that is read as a folder. Each process opens its own, and its threads share that."""

    suffix: ClassVar[str]  # in lower case
    is_a_folder: ClassVar[bool] = True  # or else its own path stays a file's, and only those below it lead into it
    survives_fork: ClassVar[bool] = False  # whether a worker may go on with its parent's

    def __init_subclass__(cls) -> None:
        _CONTAINERS[cls.suffix] = cls

    def __init__(self, file: str) -> None:
        self.file = file

    @abstractmethod
    def members(self) -> Iterable[str]:
        """The files in it, as in "masks/a.png"."""

    @abstractmethod
    def open_member(self, member: str) -> IO[bytes]:
        """It must be able to seek."""

    def entries(self, folder: str) -> Iterator[Entry]:
        if not self.is_folder(folder):
            raise _not_found(folder)
        return iter(self._folders[self.inner(folder)].values())

    def is_folder(self, path: str) -> bool:
        return self.inner(path) in self._folders

    def is_file(self, path: str) -> bool:
        folder, name = posixpath.split(self.inner(path))
        member = self._folders.get(folder, {}).get(name)
        return member is not None and not member.is_folder

    def open(self, path: str) -> IO[bytes]:
        if not self.is_file(path):
            raise _not_found(path)
        return self.open_member(self.inner(path))

    def stamp(self, path: str) -> int:
        """The whole file's, unless a subclass knows better."""
        return _DISK.stamp(self.file)

    def inner(self, path: str) -> str:
        inner = posixpath.normpath(path[len(self.file) :].replace(os.sep, "/").lstrip("/"))
        return "" if inner == "." else inner

    @cached_property
    def _folders(self) -> dict[str, dict[str, _Member]]:
        folders: dict[str, dict[str, _Member]] = defaultdict(dict, {"": {}})
        for member in self.members():
            names = member.split("/")
            for depth, name in enumerate(names):
                folders["/".join(names[:depth])][name] = _Member(name, is_folder=depth < len(names) - 1)
        return dict(folders)


_DISK = Disk()
_CONTAINERS: dict[str, type[Container]] = {}  # by suffix


def _not_found(path: str) -> OSError:
    return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)


def source_of(path: str) -> Source:
    """It runs for every file, so it stays clear of pathlib."""
    lowered = path.lower() + os.sep
    for suffix, kind in _CONTAINERS.items():
        end = lowered.rfind(suffix + os.sep)
        if end >= 0 and (kind.is_a_folder or not lowered.endswith(suffix + os.sep)):
            file = os.sep.join(path.split(os.sep)[: lowered.count(os.sep, 0, end) + 1])
            if os.path.isfile(file):
                return _opened(kind, file, _DISK.stamp(file), 0 if kind.survives_fork else os.getpid())
    return _DISK


@lru_cache(maxsize=128)
def _opened(kind: type[Container], file: str, stamp: int, process: int) -> Container:
    """Again when the file changes, and in a forked worker, which would share its parent's place in the file."""
    return kind(file)


def entries(folder: str | Path) -> Iterator[Entry]:
    return source_of(str(folder)).entries(str(folder))


def is_folder(path: str | Path) -> bool:
    return source_of(str(path)).is_folder(str(path))


def is_plain_folder(path: str | Path) -> bool:
    """For what a search has come upon. An archive is entered only if the user names it."""
    return not os.path.isfile(path) and is_folder(path)


def is_file(path: str | Path) -> bool:
    return source_of(str(path)).is_file(str(path))


def open_file(path: str | Path) -> IO[bytes]:
    return source_of(str(path)).open(str(path))


def stamp(path: str) -> int:
    """A number that changes whenever the file does."""
    return source_of(path).stamp(path)


def read(path: str | Path, limit: int = -1) -> bytes:
    with open_file(path) as file:
        return file.read(limit)


def size(path: str | Path) -> int:
    with open_file(path) as file:
        return file.seek(0, os.SEEK_END)
