"""Tells what each column of a catalogue holds, and writes its cells as JSON."""

import ast
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from gemsbok.errors import BadInput
from gemsbok.reading.cells import MISSING, Once, each_distinct, holds, text_bytes
from gemsbok.reading.files import Options
from gemsbok.reading.numbers import NUMERIC, Numbers
from gemsbok.reading.rules import shown
from gemsbok.reading.tabular import Tabular
from gemsbok.reading.times import DATE, Times

_CURRENCY = r"([A-Z]{0,2}\$|[€£¥₹₩]|USD|EUR|GBP|CHF|CAD|AUD|JPY|INR|SEK|NOK|DKK|PLN|kr\.?|zł)"
_UNIT = rf"^([-+−(]?){_CURRENCY}[\s\x{{a0}}\x{{202f}}]?|[\s\x{{a0}}\x{{202f}}]?{_CURRENCY}$"
_CODE = r"^(0\d+|\+\d+|\d{16,})$"
_CODE_NAME = re.compile(
    r"(?i:(^|[\W_])(id|sku|code|zip|ean|upc|gtin|isbn|asin|mpn|phone|barcode|postcode)\d*)$"
    r"|[a-z](Id|ID|Code)$"
)
_LIST_NAME = re.compile(r"(tags|genres|categories|keywords|labels|colou?rs|sizes)$", re.IGNORECASE)
_TRUE, _FALSE = ["true", "yes", "y"], ["false", "no", "n"]
_SAMPLE, _MOSTLY = 20_000, 0.8


class Written(NamedTuple):
    cells: pa.Array  # JSON, or null for none
    kind: str  # for the report


def quoted(texts: pa.Array) -> pa.Array:
    """Each as a JSON string."""
    data = text_bytes(texts)
    special = np.unique(data[(data < 32) | (data == 34) | (data == 92)])
    for character in map(chr, special[::-1]):  # the backslash first
        texts = pc.replace_substring(texts, character, orjson.dumps(character)[1:-1].decode())
    return pc.binary_join_element_wise('"', texts, '"', "")


def _arrays(lists: pa.Array, cells: pa.Array) -> pa.Array:
    """From lists, and the JSON of all their elements. Nulls among those are left out."""
    owners = pc.list_parent_indices(lists).filter(cells.is_valid()).to_numpy()
    ends = np.searchsorted(owners, np.arange(len(lists) + 1)).astype(np.int32)
    kept = pa.ListArray.from_arrays(ends, cells.drop_null(), mask=lists.is_null())
    return pc.binary_join_element_wise("[", pc.binary_join(kept, ","), "]", "")


def _typed(column: pa.Array) -> Written:
    kind = column.type
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return Written(_arrays(column, _typed(column.flatten()).cells), "lists")
    if pa.types.is_nested(kind):
        dumped = [v if v is None else orjson.dumps(v, default=str) for v in column.to_pylist()]
        return Written(pa.array(dumped, pa.string()), "objects")
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return Written(_dates(column.cast(pa.timestamp("ms"), safe=False)), "dates")
    if pa.types.is_floating(kind):
        column = column.cast(pa.float32()) if kind == pa.float16() else column
        return Written(pc.if_else(pc.is_finite(column), column, None).cast(pa.string()), "numbers")
    if pa.types.is_integer(kind) or kind == pa.bool_():
        return Written(
            column.cast(pa.string()), "true or false" if kind == pa.bool_() else "numbers"
        )
    return Written(quoted(column.cast(pa.string())), "text")


def _dates(moments: pa.Array) -> pa.Array:
    texts = pc.replace_substring_regex(moments.cast(pa.string()), r"( 00:00:00)?\.000$", "")
    return quoted(pc.replace_substring_regex(texts, " (.*)", r"T\1Z"))


def _matching(texts: pa.Array, pattern: str) -> float:
    return float(pc.match_substring_regex(texts, pattern).true_count / len(texts))


def _filled(texts: pa.Array, marks: tuple[str, ...] = ()) -> pa.Array:
    texts = pc.utf8_trim_whitespace(texts)
    return pc.if_else(pc.is_in(texts, pa.array(["", *marks])), None, texts)


def _literal(text: str) -> bytes:
    """A list as JSON or Python writes it, and anything else as text."""
    for read in (orjson.loads, ast.literal_eval):
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return orjson.dumps(read(text))
    return orjson.dumps(text)


class FieldReader:
    """Reads one whole column. `notes` say what the report should add to its kind."""

    def __init__(self, table: Tabular, at: int, options: Options, mark: Once[str | None]) -> None:
        self._table, self._at, self._options, self._mark = table, at, options, mark
        self._name = table.names[at].strip()
        self.notes: list[str] = []

    def read(self, column: pa.Array) -> Written:
        if column.type != pa.string():
            return _typed(column)
        marks = MISSING if self._table.separator and not self._options.keep_na else ()
        coded = column.dictionary_encode()  # each distinct text is read once
        texts = _filled(coded.dictionary, marks)
        if marked := sorted(set(coded.dictionary.filter(texts.is_null()).to_pylist()) & {*marks}):
            self.notes.append(f"{shown(marked[0])} is no value (see --keep-na)")
        sample = texts.take(coded.indices[:: 1 + len(column) // _SAMPLE]).drop_null()
        if not len(sample := sample if len(sample) else texts.drop_null()):
            return Written(pa.nulls(len(column), pa.string()), "empty")
        kind, convert = self._kind(texts, sample)
        cells = convert(texts)
        if len(odd := texts.filter(pc.and_(cells.is_null(), texts.is_valid()))):
            self.notes.append(f"but {shown(odd[0].as_py())} and any like it stay text")
            cells = pc.coalesce(cells, quoted(texts))
        return Written(cells.take(coded.indices), kind)

    def _kind(self, texts: pa.Array, sample: pa.Array) -> tuple[str, Callable[[Any], pa.Array]]:
        words = set(pc.ascii_lower(sample).unique()[:7].to_pylist())
        if words <= {*_TRUE, *_FALSE} and words not in ({"no"}, {"n"}, {"y"}):  # NO may be Norway
            return "true or false", _flags
        if _matching(sample, r"(?s)^\[.*\]$") >= _MOSTLY:
            return "lists", lambda texts: each_distinct(texts, _literal, pa.string()).values
        if separator := self._separator(texts, sample):
            self.notes.append(f"split at {separator!r}")
            return "lists", lambda texts: _split(texts, separator)
        if _CODE_NAME.search(self._name):
            return "codes, kept as text", quoted
        if self._are_dates(sample):
            return "dates", self._dates
        if _matching(_bare(sample), NUMERIC) >= _MOSTLY:
            coded = pc.match_substring_regex(texts, _CODE).true_count
            return ("codes, kept as text", quoted) if coded else ("numbers", self._numbers)
        return "text", quoted

    def _separator(self, texts: pa.Array, sample: pa.Array) -> str | None:
        """A title may hold a bar too, but between spaces."""
        if _LIST_NAME.search(self._name):
            return next((mark for mark in "|;," if holds(texts, mark.encode())), None)
        tight = _matching(sample, r"\S\|\S")
        return "|" if tight >= 0.02 and tight >= _matching(sample, r" \| ") else None

    def _are_dates(self, sample: pa.Array) -> bool:
        form = self._options.time_format
        if form and "%" in form:
            return bool(Times(self._table, self._at, form).moments(sample[:50]).null_count < 1)
        versions = not form and _matching(sample, r"^\d\d?\.\d\d?\.\d\d$") > 0
        return _matching(sample, DATE) >= _MOSTLY and not versions

    def _dates(self, texts: pa.Array) -> pa.Array:
        reader = Times(self._table, self._at, self._options.time_format)
        if "%" not in (self._options.time_format or ""):
            texts = pc.if_else(pc.match_substring_regex(texts, DATE), texts, None)
        moments = reader.moments(texts)
        self.notes += sorted(note.replace("dates, ", "") for note in reader.notes)
        return _dates(moments.view(pa.timestamp("ms")))

    def _numbers(self, texts: pa.Array) -> pa.Array:
        reader = Numbers(self._table, self._at, "value", self._mark)
        bare = _bare(texts)
        shares = pc.ends_with(bare, "%")
        try:
            values = reader.read(pc.utf8_rtrim(bare, "% \xa0\u202f")).values
        except BadInput as error:
            raise BadInput(str(error).removeprefix("a row: ")) from None
        if shares.true_count:
            self.notes.append("5% is read as 0.05")
            values = pc.if_else(shares, pc.round(pc.divide(values, 100), 12), values)
        self.notes += sorted(reader.notes)
        return _typed(values).cells


def _bare(texts: pa.Array) -> pa.Array:
    """Without currencies."""
    return pc.replace_substring_regex(texts, _UNIT, r"\1")


def _flags(texts: pa.Array) -> pa.Array:
    places = pc.index_in(pc.ascii_lower(texts), pa.array(_TRUE + _FALSE))
    return pc.less(places, len(_TRUE)).cast(pa.string())


def _split(texts: pa.Array, separator: str) -> pa.Array:
    lists = pc.split_pattern(texts, separator)
    return _arrays(lists, quoted(_filled(lists.flatten())))
