"""Splits a request's body into cells: CSV, JSON or Arrow.

Rows are counted from 1 through all parts, without headers and blank lines. Python's parsers define
the text formats. Arrow's read large bodies, and give way to them when anything is unusual.
"""

import csv
import io
import json
import re
from codecs import BOM_UTF8
from collections.abc import Callable, Collection, Iterator, Sequence, Sized
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa
import pyarrow.csv
import pyarrow.json

from gemsbok import tables
from gemsbok.errors import BadInput, BadRow, Damaged, TooLarge
from gemsbok.reading.bodies import text_of
from gemsbok.table import values
from gemsbok.table.headers import has_names, named
from gemsbok.table.layout import Column, Layout, Names

T = TypeVar("T", bound=Sized)

ARROW = b"\xff\xff\xff\xff"
PANDAS_INDEX = "__index_level_"
MOST_CELLS = 50_000_000
_SMALL, _FEW = 8_000, 200  # bytes and rows, up to which plain Python beats Arrow's fixed costs
_JSON = re.compile(r'\s*(\{\s*["}]|\[[ \t\r]*+([{\["\n]|.*\]\s*?($|[\[\n])))')
_FIELD = rb'(?m)(?:^|;)[ "]*([-+]?%s)[ "]*(?:;|\r?$)'
_GROUPED = re.compile(_FIELD % rb"[1-9]\d{0,2}\.\d{3}")
_POINTED = re.compile(_FIELD % rb"(?:\d*\.(?:\d\d?|\d{4,})|(?:0|\d{4,})\.\d+)")
_SPACE = re.compile(r"\s*")
_DECODER = json.JSONDecoder()
_CODED = pa.dictionary(pa.int32(), pa.string())
_NULLS = ["", " ", *values.MARKS, *(f" {mark}" for mark in values.MARKS)]


class Frame(NamedTuple):
    """Columns of any flat type, by position. One that is absent is missing in every row."""

    columns: dict[int, pa.Array]
    rows: int


Cells = Frame | list[Sequence[Any]]  # many rows, or a few with a value for each column


def each_part(parts: Sequence[bytes], read: Callable[[bytes], T]) -> list[T]:
    found: list[T] = []
    for part in parts or [b""]:
        try:
            found.append(read(part))
        except BadRow as error:
            raise BadRow(sum(map(len, found)) + error.row, error.cause) from None
    return found


def cells(part: bytes, layout: Layout, wanted: Collection[Column]) -> Cells:
    """At least the `wanted` columns of a body."""
    if part.startswith(ARROW):
        return frame(arrow_table(part), layout)
    if len(part) > _SMALL:
        with suppress(ValueError, pa.ArrowException, RecursionError):
            if _starts_as_json(part):
                return _json_in_bulk(part, layout)
            return _csv_in_bulk(part, layout, wanted)
    text = text_of(part)
    if is_json(text):
        return arranged(json_records(text), layout)
    _check_points(part, mark := separator(text, layout.index))
    records: list[Any] = csv_records(text, mark)
    if records and has_names(layout.index, records[0]):
        header = named(records.pop(0))
        _places(layout.under, header)
        for row, record in enumerate(records, 1):
            if len(record) != len(header):
                raise BadRow(row, f"{len(record)} fields, where the header has {len(header)}")
        records = [dict(zip(header, record, strict=True)) for record in records]
    return arranged(records, layout)


def one_record(text: str) -> Any:
    """A line of CSV, or a JSON array or object."""
    if text and '"' not in text and "[" not in text and "{" not in text and "\n" not in text:
        return text.split(",")
    records = json_records(text) if is_json(text) else csv_records(text)
    if len(records) != 1:
        raise BadRow(1, f"this must be one row, and it is {len(records)}")
    return records[0]


def arranged(records: Sequence[Any], layout: Layout) -> Cells:
    """Of records that are lists of all columns, or objects."""
    check_size(len(records), len(layout.names))
    rows: list[Sequence[Any]] = []
    try:
        for record in records:
            rows.append(layout.arrange(record))
    except ValueError as error:
        raise BadRow(len(rows) + 1, str(error)) from None
    if len(rows) > _FEW:
        with suppress(ValueError):  # the row is named when they are read one by one
            return Frame(dict(enumerate(map(as_array, zip(*rows, strict=True)))), len(rows))
    return rows


def as_array(column: Sequence[Any]) -> pa.Array:
    kinds = set(map(type, column)) - {type(None)}
    if len(kinds) == 1 and kinds <= {str, int, float, bool}:
        with suppress(OverflowError):
            return pa.array(column, from_pandas=False)
    return pa.array(list(map(values.text, column)), pa.string())


def is_json(text: str) -> bool:
    return bool(_JSON.match(text))


def json_records(text: str) -> list[Any]:
    records: list[Any] = []
    at = 0
    while (space := _SPACE.match(text, at)) and space.end() < len(text):
        try:
            value, at = _DECODER.raw_decode(text, space.end())
        except (ValueError, RecursionError) as error:
            raise BadRow(len(records) + 1, f"not valid JSON: {error}") from None
        several = isinstance(value, list) and (not value or isinstance(value[0], list | dict))
        records += value if several else [value]
    return records


def separator(text: str, known: Names) -> str:
    """A comma, unless the first line is a header of known names with another mark between them."""
    line = text.lstrip("\r\n").partition("\n")[0]
    for mark in ";\t|":
        with suppress(csv.Error):
            if mark in line and has_names(known, next(_csv_rows(line, mark), [])):
                return mark
    return ","


def _check_points(part: bytes, mark: str) -> None:
    """Spreadsheets write semicolons where a point groups thousands."""
    if mark == ";" and not _POINTED.search(part) and (found := _GROUPED.search(part)):
        raise BadInput(
            f"between semicolons, {found[1].decode()} may have decimals or thousands; "
            "separate the fields with commas, or use `gemsbok ingest --decimal`"
        )


def csv_records(text: str, mark: str = ",") -> list[list[str]]:
    records: list[list[str]] = []
    try:
        records.extend(_csv_rows(text, mark))
    except csv.Error:
        cause = "a field opens a double quote and does not end with one"
        raise BadRow(len(records) + 1, cause) from None
    return records


def _csv_rows(text: str, mark: str) -> Iterator[list[str]]:
    # Padding may follow a closing quote, unless a stray quote could then swallow the next rows.
    strict = '"' in text and any(line.count('"') % 2 for line in text.split("\n"))
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=mark, skipinitialspace=True, strict=strict)
    return (row for row in reader if len(row) > 1 or (row and row[0].strip()))


def arrow_table(data: bytes | pa.Buffer) -> pa.Table:
    try:
        table = tables.from_upload(pa.py_buffer(data))
    except Damaged as error:
        raise BadInput(f"the body is {error}") from error
    index = [name for name in table.column_names if name.startswith(PANDAS_INDEX)]
    return table.drop_columns(index) if index else table


def frame(table: pa.Table, layout: Layout) -> Frame:
    check_size(len(table), len(layout.names))
    places = _places(layout.index.places, table.column_names)
    return Frame(dict(zip(places, map(values.whole, table.columns), strict=True)), len(table))


def _places(find: Callable[[list[str]], list[int]], names: list[str]) -> list[int]:
    try:
        return find(names)
    except ValueError as error:
        raise BadInput(str(error)) from None


def check_size(rows: int, width: int) -> None:
    if rows * width > MOST_CELLS:
        most = MOST_CELLS // width
        raise TooLarge(f"a request takes {most:,} rows of this width; send them in pieces")


def _starts_as_json(part: bytes) -> bool:
    end = part.find(b"\n", _SMALL) + 1 or None  # an array is told by how its line ends
    return is_json(part[:end].decode("utf-8-sig", "ignore"))


def is_plain_csv(part: bytes) -> bool:
    """Whether it is large, and its cells lie between commas and line ends with nothing to undo."""
    return not (
        len(part) <= _SMALL or part.startswith(ARROW) or b'"' in part or _starts_as_json(part)
    )


def csv_start(part: bytes, layout: Layout) -> tuple[int, Sequence[int], str]:
    """Where a large body's rows start, each field's column, and the separator. Or `ValueError`."""
    if not part.isascii():
        part.decode()
    end = part.index(b"\n") + 1
    mark = separator(line := part[:end].decode("utf-8-sig"), layout.index)
    try:
        [first] = _csv_rows(line, mark)
    except csv.Error as error:
        raise ValueError from error
    if has_names(layout.index, first):
        return end, layout.under(named(first)), mark
    return len(BOM_UTF8) * part.startswith(BOM_UTF8), range(len(layout.names)), mark


def _csv_in_bulk(part: bytes, layout: Layout, wanted: Collection[Column]) -> Frame:
    start, places, mark = csv_start(part, layout)
    _check_points(part, mark)
    padded = (f'{before} "'.encode() in part for before in (mark, "\n", " "))
    if (quoted := b'"' in part) and any(padded):
        raise ValueError
    types = {
        str(column.position): pa.float64() if column.numeric else _CODED
        for column in wanted
        if column.position in places
    }
    table = pyarrow.csv.read_csv(
        pa.BufferReader(memoryview(part)[start:]),
        pyarrow.csv.ReadOptions(column_names=list(map(str, places))),
        pyarrow.csv.ParseOptions(delimiter=mark, quote_char='"' if quoted else False),
        pyarrow.csv.ConvertOptions(
            column_types=types, include_columns=list(types), null_values=_NULLS, check_utf8=False
        ),
    )
    if quoted or len(places) == 1:  # a row may span lines, or a blank line pass for a row
        body = part[start:].rstrip()
        blank = len(places) == 1 and re.search(rb'(?m)^[ \t"]*\r?$', body)
        unclosed = body[body.rfind(b"\n") + 1 :].count(b'"') % 2
        if blank or unclosed or len(table) != body.count(b"\n") + 1:
            raise ValueError
    check_size(len(table), len(layout.names))
    return Frame({int(name): values.whole(table[name]) for name in types}, len(table))


def _json_in_bulk(part: bytes, layout: Layout) -> Frame:
    part = part.strip()
    if part.startswith(b"[{") and part.endswith(b"}]"):
        # Where this falls within a string, the line feed makes the JSON invalid.
        part = part[1:-1].replace(b"},{" if b"},{" in part[:_SMALL] else b"}, {", b"}\n{")
    lines = part.count(b"\n") + 1
    # Arrow's parser takes an object at the start of each block for granted.
    if not part.startswith(b"{") or part.count(b"\n{") + 1 != lines or _has_bare_return(part):
        raise ValueError
    if not part.isascii():
        part.decode()
    check_size(lines, len(layout.names))
    head = part[: part.find(b"\n", 8 * _SMALL) + 1 or None]
    first = [json.loads(line) for line in head.splitlines()]
    keys = list(dict.fromkeys(key for record in first for key in record))
    fields = []
    for key, at in zip(keys, layout.index.places(keys), strict=True):
        kinds = {type(record.get(key)) for record in first}
        numeric = layout.columns[at].numeric
        if bool in kinds or str in kinds:
            fields.append((key, pa.bool_() if bool in kinds else pa.string()))
        elif numeric or float in kinds:
            fields.append((key, pa.float64()))
        else:
            fields.append((key, pa.int64() if int in kinds else pa.string()))
    table = pyarrow.json.read_json(
        pa.BufferReader(part),
        parse_options=pyarrow.json.ParseOptions(
            explicit_schema=pa.schema(fields), unexpected_field_behavior="error"
        ),
    )
    if len(table) != lines:
        raise ValueError
    return frame(table, layout)


def _has_bare_return(data: bytes) -> bool:
    return b"\r" in data and data.count(b"\r") != data.count(b"\r\n")
