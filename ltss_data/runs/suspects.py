"""The doubtful labels that `ltss check` has found in a run's training images."""

import msgspec

from ltss_data.runs.run import Run
from ltss_data.support.files import Stored, read_json, require_version, write_json

FORMAT_VERSION = 1
FILE = "suspects.json"


class Suspect(msgspec.Struct):
    image: str
    file: str  # of its mask
    label: str
    looks_like: str
    doubt: float  # about 1 where another class is certain


class Suspects(Stored):
    suspects: list[Suspect]


def write_suspects(run: Run, suspects: list[Suspect]) -> None:
    write_json(run.folder / FILE, Suspects(FORMAT_VERSION, suspects))


def read_suspects(run: Run) -> list[Suspect]:
    if not (path := run.folder / FILE).exists():
        return []
    require_version(path, read_json(path, Stored).format_version, FORMAT_VERSION)
    return read_json(path, Suspects).suspects
