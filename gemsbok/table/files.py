"""A file as checked rows for a table model, whose columns it settles if it is the first."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gemsbok.errors import BadInput
from gemsbok.reading.cells import Cells, Once, each_distinct, holds, where
from gemsbok.reading.content import Content
from gemsbok.reading.files import REPEATED, Checked, Options
from gemsbok.reading.formats import as_table
from gemsbok.reading.jsonlines import JsonLines
from gemsbok.reading.numbers import Numbers, decimal_mark
from gemsbok.reading.rules import shown
from gemsbok.reading.sending import Receiver
from gemsbok.reading.tabular import Piece, Rows, Tabular, in_order
from gemsbok.table import values
from gemsbok.table.bodies import PANDAS_INDEX, Frame
from gemsbok.table.headers import Headers, named
from gemsbok.table.infer import ENOUGH, Profile, check_width, propose
from gemsbok.table.layout import Column, Declared, Inferred, Layout, numbered
from gemsbok.table.rows import typed

_NOTES = ("_line", "_cause", "_text")  # keys of a bad row that are no columns
_UNIT = re.compile(r"^([-+−(]?)[$€£¥]\s?|\s?[$€£¥%](?=[-)]?$)")
_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)
_TOTALS = "the last row holds totals"
_TOO_FEW = (
    "so few rows may hide an identifier or a type, and later files will not change these; "
    "correct them with the setting `types`"
)
_MOST_SHOWN = 60  # names in a line of the report


class _Model:
    """A table model, as `GET /model` describes it."""

    def __init__(self, client: Receiver, name: str) -> None:
        self._client, self._name = client, name
        self._ask()

    def _ask(self) -> None:
        reading = self._client.model(self._name)["reading"]
        self.declared, inferred = Declared(**reading["declared"]), reading["inferred"]
        self.layout: Layout | None = None
        if inferred:
            self.layout = Layout(Inferred.model_validate_json(inferred), self.declared)

    def settle(self, proposal: Inferred) -> None:
        path = f"/models/{self._name}/columns"
        self._client.request("POST", path, content=proposal.text().encode())
        self._ask()


@contextmanager
def table_file(
    client: Receiver, name: str, content: Content, options: Options
) -> Iterator["TableFile"]:
    if options.columns or options.keep_na:
        option = next(iter(options.columns), "keep-na")
        raise BadInput(
            f"--{option} is for files of events; model {name} takes a table, which its settings "
            "`columns`, `types` and `missing` describe"
        )
    model = _Model(client, name)
    headers = Headers(model.declared, model.layout, "give --header or --no-header")
    with as_table(
        content, headers.by_names, options.separator, options.header, headers.by_values
    ) as table:
        yield TableFile(table, options, model)


class TableFile:
    def __init__(self, table: Tabular, options: Options, model: _Model) -> None:
        self._table, self._options, self._model, self.unit = table, options, model, table.unit
        table.find_all_names()
        self._used = self._without_spares()
        names = named(table.names)
        self._names = [names[at] for at in self._used] if table.has_header else None
        self._first, self._good = model.layout is None, 0
        self._classes: set[str] = set()
        self._readers: dict[int, _Amounts] = {}
        self._layout: Layout | None = model.layout or self._infer()
        self._match()

    def _without_spares(self) -> list[int]:
        """Spreadsheets leave columns with neither name nor values, and pandas its index."""
        table, model = self._table, self._model
        used = [at for at, name in enumerate(table.names) if not name.startswith(PANDAS_INDEX)]
        if isinstance(table, JsonLines):
            return [at for at in used if table.names[at] not in _NOTES]
        known = model.layout.names if model.layout else model.declared.columns or ()
        if table.has_header:
            blank = [at for at in used if not table.names[at].strip()]
        else:
            blank = used[len(known) :]
        for at in reversed(blank):
            if not any(len(values.texts(rows.columns[0]).drop_null()) for rows in table.scan(at)):
                used.remove(at)
            elif not table.has_header:
                break
        return used

    def _infer(self) -> Layout | None:
        check_width(len(self._used))
        declared, totals = self._model.declared, [Profile() for _ in self._used]

        def survey(piece: Piece) -> list[Profile]:
            return [Profile.of(raw, declared) for raw in self._parse(piece).columns]

        for more in in_order(partial(survey, each) for each in self._table.pieces(self._used)):
            for total, profile in zip(totals, more, strict=True):
                total.add(profile)
        if not any(total.filled for total in totals):
            return None
        return Layout(propose(self._names, totals, declared), declared)

    def _parse(self, piece: Piece) -> Rows:
        rows = piece.parse()
        for at, raw in zip(self._used, rows.columns, strict=True):
            if pa.types.is_nested(raw.type):
                raise BadInput(f"{self._table.label(at)} holds {raw.type}, not one value a row")
        return rows

    def _match(self) -> None:
        """Find the model's column for each of the file's."""
        if not (layout := self._layout):
            return
        names, table, width = self._names, self._table, len(layout.names)
        nameless = layout.names == numbered(width) and len(self._used) == width
        try:
            if names is None or (nameless and table.separator and set(names) != set(layout.names)):
                places = list(range(len(self._used)))
                if len(places) != width:
                    raise ValueError(f"its rows have {layout.misfit(len(places))}")
            else:
                places = (layout.index.places if isinstance(table, JsonLines) else layout.under)(
                    names
                )
        except ValueError as error:
            raise BadInput(
                f"{error}. It was read as {table.description}, and must have the model's columns; "
                "`gemsbok reset` lets a model start anew with others"
            ) from None
        if layout.target and layout.target.position not in places:
            raise BadInput(f"the target {layout.target.name!r} is not among its columns")
        self._columns = {at: layout.columns[p] for at, p in zip(self._used, places, strict=True)}
        numeric = [at for at, column in self._columns.items() if column.numeric]
        mark = Once(lambda: self._options.decimal or decimal_mark(table, numeric))
        self._readers = {at: _Amounts(table, at, self._columns[at], mark) for at in numeric}

    def meaning(self) -> str:
        return "rows"

    def most_rows(self) -> int:
        return self._table.most_rows()

    def read(self) -> Iterator[Checked]:
        target = self._layout.target if self._layout else None
        exact = [at for at in self._used if at not in self._readers]
        pieces = self._table.pieces(self._used, exact)
        for checked in in_order(partial(self._check, piece) for piece in pieces):
            self._good += len(checked.good)
            if target and not target.numeric and len(self._classes) < _MOST_SHOWN:
                self._classes.update(checked.good[target.name].unique().to_pylist())
            yield checked

    def reconsider(self) -> bool:
        """The file has passed, so its columns are proposed. Another writer may have been first."""
        if self._model.layout or not (own := self._layout) or not self._good:
            return False
        self._model.settle(own.inferred)
        self._layout = self._model.layout
        self._match()
        return self._layout is None or self._layout.columns != own.columns

    def finish(self, rows: pa.Table) -> pa.Table:
        return rows

    def explain(self) -> list[str]:
        notes = {note for reader in self._readers.values() for note in reader.notes}
        lines = ["; ".join([self._table.description, *sorted(notes)])]
        if not (layout := self._layout):
            return lines
        if not self._first:
            return lines + _new(self._classes, layout)
        return lines + _described(layout) + [_TOO_FEW] * (self._good < ENOUGH)

    def _check(self, piece: Piece) -> Checked:
        rows = self._parse(piece)
        bad = [dict(zip(_NOTES, fault, strict=True)) for fault in rows.broken]
        if not (layout := self._layout):
            return Checked(pa.record_batch({}), bad, piece.done)
        given = dict(zip(self._used, rows.columns, strict=True))
        cells, faults = {}, self._repeated_headers(given)
        if piece.done == 1 and self._ends_in_totals(rows):
            faults[len(rows.lines) - 1] = _TOTALS
        for at, column in self._columns.items():
            cells[column.position] = given[at]
            if column.numeric:
                cells[column.position], causes = self._readers[at].read(given[at])
                faults = {row: column.fault(cause) for row, cause in causes.items()} | faults
        columns, others = typed(Frame(cells, len(rows.lines)), layout)
        good = pa.RecordBatch.from_arrays(columns, layout.names)
        if faults := others | faults:
            at_fault = np.array(sorted(faults))
            written = {
                c.name: values.texts(given[at].take(at_fault)) for at, c in self._columns.items()
            }
            pairs = zip(good.take(at_fault).to_pylist(), pa.table(written).to_pylist(), strict=True)
            for row, (read, raw) in zip(at_fault.tolist(), pairs, strict=True):
                # Good cells as they were understood, and bad ones as they were.
                mendable = raw | {name: value for name, value in read.items() if value is not None}
                noted = {"_line": int(rows.lines[row]), "_cause": faults[row]}
                bad.append(noted if faults[row] in (REPEATED, _TOTALS) else noted | mendable)
            good = good.filter(pa.array(~np.isin(np.arange(len(good)), at_fault)))
        return Checked(good, sorted(bad, key=lambda row: row["_line"]), piece.done)

    def _ends_in_totals(self, rows: Rows) -> bool:
        """As a spreadsheet may: a label that no other row has, and otherwise only numbers."""
        if not self._table.separator or len(rows.lines) < 3:
            return False
        labels = [raw for raw in rows.columns if _TOTAL.fullmatch(raw[-1].as_py())]
        alone = any(pc.equal(raw, raw[-1]).true_count == 1 for raw in labels)
        words = [at for at, column in self._columns.items() if not column.numeric]
        filled = sum(bool(rows.columns[self._used.index(at)][-1].as_py()) for at in words)
        return alone and filled <= 1 and bool(self._readers)

    def _repeated_headers(self, given: dict[int, pa.Array]) -> dict[int, str]:
        """Joined exports have them, and between columns of text nothing else would object."""
        table = self._table
        if not (table.separator and table.has_header):
            return {}
        same = None
        for at, raw in given.items():
            equal = pc.equal(raw, table.names[at])
            if not (same := equal if same is None else pc.and_(same, equal)).true_count:
                break
        return {} if same is None else dict.fromkeys(where(same).tolist(), REPEATED)


class _Amounts(Numbers):
    """Beyond what a request may hold: local spellings, currency signs and percentages."""

    def __init__(self, table: Tabular, at: int, column: Column, mark: Once[str | None]) -> None:
        super().__init__(table, at, "value")
        self._mark, self._marks = mark, column.marks
        self._hint = (
            f'if it is no typo, set types = {{ {_key(column.name)} = "category" }}, '
            "or list it in the setting `missing`"
        )

    def read(self, raw: pa.Array) -> Cells:
        if raw.type != pa.string() or not holds(raw, b".") or self._has_points():
            cells = values.numbers(raw, self._marks)
            if raw.type != pa.string() or not cells.faults:
                return cells
        return each_distinct(values.texts(raw), self._amount, pa.float64())

    def _has_points(self) -> bool:
        return (self._mark() or self._usual_mark()) == "."

    def _amount(self, given: str) -> float | None:
        with suppress(ValueError):
            found = values.number(given, self._marks)
            if math.isnan(found) or "." not in given or self._has_points():
                return None if math.isnan(found) else found
        try:
            found = self._parse(_UNIT.sub(r"\1", given))
        except ValueError as error:
            if "--decimal" in str(error):
                raise
            raise ValueError(f"{shown(given)} is not a finite number; {self._hint}") from None
        if "%" in given:
            self.notes.add("with percentages, so 5% is read as 0.05")
            found = float(f"{found / 100:.15g}")
        return values.number(found, self._marks)


def _key(name: str) -> str:
    """As a key in TOML."""
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else json.dumps(name, ensure_ascii=False)


def _new(classes: set[str], layout: Layout) -> list[str]:
    """Another spelling of a class would silently become a class of its own."""
    if not layout.target or not (first := layout.inferred.columns[layout.target.position].classes):
        return []
    known = set(map(values.key, first))
    new = sorted(shown(word) for word in classes if values.key(word) not in known)
    told = f"the model's first rows had the classes {', '.join(map(shown, first))}"
    return [f"{told}; this file adds {', '.join(new[:10])}"] if new else []


def _described(layout: Layout) -> list[str]:
    lines = [f"target: {layout.target.name!r}, for {layout.task}"] if layout.target else []
    labels = {
        "number": "numbers",
        "category": "categories",
        "text": "text, which forests and k-means pass over",
        "undecided": "empty so far",
    }
    for kind, label in labels.items():
        names = [repr(c.name) for c in layout.columns if c.type == kind and c.role == "input"]
        if names:
            more = f" and {len(names) - _MOST_SHOWN:,} more" * (len(names) > _MOST_SHOWN)
            lines.append(f"{label}: {', '.join(names[:_MOST_SHOWN])}{more}")
    for column, found in zip(layout.columns, layout.inferred.columns, strict=True):
        if column.role == "left out":
            keep = f'; to keep it, set types = {{ {_key(column.name)} = "category" }}'
            keep += ' or "number"' * (found.task != "classification")  # as all text would be
            lines.append(
                f"left out: {column.name!r}, as {column.why}" + keep * (column.why == found.why)
            )
    return lines
