"""Which items are taken just after and just before each item.

Two events of a user link their items, more strongly the closer they are in steps and in time. A
link is divided by the root of both items' popularity. A generation keeps each item's strongest
links; later ones go into a table of fixed size, so memory stays linear in the catalogue.
"""

import math
from typing import Any

import numpy as np

from gemsbok.app import Array, Arrays
from gemsbok.apps.als import history
from gemsbok.apps.als.blend.compiled import best, eligible, places_of, rough_log1p, set_of
from gemsbok.apps.als.history import EVENT_TYPES, Events
from gemsbok.apps.als.journal import Journal
from gemsbok.apps.als.search import slot_of
from gemsbok.growing import with_room
from gemsbok.kernels import kernel, prefetch, reads, typed, writes

# A stored link has four weights: the other came after, or before; and the same, favouring the
# latest events. A live link has the first two, which stand for the others as well.
COLUMNS = 10  # that `describe` fills
_STEPS = 12  # between two events that are linked
_BY_STEP = (0.85 ** np.arange(_STEPS)).astype(np.float32)
_MOST_LINKS, _ALL_LINKS = 128, 8_000_000  # for an item, and in all
_MOST_VISITED = 2000  # of an item's events in a build
_PROPOSING = 12  # of a user's last items; earlier ones count too little to bring in candidates
_SHRINK = 15  # added to an item's count
_LIVE_ROWS, _LIVE_LINKS, _WAYS = 32_768, 128, 8
_LOT = 20_000
_LINKS = reads("int64"), reads("int32"), reads("float32", 2)


@kernel(inline="always")
def _strength(weights: Array, link: int) -> float:
    after, before = weights[link, 0] + 3 * weights[link, 2], weights[link, 1] + 3 * weights[link, 3]
    return after + before / 2  # type: ignore[no-any-return]


@kernel(inline="always", error_model="numpy")
def _link(steps: int, milliseconds: int) -> tuple[Any, Any]:
    """The weights of "the second came after the first", and of the reverse."""
    if milliseconds == 0:  # a basket has no order
        weight = np.float32(0.4) * max(_BY_STEP[steps - 1], np.float32(0.4))
        return weight, weight
    slowness = np.float32(1) + rough_log1p(np.float32(abs(milliseconds)) * np.float32(1 / 30_000))
    return _BY_STEP[steps - 1] / slowness, np.float32(0)


@typed(
    reads("int64"), reads("int32"), reads("int32"), reads("int32"), reads("int64"),
    reads("float32"), reads("float32"), reads("int64"),
)  # fmt: skip
def _strongest_links(
    starts: Array, events: Array, users: Array, items: Array, times: Array,
    lateness: Array, damping: Array, room: Array,
) -> tuple[Array, Array, Array]:  # fmt: skip
    """`starts` and `events` say where in the other arrays each item's events are."""
    ends, others = np.zeros(len(starts), np.int64), np.empty(room.sum(), np.int32)
    weights = np.empty((len(others), 4), np.float32)
    most = 2 * _STEPS * _MOST_VISITED
    place, met = np.zeros(len(room), np.int32), np.empty(most, np.int32)
    sums, totals = np.zeros((most, 4), np.float32), np.empty(most, np.float32)
    for item in range(len(room)):
        size, stride = 0, 1 + (starts[item + 1] - starts[item]) // _MOST_VISITED
        for at in range(starts[item], starts[item + 1], stride):
            own = events[at]
            for near in range(max(0, own - _STEPS), min(len(items), own + _STEPS + 1)):
                other = items[near]
                if users[near] != users[own] or other == item:
                    continue
                if not place[other]:
                    met[size] = other
                    size += 1
                    place[other] = size
                after, before = _link(abs(near - own), times[near] - times[own])
                if near < own:
                    after, before = before, after
                row, late = place[other] - 1, lateness[max(near, own)]
                sums[row, 0] += after
                sums[row, 1] += before
                sums[row, 2] += after * late
                sums[row, 3] += before * late
        for row in range(size):
            place[met[row]] = 0
            for column in range(4):
                sums[row, column] *= stride * damping[item] * damping[met[row]]
            totals[row] = _strength(sums, row)
        ends[item + 1] = ends[item]
        for row in best(totals[:size], room[item]):
            others[ends[item + 1]] = met[row]
            for column in range(4):
                weights[ends[item + 1], column] = sums[row, column]
            ends[item + 1] += 1
        sums[:size] = 0
    return ends, others[: ends[-1]], weights[: ends[-1]]


def build(liked: Events, count: int, lateness: Array) -> dict[str, Array]:
    """`lateness` is 1 for the newest of the events, and falls towards 0."""
    starts, events = history.group(liked.others, count)
    counts = np.diff(starts)
    each = min(2 * _STEPS, _ALL_LINKS / max(1, len(events)))
    room = np.minimum(np.ceil(counts * each), _MOST_LINKS).astype(np.int64)
    users = np.repeat(np.arange(len(liked.starts) - 1, dtype=np.int32), np.diff(liked.starts))
    counts = counts.astype(np.float32)
    links = _strongest_links(
        starts, events, users, liked.others, liked.times, lateness, (counts + _SHRINK) ** -0.5, room
    )
    names = "graph.starts", "graph.others", "graph.weights", "graph.counts"
    return dict(zip(names, (*links, counts), strict=True))


@kernel()
def _row_for(item: int, rows: Array, owners: Array, others: Array) -> int:
    """An item's live row. When all are taken, one that was not used for a round is taken over.

    `owners` has each row's item plus one and whether it was used. Row 0 has where the search is.
    """
    while not rows[item]:
        row = owners[0, 0] = owners[0, 0] % _LIVE_ROWS + 1
        if not owners[row, 1]:
            if owners[row, 0]:
                rows[owners[row, 0] - 1] = 0
                others[row] = 0
            owners[row, 0], rows[item] = item + 1, row
        owners[row, 1] = 0
    owners[rows[item], 1] = 1
    return int(rows[item])


@kernel(inline="always")
def _strengthen(
    others: Array, weights: Array, row: int, other: int, after: float, before: float
) -> None:
    """Each other has a few places in a row. A newcomer takes the weakest of them."""
    first = (other * 0x9E3779B1 >> 16) % (_LIVE_LINKS // _WAYS) * _WAYS
    chosen, least = first, np.inf
    for at in range(first, first + _WAYS):
        if others[row, at] == other + 1:
            weights[row, at, 0] += after
            weights[row, at, 1] += before
            return
        weight = weights[row, at, 0] + weights[row, at, 1] if others[row, at] else -1
        if weight < least:
            chosen, least = at, weight
    others[row, chosen], weights[row, chosen, 0], weights[row, chosen, 1] = other + 1, after, before


@typed(
    writes("int32"), writes("int32", 2), writes("float32", 3), writes("int32", 2),
    writes("float32"), reads("int32"), reads("float32"), reads("int64"), *EVENT_TYPES,
)  # fmt: skip
def _extend(
    rows: Array, others: Array, weights: Array, owners: Array,
    counts: Array, items: Array, strengths: Array, times: Array,
    starts: Array, past_items: Array, past_strengths: Array, past_times: Array,
) -> None:  # fmt: skip
    for event, item in enumerate(items):
        if not strengths[event] > 0:
            continue
        counts[item] += 1
        for past in range(starts[event], starts[event + 1]):
            other = past_items[past]
            if other != item and past_strengths[past] > 0:
                ahead, back = _link(past - starts[event] + 1, times[event] - past_times[past])
                if times[event] < past_times[past]:
                    ahead, back = back, ahead
                damping = 1 / math.sqrt((counts[item] + _SHRINK) * (counts[other] + _SHRINK))
                ahead, back = ahead * damping, back * damping
                _strengthen(
                    others, weights, _row_for(other, rows, owners, others), item, ahead, back
                )
                _strengthen(
                    others, weights, _row_for(item, rows, owners, others), other, back, ahead
                )


@typed(
    reads("int64"), reads("int32"), reads("float32", 2),
    reads("int32"), reads("int32", 2), reads("float32", 3), reads("int32"),
)  # fmt: skip
def _links_of(
    starts: Array, others: Array, weights: Array,
    rows: Array, live: Array, live_weights: Array, items: Array,
) -> tuple[Array, Array, Array]:  # fmt: skip
    ends, room = np.zeros(len(items) + 1, np.int64), len(items) * (_MOST_LINKS + _LIVE_LINKS) + 1
    other, weight, to = np.empty(room, np.int32), np.empty((room, 4), np.float32), np.uint64(0)
    for item in items:
        prefetch(starts, item)
        prefetch(rows, item)
    for item in items:
        for link in range(
            starts[min(item, len(starts) - 1)], starts[min(item + 1, len(starts) - 1)], 4
        ):
            prefetch(weights, 4 * link)
            prefetch(others, link)
    for at, item in enumerate(items):
        if item < len(starts) - 1:
            for link in range(np.uint64(starts[item]), np.uint64(starts[item + 1])):
                other[to] = others[link]
                for column in range(4):
                    weight[to, column] = weights[link, column]
                to += np.uint64(1)
        row = rows[item]
        for place in range(_LIVE_LINKS if row else 0):
            other[to] = live[row, place] - 1
            for column in range(4):
                weight[to, column] = live_weights[row, place, column % 2]
            to += np.uint64(other[to] >= 0)
        ends[at + 1] = to
    return ends, other[:to], weight[:to]


@typed(*_LINKS, reads("float32", 2), reads("int32"), reads("boolean"), "int64")
def propose(
    starts: Array, others: Array, weights: Array,
    shares: Array, exclude: Array, mask: Array, count: int,
) -> Array:  # fmt: skip
    """The items to which some items' links point most. Those have `shares` at each of two paces."""
    starts = starts[: _PROPOSING + 1]
    table = set_of(exclude, starts[-1])
    place, met = np.zeros(len(table), np.int32), np.empty(len(others) + 1, np.int32)
    totals, size = np.zeros(len(met), np.float32), 1  # the first is for all that are excluded
    for at in range(len(starts) - 1):
        share = shares[0, at] + shares[1, at]
        for link in range(np.uint64(starts[at]), np.uint64(starts[at + 1])):
            other = others[link]
            if eligible(mask, other):
                slot = slot_of(table, other)
                if not table[slot]:
                    table[slot], place[slot], met[size] = other + 1, size, other
                    size += 1
                totals[place[slot]] += share * _strength(weights, link)
    totals[0] = 0
    found = best(totals[:size], count)
    for at in range(len(found)):
        found[at] = met[found[at]]
    return found


@typed(*_LINKS, reads("float32", 2), reads("int32"))
def describe(starts: Array, others: Array, weights: Array, shares: Array, items: Array) -> Array:
    """For each of `items` and each pace: the logs of its four weights and of their agreement."""
    table, place = places_of(items)
    sums = np.zeros((len(items), COLUMNS), np.float32)
    for at in range(len(starts) - 1):
        for link in range(np.uint64(starts[at]), np.uint64(starts[at + 1])):
            slot = slot_of(table, others[link])
            if table[slot]:
                # Through the log, several items that each point a little count more than one.
                either = rough_log1p(100 * (weights[link, 0] + weights[link, 1])) / 100
                for pace in range(2):
                    sums[place[slot], 5 * pace + 4] += shares[pace, at] * either
                    for column in range(4):
                        sums[place[slot], 5 * pace + column] += (
                            shares[pace, at] * weights[link, column]
                        )
    for row in range(len(sums)):
        for column in range(COLUMNS):
            sums[row, column] = rough_log1p(1000 * sums[row, column])
    return sums


class Graph:
    """One thread may add while others read."""

    def __init__(self, arrays: Arrays) -> None:
        self._stored = arrays["graph.starts"], arrays["graph.others"], arrays["graph.weights"]
        self._counts = arrays["graph.counts"].copy()
        self._rows = np.zeros(len(self._counts), np.int32)  # 0 for an item that has none
        self._others = np.zeros((_LIVE_ROWS + 1, _LIVE_LINKS), np.int32)  # each plus one
        self._weights = np.zeros((*self._others.shape, 2), np.float32)
        self._owners = np.zeros((_LIVE_ROWS + 1, 2), np.int32)

    def make_room(self, count: int) -> None:
        self._counts, self._rows = with_room(self._counts, count), with_room(self._rows, count)

    def add(self, journal: Journal, start: int) -> None:
        """Link the journal's entries from `start`, each to what its user did before it came."""
        live = self._rows, self._others, self._weights, self._owners, self._counts
        for at in range(start, journal.size, _LOT):
            stop = min(at + _LOT, journal.size)
            _, items, strengths, times = journal.entries(at, stop)
            _extend(*live, items, strengths, times, *journal.preceding(at, stop, _STEPS))

    def links(self, items: Array) -> tuple[Array, Array, Array]:
        """Where each item's links start, their others, and their weights."""
        return _links_of(*self._stored, self._rows, self._others, self._weights, items)
