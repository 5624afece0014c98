"""A zip archive, read in place as a folder."""

import errno
import io
import mmap
import zipfile
from collections.abc import Iterable
from typing import IO, Any

from ltss_data.support.errors import InputError
from ltss_data.support.sources import Container

MAX_MEMBER_BYTES = 2**31  # one is in memory at a time
MAX_TOTAL_BYTES = 2**41


class ZipFile(Container):
    suffix = ".zip"
    survives_fork = True  # a memory map's position belongs to each process

    def __init__(self, file: str) -> None:
        super().__init__(file)
        try:
            with open(file, "rb") as opened:
                mapped: Any = mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ)
            self.archive = zipfile.ZipFile(mapped, metadata_encoding="utf-8")
        except UnicodeDecodeError as error:
            raise InputError(f"{file}: the names in it are not UTF-8. Unpack it.") from error
        except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile) as error:
            raise InputError(f"{file}: not a whole zip archive ({error}). Fetch it again.") from error
        self.infos: dict[str, zipfile.ZipInfo] = {}
        for info in self.archive.infolist():
            name = info.filename.replace("\\", "/").removeprefix("./")
            if name.startswith("/") or "/../" in f"/{name}/":
                raise InputError(f"{file}: its member {info.filename!r} leads out of the archive. Pack it again.")
            if info.file_size > MAX_MEMBER_BYTES:
                raise InputError(f"{file}: {name} expands to over {MAX_MEMBER_BYTES >> 30} GiB. Unpack the archive.")
            if info.flag_bits & 1:
                raise InputError(f"{file} is encrypted. Unpack it.")
            if name and not name.endswith("/"):
                self.infos[name] = info
        if sum(info.file_size for info in self.infos.values()) > MAX_TOTAL_BYTES:
            raise InputError(f"{file} expands to over {MAX_TOTAL_BYTES >> 40} TiB. Unpack it.")

    def members(self) -> Iterable[str]:
        return self.infos

    def open_member(self, member: str) -> IO[bytes]:
        info = self.infos[member]
        try:
            with self.archive.open(info) as packed:
                return io.BytesIO(packed.read(info.file_size + 1))  # without a size, it would expand all that there is
        except Exception as error:  # each method of compression has its own type
            raise OSError(errno.EIO, f"it cannot be unpacked ({error})", f"{self.file}/{member}") from error

    def stamp(self, path: str) -> int:
        """By content, so that a new archive's unchanged masks stay in the cache."""
        info = self.infos.get(self.inner(path))
        return hash((info.CRC, info.file_size)) if info else 0
