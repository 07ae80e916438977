"""DataFrames and Arrow tables, in the plain column types that the server takes."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import pyarrow as pa

from gemsbok.client.rows import is_pandas
from gemsbok.errors import BadInput, BadRow
from gemsbok.reading import formats, tabular
from gemsbok.reading.files import EventFile, Options
from gemsbok.reading.item_files import read_items
from gemsbok.reading.rules import SCHEMA

_PIECE = 1 << 17
_OPTION = re.compile(r"--([a-z]+(?:-[a-z]+)?)")


def plain_table(frame: Any) -> pa.Table:
    table = table_of(frame)
    columns = [
        pa.chunked_array(map(_plain, column.chunks)) if len(column) else column
        for column in table.columns
    ]
    return pa.table(columns, table.column_names)


def table_of(frame: Any) -> pa.Table:
    """A DataFrame's index is no column."""
    if is_pandas(frame):
        names, columns = map(str, frame.columns), [column for _, column in frame.items()]
        return pa.table(list(map(_column, columns)), list(names))
    try:
        return pa.table(frame)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise BadInput(
            f"this {type(frame).__name__} is no table; give one row as a dict ({error})"
        ) from error


def table_of_dicts(rows: Sequence[Mapping[str, Any]]) -> pa.Table:
    names = list({name: None for row in rows for name in row})
    columns = [_column([row.get(name) for row in rows]) for name in names]
    return pa.table(columns, list(map(str, names)))


def _column(values: Any) -> pa.Array:
    """As text where Arrow has no plain type for it: numbers among words, periods, intervals."""
    with suppress(pa.ArrowException, OverflowError):
        column = pa.array(values, from_pandas=True)
        if "extension<pandas." not in str(column.type):
            return column
    if isinstance(values, list):
        return pa.array([None if v is None or v != v else str(v) for v in values], pa.string())
    if values.dtype == "category":  # or a gap would change how the others are spelled
        values = values.cat.rename_categories(str)
    return pa.array(values.astype(str).where(values.notna()), from_pandas=True)


def _plain(column: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(column.type):  # Arrow cannot take from the views that polars has
        return _plain(column.dictionary).take(column.indices)
    return formats.simple(column)


def _rows(columns: list[pa.Array], done: int) -> tabular.Rows:
    return formats.rows_of(list(map(_plain, columns)), done)


class _InMemory(tabular.Tabular):
    description, unit = "a table", "row"

    def __init__(self, table: pa.Table) -> None:
        self._table, self.names = table, table.column_names

    def most_rows(self) -> int:
        return len(self._table)

    def pieces(self, wanted: list[int], exact: Collection[int] = ()) -> Iterator[tabular.Piece]:
        for at in range(0, len(self._table), _PIECE):
            columns = [c.combine_chunks() for c in self._table.select(wanted).slice(at, _PIECE)]
            yield tabular.Piece(partial(_rows, columns, at), at / len(self._table))


def events(table: pa.Table, options: Options) -> pa.Table:
    """Read as `gemsbok ingest` reads a Parquet file. All is checked before any of it is sent."""
    if not len(table):
        return SCHEMA.empty_table()
    batches = []
    try:
        file = EventFile(_InMemory(table), options)
        for good, bad, _ in file.read():
            if bad:
                raise BadRow(bad[0]["line"], bad[0]["cause"])
            batches.append(good)
    except BadInput as error:
        raise in_python(error) from None
    return file.finish(pa.Table.from_batches(batches))


def items(frame: Any, options: Options) -> pa.Table:
    """As `events`, for a catalogue. A DataFrame's index is a column if it has a name."""
    if is_pandas(frame) and frame.index.name not in (None, *frame.columns):
        frame = frame.reset_index()
    try:
        found = read_items(_InMemory(table_of(frame)), options)
        for bad in found.bad:
            raise BadRow(bad["_line"], bad["_cause"])
    except BadInput as error:
        raise in_python(error) from None
    return found.rows


def in_python(error: BadInput) -> BadInput:
    """Advice names the command's options, which are keyword arguments here."""
    if isinstance(error, BadRow):
        return BadRow(error.row, str(in_python(BadInput(error.cause))))
    return BadInput(_OPTION.sub(lambda found: found[1].replace("-", "_") + "=", str(error)))


def lines(table: pa.Table) -> list[str]:
    if "text" not in table.column_names and table.num_columns != 1:
        raise BadInput("a table of lines has one column, or one that is called 'text'")
    return list(
        table["text" if table.num_columns > 1 else 0].cast("string").drop_null().to_pylist()
    )
