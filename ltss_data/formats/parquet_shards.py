"""Hugging Face's Parquet shards, read in place. A picture and its mask are two cells of a row."""

import errno
import io
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache, lru_cache, partial
from itertools import pairwise
from pathlib import Path
from typing import IO, Any

from ltss_data.formats.core.annotations import AnnotationKind, Annotations
from ltss_data.formats.core.format import Claim, Evidence, Format
from ltss_data.formats.core.layout import Layout, Listing, split_along, stem_of, words
from ltss_data.formats.core.left_out import name_left_out
from ltss_data.formats.core.places import MASK_WORDS, PICTURE_WORDS
from ltss_data.formats.core.target import Target
from ltss_data.masks.pictures import PictureFile
from ltss_data.masks.read import MaskFile
from ltss_data.support.errors import InputError, some
from ltss_data.support.progress import log
from ltss_data.support.sources import Container

MAX_GROUP_BYTES = 2**32  # of a row group, which is read whole
_NUMBERED = re.compile(r"-([0-9]+)-of-([0-9]+)")
_KIND = AnnotationKind("Hugging Face Parquet files", (".parquet",), format="parquet")


class Shard(Container):
    """Its members are COLUMN/ROW.png, whatever their bytes hold."""

    suffix = ".parquet"
    is_a_folder = False

    def __init__(self, file: str) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        super().__init__(file)
        try:
            self.table = pq.ParquetFile(file)
        except (OSError, pa.ArrowException) as error:
            raise InputError(f"{file}: not a whole Parquet file ({error}). Fetch it again.") from error
        structs = (field for field in self.table.schema_arrow if pa.types.is_struct(field.type))
        self.columns = [field.name for field in structs if {part.name for part in field.type} == {"bytes", "path"}]
        groups = [self.table.metadata.row_group(number) for number in range(self.table.num_row_groups)]
        if any(group.total_byte_size > MAX_GROUP_BYTES for group in groups):
            raise InputError(f"{file}: a row group expands to over {MAX_GROUP_BYTES >> 30} GiB. Save smaller ones.")
        self.places = [(number, row) for number, group in enumerate(groups) for row in range(group.num_rows)]

    def members(self) -> Iterable[str]:
        return (f"{column}/{row}.png" for column in self.columns for row in range(len(self.places)))

    def open_member(self, member: str) -> IO[bytes]:
        column, _, name = member.rpartition("/")
        group, row = self.places[int(stem_of(name))]
        cell = _cells(self, column, group)[row].as_py()
        if not (cell and cell["bytes"]):
            raise OSError(errno.ENOENT, "its cell is empty", f"{self.file}/{member}")
        return io.BytesIO(cell["bytes"])

    def stated_paths(self, column: str) -> list[str | None]:
        """None for an empty cell."""
        cells = self.table.read([f"{column}.path"]).column(0).to_pylist()
        return [cell and (cell["path"] or "") for cell in cells]


@lru_cache(maxsize=2)
def _cells(shard: Shard, column: str, group: int) -> Any:
    import pyarrow as pa

    try:
        return shard.table.read_row_group(group, [column], use_threads=False).column(0)
    except (OSError, pa.ArrowException) as error:
        raise OSError(errno.EIO, f"its row group is damaged ({error})", shard.file) from error


class ParquetShards(Format):
    names = ("parquet",)
    strongest = Evidence.CONTENT

    def annotations(self, target: Target) -> list[Annotations]:
        found = target.files(*_KIND.extensions).items()
        return [
            Annotations(_KIND, folder, names) for folder, names in found if _has_cells(target.path / folder / names[0])
        ]

    def recognise(self, target: Target) -> Claim | None:
        if not target.is_folder:
            is_shard = target.path.suffix.lower() in _KIND.extensions and _has_cells(target.path)
            return Claim(Evidence.CONTENT, partial(self._layout, target, [target.path])) if is_shard else None
        paths = [target.path / folder / name for _, folder, names in target.annotations_of(self) for name in names]
        if not paths or (target.mask_folders and self not in target.named):
            return None
        return Claim(Evidence.CONTENT, partial(self._layout, target, paths))

    def _layout(self, target: Target, paths: list[Path]) -> Layout:
        root, by_split = target.path if target.is_folder else target.path.parent, defaultdict(list)
        if not paths[0].is_file():
            raise InputError(f"{paths[0]}: Parquet files in an archive are not read. Unpack it.")
        named = {path: split_along(path.relative_to(root)) for path in paths}
        paths = [path for path in paths if named[path] or not any(named.values())]  # and not holdout-00000-of-00001
        for path in paths:
            by_split[named[path] or "train"].append(path)
        for split, own in by_split.items():
            if len(folders := {path.parent for path in own}) > 1:
                raise InputError(f"{root}: several folders hold shards of {split}: {some(sorted(folders))}. Name one.")
            if target.is_folder:
                _require_one_series(own)
        listings = {split: cache(partial(_listing, own)) for split, own in by_split.items()}
        if "test" in listings and not listings["test"]().masks:  # its masks are withheld
            paths = [path for path in paths if path not in by_split["test"]]
            del listings["test"]
        name_left_out(target.tree, target.also_read | set(map(str, paths)), lambda path: path.endswith("id2label.json"))
        around = [root, *([root.parent] if root.name == "data" and not target.is_folder else [])]
        return Layout(self.name, dict(listings), class_folders=around)


def _has_cells(path: Path) -> bool:
    """Whether it has a column of images, which a table of counts has not."""
    try:
        return bool(Shard(str(path)).columns)
    except InputError:
        return bool(_NUMBERED.search(path.name))  # reading it gives the cause


def _require_one_series(paths: list[Path]) -> None:
    numbered = [(int(found[1]), int(found[2])) for path in paths if (found := _NUMBERED.search(path.name))]
    totals = {total for _, total in numbered}
    if len(totals) > 1 or len(set(numbered)) < len(numbered):
        raise InputError(f"{paths[0].parent}: {some(path.name for path in paths)} are of several uploads. Keep one's.")
    if totals and len(numbered) < max(totals):
        log.warning(f"{paths[0].parent} has only {len(numbered):,} of the {max(totals):,} shards like {paths[0].name}.")


def _columns(shard: Shard) -> tuple[str, str | None]:
    """Of the masks, and of the pictures."""
    masks = [name for name in shard.columns if MASK_WORDS.intersection(words(name))]
    others = [name for name in shard.columns if name not in masks]
    pictures = [name for name in others if PICTURE_WORDS.intersection(words(name))] or others
    masks = [name for name in masks if "semantic" in words(name)] or masks
    if len(masks) != 1 or len(pictures) > 1:
        raise InputError(
            f"{shard.file}: its columns of images are {some(shard.columns)}, and ltss needs one named like mask, label "
            "or annotation, and one of pictures. Rename or remove the others."
        )
    return masks[0], next(iter(pictures), None)


def _listing(paths: list[Path]) -> Listing:
    """Rows are read in the order of their ids, so the stems that they state serve alone only if they ascend."""
    stems, numbered, masks, pictures = [], [], [], []
    for path in paths:
        shard = Shard(str(path))
        mask_column, picture_column = _columns(shard)
        cells = zip(shard.stated_paths(mask_column), shard.stated_paths(picture_column or mask_column))
        for row, (mask, picture) in enumerate(cells):
            if mask is not None:
                stems.append(stem_of((picture or "").replace("\\", "/").rpartition("/")[2]))
                numbered.append(f"{path.stem}-{row:06}")
                masks.append(MaskFile(f"{path}/{mask_column}/{row}.png"))
                pictures.append(PictureFile(f"{path}/{picture_column}/{row}.png") if picture_column else None)
    is_in_order = all(stems) and all(first < second for first, second in pairwise(stems))
    ids = stems if is_in_order else [f"{number}-{stem}".removesuffix("-") for number, stem in zip(numbered, stems)]
    found = {image_id: picture for image_id, picture in zip(ids, pictures) if picture}
    return Listing(dict(sorted(zip(ids, masks), key=lambda pair: pair[0])), found.copy)
