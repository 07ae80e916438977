"""Turns cells into rows as they are stored, and says what is wrong with those that do not fit."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gemsbok.errors import BadRow
from gemsbok.reading.cells import where
from gemsbok.table import values
from gemsbok.table.bodies import Cells, Frame
from gemsbok.table.layout import TIME, Column, Layout

MOST_BYTES = 100_000  # in a cell
_TOO_LONG = f"the value is longer than {MOST_BYTES:,} bytes"
_NO_TARGET = "the target has no value"
_EMPTY = "the row has no values"


def stored(cells: Cells, layout: Layout) -> pa.Table:
    """Raises `BadRow` for the first row that does not fit."""
    if isinstance(cells, Frame):
        columns, faults = typed(cells, layout)
        refuse(faults)
        return pa.Table.from_arrays(
            [*columns, pa.nulls(cells.rows, TIME.type)], schema=layout.schema
        )
    rows = [_row(number, row, layout) for number, row in enumerate(cells, 1)]
    return pa.Table.from_struct_array(pa.array(rows, pa.struct(layout.schema), from_pandas=False))


def refuse(faults: Mapping[int, str]) -> None:
    if faults:
        raise BadRow(min(faults) + 1, faults[min(faults)])


def _row(number: int, cells: Sequence[Any], layout: Layout) -> tuple[Any, ...]:
    row: list[Any] = []
    try:
        for column, cell in zip(layout.columns, cells, strict=True):
            if column.numeric:
                found = values.number(cell, column.marks)
                row.append(None if math.isnan(found) else found)
            elif (word := values.text(cell)) and len(word.encode()) > MOST_BYTES:
                raise ValueError(_TOO_LONG)
            else:
                row.append(word)
    except ValueError as error:
        raise BadRow(number, layout.columns[len(row)].fault(error)) from None
    if target := layout.target:
        if row[target.position] is None or row[target.position] in target.marks:
            raise BadRow(number, _no_target(target, row[target.position]))
    elif row.count(None) == len(row):
        raise BadRow(number, _EMPTY)
    return (*row, None)


def typed(frame: Frame, layout: Layout) -> tuple[list[pa.Array], dict[int, str]]:
    """Every column, and the cause of each bad row by its index."""
    columns: list[pa.Array] = []
    faults: dict[int, str] = {}
    for column in layout.columns:
        raw = frame.columns.get(column.position)
        causes: dict[int, str] = {}
        if raw is None:
            found = pa.nulls(frame.rows, layout.schema.field(column.position).type)
        elif column.numeric:
            found, causes = values.numbers(raw, column.marks)
        else:
            found = values.texts(raw)
            long = where(pc.greater(pc.binary_length(found), MOST_BYTES))
            causes = dict.fromkeys(long.tolist(), _TOO_LONG)
        columns.append(found)
        faults = {row: column.fault(cause) for row, cause in causes.items()} | faults
    if target := layout.target:
        given = columns[target.position]
        known = given if target.numeric else values.unmarked(given, target.marks)
        for row in where(known.is_null()).tolist():
            faults.setdefault(row, _no_target(target, given[row].as_py()))
    elif all(column.null_count for column in columns):
        empty = columns[0].is_null()
        for found in columns[1:]:
            empty = pc.and_(empty, found.is_null())
        faults = dict.fromkeys(where(empty).tolist(), _EMPTY) | faults
    return columns, faults


def _no_target(target: Column, mark: str | None) -> str:
    hint = f": {mark!r} marks a missing one, unless the setting `missing` lists other marks"
    return target.fault(_NO_TARGET + (hint if mark else ""))
