"""The formats, and the choice among them. Their order changes nothing."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from ltss_data.formats.binary_masks import BinaryMasks
from ltss_data.formats.class_folders import ClassFolders
from ltss_data.formats.coco.format import Coco
from ltss_data.formats.core.config import stated_classes
from ltss_data.formats.core.format import Claim, Contents, Evidence, Format
from ltss_data.formats.core.layout import Layout, Listing
from ltss_data.formats.core.picture_paths import photos_for
from ltss_data.formats.core.target import Target
from ltss_data.formats.count_table import Counts
from ltss_data.formats.cvat import Cvat
from ltss_data.formats.decathlon import Decathlon
from ltss_data.formats.folders import Folders
from ltss_data.formats.known import KNOWN, KnownDataset
from ltss_data.formats.label_list import LabelList
from ltss_data.formats.label_studio import LabelStudio
from ltss_data.formats.labelme import LabelMe
from ltss_data.formats.ltss_toml import StatedPaths
from ltss_data.formats.parquet_shards import ParquetShards
from ltss_data.formats.run_lengths import RunLengths
from ltss_data.formats.scan_table import ScanTable
from ltss_data.formats.supervisely import Supervisely
from ltss_data.formats.unread import Unread
from ltss_data.formats.voc import VocAugmented, VocExport
from ltss_data.formats.yolo import Yolo
from ltss_data.formats.yolo_masks import YoloMasks
from ltss_data.support import zip_file  # noqa: F401 - every format then reads archives too
from ltss_data.support.errors import InputError
from ltss_data.support.plugins import import_plugin, is_plugin_name, name_of

BUILT_IN: list[type[Format]] = [
    *(Folders, BinaryMasks, StatedPaths, VocAugmented, VocExport),
    *(Coco, Cvat, LabelMe, LabelStudio, Supervisely, Yolo, YoloMasks),
    *(Decathlon, ParquetShards, RunLengths),
    *(ClassFolders, Counts, LabelList, ScanTable, Unread),
]

Rank = tuple[bool, bool, Evidence]


def all_formats() -> list[Format]:
    """With every subclass of Format that the user has imported. Of two with one name, as in a notebook, the later."""
    classes: list[type] = [Format]
    for cls in classes:
        classes += cls.__subclasses__()
    plugins = {name_of(cls, {}): cls for cls in classes if is_plugin(cls) and not inspect.isabstract(cls)}
    return [*map(KnownDataset, KNOWN), *(cls() for cls in (*BUILT_IN, *plugins.values()))]


def import_format(name: str) -> str:
    """For a name that the user typed, and no other. It comes back as it is stored."""
    family = name.partition(":")[0].lower()
    if is_plugin_name(name) and not any(family in format.names for format in all_formats()):
        return name_of(import_plugin(name, Format), {})  # type: ignore[type-abstract]
    return name.lower()


def is_plugin(cls: type) -> bool:
    return not cls.__module__.startswith("ltss_data.")


def read(target: Target) -> tuple[Format, Contents]:
    """The format with the best claim, and what it finds."""
    format, claim = _best_claim(target)
    contents = claim.read()
    return format, completed(target, contents) if isinstance(contents, Layout) else contents


def completed(target: Target, layout: Layout) -> Layout:
    """With the classes that an ltss.toml states, and the pictures of --photos."""
    if table := stated_classes(target.toml, target.config, layout):
        layout = replace(layout, encodings={"declared": layout.adopting(table, target.toml)}, class_folders=[])
    layout = replace(layout, ignore=layout.ignore + target.config.ignored)
    if photos := target.options.photos:
        splits = {name: partial(_with_photos, name, listing, photos) for name, listing in layout.splits.items()}
        layout = replace(layout, splits=dict(splits))
    return layout


def _with_photos(split: str, listing: Callable[[], Listing], folder: str) -> Listing:
    listed = listing()
    return replace(listed, pictures=photos_for(folder, split, listed.stated_paths()).copy)


def _best_claim(target: Target) -> tuple[Format, Claim]:
    """Every format is asked, unless its strongest claim would lose anyway: a download need not be searched through."""

    def rank(format: Format, evidence: Evidence) -> Rank:
        return evidence is Evidence.STATED, format in target.named, evidence

    claims: dict[Rank, list[tuple[Format, Claim]]] = {}
    candidates = [format for format in target.formats if _may_claim(format, target)]
    for format in sorted(candidates, key=lambda format: rank(format, format.strongest), reverse=True):
        if claims and rank(format, format.strongest) < max(claims):
            break
        if claim := _ask(format, target):
            claims.setdefault(rank(format, min(claim.evidence, format.strongest)), []).append((format, claim))
    if not claims and target.format:
        raise InputError(
            f"{target.path} is not laid out as --format {target.format} expects. Leave the flag out, or check the path."
        )
    if not claims:
        raise target.nothing_found()
    best = claims[max(claims)]
    if len(best) > 1:
        names = sorted(format.name for format, _ in best)
        choices = " or ".join(f"--format {name}" for name in names)
        raise InputError(f"{target.path} could be read as {' or as '.join(names)}. Pass {choices}.")
    return best[0]


def _may_claim(format: Format, target: Target) -> bool:
    """A single file shows what it is. A folder is read in the format that the user named, or in its convention."""
    if not target.format or not target.is_folder or format in target.named:
        return True
    return isinstance(format, StatedPaths) or (format.takes_convention and target.convention is not None)


def _ask(format: Format, target: Target) -> Claim | None:
    try:
        return format.recognise(target)
    except InputError as error:  # a rival may know better what these files are
        return Claim.refusing(Evidence.LOOKS, error)
