"""Histories that grow: a generation's mapped events, and a log of those that came since."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gemsbok.apps.als.history import EVENT_TYPES, Events, one_row
from gemsbok.growing import with_room
from gemsbok.kernels import reads, typed, writes

Array = NDArray[Any]
_LOT = 500_000
NO_EVENTS = Events(np.zeros(1, np.int64), *(np.zeros(0, kind) for kind in ("i4", "f4", "i8")))


@typed(writes("int64"), writes("int64"), reads("int32"), "int64")
def _link(newest: Array, previous: Array, rows: Array, size: int) -> None:
    for at in range(len(rows)):
        previous[size + at] = newest[rows[at]]
        newest[rows[at]] = size + at + 1


@typed(*EVENT_TYPES, *EVENT_TYPES, reads("int32"), reads("int64"), "int64")
def _gather(
    starts: Array,
    others: Array,
    strengths: Array,
    times: Array,
    previous: Array,
    new_others: Array,
    new_strengths: Array,
    new_times: Array,
    rows: Array,
    newest: Array,
    until: int,
) -> tuple[Array, Array, Array, Array]:
    ends = np.zeros(len(rows) + 1, np.int64)
    for at, row in enumerate(rows):
        count, entry = starts[row + 1] - starts[row] if row < len(starts) - 1 else 0, newest[at]
        while entry:
            count += entry <= until
            entry = previous[entry - 1]
        ends[at + 1] = ends[at] + count
    size = ends[-1]
    other, strength, time = (
        np.empty(size, np.int32),
        np.empty(size, np.float32),
        np.empty(size, np.int64),
    )
    for at, row in enumerate(rows):
        if row < len(starts) - 1:
            shift = ends[at] - starts[row]
            for old in range(starts[row], starts[row + 1]):
                to = old + shift
                other[to], strength[to], time[to] = others[old], strengths[old], times[old]
        to, entry = ends[at + 1], newest[at]
        while entry:
            new = entry - 1
            if entry <= until:
                to -= 1
                other[to], strength[to], time[to] = (
                    new_others[new],
                    new_strengths[new],
                    new_times[new],
                )
            entry = previous[new]
    return ends, other, strength, time


@typed(*EVENT_TYPES, *EVENT_TYPES, reads("int32"), "int64", "int64")
def _preceding(
    starts: Array,
    others: Array,
    strengths: Array,
    times: Array,
    previous: Array,
    new_others: Array,
    new_strengths: Array,
    new_times: Array,
    rows: Array,
    first: int,
    most: int,
) -> tuple[Array, Array, Array, Array]:
    ends, room, to = np.zeros(len(rows) + 1, np.int64), len(rows) * most, 0
    other, strength = np.empty(room, np.int32), np.empty(room, np.float32)
    time = np.empty(room, np.int64)
    for at, row in enumerate(rows):
        entry, stop = previous[first + at], to + most
        while entry and to < stop:
            new = entry - 1
            other[to], strength[to], time[to] = new_others[new], new_strengths[new], new_times[new]
            entry, to = previous[new], to + 1
        if row < len(starts) - 1:
            last = starts[row + 1] - 1
            for old in range(last, max(starts[row] - 1, last - (stop - to)), -1):
                other[to], strength[to], time[to] = others[old], strengths[old], times[old]
                to += 1
        ends[at + 1] = to
    return ends, other[:to], strength[:to], time[:to]


class Journal:
    """Each row's new events form a chain, newest first. Nothing that is written ever changes,
    and a chain's head moves last, so other threads may read at any time."""

    def __init__(self, stored: Events = NO_EVENTS) -> None:
        self.stored = stored
        self.size = 0
        self._rows = np.zeros(0, np.int32)
        self._log = NO_EVENTS._replace(starts=np.zeros(0, np.int64))  # `starts` holds the links
        self._newest = np.zeros(len(stored.starts), np.int64)  # an entry plus one, or 0
        self._added = np.zeros(len(stored.starts), np.int64)

    def append(self, rows: Array, others: Array, strengths: Array, times: Array) -> None:
        if not len(rows):
            return
        start, stop, room = self.size, self.size + len(rows), int(rows.max()) + 2
        self._rows = with_room(self._rows, stop)
        self._log = log = Events(*(with_room(column, stop) for column in self._log))
        for column, values in zip(
            (self._rows, *log[1:]), (rows, others, strengths, times), strict=True
        ):
            column[start:stop] = values
        self._added, self._newest = with_room(self._added, room), with_room(self._newest, room)
        _link(self._newest, log.starts, rows, start)
        np.add.at(self._added, rows, 1)
        self.size = stop

    def unchanged(self, row: int) -> Events | None:
        """The row's stored events, if nothing was added to it."""
        starts, others, strengths, times = self.stored
        if row >= len(starts) - 1 or self._newest[row]:
            return None
        span = slice(starts[row], starts[row + 1])
        return one_row(others[span], strengths[span], times[span])

    def length(self, row: int) -> int:
        starts, added = self.stored.starts, self._added
        stored = starts[row + 1] - starts[row] if row < len(starts) - 1 else 0
        return int(stored + added[min(row, len(added) - 1)])

    def added(self, rows: Array) -> Array:
        """How many events each has besides the stored ones."""
        return self._added.take(rows, mode="clip")

    def idle(self, start: int, stop: int) -> Array:
        """Which of these rows had nothing added."""
        found, added = np.ones(stop - start, bool), self._added[start:stop]
        found[: len(added)] = added == 0
        return found

    def lots(self, rows: Array) -> list[Array]:
        """The rows, cut so that no lot's events take much memory."""
        starts = self.stored.starts
        lengths = starts.take(rows + 1, mode="clip") - starts.take(rows, mode="clip")
        ends = np.cumsum(lengths + self._added.take(rows, mode="clip"))
        if not len(rows) or ends[-1] <= _LOT:
            return [rows]
        return np.split(rows, 1 + np.flatnonzero(np.diff(ends // _LOT)))

    def gather(self, rows: Array, until: int | None = None) -> Events:
        """The rows' events in order of arrival, as they were when `size` was `until`."""
        until = self.size if until is None else until
        newest = self._newest.take(rows, mode="clip")  # the last element is always 0
        return Events(*_gather(*self.stored, *self._log, rows, newest, until))

    def preceding(self, start: int, stop: int, most: int) -> Events:
        """For each of these entries, the events that its row had last before it, newest first."""
        return Events(*_preceding(*self.stored, *self._log, self._rows[start:stop], start, most))

    def entries(self, start: int, stop: int) -> tuple[Array, ...]:
        """Part of the log: rows, others, strengths and times."""
        return tuple(column[start:stop] for column in (self._rows, *self._log[1:]))
