"""What the readers of ids, numbers and times share."""

import re
from collections.abc import Callable
from threading import Lock
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gemsbok.errors import BadInput
from gemsbok.reading.rules import shown
from gemsbok.reading.tabular import Tabular

T = TypeVar("T")

# How R, pandas, SQL dumps and spreadsheets write a missing value.
MISSING = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "NaN", "nan", "NaT", "None", "\\N")
_EMPTY = pa.array(["", *MISSING])


class Cells(NamedTuple):
    """A column's values, null where it is empty or bad, and the causes of the bad ones by row."""

    values: pa.Array
    faults: dict[int, str]


class Reader:
    """Reads one column of a file, piece by piece, on any thread. `notes` say how."""

    def __init__(self, table: Tabular, column: int) -> None:
        self.table, self.column = table, column
        self.notes: set[str] = set()

    def read(self, raw: pa.Array) -> Cells:
        raise NotImplementedError

    def first(self, pattern: str) -> tuple[str, str] | None:
        return first_match(self.table, [self.column], pattern)

    def ambiguous(self, text: str, doubt: str) -> BadInput:
        place, _ = self.first(rf"^\s*{re.escape(text)}\s*$") or ("a row", text)
        return BadInput(f"{place}: {shown(text)} in {self.table.label(self.column)} {doubt}")

    def wrong_type(self, raw: pa.Array, what: str) -> BadInput:
        return BadInput(f"{self.table.label(self.column)} holds {raw.type}, which is not {what}")


def first_match(table: Tabular, columns: list[int], pattern: str) -> tuple[str, str] | None:
    """The place and text of an early cell that matches, looking through the whole file."""
    for rows in table.scan(*columns):
        for cells in rows.columns:
            if cells.type == pa.string():
                found = where(pc.match_substring_regex(cells, pattern))
                if len(found):
                    return f"{table.unit} {rows.lines[found[0]]:,}", cells[found[0]].as_py()
    return None


class Once(Generic[T]):
    """A question about the whole file, answered when a thread first needs to know."""

    def __init__(self, answer: Callable[[], T]) -> None:
        self._answer, self._lock = answer, Lock()
        self._known: list[T] = []

    def __call__(self) -> T:
        with self._lock:
            if not self._known:
                self._known.append(self._answer())
        return self._known[0]


def where(mask: pa.Array) -> NDArray[np.int64]:
    if not mask.true_count:
        return np.empty(0, np.int64)
    return np.asarray(pc.indices_nonzero(mask), np.int64)


def text_bytes(texts: pa.Array) -> NDArray[np.uint8]:
    """All of a string column's bytes, end to end."""
    _, offsets, data = texts.buffers()
    if not len(texts) or data is None:
        return np.empty(0, np.uint8)
    ends = np.frombuffer(offsets, np.int32, len(texts) + 1, texts.offset * 4)
    return np.frombuffer(data, np.uint8)[ends[0] : ends[-1]]


def holds(texts: pa.Array, characters: bytes) -> bool:
    """Whether any cell has one of these bytes: far quicker than a search cell by cell."""
    data = text_bytes(texts).tobytes()
    return any(character in data for character in characters)


def without_missing(texts: pa.Array) -> pa.Array:
    """Trimmed, with nulls for empty cells and for the marks of a missing value."""
    texts = pc.utf8_trim_whitespace(texts)
    return pc.if_else(pc.is_in(texts, _EMPTY), None, texts)


def without_nan(values: pa.Array) -> pa.Array:
    missing = pc.is_nan(values)
    return pc.if_else(missing, None, values) if missing.true_count else values


def each_distinct(texts: pa.Array, parse: Callable[[str], Any], kind: pa.DataType) -> Cells:
    """Parse each distinct text once, in Python. A `ValueError` is the cause of a fault."""
    coded = texts.dictionary_encode()
    values, causes = [], {}
    for code, text in enumerate(coded.dictionary.to_pylist()):
        try:
            values.append(parse(text))
        except ValueError as error:
            values.append(None)
            causes[code] = str(error)
    faults = {}
    if causes:
        codes = coded.indices.fill_null(-1).to_numpy()
        faults = {int(at): causes[codes[at]] for at in np.flatnonzero(np.isin(codes, list(causes)))}
    return Cells(pa.array(values, kind).take(coded.indices), faults)
