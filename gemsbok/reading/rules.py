"""The event table, and what makes a row of it valid."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gemsbok.errors import BadRow
from gemsbok_schemas import arrow_schema

SCHEMA = arrow_schema("Interaction")
PLAIN = SCHEMA.remove(SCHEMA.get_field_index("basket"))  # of a table in which no row has one
MOST_BYTES = 1024
END_OF_TIME = 4_102_444_800_000  # 2100-01-01; a later time is a wrong unit or a placeholder
FEW = 24  # below this many rows, plain Python beats the fixed cost of Arrow's kernels

_TIME = SCHEMA.get_field_index("time")


def event_table(*columns: Sequence[Any] | pa.Array) -> pa.Table:
    """From lists or arrays in the schema's order, with times in milliseconds.

    The last, of baskets, may be left out.
    """
    schema = PLAIN if len(columns) == len(PLAIN) else SCHEMA
    arrays = [
        column if isinstance(column, pa.Array) else pa.array(column, kind, from_pandas=False)
        for column, kind in zip(columns, schema.types, strict=True)
    ]
    return trimmed(pa.Table.from_arrays(arrays, schema=schema))


def trimmed(rows: pa.Table) -> pa.Table:
    """Without the column of baskets if it is empty, so that only their users pay for them."""
    if rows.num_columns > len(PLAIN) and rows["basket"].null_count == len(rows):
        return rows.drop_columns("basket")
    return rows


def check(table: pa.Table) -> None:
    """Raise `BadRow` for the first bad row of an event table."""
    done = 0
    for batch in table.to_batches():
        for row, cause in faults(batch):
            raise BadRow(done + row + 1, cause)
        done += batch.num_rows


def faults(batch: pa.RecordBatch) -> Iterator[tuple[int, str]]:
    """Each bad row's index and cause, in order."""
    columns = batch.columns
    columns[_TIME] = columns[_TIME].view(pa.int64())
    if batch.num_rows < FEW:
        rows = zip(*[column.to_pylist() for column in columns], strict=True)
        yield from ((at, cause) for at, row in enumerate(rows) if (cause := _fault(*row)))
        return
    for at in np.flatnonzero(_suspects(*columns)):
        if cause := _fault(*[column[at].as_py() for column in columns]):
            yield int(at), cause


def _fault(
    user: str | None,
    item: str | None,
    strength: float | None,
    time: int | None,
    kind: str | None,
    delete: bool | None,
    basket: str | None = None,
) -> str | None:
    if not (user or basket) or not item:
        return f"the {'item' if user or basket else 'user'} id is empty"
    for what, text in (("user id", user), ("item id", item), ("type", kind), ("basket", basket)):
        if text and len(text.encode()) > MOST_BYTES:
            return f"the {what} {shown(text)} is longer than {MOST_BYTES:,} bytes"
    if strength is None or not math.isfinite(strength):
        return f"the strength is {strength}; it must be a finite number that fits in 32 bits"
    if time is not None and not 0 <= time < END_OF_TIME:
        return f"the time ({time} ms from 1970) is not within the years 1970 to 2099"
    return "delete is null; it must be true or false" if delete is None else None


def _suspects(
    user: pa.Array,
    item: pa.Array,
    strength: pa.Array,
    time: pa.Array,
    kind: pa.Array,
    delete: pa.Array,
    basket: pa.Array | None = None,
) -> NDArray[np.bool_]:
    """A mask that covers every row in which `_fault` would find something."""
    mask: NDArray[np.bool_] = ~np.isfinite(_values(strength, np.float32))
    if basket is not None:
        user = pc.if_else(pc.binary_length(user).fill_null(0).cast(pa.bool_()), user, basket)
    for column, least in ((user, 1), (item, 1), (kind, 0), (basket, 0)):
        if column is not None and column.null_count < len(column):
            sizes = _values(pc.binary_length(column), np.int32)
            mask |= (sizes < least) | (sizes > MOST_BYTES)
    if time.null_count < len(time):
        mask |= _values(time, np.uint64) >= END_OF_TIME  # a negative time wraps around
    for column in (user, item, strength, delete):
        if column.null_count:
            mask |= column.is_null().to_numpy(zero_copy_only=False)
    return mask


def _values(column: pa.Array, dtype: type[np.generic]) -> NDArray[Any]:
    """The column's numbers, with anything at all in place of a null."""
    size = np.dtype(dtype).itemsize
    return np.frombuffer(column.buffers()[1], dtype, len(column), column.offset * size)


def shown(value: object) -> str:
    """A value as a message quotes it."""
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:58]}…"
