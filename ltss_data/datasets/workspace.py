"""The workspace: caches, manifests and runs, and the one chain dataset → manifest → run that commands remember."""

import hashlib
import itertools
import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from ltss_data.labels.options import ReadOptions
from ltss_data.support.cache_folder import CacheFolder
from ltss_data.support.errors import InputError
from ltss_data.support.files import WriteError, read_json, write_json
from ltss_data.support.outputs import WORKSPACE_NAME
from ltss_data.support.progress import log


class Chain(msgspec.Struct, frozen=True, omit_defaults=True):
    """Absolute paths."""

    dataset: str | None = None
    options: ReadOptions = ReadOptions()
    split: str | None = None  # the manifest of `ltss split` or `ltss add`, which later subsets are drawn from
    manifest: str | None = None
    run: str | None = None

    def naming_dataset(self, dataset: Path, options: ReadOptions) -> "Chain":
        """A different link drops those after it. The same one changes nothing."""
        return self if (self.dataset, self.options) == (str(dataset), options) else Chain(str(dataset), options)

    def naming_manifest(self, manifest: Path, dataset: Path, options: ReadOptions, is_split: bool) -> "Chain":
        if (self.manifest, self.dataset) == (str(manifest), str(dataset)):
            return self
        return Chain(str(dataset), options, str(manifest) if is_split else None, str(manifest))


@dataclass(frozen=True)
class Workspace:
    root: Path = field(default_factory=lambda: Path(os.environ.get("LTSS_WORKSPACE") or WORKSPACE_NAME))

    def __post_init__(self) -> None:
        object.__setattr__(self, "root", Path(self.root).expanduser())

    @classmethod
    def of(cls, given: "WorkspaceLike") -> "Workspace":
        if isinstance(given, Workspace):
            return given
        return cls(Path(given)) if given else cls()

    @property
    def cache(self) -> Path:
        return self.root / "cache"

    @property
    def features(self) -> CacheFolder:
        """What frozen networks made of each picture."""
        return CacheFolder(self.cache / "features")

    def require_outside(self, dataset: Path) -> None:
        if self.root.resolve().is_relative_to(dataset.resolve()):
            raise InputError(
                f"The workspace {self.root} would lie inside the dataset {dataset}, which ltss never writes to. "
                "Run from another folder, or set LTSS_WORKSPACE."
            )

    def file_for(self, folder: str, dataset: Path, label: str, suffix: str) -> Path:
        """A path that belongs to this dataset alone."""
        digest = hashlib.sha256(os.fsencode(dataset)).hexdigest()[:10]
        return self.root / folder / f"{slug(dataset.stem)}-{digest}-{label}{suffix}"

    def new_path(self, folder: str, name: str, suffix: str = "") -> Path:
        """Claims a name that nothing has yet, even if another command asks at the same moment."""
        parent = self.root / folder
        try:
            (parent / ".claimed").mkdir(parents=True, exist_ok=True)
            for number in itertools.count(1):
                path = parent / f"{slug(name)}{f'-{number}' if number > 1 else ''}{suffix}"
                with suppress(FileExistsError):
                    if not path.exists():
                        (parent / ".claimed" / path.name).touch(exist_ok=False)
                        break
        except OSError as error:
            raise InputError(
                f"The workspace {self.root} cannot be written to ({error.strerror}). "
                "Set LTSS_WORKSPACE to another folder, or pass --out."
            ) from error
        return path

    def mined(self) -> list[str]:
        """The folders of photos that `ltss mine` has written, and that are still there."""
        with suppress(InputError):
            return list(filter(os.path.isdir, read_json(self.root / "mined.json", list[str])))
        return []

    def note_mined(self, photos: Path) -> None:
        with suppress(WriteError):
            write_json(self.root / "mined.json", [*self.mined(), os.path.abspath(photos)])

    def chain(self) -> Chain:
        path = self.root / "chain.json"
        try:
            return read_json(path, Chain) if os.path.exists(path) else Chain()
        except InputError as error:
            log.warning(f"{error} Starting a new chain.")
            return Chain()

    def remember(self, chain: Chain) -> None:
        try:
            if chain != self.chain():
                write_json(self.root / "chain.json", chain)
        except WriteError as error:
            log.warning(
                f"The workspace {self.root} cannot be written to ({error.cause}), so name the next command's input, "
                "or set LTSS_WORKSPACE to another folder."
            )


WorkspaceLike = Workspace | str | Path | None


def slug(name: str) -> str:
    return re.sub(r"[^\w.+-]+", "-", name).strip("-.")[:60] or "data"
