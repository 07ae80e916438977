"""The rows that an app can take: users' events, or lines of text. Tables are in `gemsbok.table`."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, ClassVar

import orjson
import pyarrow as pa

from gemsbok import tables
from gemsbok.app import App, S
from gemsbok.errors import BadRow
from gemsbok.oryx.lines import as_csv
from gemsbok.reading import bodies, events, rules
from gemsbok.routes import Write
from gemsbok_schemas import arrow_schema


def _ingest(app: App[Any], parts: list[bytes]) -> pa.Table:
    """Write lines of `user,item[,strength[,epoch milliseconds]]`; an empty strength deletes"""
    return events.from_csv(parts)


def _events(app: App[Any], parts: list[bytes]) -> pa.Table:
    """Write JSON events: `user`, `item`, `strength`, `time`, `type`, `delete`, `basket`"""
    return events.from_json(parts)


def _set(app: App[Any], parts: list[bytes], user: str, item: str) -> pa.Table:
    """Write one event; the body is its strength, 1 if blank"""
    return events.one_event(user, item, bodies.text_of(b"".join(parts)))


def _delete(app: App[Any], parts: list[bytes], user: str, item: str) -> pa.Table:
    """Forget what a user did with an item"""
    return events.one_event(user, item, "", delete=True)


def _events_of(objects: Sequence[Mapping[str, Any]]) -> pa.Table:
    """Read as the body of `/events` is, so that a topic and a request agree."""
    with suppress(TypeError):
        # A null may stand for a NaN, which must be refused and not take the default.
        if b'"strength":null' not in (body := orjson.dumps(objects)):
            return events.from_json([body])
    return events.from_json([json.dumps(objects).encode()])


class EventApp(App[S]):
    """Its rows are `user`, `item`, `strength`, `time`, `type` and `delete`.

    A table in which some row has a `basket` has that column too. Such a row may have no user.
    """

    record, reads, timed = "Interaction", "events", True
    writes: ClassVar[Sequence[Write]] = (
        Write("POST", "ingest", _ingest, "text/csv"),
        Write("POST", "events", _events, "application/json"),
        Write("POST", "pref/{user}/{item}", _set),
        Write("DELETE", "pref/{user}/{item}", _delete, None),
    )

    def check(self, rows: pa.Table) -> None:
        events.check(rows)

    def urgent(self, rows: pa.Table) -> pa.Table:
        return rows.filter(rows["delete"])

    def fits(self, schema: pa.Schema) -> bool:
        return schema in (rules.PLAIN, rules.SCHEMA)

    def from_upload(self, data: pa.Buffer) -> pa.Table:
        return rules.trimmed(tables.from_upload(data, rules.PLAIN, rules.SCHEMA))

    def from_records(self, records: Sequence[Mapping[str, Any]]) -> pa.Table:
        return rules.trimmed(super().from_records(records))

    def fields(self) -> Sequence[str]:
        return list(arrow_schema(self.record).names)

    def from_objects(self, objects: Sequence[Mapping[str, Any]]) -> pa.Table:
        return _events_of(objects)

    def from_lines(self, lines: Sequence[str]) -> pa.Table:
        return events.from_csv([as_csv(lines)])


def _add(app: App[Any], parts: list[bytes]) -> pa.Table:
    """Write each line of the body"""
    return bodies.lines(parts)


def _add_one(app: App[Any], parts: list[bytes], line: str) -> pa.Table:
    """Write one line"""
    return bodies.lines([line.encode()])


class LineApp(App[S]):
    """Its rows are `text` and `time`."""

    record, reads = "Line", "lines"
    writes: ClassVar[Sequence[Write]] = (
        Write("POST", "add", _add),
        Write("POST", "add/{line}", _add_one, None),
    )

    def fields(self) -> Sequence[str]:
        return ["text", "time"]

    def from_objects(self, objects: Sequence[Mapping[str, Any]]) -> pa.Table:
        texts = [each.get("text") for each in objects]
        for row, text in enumerate(texts, 1):
            if not isinstance(text, str):
                raise BadRow(row, "the key 'text' is missing, or holds no text")
        # A time is spelled as an event's is.
        timed = _events_of([{"user": 0, "item": 0, "time": each.get("time")} for each in objects])
        return pa.table([texts, timed["time"]], schema=arrow_schema(self.record))

    def from_lines(self, lines: Sequence[str]) -> pa.Table:
        return bodies.line_rows(pa.array(lines, pa.string()))
