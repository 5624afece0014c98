"""Class counts on disk: one row per image and class, for pandas or any other Parquet reader."""

import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ltss_data.stats.counts import ClassCounts
from ltss_data.support.errors import InputError
from ltss_data.support.files import Stored, atomic, require_version
from ltss_data.support.ragged import offsets_of

FORMAT_VERSION = 1


class Metadata(Stored):
    fingerprint: str
    names: list[str]
    without_class: dict[str, list[int]]  # the images that have no row, and their sizes


def write_counts(path: Path, counts: ClassCounts) -> None:
    empty = np.flatnonzero(np.diff(counts.offsets) == 0)
    sizes: dict[str, list[int]] = {
        counts.ids[row]: [] if counts.sizes is None else counts.sizes[row].tolist() for row in empty
    }
    columns = {
        "image": string_column(counts.ids, counts.rows),
        "class": number_column(counts.classes),
        "name": string_column(counts.names, counts.classes),
    }
    if counts.pixels is not None and counts.sizes is not None:
        heights, widths = (number_column(side.astype(np.int64)[counts.rows]) for side in counts.sizes.T)
        columns |= {"pixels": number_column(counts.pixels), "height": heights, "width": widths}
    write_table(path, columns, Metadata(FORMAT_VERSION, counts.fingerprint(), counts.names, sizes))


def holds_counts(path: Path, counts: ClassCounts) -> bool:
    """By what its metadata says, which takes no time."""
    with suppress(OSError, KeyError, TypeError, ValueError, pa.ArrowException):
        metadata = msgspec.json.decode(pq.read_schema(path).metadata[b"ltss"], type=Metadata)
        return (metadata.fingerprint, metadata.names) == (counts.fingerprint(), counts.names)
    return False


def write_table(path: Path, columns: dict[str, pa.Array], metadata: Stored) -> None:
    table = pa.Table.from_arrays(list(columns.values()), names=list(columns))
    stored = msgspec.json.encode(metadata)
    table = table.replace_schema_metadata({b"ltss": stored, b"ltss_checksum": _checksum(table, stored)})
    with atomic(path) as temporary:
        pq.write_table(table, temporary, write_statistics=False, write_page_checksum=True)


def read_table[T](path: Path, schema: type[T], version: int) -> tuple[pa.Table, T]:
    """A table that ltss wrote, and its metadata."""
    try:
        table = pq.ParquetFile(path, page_checksum_verification=True).read()
        notes = table.schema.metadata or {}
        stored = notes[b"ltss"]
        table.validate(full=True)
        if b"ltss_checksum" in notes and notes[b"ltss_checksum"] != _checksum(table, stored):
            raise damaged(path)
        require_version(path, msgspec.json.decode(stored, type=Stored).format_version, version)
        return table, msgspec.json.decode(stored, type=schema)
    except InputError:
        raise
    except (OSError, LookupError, ValueError, pa.ArrowException, msgspec.DecodeError) as error:
        raise damaged(path) from error


def damaged(path: Path) -> InputError:
    return InputError(f"{path}: damaged, or not a table of this kind that ltss wrote. Restore it, or write it again.")


def _checksum(table: pa.Table, stored: bytes) -> bytes:
    """Page checksums leave out the metadata, and the headers that say how to read each page."""
    crc = zlib.crc32(stored + " ".join(table.column_names).encode())
    for column in table.columns:
        values = column.combine_chunks()
        if pa.types.is_primitive(values.type):
            parts = [memoryview(values.buffers()[1] or b"")[: len(values) * values.type.byte_width]]
        else:  # large strings or bytes
            offsets = np.frombuffer(values.buffers()[1] or bytes(8), np.int64)[: len(values) + 1]
            parts = [offsets.data, memoryview(values.buffers()[2] or b"")[: offsets[-1]]]
        for part in parts:
            crc = zlib.crc32(part, crc)
    return b"%08x" % crc


def image_rows(table: pa.Table, row_of: dict[str, int]) -> np.ndarray:
    images = table["image"].cast(pa.large_string()).combine_chunks().dictionary_encode()
    distinct_rows = np.array([row_of[image_id] for image_id in images.dictionary.to_pylist()], int)
    return distinct_rows[images.indices.to_numpy()]


def read_counts(path: Path) -> ClassCounts:
    table, metadata = read_table(path, Metadata, FORMAT_VERSION)
    # A table without a checksum still has its fingerprint.
    with suppress(KeyError, ValueError, IndexError, TypeError):
        counts = _counts_of(table, metadata)
        if counts.fingerprint() == metadata.fingerprint:
            return counts
    raise damaged(path)


def _counts_of(table: pa.Table, metadata: Metadata) -> ClassCounts:
    ids = sorted([*table["image"].unique().to_pylist(), *metadata.without_class])
    row_of = {image_id: row for row, image_id in enumerate(ids)}
    rows = image_rows(table, row_of)
    pixels = sizes = None
    if "pixels" in table.column_names:
        pixels = table["pixels"].to_numpy()
        sizes = np.empty((len(ids), 2), np.int64)
        sizes[rows] = np.stack([table["height"].to_numpy(), table["width"].to_numpy()], axis=1)
        for image_id, size in metadata.without_class.items():
            sizes[row_of[image_id]] = size
    return ClassCounts.from_entries(ids, metadata.names, rows, table["class"].to_numpy(), pixels, sizes)


# Arrays are built from buffers because `pa.array` imports pandas, which takes longer than a cached scan.


def number_column(values: np.ndarray) -> pa.Array:
    buffer = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, buffer])


def bytes_column(values: Sequence[bytes]) -> pa.Array:
    buffers = [None, pa.py_buffer(offsets_of([len(value) for value in values])), pa.py_buffer(b"".join(values))]
    return pa.Array.from_buffers(pa.large_binary(), len(values), buffers)


def string_column(texts: list[str], picks: np.ndarray) -> pa.Array:
    distinct = bytes_column([text.encode() for text in texts]).view(pa.large_string())
    return pa.DictionaryArray.from_arrays(number_column(picks), distinct).dictionary_decode()
