import pyarrow as pa
import pytest

from gemsbok import tables
from gemsbok.errors import Damaged

ROWS = pa.table({"text": ["a" * 1000] * 3})


def stream(rows, **options):
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema, options=pa.ipc.IpcWriteOptions(**options)) as out:
        out.write_table(rows, max_chunksize=2)
    return sink.getvalue()


def test_an_upload_keeps_its_rows_and_loses_its_metadata():
    marked = ROWS.cast(pa.schema([pa.field("text", pa.string(), metadata={"a": "b"})], {"c": "d"}))
    assert tables.from_upload(stream(marked), ROWS.schema).equals(ROWS, check_metadata=True)
    assert len(tables.from_upload(stream(ROWS[:0]), ROWS.schema)) == 0


@pytest.mark.parametrize(
    ("data", "says"),
    [
        (stream(ROWS, compression="zstd"), "send it uncompressed"),
        (stream(ROWS, compression="lz4"), "send it uncompressed"),
        (stream(ROWS.rename_columns(["other"])), r"columns text \(string\)"),
        (stream(ROWS)[:-100], "not an Arrow stream"),
        (pa.py_buffer(b""), "not an Arrow stream"),
    ],
    ids=range(5),
)
def test_an_unfit_upload_is_refused(data, says):
    with pytest.raises(Damaged, match=says):
        tables.from_upload(data, ROWS.schema)
