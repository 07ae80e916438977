"""The `.avsc` files. `Name.vN.avsc` never changes once released: a change is the next N."""

import json
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pyarrow as pa

Schema = dict[str, Any]


@cache
def _files() -> dict[str, dict[int, Schema]]:
    found: dict[str, dict[int, Schema]] = {}
    for path in (files("gemsbok_schemas") / "avsc").iterdir():
        name, version, _ = path.name.split(".")
        found.setdefault(name, {})[int(version[1:])] = json.loads(path.read_text("utf-8"))
    return found


def names() -> list[str]:
    return sorted(_files())


@cache
def versions(name: str) -> list[Schema]:
    """Every version of a record, oldest first, each complete in itself."""
    return [_whole(schema, number, set()) for number, schema in sorted(_files()[name].items())]


def _whole(node: Any, number: int, seen: set[str]) -> Any:
    """Put in the records that `node` names, each as it was when version `number` came out.

    Version numbers are shared by all records, so a change to a nested record also takes a new
    file, with the same number, for each record that holds it.
    """
    if isinstance(node, list):
        return [_whole(branch, number, seen) for branch in node]
    if isinstance(node, dict):
        nested = ("type", "items", "values", "fields")
        return {k: _whole(v, number, seen) if k in nested else v for k, v in node.items()}
    if node in _files() and node not in seen:
        seen.add(node)
        return _whole(_files()[node][max(n for n in _files()[node] if n <= number)], number, seen)
    return node


@cache
def arrow_schema(name: str) -> "pa.Schema":
    """The columns that many flat records of this name have as a table."""
    import pyarrow as pa

    types = {
        "string": pa.string(),
        "float": pa.float32(),
        "double": pa.float64(),
        "long": pa.int64(),
        "boolean": pa.bool_(),
    }
    columns = {}
    for field in versions(name)[-1]["fields"]:
        kind = field["type"][-1] if isinstance(field["type"], list) else field["type"]
        is_time = field["name"] == "time"
        columns[field["name"]] = pa.timestamp("ms", "UTC") if is_time else types[kind]
    return pa.schema(columns)
