"""The table of items: an id, and its fields as a JSON object, or null to delete it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import orjson
import pyarrow as pa

from gemsbok.errors import BadRow
from gemsbok.reading import rules
from gemsbok.reading.rules import MOST_BYTES, shown

ITEMS = "items"  # their kind of rows
SCHEMA = pa.schema([("id", pa.string()), ("fields", pa.string()), rules.SCHEMA.field("time")])
MOST_FIELDS, MOST_ITEM_BYTES = 500, 64 << 10
_SHALLOW = 200  # bytes, too few to nest deeper than can be written again


def item_table(ids: Sequence[str | bytes] | pa.Array, fields: Sequence[Any] | pa.Array) -> pa.Table:
    columns = [pa.array(ids, pa.string()), pa.array(fields, pa.string())]
    return pa.table([*columns, pa.nulls(len(ids), SCHEMA.field("time").type)], SCHEMA)


def split(item: Any, key: str = "id") -> tuple[bytes, bytes]:
    """An object's id and its other fields, or a `ValueError`."""
    if not isinstance(item, Mapping):
        raise ValueError("an item is a JSON object")
    fields = dict(item)
    given = fields.pop(key, None)
    if type(given) is float and given.is_integer() and abs(given) < 2**53:
        given = int(given)
    if type(given) not in (str, int):
        fault = (
            "is missing" if given is None else f"holds {shown(given)}; an id is text or an integer"
        )
        raise ValueError(f"the key {key!r} {fault}")
    if "id" in fields:
        fields[unused("id", [*fields])] = fields.pop("id")
    try:
        return str(given).encode(), orjson.dumps(fields)
    except TypeError as error:
        raise ValueError(f"its fields cannot be kept: {error}") from None


def unused(name: str, taken: Sequence[str]) -> str:
    """The name, or else the first of `name_2`, `name_3`, … that is not taken."""
    names = (f"{name}_{number}" if number > 1 else name for number in range(1, len(taken) + 2))
    return next(each for each in names if each not in taken)


def check(rows: pa.Table) -> None:
    for row, cause in faults(rows):
        raise BadRow(row + 1, cause)


def faults(rows: pa.Table) -> Iterator[tuple[int, str]]:
    """Each bad row's index and cause, in order."""
    for start in range(0, len(rows), 10_000):  # no one call may hold the GIL for long
        columns = (c.cast(pa.binary()).to_pylist() for c in rows.slice(start, 10_000).columns[:2])
        causes = enumerate(map(_fault, *columns), start)
        yield from ((row, cause) for row, cause in causes if cause)


def _fault(item: bytes | None, fields: bytes | None) -> str | None:
    if not item or len(item) > MOST_BYTES:
        return (
            f"the item id is longer than {MOST_BYTES:,} bytes" if item else "the item id is empty"
        )
    if fields is None:
        return None
    if len(fields) > MOST_ITEM_BYTES:
        return f"an item's fields may take {MOST_ITEM_BYTES >> 10} KB as JSON"
    try:
        found = orjson.loads(fields)
        if len(fields) > _SHALLOW:
            orjson.dumps([[[found]]])  # as deep as an answer has it
    except (ValueError, TypeError) as error:
        return f"its fields cannot be kept: {error}"
    if not isinstance(found, dict) or "id" in found:
        return "an item's fields are a JSON object without the key 'id'"
    return f"an item has at most {MOST_FIELDS} fields" if len(found) > MOST_FIELDS else None
