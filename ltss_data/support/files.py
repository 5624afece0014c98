"""Reading documents, and writing files whole or not at all."""

import csv
import io
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from ltss_data.support import sources
from ltss_data.support.errors import InputError


class WriteError(InputError):
    """A file could not be written, as on a full disk."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(path, cause)
        self.path, self.cause = path, cause

    def __str__(self) -> str:
        return f"{self.path}: could not be written ({self.cause})."


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a temporary path for a file or a new folder, which takes the place of `path` once it is complete.

    This is for ltss's own files. Whatever the user names goes through `outputs.open_output`.
    """
    target = Path(os.path.abspath(path))
    fills_folder = target.is_dir()  # it may be the working folder or a mount point, so it must stay where it is
    temporary = (target if fills_folder else target.parent) / f".{secrets.token_hex(6)}{target.suffix}"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
        if temporary.is_file():
            with temporary.open("r+b") as file:
                os.fsync(file.fileno())
        if fills_folder and temporary.is_file():
            raise WriteError(path, "it is a folder, and this output is one file")
        if fills_folder:
            for entry in list(temporary.iterdir()):
                entry.rename(target / entry.name)
        else:
            temporary.replace(target)
    except WriteError as error:  # it names a temporary file
        raise WriteError(path, error.cause) from error
    except OSError as error:
        raise WriteError(path, error.strerror or str(error)) from error
    finally:
        with suppress(OSError):
            if temporary.is_dir():
                shutil.rmtree(temporary)
            else:
                temporary.unlink()


def append(path: Path, data: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.write(data)
    except OSError as error:
        raise WriteError(path, error.strerror or str(error)) from error


class Spool:
    """A file that grows on disk piece by piece, and appears only once it is whole."""

    def __init__(self, path: Path, separator: bytes = b"") -> None:
        self.path, self.separator, self.count = path, separator, 0
        self.pieces = path.with_name(f".{path.name}.part")

    def __len__(self) -> int:
        return self.count

    def add(self, piece: bytes) -> None:
        append(self.pieces, self.separator + piece if self.count else piece)
        self.count += 1

    def write(self, opening: bytes, closing: bytes) -> None:
        append(self.pieces, closing)
        with atomic(self.path) as temporary, temporary.open("wb") as file, self.pieces.open("rb") as pieces:
            file.write(opening)
            shutil.copyfileobj(pieces, file)
        self.pieces.unlink()


def write_text(path: Path, text: str) -> None:
    with atomic(path) as temporary:
        temporary.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, document: object) -> None:
    write_text(path, msgspec.json.format(msgspec.json.encode(document), indent=1).decode() + "\n")


def write_csv(path: Path, columns: Mapping[str, Iterable[object]]) -> None:
    text = io.StringIO()
    rows = [list(columns), *zip(*columns.values())]
    csv.writer(text).writerows(map(_defused, row) for row in rows)
    write_text(path, text.getvalue())


def _defused(cell: object) -> object:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    is_formula = isinstance(cell, str) and cell.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if is_formula else cell


def read_text(path: Path) -> str:
    try:
        with io.TextIOWrapper(sources.open_file(path), encoding="utf-8-sig") as file:
            return file.read()
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text (byte {error.start}). Save it with the UTF-8 encoding.") from error
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from error


def read_json[T](path: Path, schema: type[T]) -> T:
    try:
        return msgspec.json.decode(read_text(path), type=schema)
    except msgspec.DecodeError as error:
        raise InputError(f"{path}: not a valid {schema.__name__} file: {error}.") from error


class Stored(msgspec.Struct):
    format_version: int


def require_version(path: Path, found: int, supported: int) -> None:
    if found > supported:
        raise InputError(f"{path}: has format version {found}, and this ltss reads up to {supported}. Upgrade ltss.")
