"""The archive's Parquet files."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gemsbok.errors import Damaged
from gemsbok.store import Store
from gemsbok.tables import is_table_column
from gemsbok_schemas.records import ArchiveFile, StoredFile

EVENTS, KEYS = "events", "keys"
FOLDERS = {EVENTS: "archive", KEYS: "keys"}  # by kind
POSITION = "position"
_SAMPLE = 1000  # rows
_FORMAT = {b"gemsbok.format": b"1"}


def write(store: Store, rows: pa.Table, kind: str = EVENTS) -> StoredFile:
    sink = pa.BufferOutputStream()
    rising = [name for name in ("time", POSITION) if name in rows.column_names]
    # A table's columns mostly repeat a few values. Ids of events are too many to repay the hashing.
    coded = [name for name in rows.column_names if is_table_column(name) and _repeats(rows[name])]
    # Its other numbers are mostly noise, on which zstd gains little and is slow.
    noisy = [f.name for f in rows.schema if f.type == pa.float64() and is_table_column(f.name)]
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
    return store.add(FOLDERS[kind], ".parquet", [sink.getvalue()])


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


def read_placed(store: Store, file: ArchiveFile) -> pa.Table:
    """The rows, each with its position in the log."""
    rows = read(store, file.file)
    return rows if POSITION in rows.column_names else with_position(rows, [file.start], [len(rows)])


def files_of(files: Sequence[ArchiveFile], kind: str = EVENTS) -> list[ArchiveFile]:
    return [file for file in files if file.kind == kind]
