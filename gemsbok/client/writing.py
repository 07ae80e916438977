"""Calls that write."""

from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack

from gemsbok.client import rows as bodies
from gemsbok.client.calls import Calls, call
from gemsbok.client.recommender import Id, id_text
from gemsbok.client.rows import ARROW, Batch, Row, Rows
from gemsbok.errors import BadInput, GemsbokError, unknown

if TYPE_CHECKING:
    import pyarrow as pa

    from gemsbok.reading.files import Options

_ROLES = ("user", "item", "strength", "time", "type", "basket")


class Reading(TypedDict, total=False):
    """The options of `gemsbok ingest`. A column is named, or numbered from 1; None is no column."""

    user: str | int
    item: str | int
    strength: str | int | None
    time: str | int | None
    type: str | int | None
    basket: str | int | None
    time_format: str
    empty_strength: Literal["1", "delete"]
    empty_time: Literal["now"]
    decimal: Literal["point", "comma"]
    keep_na: bool
    separator: str
    header: bool
    encoding: str


def options_of(reading: Reading) -> "Options":
    from gemsbok.reading.files import Options
    from gemsbok.reading.times import check_format

    given: dict[str, Any] = dict(reading)
    for name in given.keys() - Reading.__annotations__.keys():
        raise TypeError(unknown("option", name, Reading.__annotations__))
    check_format(given.get("time_format"))
    marks = {"point": ".", "comma": ","}
    for name, choices in (
        ("decimal", marks),
        ("empty_strength", ("1", "delete")),
        ("empty_time", ("now",)),
    ):
        if name in given and given[name] not in choices:
            raise BadInput(f"{name} is {' or '.join(map(repr, choices))}")
    columns = {role: str(given.pop(role)) for role in _ROLES if role in given}
    return Options(columns, decimal=marks.get(given.pop("decimal", "")), **given)


class WritingCalls(Calls):
    @call
    async def send(
        self,
        rows: Row | Rows,
        *,
        model: str | None = None,
        idempotency_key: str | None = None,
        **reading: Unpack[Reading],
    ) -> None:
        """Write events, a table's rows or lines of text. Returns once Kafka has confirmed them.

        Calls with the same `idempotency_key` count once. `reading` says which columns of events
        are which, as in `user="customer"`, where their names do not.
        """
        reads = (await self._link.about(model))["reads"]
        if reading and reads != "events":
            raise BadInput(f"{min(reading)} is an option for events, and this model takes {reads}")
        if reads == "events":
            batch = await self._events(rows, reading)
        else:
            batch = await (
                self._lines(rows) if reads == "lines" else bodies.batch_of(self._link, model, rows)
            )
        text = {"events": "ingest", "lines": "add"}.get(reads, "events")
        route = {ARROW: "rows", "text/plain": text}.get(batch.kind, "events")
        path, written = self._link.path(model, route), 0
        try:
            async for count, _ in bodies.posted(self._link, path, batch, idempotency_key):
                written += count
        except GemsbokError as error:
            if written:
                error.add_note(f"The first {written:,} rows were written.")
            raise

    async def _events(self, rows: Row | Rows, reading: Reading) -> Batch:
        found = bodies.listed(rows)
        if found == [] or (found and not reading and _server_reads(found[0])):
            return bodies.of_list(found or [])
        if found and not all(hasattr(row, "keys") for row in found):
            raise BadInput("events whose columns are chosen by name must be dicts or a table")
        from gemsbok.client import frames

        def read() -> Batch:
            table = frames.table_of_dicts(found) if found else frames.table_of(rows)
            return bodies.of_table(frames.events(table, options_of(reading)))

        return await self._link.work(read)

    async def _lines(self, rows: Row | Rows) -> Batch:
        if (found := bodies.listed(rows)) is None:
            from gemsbok.client import frames

            found = await self._link.work(lambda: frames.lines(frames.plain_table(rows)))
        lines = [row.get("text") if isinstance(row, dict) else row for row in found]
        if not all(isinstance(line, str) for line in lines):
            raise BadInput("this model takes lines of text, or dicts with the key 'text'")
        return bodies.of_list(lines)

    @call
    async def prefer(
        self, user: Id, item: Id, strength: float = 1, *, model: str | None = None
    ) -> None:
        """Write one event."""
        path = self._link.path(model, "pref", id_text(user), id_text(item))
        await self._link.request("POST", path, content=str(strength))

    @call
    async def forget(self, user: Id, item: Id, *, model: str | None = None) -> None:
        """Forget what a user did with an item up to now."""
        path = self._link.path(model, "pref", id_text(user), id_text(item))
        await self._link.request("DELETE", path)

    @call
    async def erase(self, user: Id, *, model: str | None = None) -> None:
        """Erase all that a user has done so far, from the answers and then from the store."""
        await self._link.request("DELETE", self._link.path(model, "users", id_text(user)))

    @call
    async def send_rows(
        self, model: str, rows: "pa.Table", source: str | None = None, start: int = 0
    ) -> None:
        """Write an Arrow table as it is, in one request, as rows `start` onward of any `source`."""
        await self._link.request(
            "POST",
            self._link.path(model, "rows"),
            params={"source": source, "start": start} if source else None,
            content=await self._link.work(partial(bodies.arrow_stream, rows)),
            headers={"Content-Type": ARROW},
        )

    @call
    async def source_rows(self, model: str, source: str) -> int:
        """How many of a source's rows the model has."""
        return int((await self._link.get(self._link.path(model, "sources", source)))["rows"])


def _server_reads(event: Any) -> bool:
    """Whether it is a CSV line, or a dict as `POST /events` takes it."""
    return isinstance(event, str) or (
        hasattr(event, "get")
        and all(isinstance(event.get(key), str | Integral) for key in ("user", "item"))
    )
