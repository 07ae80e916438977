"""Picks a model's fields out of the objects on a foreign topic."""

from collections.abc import Mapping, Sequence
from datetime import date, time
from decimal import Decimal
from itertools import chain
from typing import Any
from uuid import UUID

from gemsbok.errors import BadRow
from gemsbok.reading.rules import shown

_PLAIN = {str, int, float, bool, type(None)}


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
    # A key in another letter case will do, unless the exact one is there too.
    folded = {key.casefold(): key for key in sorted(present - set(fields))}
    keys = [(name, folded.get(name.casefold())) for name in fields] + [(n, n) for n in fields]
    keys = [(name, key) for name, key in keys if key in present and name not in paths]
    if paths or not present.issubset(fields):
        picked = [{name: each[key] for name, key in keys if key in each} for each in objects]
        for name, path in paths.items():
            for each, value in zip(picked, _column(objects, path) if path else (), strict=False):
                each[name] = value
        objects = picked
    if not all(objects):
        wanted = ", ".join(fields[:10])
        raise BadRow(objects.index({}) + 1, f"it has none of the model's fields: {wanted}")
    if not _PLAIN.issuperset(map(type, chain.from_iterable(map(dict.values, objects)))):
        return [_flat(row, each) for row, each in enumerate(objects, 1)]
    return objects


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


def _flat(row: int, fields: dict[str, Any]) -> dict[str, Any]:
    return {k: v if type(v) in _PLAIN else _plain(row, k, v) for k, v in fields.items()}


def _plain(row: int, name: str, value: object) -> object:
    """Avro's bytes and logical types, as JSON would hold them."""
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, UUID):
        return str(value)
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
