"""The base of apps whose rows are a table."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, ClassVar, TypeVar

import pyarrow as pa
from pydantic import ValidationError

from gemsbok.app import App, Unsettled
from gemsbok.errors import BadInput, BadRow
from gemsbok.reading.rules import END_OF_TIME
from gemsbok.routes import Write
from gemsbok.table import bodies, first, values
from gemsbok.table.layout import TIME, Declared, Inferred, Layout
from gemsbok.table.rows import stored
from gemsbok.table.settings import TableSettings
from gemsbok.tables import is_table_column

S = TypeVar("S", bound=TableSettings)


def _many(app: "TableApp[Any]", parts: list[bytes]) -> pa.Table:
    """Write rows: CSV lines, JSON objects by column name, JSON arrays, or an Arrow stream"""
    return app.from_body(parts)


def _one(app: "TableApp[Any]", parts: list[bytes], row: str) -> pa.Table:
    """Write one row: a line of CSV, or a JSON object or array"""
    return app.from_lines([row])


def _columns(app: "TableApp[Any]", parts: list[bytes]) -> pa.Table:
    """Settle the columns of a model that has none yet, as `gemsbok ingest` does"""
    try:
        proposal = Inferred.model_validate_json(b"".join(parts))
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"])) or "the body"
        raise BadInput(f"{place}: {fault['msg']}") from None
    if app.inferred is None:
        Layout(proposal, app.declared)
        raise Unsettled(proposal.text())
    return _NO_ROWS


_NO_ROWS = pa.schema([TIME]).empty_table()
_WRITES = (
    Write("POST", "events", _many, "application/json"),
    Write("POST", "columns", _columns, "application/json"),
)


def table_writes(verb: str) -> tuple[Write, ...]:
    """Oryx's `POST /VERB` and `POST /VERB/{row}`, and the routes that every table model has."""
    return (
        Write("POST", verb, _many, "text/csv"),
        Write("POST", f"{verb}/{{row}}", _one, None),
        *_WRITES,
    )


class TableApp(App[S]):
    """Its rows have the user's own columns. Read them with `values`, or through `Features`.

    To fix the columns, give `columns`, `types` and `target` defaults in its `Settings`.
    """

    Settings: type[S] = TableSettings  # type: ignore[assignment]
    record, reads = "Row", "rows"
    writes: ClassVar[Sequence[Write]] = _WRITES

    @cached_property
    def declared(self) -> Declared:
        return Declared.of(self.settings)

    @cached_property
    def layout(self) -> Layout:
        if self.inferred is None:
            raise BadInput("the model has no columns until it gets its first rows")
        return Layout(Inferred.model_validate_json(self.inferred), self.declared)

    def values(self, rows: pa.Table) -> pa.Table:
        """Stored rows under their columns' names: float64 or string, and null where missing."""
        found = {}
        for column in self.layout.columns:
            if column.stored in rows.schema.names:
                cells = values.whole(rows[column.stored])
                found[column.name] = (
                    values.numbers(cells, column.marks).values
                    if column.type == "number"
                    else values.unmarked(values.texts(cells), column.marks)
                )
        return pa.table(found)

    def about(self) -> dict[str, Any]:
        declared = self.declared
        about = {"columns": None, "target": declared.target, "task": declared.task}
        try:
            about |= self.layout.about() if self.inferred else {}
        except BadInput as error:
            about["problem"] = str(error)
        return about | {"reading": {"declared": declared.model_dump(), "inferred": self.inferred}}

    def fits(self, schema: pa.Schema) -> bool:
        # Not by the layout: settings come and go, and must never disown stored rows.
        *columns, last = list(schema) or [None]
        return bool(columns and last == TIME) and all(
            is_table_column(column.name) and column.type in (pa.float64(), pa.string())
            for column in columns
        )

    def fields(self) -> Sequence[str] | None:
        return self.layout.names if self.inferred else self.declared.columns

    def from_body(self, parts: Sequence[bytes]) -> pa.Table:
        """Rows from a request."""

        def read(layout: Layout) -> pa.Table:
            def rows(part: bytes) -> pa.Table:
                return stored(bodies.cells(part, layout, layout.columns), layout)

            return pa.concat_tables(bodies.each_part(parts, rows))

        return self._rows(partial(first.of_body, parts), read)

    def from_upload(self, data: pa.Buffer) -> pa.Table:
        table = bodies.arrow_table(data)
        return self._rows(
            partial(first.of_table, table),
            lambda layout: stored(bodies.frame(table, layout), layout),
        )

    def from_objects(self, objects: Sequence[Mapping[str, Any]]) -> pa.Table:
        return self._rows(
            partial(first.of_records, objects),
            lambda layout: stored(bodies.arranged(objects, layout), layout),
        )

    def from_lines(self, lines: Sequence[str]) -> pa.Table:
        records = []
        for row, line in enumerate(lines, 1):
            try:
                records.append(bodies.one_record(line))
            except BadRow as error:
                raise BadRow(row, error.cause) from None
        return self.from_objects(records)

    def from_records(self, records: Sequence[Mapping[str, Any]]) -> pa.Table:
        times = [record.get("time") for record in records]
        for row, time in enumerate(times, 1):
            if time is not None and not 0 <= time < END_OF_TIME:
                raise BadRow(
                    row, f"the time ({time} ms from 1970) is not in the years 1970 to 2099"
                )
        rows = self.from_objects([record["values"] for record in records])
        return rows.set_column(rows.num_columns - 1, TIME, pa.array(times, TIME.type))

    def _rows(
        self, infer: Callable[[Declared], Inferred | None], read: Callable[[Layout], pa.Table]
    ) -> pa.Table:
        if self.inferred is not None:
            return read(self.layout)
        if (proposal := infer(self.declared)) is None:
            return _NO_ROWS
        trial = self.using(self.settings, proposal.text())
        trial.check(read(trial.layout))  # so that a request that is refused settles nothing
        raise Unsettled(proposal.text())
