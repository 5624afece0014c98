"""Manifests: which images make a subset or a split, where they came from, and how to tell a copy that differs."""

import os
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from ltss_data.datasets.batches import Additions, Extended
from ltss_data.datasets.dataset import Dataset, Split
from ltss_data.formats.core.layout import SPLITS
from ltss_data.labels.class_files import read_class_table
from ltss_data.labels.options import ReadOptions
from ltss_data.support.errors import InputError, bullets, plural, some
from ltss_data.support.files import Stored, read_json, require_version, write_json
from ltss_data.support.outputs import open_output
from ltss_data.support.progress import log

FORMAT_VERSION = 2  # which only a manifest with added batches needs


class Origin(msgspec.Struct):
    """Where one list of a manifest was drawn from."""

    split: str
    images: int
    fingerprint: str  # of that whole split
    checksums: str  # eight hex digits for each listed image


class Source(msgspec.Struct, kw_only=True):
    name: str
    location: str | None = None  # a hint, relative to the manifest
    options: ReadOptions = ReadOptions()
    classes: list[str]
    has_pixels: bool
    origins: dict[str, Origin]
    additions: Additions | msgspec.UnsetType = msgspec.UNSET


class Manifest(Stored, kw_only=True, omit_defaults=True):
    parameters: dict[str, Any]
    statistics: dict[str, Any]
    source: Source
    train: list[str]
    val: list[str] | None = None
    test: list[str] | None = None

    @property
    def lists(self) -> dict[str, list[str]]:
        return {split: ids for split in SPLITS if (ids := getattr(self, split)) is not None}


def make_manifest(
    dataset: Dataset, split: str, lists: dict[str, list[str]], parameters: dict[str, Any], statistics: dict[str, Any]
) -> Manifest:
    """`lists` are drawn from `split`. The dataset's other splits are inherited, unless they are replaced."""
    drawn = {name: (split, ids) for name, ids in lists.items()}
    for name in (name for name in dataset.split_names if name != split):
        if name == "val" and name in lists and "test" not in (*lists, *dataset.split_names):
            log.info("The dataset's own val is this manifest's test split.")
            drawn["test"] = name, dataset.split(name).ids
        elif name not in lists:
            drawn[name] = name, dataset.split(name).ids
        elif name != "train":
            log.warning(f"The dataset's own {name} split is not in this manifest.")
    if isinstance(dataset, Subset):
        drawn = {name: (dataset.drawn_from[parent], ids) for name, (parent, ids) in drawn.items()}
    return manifest_of(dataset.base, drawn, parameters, statistics)


def manifest_of(
    base: Dataset, drawn: dict[str, tuple[str, list[str]]], parameters: dict[str, Any], statistics: dict[str, Any]
) -> Manifest:
    """`drawn` has each list, after the split of `base` that it is from."""
    origins = {}
    for name, (origin, ids) in drawn.items():
        counts = base.split(origin).counts
        checksums = counts.select(ids).checksums(counts.pixels is not None)
        origins[name] = Origin(origin, len(counts), counts.fingerprint(), checksums.astype(">u4").tobytes().hex())
    source = Source(
        name=base.name,
        location=str(base.path),
        options=portable_options(base.options),
        classes=counts.names,
        has_pixels=counts.pixels is not None,
        origins=origins,
        additions=base.additions if isinstance(base, Extended) else msgspec.UNSET,
    )
    ids_of = {name: sorted(ids) for name, (_, ids) in drawn.items()}
    version = FORMAT_VERSION if source.additions else 1
    return Manifest(version, parameters=parameters, statistics=statistics, source=source, **ids_of)


def portable_options(options: ReadOptions) -> ReadOptions:
    """With a class file's table in place of its path."""
    return (
        replace(options, classes=read_class_table(Path(options.classes)))
        if isinstance(options.classes, str)
        else options
    )


def write_manifest(path: str | Path, manifest: Manifest, force: bool = False) -> None:
    """`force` replaces a file that is there."""
    path, location = Path(path), manifest.source.location
    source = replace(manifest.source, location=location and relative_location(Path(location), path.parent))
    keep_out = [Path(location)] if location else []
    if additions := source.additions:
        places = [batch.place for batch in additions.batches]
        spellings = [[*filter(None, [relative_location(place, path.parent)]), str(place)] for place in places]
        batches = [replace(batch, locations=own) for batch, own in zip(additions.batches, spellings)]
        source, keep_out = replace(source, additions=replace(additions, batches=batches)), keep_out + places
    with open_output(path, keep_out, force) as temporary:
        write_json(temporary, replace(manifest, source=source))


def read_manifest(path: str | Path) -> Manifest:
    """Its source's location comes back absolute."""
    path = Path(path)
    require_version(path, read_json(path, Stored).format_version, FORMAT_VERSION)
    manifest = read_json(path, Manifest)
    for name, ids in manifest.lists.items():
        origin = manifest.source.origins.get(name)
        if origin is None or len(origin.checksums) != 8 * len(ids) or ids != sorted(set(ids)):
            raise InputError(f"{path}: its {name} list was edited. Build a manifest from a list with --from-list.")
    if manifest.source.location:
        manifest.source.location = os.path.normpath(path.resolve().parent / manifest.source.location)
    for batch in manifest.source.additions.batches if manifest.source.additions else ():
        batch.locations = [os.path.normpath(path.resolve().parent / place) for place in batch.locations]
    return manifest


def relative_location(target: Path, folder: Path) -> str | None:
    try:
        return Path(os.path.relpath(target, folder.resolve())).as_posix()
    except ValueError:  # on another Windows drive
        return None


class Subset(Dataset):
    """A dataset seen through a manifest."""

    def __init__(self, path: Path, manifest: Manifest, base: Dataset) -> None:
        # A manifest that was built from a list of training labels has no val of its own, and takes the dataset's.
        drawn_from = {name: origin.split for name, origin in manifest.source.origins.items()}
        inherited = {name: name for name in base.split_names if name not in ("train", *drawn_from.values())}
        self.drawn_from = inherited | drawn_from
        super().__init__(path, base.options, "manifest", [name for name in SPLITS if name in self.drawn_from])
        additions = manifest.source.additions
        self.manifest, self._base = manifest, Extended(base, additions) if additions else base

    @property
    def base(self) -> Dataset:
        return self._base

    def is_drawn_from_base(self) -> bool:
        """Whether the base is meant as a copy of the source: it has most of the training images' names."""
        split = self.drawn_from["train"]
        if split not in self.base.split_names:
            return False
        known = self.base.split(split).counts.row_of
        return 2 * sum(image_id in known for image_id in self.manifest.train) > len(self.manifest.train)

    def source_split(self, name: str) -> Split:
        """The whole split that a list was drawn from."""
        return self.base.split(self.drawn_from[name])

    def _read_split(self, name: str) -> Split:
        split = self.source_split(name)
        if name not in self.manifest.lists:
            return split
        if differences := self._differences(name, split):
            raise InputError(
                f"{split.origin} is not the data that {self.path} was built from:{bullets(differences)}"
                "Pass --dataset with an unchanged copy, or build the manifest again."
                + (
                    " If an added batch has changed, run `ltss add` on it again."
                    if self.manifest.source.additions
                    else ""
                )
            )
        return split.select(self.manifest.lists[name])

    def _differences(self, name: str, split: Split) -> list[str]:
        source, ids, counts = self.manifest.source, self.manifest.lists[name], split.counts
        if len(source.classes) != len(counts.names):
            return [f"it has {plural(len(counts.names), 'class')}, and the manifest {len(source.classes):,}"]
        differences = []
        # A class that is known by its number alone agrees with any name.
        pairs = [(old, new) for old, new in zip(source.classes, counts.names) if old != new]
        if renamed := [f"'{old}' is '{new}'" for old, new in pairs if not old.isdigit() and not new.isdigit()]:
            differences.append(f"classes have other names: {some(renamed)}")
        rows = np.array([counts.row_of.get(image_id, -1) for image_id in ids], int)
        if missing := [ids[place] for place in np.flatnonzero(rows < 0)]:
            differences.append(f"{plural(len(missing), 'image')} missing: {some(missing, 10)}")
        if source.has_pixels and counts.pixels is None:
            return [*differences, "it has labels but no masks"]
        expected = np.frombuffer(bytes.fromhex(source.origins[name].checksums), ">u4")
        differs = (rows >= 0) & (counts.checksums(source.has_pixels)[rows] != expected)
        if changed := [ids[place] for place in np.flatnonzero(differs)]:
            differences.append(
                f"{plural(len(changed), 'image')} with other labels or another size: {some(changed, 10)}"
            )
        return differences
