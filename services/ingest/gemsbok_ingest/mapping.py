"""Picks a model's fields out of the objects on a foreign topic."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import date, datetime, time
from decimal import Decimal
from itertools import chain, repeat
from typing import Any
from uuid import UUID

import orjson

from gemsbok.errors import BadRow
from gemsbok.reading.rules import shown

_PLAIN = {str, int, float, bool}
_SPELLED = {datetime, date, time, UUID}  # orjson writes these as text


def mapped(
    objects: list[Any], fields: Sequence[str] | None, paths: Mapping[str, str]
) -> list[dict[str, Any]]:
    """Flat objects of JSON's values. Without `fields`, every key of a single value is one."""
    if set(map(type, objects)) - {dict}:
        at = next(at for at, each in enumerate(objects) if type(each) is not dict)
        raise BadRow(at + 1, f"{shown(objects[at])} is not an object with fields")
    present = set().union(*objects)
    if fields is None:
        nested = {k for each in objects for k, v in each.items() if isinstance(v, dict | list)}
        unwanted = nested | set(paths.values())
        fields = [key for key in dict.fromkeys(chain(*objects)) if key not in unwanted]
    spellings = defaultdict(list)  # another letter case will do
    for key in sorted(present - set(fields)):
        spellings[key.casefold()].append(key)
    columns: dict[str, list[Any]] = {}
    for name in fields:
        if name in paths:
            continue
        for key in spellings[name.casefold()] + [name] * (name in present):
            if name in columns:
                columns[name] = list(map(dict.get, objects, repeat(key), columns[name]))
            else:
                columns[name] = [each.get(key) for each in objects]
    columns |= {name: _column(objects, path) for name, path in paths.items() if path}
    rows = list(zip(*map(_plain_column, columns, columns.values()), strict=True))
    if (nothing := (None,) * len(columns)) in rows or not columns:
        row = rows.index(nothing) + 1 if columns else 1
        raise BadRow(row, f"it has none of the model's fields: {', '.join(fields[:10])}")
    return list(map(dict, map(zip, repeat(columns), rows)))


def _column(objects: list[dict[str, Any]], path: str) -> list[Any]:
    """A key that is spelled as the whole path wins. A path that leads nowhere gives null."""
    if "." not in path:
        return [each.get(path) for each in objects]
    values: list[Any] = objects
    for step in path.split("."):
        values = [each.get(step) if type(each) is dict else _element(each, step) for each in values]
    return [each.get(path, value) for each, value in zip(objects, values, strict=True)]


def _element(values: Any, step: str) -> Any:
    listed = isinstance(values, list) and step.isdecimal() and int(step) < len(values)
    return values[int(step)] if listed else None


def _plain_column(name: str, values: list[Any]) -> list[Any]:
    """Avro's bytes and logical types, as JSON would hold them."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds <= _PLAIN:
        return values
    if kinds <= _SPELLED:
        return list(orjson.loads(orjson.dumps(values)))
    return [_plain(row, name, value) for row, value in enumerate(values, 1)]


def _plain(row: int, name: str, value: object) -> object:
    if value is None or type(value) in _PLAIN:
        return value
    if type(value) in _SPELLED:
        return orjson.loads(orjson.dumps(value))
    if isinstance(value, Decimal):
        if value != (whole := int(value)):
            return float(value)
        return whole if abs(whole) < 2**63 else str(whole)
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            raise BadRow(row, f"{name!r} holds bytes that are not UTF-8 text") from None
    raise BadRow(row, f"{name!r} holds {shown(value)}, not one value; give its path in fields")
