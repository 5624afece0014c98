"""Layouts that are stated as globs: those of the known datasets, and those of an ltss.toml."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from ltss_data.formats.id_lists import read_id_list
from ltss_data.formats.layout import PICTURE_EXTENSIONS, Files, Listing, stem_of
from ltss_data.masks.read import MaskFile
from ltss_data.pictures import PictureFile
from ltss_data.tree import walk


def matches(root: Path, pattern: str) -> Iterator[tuple[str, str, list[str], list[str]]]:
    """Directory, folder, names and stems of the image files that fit, whatever their letter case.

    The stem is what the `*` of the file name covers, and the folder is what the wildcards before it cover.
    """
    *parts, name = pattern.replace("\\", "/").split("/")
    fixed = next((at for at, part in enumerate(parts) if "*" in part), len(parts))
    start, wild = root.joinpath(*parts[:fixed]), parts[fixed:]
    folders = re.compile("".join("((?:[^/]+/)*)" if part == "**" else _capturing(part + "/") for part in wild))
    names = re.compile(_capturing(name.removesuffix(".*")) + (r"\.[^.]+" if name.endswith(".*") else ""), re.IGNORECASE)
    if start.is_dir():
        for folder, listed in walk(start, lambda folder: "**" in wild or folder.count("/") <= len(wild)).items():
            if covered := folders.fullmatch(folder):
                found = [
                    match for n in listed if n.lower().endswith(PICTURE_EXTENSIONS) and (match := names.fullmatch(n))
                ]
                shared = "".join(part.rstrip("/") + "/" for part in covered.groups() if part)
                stems = ["".join(match.groups()) or stem_of(match[0]) for match in found]
                if found:
                    yield f"{start}/{folder}", shared, [match[0] for match in found], stems


def _capturing(part: str) -> str:
    return "([^/]*)".join(map(re.escape, part.split("*")))


def find_files(root: Path, pattern: str, keep: Callable[[str], object] = lambda stem: True) -> Files:
    files = Files()
    for directory, folder, names, stems in matches(root, pattern):
        files.add(
            directory, folder, [name for name, stem in zip(names, stems) if keep(stem)], list(filter(keep, stems))
        )
    return files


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
    encoding: str | None = None  # the usual one for this form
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
            if self.lists and not (root / self.lists.replace("{split}", name)).is_file():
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

    def _listing(
        self, root: Path, name: str, files: Files, reader: Callable[[str], MaskFile], is_part: bool
    ) -> Listing:
        """`is_part` says that pictures without a mask are to be expected."""
        masks = self.gather(files) if self.gather else files.as_masks(reader)
        if self.lists:
            path = root / self.lists.replace("{split}", name)
            masks = {image_id: masks[image_id] for image_id in read_id_list(path, masks)}

        def pictures() -> dict[str, PictureFile]:
            own = set(files.paths)
            for pattern in self.pictures:
                found = find_files(root, pattern.replace("{split}", name)).without(own)
                if found.stems:
                    listed = found.as_pictures(masks, self.picture_reader)
                    if not listed.keys() & masks.keys():  # the masks' glob may have cut off what the names share
                        id_of = {stem_of(os.path.basename(mask.path)): key for key, mask in masks.items()}
                        listed = {id_of.get(key, key): file for key, file in listed.items()}
                    return {key: file for key, file in listed.items() if key in masks or not is_part}
            return {}

        return Listing(masks, pictures)
