"""The archive's Parquet files."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gemsbok import tables
from gemsbok.errors import Damaged
from gemsbok.routes import EVENTS as EVENTS
from gemsbok.store import Store
from gemsbok_schemas.records import ArchiveFile, StoredFile

KEYS = "keys"
FOLDERS = {EVENTS: "archive", KEYS: "keys"}  # by kind
EXTRAS = "extras"  # the folder of every other kind
POSITION = "position"
_SAMPLE = 1000  # rows
_FORMAT = {b"gemsbok.format": b"1"}


def write(store: Store, rows: pa.Table, kind: str = EVENTS) -> StoredFile:
    sink = pa.BufferOutputStream()
    rising = [name for name in ("time", POSITION) if name in rows.column_names]
    # A table's columns mostly repeat a few values. Ids of events are too many to repay the hashing.
    coded = [
        name for name in rows.column_names if tables.is_table_column(name) and _repeats(rows[name])
    ]
    # Its other numbers are mostly noise, on which zstd gains little and is slow.
    noisy = [
        f.name for f in rows.schema if f.type == pa.float64() and tables.is_table_column(f.name)
    ]
    codecs = {name: "lz4" for name in noisy if name not in coded}
    pq.write_table(
        rows.replace_schema_metadata(_FORMAT),
        sink,
        compression=dict.fromkeys(rows.column_names, "zstd") | codecs,
        compression_level=1,
        use_dictionary=coded or False,
        column_encoding=dict.fromkeys(rising, "DELTA_BINARY_PACKED"),
        write_statistics=rising,
    )
    return store.add(FOLDERS.get(kind, EXTRAS), ".parquet", [sink.getvalue()])


def _repeats(column: pa.ChunkedArray) -> bool:
    return len(column) >= _SAMPLE and len(column[:_SAMPLE].unique()) < _SAMPLE // 4


def read(store: Store, file: StoredFile, columns: Sequence[str] | None = None) -> pa.Table:
    try:
        parquet = pq.ParquetFile(store.read(file))
    except pa.ArrowException as error:
        raise Damaged(f"{file.path} in the store is no Parquet file: {error}") from error
    if not _FORMAT.items() <= (parquet.schema_arrow.metadata or {}).items():
        raise Damaged(f"{file.path} is in a format that this release does not read")
    return parquet.read(columns, use_threads=False).replace_schema_metadata()


def read_rows(store: Store, file: StoredFile, columns: Sequence[str] | None) -> pa.Table:
    """As the app wrote them."""
    rows = read(store, file, columns)
    return rows.drop_columns(POSITION) if POSITION in rows.column_names else rows


def with_position(rows: pa.Table, positions: Sequence[int], counts: Sequence[int]) -> pa.Table:
    return rows.append_column(POSITION, pa.array(np.repeat(np.array(positions, np.int64), counts)))


def read_placed(store: Store, file: ArchiveFile, columns: Sequence[str] | None = None) -> pa.Table:
    """The rows, each with its position in the log."""
    rows = read(store, file.file, columns)
    return rows if POSITION in rows.column_names else with_position(rows, [file.start], [len(rows)])


def read_extra(
    store: Store, files: Sequence[ArchiveFile], key: str, since: int = 0
) -> pa.Table | None:
    """Of the rows from position `since`, the last for each key, with their positions."""
    if not (files := [file for file in files if file.end > since]):
        return None
    rows = tables.concat(read_placed(store, file) for file in files)
    rows = latest(rows.slice(np.searchsorted(rows[POSITION].to_numpy(), since)), key)
    return rows if len(rows) else None


def latest(rows: pa.Table, key: str) -> pa.Table:
    order = pa.table({"key": rows[key], "row": np.arange(len(rows))})
    last = order.group_by("key", use_threads=False).aggregate([("row", "max")])["row_max"]
    return (rows if len(last) == len(rows) else rows.take(np.sort(last))).combine_chunks()


def files_of(files: Sequence[ArchiveFile], kind: str = EVENTS) -> list[ArchiveFile]:
    return [file for file in files if file.kind == kind]
