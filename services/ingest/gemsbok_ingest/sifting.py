"""Divides a partition's records into rows and dead letters, in pieces that fit `events`."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn, TypeVar

import numpy as np
import pyarrow as pa

from gemsbok import tables
from gemsbok.app import App, Array, Unsettled
from gemsbok.bus import Record
from gemsbok.errors import BadInput, BadRow
from gemsbok.reading.rules import END_OF_TIME
from gemsbok.tasks import cause_of
from gemsbok_ingest.formats import Format
from gemsbok_ingest.packer import INLINE, REQUEST_BYTES
from gemsbok_schemas.records import Request

T = TypeVar("T")
_FIRST_RECORDS = 2000
_ROOM = INLINE * 9 // 10  # a copy of a slice has a little padding
_LONGEST_CAUSE = 1000


class Sifted(NamedTuple):
    letters: list[tuple[Record, str]]
    pieces: list[tuple[pa.Table, list[Request]]]


def sift(app: App[Any], form: Format, records: list[Record], source: str, stamp: bool) -> Sifted:
    """With `stamp`, a row without a time gets its record's.

    `BadInput` and `Unavailable` say that these records have to wait, through no fault of theirs.
    """
    if misfit := form.misfit(app):
        raise BadInput(misfit)
    empty = app.from_records([])
    unsettled = not app.fits(empty.schema)
    values = [record.value or b"" for record in records]
    decode = form.decoder(app, values)
    decoded, causes = [], {}
    for at, value in enumerate(values):
        try:
            decoded.append(decode(value))
        except (ValueError, RecursionError) as error:
            causes[at] = f"it cannot be read: {error}"
    bad = np.zeros(len(records), bool)
    bad[list(causes)] = True
    places = np.flatnonzero(~bad)

    def read(some: list[Any]) -> pa.Table:
        rows = form.rows(app, some)
        if len(rows) != len(some):
            raise BadRow(1, f"it makes {len(rows)} rows, and must make one")
        app.check(rows)
        for at in np.flatnonzero(~_in_range(_millis(rows["time"].cast(pa.int64()))))[:1]:
            raise BadRow(int(at) + 1, "the time is not within the years 1970 to 2099")
        return rows

    if unsettled:
        _propose(read, decoded, next(iter(causes.values()), ""))
    good, refused = _good_rows(read, decoded)
    causes |= {int(places[at]): cause for at, cause in refused.items()}
    bad[list(causes)] = True
    rows = tables.concat(good).combine_chunks() if good else empty
    if stamp and rows["time"].null_count:
        rows = _stamped(rows, np.array([record.timestamp or -1 for record in records])[~bad])
    offsets = np.array([record.offset for record in records])
    letters = [(records[at], causes[at][:_LONGEST_CAUSE]) for at in sorted(causes)]
    return Sifted(letters, list(_pieces(rows, offsets, bad, source)))


def _propose(read: Callable[[list[Any]], pa.Table], items: list[Any], cause: str) -> NoReturn:
    """Have a table's columns inferred from as many good records as can be.

    If there is none, the settings are as likely to be at fault, so nothing is given up on yet.
    """

    def proposal(some: list[Any]) -> tuple[list[Any], Unsettled]:
        try:
            read(some)
        except Unsettled as first:
            return some, first
        raise BadInput("the app infers nothing from it")

    found, refused = _good_rows(proposal, items[:_FIRST_RECORDS])
    if not found:
        raise BadInput(f"no record so far gives the model its columns: {refused.get(0, cause)}")
    with suppress(BadRow):
        read([item for some, _ in found for item in some])
    raise max(found, key=lambda each: len(each[0]))[1]


def _good_rows(read: Callable[[list[Any]], T], items: list[Any]) -> tuple[list[T], dict[int, str]]:
    """The window shrinks at a fault and doubles without one, which keeps the work linear."""
    good, refused = [], {}
    at, size = 0, len(items)
    while some := items[at : at + size]:
        try:
            good.append(read(some))
        except Exception as error:  # whatever an app makes of a record, it must stop nothing
            if len(some) == 1:
                refused[at] = error.cause if isinstance(error, BadRow) else cause_of(error)
                at, size = at + 1, 1
            else:
                before = error.row - 1 if isinstance(error, BadRow) else len(some)
                size = max(1, min(before, len(some) // 2))
        else:
            at, size = at + size, size * 2
    return good, refused


def _millis(times: pa.ChunkedArray) -> Array:
    found: Array = (times.fill_null(0) if times.null_count else times).to_numpy()
    return found


def _in_range(millis: Array) -> Array:
    return (millis >= 0) & (millis < END_OF_TIME)


def _stamped(rows: pa.Table, millis: Array) -> pa.Table:
    times = rows["time"]
    filled = times.fill_null(pa.array(millis, times.type, mask=~_in_range(millis)))
    return rows.set_column(rows.schema.get_field_index("time"), "time", filled)


def _pieces(
    rows: pa.Table, offsets: Array, bad: Array, source: str
) -> Iterator[tuple[pa.Table, list[Request]]]:
    """A request for each unbroken run of good offsets, or of bad ones."""
    starts = np.flatnonzero(np.r_[True, (np.diff(offsets) != 1) | np.diff(bad)])
    if len(offsets) > 1 and rows.nbytes + REQUEST_BYTES * len(starts) > _ROOM:
        half = len(offsets) // 2
        cut = half - int(bad[:half].sum())
        yield from _pieces(rows[:cut], offsets[:half], bad[:half], source)
        yield from _pieces(rows[cut:], offsets[half:], bad[half:], source)
        return
    if rows.get_total_buffer_size() + REQUEST_BYTES * len(starts) > INLINE:
        rows = rows.take(np.arange(len(rows)))  # a slice holds on to the whole
    lengths = np.diff(starts, append=len(offsets))
    runs = zip(offsets[starts].tolist(), lengths.tolist(), bad[starts].tolist(), strict=True)
    yield rows, [Request(0 if b else n, None, source, at, n if b else 0) for at, n, b in runs]
