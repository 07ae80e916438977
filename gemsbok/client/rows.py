"""Rows as requests' bodies. Only a table brings pyarrow in."""

import sys
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, time
from decimal import Decimal
from functools import partial
from math import isinf, isnan
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, cast

import httpx
import orjson

from gemsbok.client.link import Link
from gemsbok.errors import BadInput, BadRow, TooLarge

if TYPE_CHECKING:
    import pyarrow as pa

ARROW = "application/vnd.apache.arrow.stream"
_PIECE_ROWS, _PIECE_BYTES = 1_000_000, 64_000_000
_FEW = 1000  # rows that are not worth a thread
_JSON = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS


class Frame(Protocol):
    """A pandas or polars DataFrame, an Arrow table, or whatever else offers an Arrow stream."""

    def __arrow_c_stream__(self) -> object: ...


Row: TypeAlias = Mapping[str, Any] | str  # by column name, or a line of text
Rows: TypeAlias = list[Any] | tuple[Row, ...] | Frame


@dataclass(frozen=True)
class Batch:
    rows: Any  # a list or an Arrow table
    kind: str
    encode: Callable[[Any], bytes | memoryview]
    piece: int = _PIECE_ROWS


def is_one(rows: object) -> bool:
    return isinstance(rows, Mapping | str) or (_is_series(rows) and _is_by_name(rows))


def _is_by_name(series: Any) -> bool:
    """As `frame.iloc[0]` is, and a column is not."""
    return bool(series.index.inferred_type == "string")


def listed(rows: Row | Rows) -> list[Any] | None:
    """The rows, unless they are a table."""
    if is_one(rows):
        return [dict(cast(Any, rows)) if _is_series(rows) else rows]
    if isinstance(rows, list | tuple):
        return list(rows)
    if hasattr(rows, "__arrow_c_stream__") or is_pandas(rows):
        return None
    raise BadInput(
        f"rows are a dict, a line, a list of either, a DataFrame or an Arrow table, "
        f"not {type(rows).__name__}"
    )


def is_pandas(rows: object) -> bool:
    return "pandas" in sys.modules and isinstance(rows, sys.modules["pandas"].DataFrame)


def _is_series(rows: object) -> bool:
    return "pandas" in sys.modules and isinstance(rows, sys.modules["pandas"].Series)


async def batch_of(link: Link, model: str | None, rows: Row | Rows) -> Batch:
    if (found := listed(rows)) is not None:
        return of_list(found)
    from gemsbok.client import frames

    if is_pandas(frame := cast(Any, rows)) and any(frame.index.names):
        # Or an input that was made the index would count as missing.
        known = {each["name"] for each in (await link.about(model)).get("columns") or ()}
        if levels := sorted(known & set(frame.index.names) - set(frame.columns)):
            frame = frame.reset_index(levels)
    table = await link.work(partial(frames.plain_table, frame))
    if not table.num_columns and len(frame):
        raise BadInput("the table has no columns")
    return of_table(table)


def of_list(rows: list[Any]) -> Batch:
    if rows and isinstance(rows[0], str):
        return Batch(rows, "text/plain", _lines)
    return Batch(rows, "application/json", _json)


def of_table(table: "pa.Table") -> Batch:
    fits = len(table) * _PIECE_BYTES // max(1, table.nbytes)
    return Batch(table, ARROW, arrow_stream, max(1, min(fits, _PIECE_ROWS)))


def arrow_stream(table: "pa.Table") -> memoryview:
    from gemsbok.tables import to_buffer

    return memoryview(to_buffer(table))


def _lines(lines: Sequence[str]) -> bytes:
    try:
        body = "\n".join(lines).encode()
    except (TypeError, UnicodeError) as error:
        raise BadInput(f"the rows are not all lines of text: {error}") from error
    if len(lines) > 1 and (body.count(b"\n") >= len(lines) or "" in lines):
        for row, line in enumerate(lines, 1):  # answers would no longer match their rows
            if not line.strip() or "\n" in line.rstrip():
                raise BadRow(row, "it is empty or has several lines; a dict may hold such text")
    return body


def _json(rows: Sequence[Any]) -> bytes:
    try:
        body = orjson.dumps(rows, _plain, _JSON)
    except TypeError as error:
        raise BadInput(f"a row cannot be sent: {error}") from error
    if b"null" in body:  # which is also what became of any number that is not finite
        for row, given in enumerate(rows, 1):
            _check_finite(row, given)
    return body


def _check_finite(row: int, given: Any) -> None:
    """NaN is a missing value, except where that would count as a strength of 1."""
    if not isinstance(given, Mapping):
        given = dict(enumerate(given, 1)) if hasattr(given, "__len__") else {}
    for name, value in given.items():
        if _is_float(value) and isinf(value):
            raise BadRow(row, f"{name!r} is {value}, and not a finite number")
        if name == "strength" and "item" in given and _is_float(value) and isnan(value):
            raise BadRow(row, "the strength is NaN; leave it out to mean 1")


def _is_float(value: object) -> bool:
    return type(value).__name__.startswith("float")  # NumPy's too


def _plain(value: Any) -> Any:
    """What orjson does not know, as it is found in rows that came from a DataFrame."""
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, Decimal):
        return str(value)
    if isinstance(value, Mapping) or _is_series(value):
        return dict(value)
    raise TypeError


async def posted(
    link: Link,
    path: str,
    batch: Batch,
    key: str | None = None,
    params: Mapping[str, Any] | None = None,
) -> AsyncIterator[tuple[int, httpx.Response]]:
    """Each piece's rows and answer. Only the server knows its limit, so a 413 halves the piece."""
    start, size = 0, batch.piece
    while piece := batch.rows[start : start + size]:
        encode = partial(batch.encode, piece)
        body = encode() if len(piece) < _FEW else await link.work(encode)
        headers = {"Content-Type": batch.kind}
        if key is not None:
            whole = len(piece) == len(batch.rows)
            headers["Idempotency-Key"] = key if whole else f"{key} {start}+{len(piece)}"
        try:
            response = await link.request(
                "POST", path, params=params, headers=headers, content=body
            )
        except TooLarge:
            if not (size := len(piece) // 2):
                raise
        except BadRow as error:
            raise BadRow(start + error.row, error.cause) from None
        else:
            start += len(piece)
            yield len(piece), response
