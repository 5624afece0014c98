"""A folder of files that can all be made again, kept within a size."""

import os
import re
import shutil
import time
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

FREE_RESERVE = 4 * 2**30  # bytes of the disk that are left for runs
OUR_FILE = re.compile(r"([0-9a-f]{32}|\.[0-9a-f]{12})\.safetensors")  # a digest, or what a killed write left


class Entry(NamedTuple):
    used: float  # when it was last read or written
    size: int
    path: Path


class CacheFolder:
    """Files that have gone unused for longest make way, but never those of the present job.

    A shuffled stream that is too large for the folder would otherwise drop each file just before it is wanted again.
    """

    def __init__(self, path: Path, limit: int = 0) -> None:
        self.path, self.limit = path, limit  # in bytes
        self.opened = time.time()
        self.added = 0  # bytes, less those that made way

    def entries(self) -> list[Entry]:
        entries = []
        for path in self.path.glob("*"):
            if OUR_FILE.fullmatch(path.name):
                with suppress(FileNotFoundError):  # another process may be making room
                    status = path.lstat()
                    entries.append(Entry(status.st_mtime, status.st_size, path))
        return entries

    def clear(self) -> None:
        for entry in self.entries():
            entry.path.unlink(missing_ok=True)

    def has(self, name: str) -> bool:
        """Asking counts as a use."""
        with suppress(OSError):
            self.mark_used(name)
        return os.path.isfile(self.path / name)

    def mark_used(self, name: str) -> None:
        now = time.time()  # the file system's own clock may lag behind `opened`
        os.utime(self.path / name, (now, now))

    def make_room(self, size: int) -> bool:
        """Whether a file of this size may be added. If so, it is counted."""
        self.path.mkdir(parents=True, exist_ok=True)
        spare, found = self._found
        while found + self.added + size > self.limit or shutil.disk_usage(self.path).free - size < FREE_RESERVE:
            if not spare:
                return False
            entry = spare.pop()
            with suppress(FileNotFoundError):
                if entry.path.lstat().st_mtime >= self.opened:
                    continue
                entry.path.unlink()
            self.added -= entry.size
        self.added += size
        return True

    @cached_property
    def _found(self) -> tuple[list[Entry], int]:
        """The files, with the longest unused last, and their bytes."""
        entries = sorted(self.entries(), reverse=True)
        return entries, sum(entry.size for entry in entries)
