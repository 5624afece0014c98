"""Layouts that are stated as globs: those of the known datasets, and those of an ltss.toml."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from ltss_data.formats.core.id_lists import read_id_list
from ltss_data.formats.core.layout import PICTURE_EXTENSIONS, Files, Listing, stem_of
from ltss_data.masks.pictures import PictureFile
from ltss_data.masks.read import MaskFile
from ltss_data.support import sources
from ltss_data.support.tree import explore


def parse_glob(root: Path, pattern: str) -> tuple[Path, list[str], str]:
    """The folder before the first wildcard, the further folders and the file name. A pattern may be absolute."""
    *parts, name = pattern.split("/")
    fixed = next((at for at, part in enumerate(parts) if "*" in part), len(parts))
    return root / "".join(part + "/" for part in parts[:fixed]), parts[fixed:], name


def matches(root: Path, pattern: str) -> Iterator[tuple[str, str, list[str], list[str]]]:
    """Directory, folder, names and stems of the image files that fit, whatever their letter case.

    The stem is what the `*` of the file name covers, and the folder is what the wildcards before it cover.
    """
    start, wild, name = parse_glob(root, pattern)
    folders = re.compile("".join("((?:[^/]+/)*)" if part == "**" else _capturing(part + "/") for part in wild))
    names = _name_pattern(name)

    def may_fit(folder: str) -> bool:
        parts = folder.split("/")[:-1]
        fixed_depth = wild[: wild.index("**")] if "**" in wild else wild
        fits = all(re.fullmatch(_capturing(glob), part) for glob, part in zip(fixed_depth, parts))
        return fits and ("**" in wild or len(parts) <= len(wild))

    if sources.is_folder(start):
        for folder, listed in explore(start, may_fit, lambda folder: bool(folders.fullmatch(folder))).files.items():
            if covered := folders.fullmatch(folder):
                found = [
                    match for n in listed if n.lower().endswith(PICTURE_EXTENSIONS) and (match := names.fullmatch(n))
                ]
                shared = "".join(part.rstrip("/") + "/" for part in covered.groups() if part)
                stems = ["".join(match.groups()) or stem_of(match[0]) for match in found]
                if found:
                    yield f"{start}/{folder}", shared, [match[0] for match in found], stems


def _name_pattern(name: str) -> re.Pattern[str]:
    if name == "*" or name.endswith(".*"):  # the extension is no part of the stem
        return re.compile(_capturing(name.removesuffix(".*")) + r"\.[^.]+", re.IGNORECASE)
    return re.compile(_capturing(name), re.IGNORECASE)


def _capturing(part: str) -> str:
    return "([^/]*)".join(map(re.escape, part.split("*")))


def find_files(root: Path, pattern: str, keep: Callable[[str], object] = lambda stem: True) -> Files:
    files = Files()
    for directory, folder, names, stems in matches(root, pattern):
        files.add(
            directory, folder, [name for name, stem in zip(names, stems) if keep(stem)], list(filter(keep, stems))
        )
    return files


def reached_by(root: Path, patterns: list[str]) -> Callable[[str], bool]:
    """Tells whether a file, or a "folder/", is one in which the patterns look."""
    globs = [(f"{start}/", wild, _name_pattern(name)) for start, wild, name in (parse_glob(root, p) for p in patterns)]

    def is_reached(path: str) -> bool:
        for start, wild, names in globs:
            if path.endswith("/"):
                if start.startswith(path) or (wild and path.startswith(start)):
                    return True
            elif path.startswith(start) and names.fullmatch(path.rpartition("/")[2]):
                return True
        return False

    return is_reached


@dataclass(frozen=True)
class Form:
    """One way in which a dataset lies on disk. `{split}` in a pattern is the split's name there."""

    masks: str
    pictures: tuple[str, ...] = ()  # the first that finds anything is used
    splits: dict[str, str] = field(default_factory=lambda: {"train": "train", "val": "val"})
    stems: str = ".*"  # the masks' stems, by which a known dataset is told from one that copies its layout
    root_name: str = ""  # what the folder's name must hold, where the layout and the stems prove nothing
    lists: str | None = None  # a file of each split's ids, where the splits share a folder
    skip_suffix: str | None = None
    encoding: str | None = None  # the one that this form's names state
    picture_reader: Callable[[str], PictureFile] = PictureFile
    gather: Callable[[Files], dict[str, MaskFile]] | None = None  # for masks that are several files each

    def find_splits(
        self,
        root: Path,
        mask_reader: Callable[[str], MaskFile] = MaskFile,
        needs_proof: bool = False,
        within: Path | None = None,
    ) -> dict[str, Callable[[], Listing]]:
        splits: dict[str, Callable[[], Listing]] = {}
        if needs_proof and self.root_name not in root.name.lower():
            return splits
        for split, name in self.splits.items():
            if self.lists and not sources.is_file(root / self.lists.replace("{split}", name)):
                continue
            start = root / self.masks.replace("{split}", name).partition("*")[0].rpartition("/")[0]
            if within and not (start.is_relative_to(within) or within.is_relative_to(start)):
                continue
            files = find_files(
                root,
                self.masks.replace("{split}", name),
                lambda stem: not (self.skip_suffix and stem.endswith(self.skip_suffix)),
            )
            if within:
                files = files.without({path for path in files.paths if not path.startswith(f"{within}/")})
            if files.stems and (not needs_proof or any(map(re.compile(self.stems).fullmatch, files.stems[:100]))):
                splits[split] = partial(self._listing, root, name, files, mask_reader, bool(within or self.lists))
        return splits

    def besides_masks(self) -> list[str]:
        """The patterns of the pictures, the lists and the parts of masks."""
        patterns = [*self.pictures]
        if self.lists:
            patterns.append(self.lists)
        if self.gather:
            patterns.append(self.masks)
        return [pattern.replace("{split}", name) for pattern in patterns for name in self.splits.values()]

    def _listing(
        self, root: Path, name: str, files: Files, reader: Callable[[str], MaskFile], is_part: bool
    ) -> Listing:
        masks = self.gather(files) if self.gather else files.as_masks(reader)
        return self.listing_of(root, name, masks, files.paths, is_part)

    def listing_of(
        self, root: Path, name: str, masks: dict[str, MaskFile], mask_paths: list[str], is_part: bool
    ) -> Listing:
        """`is_part` says that pictures without a mask are to be expected."""
        if self.lists:
            path = root / self.lists.replace("{split}", name)
            masks = {image_id: masks[image_id] for image_id in read_id_list(path, masks)}
        return Listing(masks, partial(self._pictures, root, name, masks, mask_paths, is_part))

    def _pictures(
        self, root: Path, name: str, masks: dict[str, MaskFile], mask_paths: list[str], is_part: bool
    ) -> dict[str, PictureFile]:
        for pattern in self.pictures:
            found = find_files(root, pattern.replace("{split}", name)).without(set(mask_paths))
            if found.stems:
                listed = found.as_pictures(masks, self.picture_reader)
                if not listed.keys() & masks.keys():  # the masks' glob may have cut off what the names share
                    id_of = {stem_of(os.path.basename(mask.path)): key for key, mask in masks.items()}
                    listed = {id_of.get(key, key): file for key, file in listed.items()}
                return {key: file for key, file in listed.items() if key in masks or not is_part}
        return {}
