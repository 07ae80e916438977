"""Arrow tables as bytes, for requests, records and checkpoints."""

import pyarrow as pa

from gemsbok.errors import Damaged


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


_ONE_THREAD = pa.ipc.IpcReadOptions(use_threads=False)
