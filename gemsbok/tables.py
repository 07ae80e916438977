"""Arrow tables as bytes, for requests, records and checkpoints."""

import struct

import pyarrow as pa

from gemsbok.errors import Damaged

_ONE_THREAD = pa.ipc.IpcReadOptions(use_threads=False)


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


def from_upload(data: pa.Buffer, schema: pa.Schema) -> pa.Table:
    """As `from_bytes`, for a stranger's stream: the table is no larger than the bytes."""
    try:
        first, *batches = pa.ipc.MessageReader.open_stream(data)
        fits = pa.ipc.read_schema(first) == schema
    except (ValueError, pa.ArrowException, OSError) as error:
        raise Damaged(f"not an Arrow stream: {error}") from error
    if not fits or any(batch.type != "record batch" for batch in batches):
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
