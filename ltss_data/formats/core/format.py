"""A format recognises a dataset, lists its files, and says how each becomes a mask."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from enum import IntEnum, auto
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ltss_data.formats.core.annotations import Annotations
from ltss_data.formats.core.layout import Convention, Labels, Layout
from ltss_data.stats.counts import ClassCounts
from ltss_data.stats.measures import Distribution
from ltss_data.support.errors import InputError
from ltss_data.support.plugins import name_of

if TYPE_CHECKING:
    from ltss_data.formats.core.target import Target

Contents = Layout | Labels | ClassCounts | Distribution


class Evidence(IntEnum):
    """What a claim rests on, from the weakest to the strongest."""

    TRACE = auto()  # enough only if no other format finds anything
    LOOKS = auto()  # images that look like masks
    STRUCTURE = auto()  # how the files are sorted, or a table's header
    EXTENSION = auto()  # of the one file that the user named
    CONTENT = auto()  # files that only this format writes
    SURROUNDINGS = auto()  # the folder lies inside a download
    LAYOUT = auto()  # folders with the names that this format prescribes
    DOWNLOAD = auto()  # the folders and the file names of one published dataset
    STATED = auto()  # the dataset's ltss.toml says so


class Claim(NamedTuple):
    evidence: Evidence
    read: Callable[[], Contents]  # called only if the claim wins

    @classmethod
    def refusing(cls, evidence: Evidence, error: InputError) -> "Claim":
        """For data that is recognised and cannot be read, so that nothing is read in its place."""

        def refuse() -> Contents:
            raise error

        return cls(evidence, refuse)


class Format(ABC):
    """Only `recognise` is needed. A format keeps no state."""

    names: tuple[str, ...] = ()  # what --format takes; a user's format goes by package.module:Class
    strongest = Evidence.STATED  # of its claims; it is spared the search once a rival has more than that
    takes_convention = False  # whether it can read a folder in the convention of another format
    extensions: tuple[str, ...] = ()  # of the files that `read_files` takes

    @property
    def name(self) -> str:
        return self.names[0] if self.names else name_of(type(self), {})

    @abstractmethod
    def recognise(self, target: "Target") -> Claim | None:
        """None unless it positively recognises the target. An InputError is a refusing claim on `Evidence.LOOKS`."""

    def annotations(self, target: "Target") -> list[Annotations]:
        """Its annotation files in a folder, which another format must not pass over in silence."""
        return []

    def convention(self, name: str) -> Convention | None:
        """What `--format name` says about masks and labels that lie in another format's layout."""
        return None

    def read_files(self, target: "Target", root: Path, paths: list[Path]) -> Layout:
        """The annotation files that an ltss.toml states. Their pictures lie under `root`."""
        raise NotImplementedError
