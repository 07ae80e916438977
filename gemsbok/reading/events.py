"""Events from the bodies of `POST /ingest`, `POST /events` and `/pref`.

Rows are counted from 1 through all parts, without blank lines, as `check` counts them.
"""

import csv
import io
import json
import re
from bisect import bisect
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import repeat
from operator import itemgetter
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from gemsbok.errors import BadInput, BadRow, unknown
from gemsbok.reading.bodies import split_lines, text_of
from gemsbok.reading.names import is_name_of
from gemsbok.reading.rules import FEW, PLAIN, SCHEMA, check, event_table, shown
from gemsbok.tables import concat

__all__ = ["check", "from_csv", "from_json", "one_event"]

_NUMBER = re.compile(r"\s*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\s*", re.ASCII)
_JSON_START = re.compile(r'\s*(\{\s*"|\[\s*[{"])')
_SPACE = re.compile(r"\s*")
_KEYS = frozenset(SCHEMA.names)
_EPOCH, _MILLISECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(milliseconds=1)
_UNIT_BOUNDS, _PER_SECOND = (1e11, 1e14, 1e17), (1, 10**3, 10**6, 10**9)
_STRING, _TIME, _NULL = pa.string(), SCHEMA.field("time").type, type(None)

Row = tuple[str | None, str, float, int | None, str | None, bool, str | None]


def one_event(user: str, item: str, strength_text: str, delete: bool = False) -> pa.Table:
    """The event of `/pref`, whose strength is the first line of its body."""
    text = strength_text.partition("\n")[0].strip()
    try:
        strength = _number(text) if text else 1.0
    except ValueError as error:
        raise BadRow(1, str(error)) from None
    return event_table([user], [item], [strength], [None], [None], [delete])


def from_csv(parts: list[bytes]) -> pa.Table:
    """Oryx's lines: `user,item[,strength[,epoch milliseconds]]`. An empty strength deletes."""
    return _joined(_csv_part, parts)


def from_json(parts: list[bytes]) -> pa.Table:
    """An object, an array of objects, or objects one after another."""
    return _joined(_json_part, parts)


def _joined(read: Callable[[bytes], pa.Table], parts: list[bytes]) -> pa.Table:
    tables: list[pa.Table] = []
    for part in parts or [b""]:
        try:
            tables.append(read(part))
        except BadRow as error:
            raise BadRow(sum(map(len, tables)) + error.row, error.cause) from None
    return tables[0] if len(tables) == 1 else concat(tables).combine_chunks()


def _row_by_row(convert: Callable[[Any], Row], records: list[Any]) -> pa.Table:
    """Defines each format. The bulk readers give way to it when anything is unusual."""
    rows: list[Row] = []
    try:
        for record in records:
            rows.append(convert(record))
    except (ValueError, OverflowError) as error:
        raise BadRow(len(rows) + 1, str(error)) from None
    return event_table(*zip(*rows, strict=True)) if rows else PLAIN.empty_table()


def _number(text: str) -> float:
    if len(text) > 100 or not _NUMBER.fullmatch(text):
        raise ValueError(f"the strength {shown(text)} is not a number")
    return float(text)


def _csv_part(part: bytes) -> pa.Table:
    text = text_of(part)
    if _JSON_START.match(text):
        raise BadRow(1, "this is JSON, and /ingest reads CSV lines; send it to /events")
    records = None
    if '"' in text or len(text) < FEW * 32:
        records = _csv_records(text)
        first = records[0] if records else []
    else:
        fields = pc.split_pattern(split_lines(text), ",")
        first = fields[0].as_py() if len(fields) else []
    if len(first) > 1 and is_name_of("user", first[0]) and is_name_of("item", first[1]):
        raise BadRow(1, f"{shown(','.join(first))} is a header; send the lines without it")
    if records is None or len(records) >= FEW:
        with suppress(ValueError):
            return _csv_in_bulk(pa.array(records, pa.list_(pa.string())) if records else fields)
    return _row_by_row(_csv_row, _csv_records(text) if records is None else records)


def _csv_records(text: str) -> list[list[str]]:
    records: list[list[str]] = []
    try:
        records.extend(
            record
            for record in csv.reader(io.StringIO(text, newline=""), strict=True)
            if len(record) > 1 or (record and record[0].strip())
        )
    except csv.Error as error:
        raise BadRow(len(records) + 1, f"not valid CSV: {error}") from None
    return records


def _csv_row(fields: list[str]) -> Row:
    if len(fields) < 2:
        raise ValueError(f"{shown(fields[0])} has one field; write user,item[,strength[,time]]")
    strength = fields[2] if len(fields) > 2 else "1"
    time = fields[3].strip() if len(fields) > 3 else ""
    if time and not (time.isascii() and time.isdigit() and len(time) < 19 and int(time)):
        raise ValueError(f"the time {shown(time)} is not a positive number of epoch milliseconds")
    value = _number(strength) if strength else 1.0
    return fields[0], fields[1], value, int(time) if time else None, None, not strength, None


def _csv_in_bulk(records: pa.ListArray) -> pa.Table:
    offsets, count = records.offsets.to_numpy(), len(records)
    starts, widths = offsets[:-1], np.diff(offsets)
    if (narrowest := widths.min()) < 2:
        raise ValueError
    values = records.values

    def field(at: int) -> pa.Array:
        return values.take(pa.array(starts + at, mask=None if at < narrowest else widths <= at))

    def filled(texts: pa.Array) -> tuple[pa.Array, pa.Array]:
        empty = pc.invert(pc.binary_length(texts).cast(pa.bool_()))
        return (pc.if_else(empty, None, texts) if empty.true_count else texts), empty

    strength, delete = filled(field(2))
    strength = strength.cast(pa.float64()).cast(pa.float32())
    digits = filled(field(3))[0]
    time = digits.cast(pa.int64())
    if pc.is_finite(strength).false_count or pc.ascii_is_decimal(digits).false_count:
        raise ValueError
    if pc.min(time).as_py() == 0:
        raise ValueError
    strength, delete = _or_else(strength, 1), _or_else(delete, False)
    kind = pa.nulls(count, pa.string())
    return event_table(field(0), field(1), strength, time.view(_TIME), kind, delete)


class Digits(str):
    """A JSON number as it was written."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


EXACT_JSON = json.JSONDecoder(parse_int=Digits, parse_float=Digits)


def _json_part(part: bytes) -> pa.Table:
    if len(part) > FEW * 48:
        with suppress(ValueError, TypeError, OverflowError, pa.ArrowException):
            return _json_in_bulk(part)
    text = text_of(part)
    records: list[Any] = []
    at = len(text) - len(text.lstrip())
    while at < len(text):
        try:
            value, at = EXACT_JSON.raw_decode(text, at)
        except json.JSONDecodeError as error:
            raise BadInput(f"not valid JSON: {error}") from None
        except RecursionError:
            raise BadInput("the JSON is nested too deeply") from None
        records += value if isinstance(value, list) else [value]
        at = space.end() if (space := _SPACE.match(text, at)) else at
    return _row_by_row(_json_row, records)


def _json_row(record: object) -> Row:
    if not isinstance(record, dict):
        raise ValueError(f'{shown(record)} is no event; write {{"user": …, "item": …}}')
    if not _KEYS.issuperset(record):
        raise ValueError(unknown("key", min(record.keys() - _KEYS), SCHEMA.names))
    user, item, strength, time, kind, delete, basket = map(record.get, _COLUMNS)
    if (nobody := user is None and basket is None) or item is None:
        raise ValueError(f"the key {'user' if nobody else 'item'!r} is missing or null")
    texts = {"user": user, "item": item, "type": kind, "time": time, "basket": basket}
    for key, value in texts.items():
        if isinstance(value, str):
            value.encode()  # a lone surrogate is valid JSON, but no text
        elif value is not None:
            raise ValueError(f"the {key} must be text or a number, not {shown(value)}")
    if delete is not None and not isinstance(delete, bool):
        raise ValueError(f"delete must be true or false, not {shown(delete)}")
    value = 1.0 if strength is None else _number(str(strength))
    moment = None if time is None else _moment(time)
    return user, item, value, moment, kind or None, bool(delete), basket or None


_COLUMNS = SCHEMA.names


def _moment(text: str) -> int:
    """Epoch milliseconds of an ISO 8601 text, or of an epoch number whose size tells its unit."""
    if isinstance(text, Digits) or (len(text) > 8 and _NUMBER.fullmatch(text[:100])):
        number = int(text) if text.isdigit() and len(text) < 20 else float(text)
        if 0 <= number < 2**63:
            unit = _PER_SECOND[bisect(_UNIT_BOUNDS, number)]
            return (
                number * 1000 // unit if isinstance(number, int) else round(number * (1000 / unit))
            )
    else:
        with suppress(ValueError):
            moment = datetime.fromisoformat(text)
            return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // _MILLISECOND
    raise ValueError(
        f"the time {shown(text)} is neither ISO 8601 (2024-05-01T12:30:00Z) nor an epoch number"
    )


def _json_in_bulk(part: bytes) -> pa.Table:
    part = part.strip()
    if not part.startswith(b"["):
        part = b"[%b]" % part.replace(b"}\n", b"},").replace(b"}\r\n", b"},")
    records = orjson.loads(part)
    count, keys = len(records), set().union(*records)
    if not {"item"} <= keys <= _KEYS:
        raise ValueError

    def column(key: str, *allowed: set[type]) -> pa.Array:
        if key not in keys:
            return pa.nulls(count, SCHEMA.field(key).type)
        try:
            values = list(map(itemgetter(key), records))
        except KeyError:
            values = list(map(dict.get, records, repeat(key)))
        if type(values[0]) is str and {str} in allowed:  # Arrow refuses any other among these
            return pa.array(values, _STRING, from_pandas=False)
        kinds = set(map(type, values)) - {_NULL}
        if not any(kinds <= each for each in allowed):
            raise ValueError
        arrow = {str: pa.string(), int: pa.int64(), bool: pa.bool_()}
        kind = pa.float64() if float in kinds else arrow[kinds.pop()] if kinds else pa.null()
        return pa.array(values, kind, from_pandas=False)

    user, item, kind = (_as(column(key, {str}, {int}), _STRING) for key in ("user", "item", "type"))
    baskets = [_as(column("basket", {str}, {int}), _STRING)] if "basket" in keys else []
    if (pc.coalesce(user, *baskets) if baskets else user).null_count or item.null_count:
        raise ValueError
    for labels in [kind] * ("type" in keys) + baskets:
        if pc.min(pc.binary_length(labels)).as_py() == 0:
            raise ValueError
    strength = _as(column("strength", {int, float}), pa.float32())
    delete = _as(column("delete", {bool}), pa.bool_())
    time = _json_times(column("time", {str}, {int, float}))
    strength, delete = _or_else(strength, 1), _or_else(delete, False)
    return event_table(user, item, strength, time, kind, delete, *baskets)


def _or_else(column: pa.Array, default: object) -> pa.Array:
    if column.null_count == len(column):
        return pa.repeat(pa.scalar(default, column.type), len(column))
    return column.fill_null(default) if column.null_count else column


def _as(column: pa.Array, kind: pa.DataType) -> pa.Array:
    return column if column.type == kind else column.cast(kind, safe=False)


def _json_times(times: pa.Array) -> pa.Array:
    if times.null_count == len(times):
        return pa.nulls(len(times), _TIME)
    if times.type == pa.string():
        zoned = re.search(r":.*[Z+-]", times.drop_null()[0].as_py())
        return times.cast(pa.timestamp("us", "UTC" if zoned else None)).cast(_TIME, safe=False)
    least, most = pc.min_max(times).as_py().values()
    first = bisect(_UNIT_BOUNDS, least)
    if least < 0 or first != bisect(_UNIT_BOUNDS, most):
        raise ValueError
    if times.type == pa.float64():
        return pc.round(pc.multiply(times, 1000 / _PER_SECOND[first])).cast("int64").view(_TIME)
    unit = pa.timestamp(("s", "ms", "us", "ns")[first], "UTC")
    return _as(times.view(unit), _TIME)
