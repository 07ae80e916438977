"""Rows as the numbers that a model learns from and is asked about."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gemsbok.app import Array, Arrays, History, packed, unpacked
from gemsbok.dataflow import Flow
from gemsbok.errors import BadInput, BadRow
from gemsbok.table import bodies, scan, values
from gemsbok.table.layout import Column, Declared, Inferred, Layout
from gemsbok.table.rows import refuse

if TYPE_CHECKING:
    from gemsbok.table.app import TableApp

_ARRAY = "table.features"
_MOST_SPELLINGS = 100_000  # of a column, that a block reports
_ROWS_AT_ONCE = 2048  # few enough to be transposed inside the processor's cache


class Input(NamedTuple):
    name: str
    position: int  # among all columns of a CSV row, from 0
    categories: list[str] | None  # commonest first, each in its commonest spelling; None: a number


class _Coder:
    """Gives a category's index, the number of categories for any other, and NaN if missing."""

    def __init__(self, categories: list[str], marks: values.Marks) -> None:
        self._other = float(len(categories))
        self._codes: dict[values.Key | None, float] = dict.fromkeys([None, *marks], math.nan)
        for code, word in enumerate(categories):
            self._codes[word] = self._codes[values.key(word)] = float(code)

    def one(self, value: Any) -> float:
        code = self._codes.get(word := values.text(value))
        return self._codes.get(values.key(word or ""), self._other) if code is None else code

    def many(self, column: pa.Array) -> Array:
        coded = column if pa.types.is_dictionary(column.type) else _coded(column)
        words = values.texts(coded.dictionary).to_pylist()
        places = coded.indices
        if places.null_count:
            places = places.cast(pa.int64()).fill_null(len(words))
        codes: Array = np.array([*map(self.one, words), math.nan]).take(places.to_numpy())
        return codes


def _coded(column: pa.Array) -> pa.Array:
    return (values.texts(column) if column.type == pa.float16() else column).dictionary_encode()


class Features:
    """The inputs and target of one generation. It is small, and needs no app."""

    def __init__(self, layout: Layout, inputs: list[Input], target: Input | None) -> None:
        self._layout, self.names = layout, layout.names
        self.inputs, self.target = inputs, target
        self._columns = [layout.columns[each.position] for each in inputs]
        self._coders = {
            each.position: _Coder(each.categories, layout.columns[each.position].marks)
            for each in [*inputs, *([target] if target else [])]
            if each.categories is not None
        }
        self._steps: list[tuple[int, Callable[[Any], float]]] = [
            (at, self._coders[at].one)
            if (at := column.position) in self._coders
            else (at, partial(values.number, marks=column.marks))
            for column in self._columns
        ]

    @classmethod
    def fit(cls, app: "TableApp[Any]", history: History, most_categories: int) -> "Features":
        """An input keeps its `most_categories` commonest categories, and the target all classes."""
        layout = app.layout
        used = [each for each in layout.columns if each.type not in ("text", "ignore")]
        worded = [each for each in used if each.type != "number"]
        counts: dict[Column, Counter[str]] = {column: Counter() for column in worded}
        if worded:
            for block in history.read([each.stored for each in worded]).map(_count, worded):
                for column, more in zip(worded, block, strict=True):
                    counts[column].update(more)
        inputs, target = [], None
        for column in used:
            found = _commonest(counts[column]) if column in counts else None
            if column.role == "target":
                target = Input(column.name, column.position, found)
            elif column.type == "undecided" and found and _are_numbers(counts[column]):
                inputs.append(Input(column.name, column.position, None))
            elif found != []:
                inputs.append(
                    Input(column.name, column.position, found and found[:most_categories])
                )
        if not inputs:
            raise BadInput(
                "no column is left to learn from; keep one with "
                'types = { NAME = "number" } or "category" in the model\'s settings'
            )
        return cls(layout, inputs, target)

    def arrays(self) -> dict[str, Array]:
        layout = self._layout
        about = {
            "inferred": layout.inferred.model_dump(),
            "declared": layout.declared.model_dump(),
            "inputs": list(map(list, self.inputs)),
            "target": self.target and list(self.target),
        }
        return {_ARRAY: packed(about)}

    @classmethod
    def open(cls, arrays: Arrays) -> "Features":
        about = unpacked(arrays[_ARRAY])
        layout = Layout(Inferred(**about["inferred"]), Declared(**about["declared"]))
        inputs = [Input(*each) for each in about["inputs"]]
        return cls(layout, inputs, about["target"] and Input(*about["target"]))

    def read(self, history: History) -> Flow:
        """Stored rows, with only the columns that are needed."""
        target = self._layout.target
        return history.read([each.stored for each in self._columns + ([target] if target else [])])

    def vectors(self, rows: pa.Table) -> list[Array]:
        """Of stored rows, a float64 vector for each input. It may be read-only."""
        return [self._stored(rows, column) for column in self._columns]

    def matrix(self, rows: pa.Table) -> Array:
        return _side_by_side(self.vectors(rows))

    def targets(self, rows: pa.Table) -> Array:
        """NaN where there is none, as in rows from before the settings named this target."""
        if self._layout.target is None:
            raise TypeError("the app's settings have no target")
        return self._stored(rows, self._layout.target)

    def one(self, text: str) -> Array:
        """The inputs of a line of CSV, or of a JSON array or object."""
        try:
            row = self._layout.arrange(bodies.one_record(text))
        except ValueError as error:
            raise BadRow(1, str(error)) from None
        return np.array(self._row(1, row))

    def many(self, parts: Sequence[bytes]) -> Array:
        """The inputs of each row of a request's body."""
        found = bodies.each_part(parts, self._part)
        return found[0] if len(found) == 1 else np.concatenate(found)

    def _part(self, part: bytes) -> Array:
        if bodies.is_plain_csv(part) and len(self.names) > 1:
            with suppress(ValueError):
                return self._scanned(part)
        cells = bodies.cells(part, self._layout, self._columns)
        if not isinstance(cells, bodies.Frame):
            rows = [self._row(number, row) for number, row in enumerate(cells, 1)]
            return np.array(rows).reshape(len(rows), len(self.inputs))
        vectors: list[Array] = []
        faults: dict[int, str] = {}
        for column in self._columns:
            if (raw := cells.columns.get(column.position)) is None:
                vectors.append(np.full(cells.rows, np.nan))
                continue
            vector, causes = self._vector(raw, column)
            vectors.append(vector)
            faults = {row: column.fault(cause) for row, cause in causes.items()} | faults
        refuse(faults)
        return _side_by_side(vectors)

    def _scanned(self, part: bytes) -> Array:
        start, places, mark = bodies.csv_start(part, self._layout)
        if mark != ",":
            raise ValueError
        numbers = {at: number for number, (at, _) in enumerate(self._steps)}
        inputs = [numbers.get(at, -1) for at in places]
        numeric = [at in numbers and at not in self._coders for at in places]
        rules, width = [read for _, read in self._steps], len(self.names)
        return scan.matrix(
            part, start, inputs, numeric, rules, lambda rows: bodies.check_size(rows, width)
        )

    def _row(self, number: int, cells: Sequence[Any]) -> list[float]:
        row: list[float] = []
        try:
            for at, read in self._steps:
                row.append(read(cells[at]))
        except ValueError as error:
            raise BadRow(number, self._columns[len(row)].fault(error)) from None
        return row

    def _stored(self, rows: pa.Table, column: Column) -> Array:
        cells = values.whole(rows[column.stored])
        if cells.type == pa.float64() and column.position not in self._coders:
            return _floats(cells)
        # Text that is no number was stored under other settings, and counts as missing.
        return self._vector(cells, column)[0]

    def _vector(self, cells: pa.Array, column: Column) -> tuple[Array, dict[int, str]]:
        if coder := self._coders.get(column.position):
            return coder.many(cells), {}
        numbers, faults = values.numbers(cells, column.marks)
        return _floats(numbers), faults


def _floats(numbers: pa.Array) -> Array:
    found: Array = numbers.to_numpy(zero_copy_only=False)
    return found


def _side_by_side(vectors: list[Array]) -> Array:
    matrix = np.empty((len(vectors[0]), len(vectors)))
    for start in range(0, len(matrix), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        matrix[rows] = np.array([vector[rows] for vector in vectors]).T
    return matrix


def _count(rows: pa.Table, columns: list[Column]) -> list[dict[str, int]]:
    found = []
    for column in columns:
        counted = pc.value_counts(rows[column.stored])
        if len(counted) > _MOST_SPELLINGS:
            order = pc.array_sort_indices(counted.field(1), order="descending")
            counted = counted.take(order[:_MOST_SPELLINGS])
        words = values.unmarked(values.texts(counted.field(0)), column.marks).to_pylist()
        pairs = zip(words, counted.field(1).to_pylist(), strict=True)
        found.append({word: count for word, count in pairs if word is not None})
    return found


def _commonest(spellings: Counter[str]) -> list[str]:
    totals: Counter[str] = Counter()
    usual: dict[values.Key, str] = {}
    for word in sorted(spellings, key=lambda word: (-spellings[word], len(word), word)):
        totals[usual.setdefault(values.key(word), word)] += spellings[word]
    return sorted(totals, key=lambda word: (-totals[word], word))


def _are_numbers(spellings: Counter[str]) -> bool:
    numeric = sum(n for word, n in spellings.items() if not isinstance(values.key(word), str))
    return numeric >= 0.9 * spellings.total()
