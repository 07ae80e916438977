"""Compares answers, as JSON gives them."""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

_TYPES: dict[str, Any] = {
    "array": list,
    "object": dict,
    "string": str,
    "integer": int,
    "number": int | float,
    "boolean": bool,
    "null": type(None),
}


def differences(one: Any, other: Any, tolerance: float, place: str = "") -> Iterator[str]:
    """Numbers may differ by `tolerance`: relative to their size if that is over 1."""
    one, other = _comparable(one), _comparable(other)
    if isinstance(one, dict) and isinstance(other, dict):
        for key in one | other:
            ours, theirs = one.get(key, "(absent)"), other.get(key, "(absent)")
            yield from differences(ours, theirs, tolerance, f"{place}[{key!r}]")
    elif isinstance(one, int | float) and isinstance(other, int | float):
        if not math.isclose(one, other, rel_tol=tolerance, abs_tol=tolerance):
            yield f"{place} is {one}, not {other}"
    elif one != other:
        yield f"{place} is {one!r:.200}, not {other!r:.200}"


def _comparable(value: Any) -> Any:
    """Rankings go by id, since near ties may come in any order. Oryx quotes some numbers."""
    if isinstance(value, list):
        ids = [each["id"] for each in value if isinstance(each, dict) and "id" in each]
        return dict(
            zip(ids, value, strict=True) if len(set(ids)) == len(value) else enumerate(value)
        )
    with suppress(ValueError):
        if isinstance(value, str) and "." in value:
            return float(value)
    return value


def misfits(value: Any, schema: dict[str, Any]) -> Iterator[str]:
    """Where a value is not of the types that its shape promises in OpenAPI."""
    named = schema.get("type", list(_TYPES))
    kinds = [named] if isinstance(named, str) else named
    if not any(isinstance(value, _TYPES[kind]) for kind in kinds):
        hint = " (NaN and infinity become null)" if value is None else ""
        yield f"{value!r:.200} is no {' or '.join(kinds)}{hint}"
    elif isinstance(value, list):
        for each in value:
            yield from misfits(each, schema.get("items", {}))
    elif isinstance(value, dict):
        rest = schema.get("additionalProperties") or {}
        for key, each in value.items():
            yield from misfits(each, schema.get("properties", {}).get(key, rest))
