"""A catalogue from a file, a table in memory or a request's body."""

import json
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from gemsbok.errors import BadInput, BadRow
from gemsbok.reading import items
from gemsbok.reading.bodies import text_of
from gemsbok.reading.cells import Once, where
from gemsbok.reading.content import Content
from gemsbok.reading.files import REPEATED, Options
from gemsbok.reading.formats import as_table
from gemsbok.reading.ids import Ids
from gemsbok.reading.item_fields import FieldReader, quoted
from gemsbok.reading.jsonlines import JsonLines
from gemsbok.reading.names import NAMES, plain
from gemsbok.reading.numbers import decimal_mark
from gemsbok.reading.rules import shown
from gemsbok.reading.tabular import Broken, Tabular, in_order

_KNOWN = [name for group in NAMES["item"] for name in group]
_TITLES = {name for name in _KNOWN if name.endswith("name") or f"{name}id" in _KNOWN} - {"item"}
# An earlier group wins, and two matches in one are ambiguous.
_ID_NAMES = (
    {"id"},
    set(NAMES["item"][0]) - _TITLES - {"item"},
    {name for name in _KNOWN if name.endswith("id")},
    set(_KNOWN) - _TITLES,
    _TITLES,
)
_NOTES = ("_line", "_cause", "_text")  # keys of a row that was set aside
_INDEX = re.compile(r"Unnamed: 0|__index_level_\d+__")
_JSON = re.compile(r"\s*[\[{]")


@dataclass
class Items:
    rows: pa.Table
    bad: list[dict[str, Any]] = field(default_factory=list)  # in order; `_line` and `_cause` first
    explanation: list[str] = field(default_factory=list)


@contextmanager
def item_table(content: Content, options: Options) -> Iterator[Tabular]:
    if others := sorted(options.columns.keys() - {"item"}):
        raise BadInput(f"--{others[0]} is for files of events; --item names the column of ids")
    named = plain(options.columns.get("item", ""))

    def is_header(cells: list[str]) -> bool:
        names = set(map(plain, cells)) - {""}
        if len(names) == 1 < len(cells) or any(map(str.isdecimal, names)):
            return False
        return named in names or any(names & group for group in _ID_NAMES[: 4 + (len(names) > 1)])

    with as_table(content, is_header, options.separator, options.header) as table:
        yield table


def read_items(table: Tabular, options: Options) -> Items:
    table.find_all_names()
    key = _id_column(table, options)
    read = _objects if isinstance(table, JsonLines) else _columns
    rows, lines, faults, broken, told = read(table, key, options)  # type: ignore[arg-type]
    faults = dict(items.faults(rows)) | faults
    bad = [dict(zip(_NOTES, each, strict=True)) for each in broken]
    for at, cause in faults.items():
        item, fields = (column[at].as_py() for column in rows.columns[:2])
        mendable = {} if cause == REPEATED else {"id": item} | orjson.loads(fields)
        bad.append({"_line": int(lines[at]), "_cause": cause} | mendable)
    if faults:
        rows = rows.filter(~np.isin(np.arange(len(rows)), list(faults)))
    if again := len(rows) - len(rows["id"].unique()):
        told.append(f"{again:,} rows repeat an id; the last row of each counts")
    return Items(rows, sorted(bad, key=lambda row: row["_line"]), [table.description, *told])


def _id_column(table: Tabular, options: Options) -> int:
    if "item" in options.columns:
        return table.find(options.columns["item"], "--item")
    if not table.has_header:
        return 0
    for group in _ID_NAMES:
        found = [at for at, name in enumerate(table.names) if plain(name) in group]
        if len(found) > 1:
            labels = " and ".join(map(table.label, found))
            raise BadInput(f"{labels} may each be the id; name one with --item, or call it 'id'")
        if found:
            return found[0]
    labels = ", ".join(map(shown, table.names[:20]))
    raise BadInput(f"none of {labels} is known as the id; name one with --item, or call it 'id'")


_Read = tuple[pa.Table, Any, dict[int, str], list[Broken], list[str]]


def _objects(table: JsonLines, key: int, options: Options) -> _Read:
    """JSON has types of its own, which are kept."""
    broken: list[Broken] = []
    found, lines, name = [], [], table.names[key]
    for line, text in table.lines():
        try:
            item = orjson.loads(text)
        except ValueError as error:
            broken.append(Broken(line, f"not valid JSON ({getattr(error, 'msg', '')})", text))
            continue
        if isinstance(item, dict) and "_cause" in item:
            item = {key: value for key, value in item.items() if key not in _NOTES}
        try:
            found.append(items.split(item, name))
            lines.append(line)
        except ValueError as error:
            broken.append(Broken(line, str(error), text))
    rows = items.item_table([each[0] for each in found], [each[1] for each in found])
    names = [repr(each) for each in table.names if each not in (name, *_NOTES)]
    return rows, lines, {}, broken, [f"id: {name!r}", f"fields, as typed: {', '.join(names[:60])}"]


def _columns(table: Tabular, key: int, options: Options) -> _Read:
    everything = list(range(len(table.names)))
    pieces = list(in_order(piece.parse for piece in table.pieces(everything)))
    broken = [each for piece in pieces for each in piece.broken]
    if not any(len(piece.lines) for piece in pieces):
        return items.SCHEMA.empty_table(), [], {}, broken, []
    lines = np.concatenate([piece.lines for piece in pieces])
    columns = [pa.concat_arrays([piece.columns[at] for piece in pieces]) for at in everything]
    del pieces
    reader = Ids(table, key, "item id", options.keep_na)
    ids, faults = reader.read(columns[key])
    reader.settle()
    if table.separator and table.has_header:  # joined exports repeat it
        repeated = pc.equal(columns[key], table.names[key])
        if repeated.true_count:
            faults |= dict.fromkeys(where(repeated).tolist(), REPEATED)
            columns = [pc.if_else(repeated, "", column) for column in columns]
    objects, told = _fields(table, options, {at: c for at, c in enumerate(columns) if at != key})
    rows = items.item_table(reader.finish(ids), objects if objects else ["{}"] * len(ids))
    about = "; ".join([f"id: {table.label(key)}", *sorted(reader.notes)])
    return rows, lines, faults, broken, [about, *told]


def _fields(
    table: Tabular, options: Options, columns: dict[int, pa.Array]
) -> tuple[pa.Array | None, list[str]]:
    """Each row's JSON, and how the columns were read."""
    mark = Once(lambda: options.decimal or decimal_mark(table, list(columns)))
    readers = {
        at: FieldReader(table, at, options, mark)
        for at in columns
        if not _INDEX.fullmatch(table.names[at])
    }
    names, members, kinds = ["id"], [], defaultdict(list)
    written = in_order(partial(reader.read, columns[at]) for at, reader in readers.items())
    for (at, reader), (cells, kind) in zip(readers.items(), written, strict=True):
        name = table.names[at].strip() if table.has_header else ""
        if not name and kind == "empty":
            continue
        names.append(name := items.unused(name or f"column{at + 1}", names))
        kinds[kind].append(repr(name) + (f" ({'; '.join(reader.notes)})" if reader.notes else ""))
        start = f",{quoted(pa.array([name]))[0].as_py()}:"
        members.append(pc.binary_join_element_wise(start, cells.fill_null("null"), ""))
    told = [f"{kind}: {', '.join(own)}" for kind, own in kinds.items()]
    if not members:
        return None, told
    members[0] = pc.binary_replace_slice(members[0], 0, 1, "{")
    return pc.binary_join_element_wise(*members, "}", ""), told


def from_body(parts: list[bytes]) -> pa.Table:
    """JSON as an object, an array or objects one after another; or text with a header."""
    tables = [items.SCHEMA.empty_table()]
    for part in parts:
        try:
            if text := text_of(part).strip():
                tables.append(_from_json(text) if _JSON.match(text) else _from_text(part))
        except BadRow as error:
            raise BadRow(sum(map(len, tables)) + error.row, error.cause) from None
    return pa.concat_tables(tables).combine_chunks()


def _from_json(text: str) -> pa.Table:
    found: list[tuple[bytes, bytes]] = []
    try:
        for value in _values(text):
            for item in value if isinstance(value, list) else [value]:
                found.append(items.split(item))
    except (json.JSONDecodeError, RecursionError) as error:
        raise BadRow(len(found) + 1, f"not valid JSON ({error})") from None
    except ValueError as error:
        raise BadRow(len(found) + 1, str(error)) from None
    return items.item_table([each[0] for each in found], [each[1] for each in found])


def _values(text: str) -> Iterator[Any]:
    decode, space, at = json.JSONDecoder().raw_decode, re.compile(r"\s*"), 0
    while at < len(text):
        value, at = decode(text, at)
        yield value
        at = space.match(text, at).end()  # type: ignore[union-attr]


def _from_text(part: bytes) -> pa.Table:
    with tempfile.TemporaryFile() as file:
        file.write(part)
        try:
            with item_table(Content(file), Options(header=True)) as table:
                found = read_items(table, Options())
        except BadInput as error:
            raise BadInput(f"{error} (options are those of `gemsbok ingest --items`)") from None
    for bad in found.bad:
        raise BadInput(f"{table.unit} {bad['_line']:,}: {bad['_cause']}")
    return found.rows
