"""From items' JSON to columns of keys.

A key is 64 bits. Those of numbers sort as the numbers do, and a text's is a hash that sorts after
them all. So one column holds any mix of types, and every test is a set of ranges of keys.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from gemsbok.app import Array
from gemsbok.apps.als.catalogue import values
from gemsbok.ids import hashes

FIRST_TEXT = 0x7FF8 << 48  # above the bits of any float
_LOT, _FEW, _SAMPLE = 20_000, 100, 200  # items
_DEEPEST = 4  # objects within objects
_TYPES = {str: pa.string(), bool: pa.bool_(), int: pa.float64(), float: pa.float64()}


class Field(NamedTuple):
    """An entry for each value, in the order of their rows. A list has several."""

    rows: Array
    numbers: Array  # NaN for a text
    texts: pa.Array | None

    def keys(self) -> Array:
        found = number_keys(self.numbers)
        if self.texts is not None:
            codes = (hashes(self.texts) >> np.uint64(13)).view(np.int64) + FIRST_TEXT
            found = np.where(np.isnan(self.numbers), codes, found)
        return found


def number_keys(numbers: Array) -> Array:
    bits = (numbers + 0.0).view(np.int64)  # -0.0 is 0
    return np.where(bits < 0, bits ^ np.int64(2**63 - 1), bits)


def text_keys(texts: Sequence[str]) -> Array:
    return _field([0] * len(texts), texts).keys()


def read(objects: pa.Array) -> Iterator[tuple[int, dict[str, Field]]]:
    """For each lot of JSON objects: where it starts, and its fields. A null has none."""
    for start in range(0, len(objects), _LOT):
        lot = objects.slice(start, _LOT)
        lot = lot.fill_null("{}") if lot.null_count else lot
        yield start, (len(lot) > _FEW and _regular(lot)) or _any(lot.to_pylist())


def _any(objects: list[str]) -> dict[str, Field]:
    """Defines the reading. A field that holds only null is known, and has no entry."""
    found: dict[str, tuple[list[int], list[Any]]] = defaultdict(lambda: ([], []))

    def note(row: int, name: str, value: Any, depth: int) -> None:
        rows, held = found[name]
        if not isinstance(value, list | dict):
            if value is not None:
                rows.append(row)
                held.append(value)
        elif depth < _DEEPEST:
            for key, each in value.items() if isinstance(value, dict) else enumerate(value):
                note(row, name if isinstance(key, int) else f"{name}.{key}", each, depth + 1)

    for row, text in enumerate(objects):
        for name, value in orjson.loads(text).items():
            note(row, name, value, 0)
    return {name: _field(*entries) for name, entries in found.items()}


def _field(rows: list[int], held: Sequence[Any]) -> Field:
    held = [str(v) if type(v) is int and abs(v) >= values.EXACT else v for v in held]
    numbers = [values.number(v) if type(v) is str else v for v in held]
    texts = None
    if any(map(math.isnan, numbers)):
        texts = pa.array([v if type(v) is str else "" for v in held], pa.string())
    return Field(np.array(rows, np.int32), np.array(numbers, np.float64), texts)


def _regular(objects: pa.Array) -> dict[str, Field] | None:
    """The quick way, if each field keeps the plain type that it has in a sample."""
    types: dict[str, Any] = {}
    for text in objects[:: 1 + len(objects) // _SAMPLE].to_pylist():
        for name, value in orjson.loads(text).items():
            if isinstance(value, dict):
                return None
            if value and isinstance(value, list) and type(value[0]) in _TYPES:
                types[name] = pa.list_(_TYPES[type(value[0])])
            types[name] = types.get(name) or _TYPES.get(type(value))
    schema = pa.schema([(name, kind or pa.string()) for name, kind in types.items()])
    whole = pa.ListArray.from_arrays([0, len(objects)], objects.cast(pa.string()))
    data = pc.binary_join(whole, "\n")[0].as_buffer()
    with suppress(pa.ArrowException):
        table = pyarrow.json.read_json(
            pa.BufferReader(data),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
            pyarrow.json.ParseOptions(schema, unexpected_field_behavior="error"),
        )
        found = {name: _column(table[name].combine_chunks()) for name in types}
        plain = (field.numbers for field in found.values() if field.texts is None)
        if not any((np.abs(numbers) >= values.EXACT).any() for numbers in plain):
            return found
    return None


def _column(column: pa.Array) -> Field:
    rows = np.arange(len(column), dtype=np.int32)
    if pa.types.is_list(column.type):
        rows, column = rows[pc.list_parent_indices(column).to_numpy()], column.flatten()
    if column.null_count:
        rows, column = rows[np.asarray(column.is_valid())], column.drop_null()
    if column.type == pa.string():
        return Field(rows, values.numbers(column), column)
    return Field(rows, np.asarray(column.cast(pa.float64())), None)
