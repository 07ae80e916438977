"""Arrow tables as bytes, for requests, records and checkpoints."""

import struct
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from gemsbok.errors import Damaged

_ONE_THREAD = pa.ipc.IpcReadOptions(use_threads=False)
_MOST_DECODED = 512 << 20
_TEXT = (pa.string(), pa.large_string())


def is_table_column(name: str) -> bool:
    """Whether a stored column holds one of a table model's own, which are named by position."""
    return name.startswith("c") and name[1:].isdecimal()


def concat(pieces: Iterable[pa.Table]) -> pa.Table:
    """One table. A column that settings turned from numbers to text, or back, comes as text."""
    first, *rest = pieces = list(pieces)
    if all(each.schema == first.schema for each in rest):
        return pa.concat_tables(pieces)
    texts = {field.name for each in pieces for field in each.schema if field.type == pa.string()}
    schemas = (
        pa.schema(f.with_type(pa.string()) if f.name in texts else f for f in each.schema)
        for each in pieces
    )
    return pa.concat_tables(map(pa.Table.cast, pieces, schemas), promote_options="default")


def to_buffer(table: pa.Table) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()


def to_bytes(table: pa.Table) -> bytes:
    return bytes(to_buffer(table))


def from_bytes(data: bytes | pa.Buffer) -> pa.Table:
    """Read and validate in full: compiled code trusts the offsets that it is given."""
    try:
        table = pa.ipc.open_stream(data, options=_ONE_THREAD).read_all()
        table.validate(full=True)
    except (pa.ArrowException, OSError) as error:
        raise Damaged(f"not an Arrow stream: {error}") from error
    return table


def from_upload(data: pa.Buffer, *schemas: pa.Schema) -> pa.Table:
    """As `from_bytes`, for a stranger's stream: a few bytes cannot make a huge table.

    It must have one of the `schemas`. Without any, columns of numbers, booleans, times, strings
    or categories will do.
    """
    try:
        first, *batches = pa.ipc.MessageReader.open_stream(data)
        found = pa.ipc.read_schema(first)
    except (ValueError, pa.ArrowException, OSError) as error:
        raise Damaged(f"not an Arrow stream: {error}") from error
    if schemas:
        schema = next((each for each in schemas if each == found), schemas[0])
    else:
        schema = found.remove_metadata()
        for field in schema:
            if not _is_flat(field.type):
                raise Damaged(f"a table whose column {field.name[:100]!r} holds {field.type}")
    if found != schema or any(each.type not in ("record batch", "dictionary") for each in batches):
        wanted = ", ".join(f"{field.name} ({field.type})" for field in schema)
        raise Damaged(f"not a table with the columns {wanted}")
    if any(map(_is_compressed, batches)):
        raise Damaged("a compressed Arrow stream; send it uncompressed")
    table = pa.Table.from_arrays(from_bytes(data).columns, schema=schema)  # without its metadata
    if len(table) > 8 * len(data) or sum(map(_decoded_size, table.columns)) > _MOST_DECODED:
        raise Damaged("a table that unpacks to too much; send it in pieces")
    return table


def _is_flat(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    plain = pa.types.is_primitive(kind) and not pa.types.is_interval(kind)
    return plain or kind in (*_TEXT, pa.null()) or pa.types.is_decimal(kind)


def _decoded_size(column: pa.ChunkedArray) -> int:
    """Of the texts in a column of categories. Each chunk may repeat the whole dictionary."""
    if not pa.types.is_dictionary(column.type):
        return 0
    size = sum(chunk.dictionary.nbytes for chunk in column.chunks)
    if column.type.value_type in _TEXT and size <= _MOST_DECODED:
        for chunk in column.chunks:
            size += pc.sum(pc.binary_length(chunk.dictionary).take(chunk.indices)).as_py() or 0
    return int(size)


def _is_compressed(batch: pa.Message) -> bool:
    """Pyarrow would unpack any size unasked. This reads a FlatBuffer that it has verified."""
    message = bytes(batch.metadata)

    def field(table: int, number: int) -> int:
        entries = table - struct.unpack_from("<i", message, table)[0]
        size, *offsets = struct.unpack_from(f"<{number + 3}H", message + bytes(12), entries)
        return int(offsets[-1] and table + offsets[-1]) if size > 4 + 2 * number else 0

    # Message.header, then DictionaryBatch.data if it is one, then RecordBatch.compression
    table = struct.unpack_from("<I", message)[0]
    for number in (2, 1, 3) if batch.type == "dictionary" else (2, 3):
        if not (at := field(table, number)):
            return False
        table = at + struct.unpack_from("<I", message, at)[0]
    return True
