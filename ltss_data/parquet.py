"""Class counts on disk: one row per image and class, for pandas or any other Parquet reader."""

from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ltss_data.counts import ClassCounts
from ltss_data.errors import InputError
from ltss_data.files import Stored, atomic, require_version
from ltss_data.ragged import offsets_of

FORMAT_VERSION = 1
T = TypeVar("T")


class Metadata(Stored):
    fingerprint: str
    names: list[str]
    without_class: dict[str, list[int]]  # the images that have no row, and their sizes


def write_counts(path: Path, counts: ClassCounts) -> None:
    """Leaves the file alone if it holds these counts already."""
    empty = np.flatnonzero(np.diff(counts.offsets) == 0)
    sizes: dict[str, list[int]] = {
        counts.ids[row]: [] if counts.sizes is None else counts.sizes[row].tolist() for row in empty
    }
    metadata = {b"ltss": msgspec.json.encode(Metadata(FORMAT_VERSION, counts.fingerprint(), counts.names, sizes))}
    with suppress(OSError, pa.ArrowException):
        if pq.read_schema(path).metadata == metadata:
            return
    columns = {
        "image": string_column(counts.ids, counts.rows),
        "class": number_column(counts.classes),
        "name": string_column(counts.names, counts.classes),
    }
    if counts.pixels is not None and counts.sizes is not None:
        heights, widths = (number_column(side.astype(np.int64)[counts.rows]) for side in counts.sizes.T)
        columns |= {"pixels": number_column(counts.pixels), "height": heights, "width": widths}
    table = pa.Table.from_arrays(list(columns.values()), names=list(columns), metadata=metadata)
    with atomic(path) as temporary:
        pq.write_table(table, temporary, write_statistics=False)


def read_table(path: Path, schema: type[T], version: int) -> tuple[pa.Table, T]:
    """A table that ltss wrote, and its metadata."""
    try:
        table = pq.ParquetFile(path).read()
        stored = (table.schema.metadata or {})[b"ltss"]
        require_version(path, msgspec.json.decode(stored, type=Stored).format_version, version)
        return table, msgspec.json.decode(stored, type=schema)
    except (OSError, KeyError, pa.ArrowException, msgspec.DecodeError) as error:
        raise InputError(f"{path}: damaged, or not a table of this kind that ltss wrote. Write it again.") from error


def image_rows(table: pa.Table, row_of: dict[str, int]) -> np.ndarray:
    images = table["image"].cast(pa.large_string()).combine_chunks().dictionary_encode()
    return np.array([row_of[image_id] for image_id in images.dictionary.to_pylist()], int)[images.indices.to_numpy()]


def read_counts(path: Path) -> ClassCounts:
    table, metadata = read_table(path, Metadata, FORMAT_VERSION)
    ids = sorted([*table["image"].unique().to_pylist(), *metadata.without_class])
    row_of = {image_id: row for row, image_id in enumerate(ids)}
    rows = image_rows(table, row_of)
    pixels = sizes = None
    if "pixels" in table.column_names:
        pixels, sizes = table["pixels"].to_numpy(), np.empty((len(ids), 2), np.int64)
        sizes[rows] = np.stack([table["height"].to_numpy(), table["width"].to_numpy()], axis=1)
        for image_id, size in metadata.without_class.items():
            sizes[row_of[image_id]] = size
    return ClassCounts.from_entries(ids, metadata.names, rows, table["class"].to_numpy(), pixels, sizes)


# Arrays are built from buffers because `pa.array` imports pandas, which takes longer than a cached scan.


def number_column(values: np.ndarray) -> pa.Array:
    buffer = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, buffer])


def string_column(texts: list[str], picks: np.ndarray) -> pa.Array:
    encoded = [text.encode() for text in texts]
    buffers = [None, pa.py_buffer(offsets_of([len(text) for text in encoded])), pa.py_buffer(b"".join(encoded))]
    return pa.DictionaryArray.from_arrays(
        number_column(picks), pa.Array.from_buffers(pa.large_string(), len(texts), buffers)
    ).dictionary_decode()
