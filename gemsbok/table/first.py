"""Infers a model's columns from its first request."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from gemsbok.errors import BadInput, BadRow
from gemsbok.reading.bodies import text_of
from gemsbok.table import bodies, values
from gemsbok.table.headers import Headers, named
from gemsbok.table.infer import Profile, check_width, propose
from gemsbok.table.layout import COMMAS, Declared, Inferred, Names

_ADVICE = "name the columns with `columns` in the model's settings, or send JSON objects"


def of_body(parts: Sequence[bytes], declared: Declared) -> Inferred | None:
    """None if it has no rows."""
    records: list[Any] = []
    for part in parts:
        if part.startswith(bodies.ARROW):
            return of_table(bodies.arrow_table(part), declared)
        text = text_of(part)
        records += bodies.json_records(text) if bodies.is_json(text) else _csv(text, declared)
    return of_records(records, declared)


def _csv(text: str, declared: Declared) -> list[Any]:
    records = bodies.csv_records(text, bodies.separator(text, Names(declared.columns or [])))
    if not records:
        return records
    check_width(len(records[0]))
    first, *below = ([cell.strip() for cell in record] for record in records[:200])
    if any(mark in first[0] for mark in ";\t|") and (len(first) == 1 or first[0].count(";") > 1):
        raise BadRow(1, COMMAS)
    for row, record in enumerate(below, 2):
        if len(record) != len(first):
            raise BadRow(row, f"{len(record)} field(s), where the first row has {len(first)}")
    headers = Headers(declared, None, _ADVICE)
    if not headers.by_names(first) and not headers.by_values(first, below):
        return records
    names = named(first)
    return [dict(zip(names, record, strict=False)) for record in records[1:]]


def of_records(records: Sequence[Any], declared: Declared) -> Inferred | None:
    """Those that are unlike the first are refused later, when all are read."""
    if not records:
        return None
    names: list[str] | None = None
    if isinstance(records[0], list):
        width = len(records[0])
        check_width(width)
        alike = [row for row in records if isinstance(row, list) and len(row) == width]
        columns: list[Sequence[Any]] = list(zip(*alike, strict=True))
    else:
        objects = [row for row in records if isinstance(row, Mapping)]
        names = list(dict.fromkeys(key for row in objects for key in row))
        check_width(len(names))
        bodies.check_size(len(objects), len(names))
        columns = [[row.get(name) for row in objects] for name in names]
    profiles = []
    for at, column in enumerate(columns):
        try:
            profiles.append(Profile.of(bodies.as_array(column), declared))
        except ValueError as error:
            raise BadInput(f"column {names[at] if names else str(at)!r}: {error}") from None
    return propose(names, profiles, declared)


def of_table(table: pa.Table, declared: Declared) -> Inferred | None:
    if not len(table):
        return None
    check_width(table.num_columns)
    bodies.check_size(len(table), table.num_columns)
    profiles = [Profile.of(values.whole(column), declared) for column in table.columns]
    return propose(table.column_names, profiles, declared)
