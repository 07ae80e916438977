"""Arrow tables as bytes, for requests, records and checkpoints."""

import struct
from collections.abc import Iterable

import pyarrow as pa

from gemsbok.errors import Damaged

_ONE_THREAD = pa.ipc.IpcReadOptions(use_threads=False)
_TEXT = (pa.string(), pa.large_string())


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


def from_upload(data: pa.Buffer, schema: pa.Schema | None = None) -> pa.Table:
    """As `from_bytes`, for a stranger's stream: the table is no larger than the bytes.

    Without a `schema`, any columns of numbers, booleans, times and strings will do.
    """
    try:
        first, *batches = pa.ipc.MessageReader.open_stream(data)
        found = pa.ipc.read_schema(first)
    except (ValueError, pa.ArrowException, OSError) as error:
        raise Damaged(f"not an Arrow stream: {error}") from error
    if schema is None:
        schema = found.remove_metadata()
        for field in schema:
            if (
                field.type not in _TEXT and not pa.types.is_primitive(field.type)
            ) or field.type == pa.null():
                raise Damaged(f"a table whose column {field.name[:100]!r} holds {field.type}")
    if found != schema or any(batch.type != "record batch" for batch in batches):
        wanted = ", ".join(f"{field.name} ({field.type})" for field in schema)
        raise Damaged(f"not a table with the columns {wanted}")
    if any(_is_compressed(bytes(batch.metadata)) for batch in batches):
        raise Damaged("a compressed Arrow stream; send it uncompressed")
    return pa.Table.from_arrays(from_bytes(data).columns, schema=schema)  # without its metadata


def _is_compressed(message: bytes) -> bool:
    """Pyarrow would unpack any size unasked. This reads a FlatBuffer that it has verified."""

    def field(table: int, number: int) -> int:
        entries = table - struct.unpack_from("<i", message, table)[0]
        size, *offsets = struct.unpack_from(f"<{number + 3}H", message + bytes(12), entries)
        return int(offsets[-1] and table + offsets[-1]) if size > 4 + 2 * number else 0

    header = field(struct.unpack_from("<I", message)[0], 2)  # Message.header
    return bool(
        header and field(header + struct.unpack_from("<I", message, header)[0], 3)
    )  # .compression
