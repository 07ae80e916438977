"""Puts events in the order in which to ask about them, and then reveal them.

Fitting and `gemsbok evaluate` both go through this. A *turn* is one user's events with the same
time or basket. It is asked about before its first event, and revealed whole after its last.
"""

from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gemsbok.app import Array, History
from gemsbok.apps.als import history
from gemsbok.dataflow import Flow
from gemsbok.ids import Ids


class Replay:
    """`rows` are in the order revealed, and turn `t` has those in `starts[t]:starts[t + 1]`."""

    def __init__(self, rows: pa.Table) -> None:
        who, times = Ids().add(history.visitors(rows)), rows["time"].cast(pa.int64()).to_numpy()
        moments, first = np.unique(times, return_inverse=True)
        last = first
        if "basket" in rows.column_names and rows["basket"].null_count < len(rows):
            first, last = _spans(who, first, rows["basket"])
        # Each user's moments get numbers of their own, so that one pass joins spans that touch.
        first, last = (who * np.int64(len(moments)) + moment for moment in (first, last))
        order = np.argsort(first, kind="stable")
        reach = np.maximum.accumulate(last[order])
        opens = np.flatnonzero(np.append(True, first[order][1:] > reach[:-1]))
        sizes = np.diff(opens, append=len(order))
        began, ended = first[order[opens]] % len(moments), reach[opens + sizes - 1] % len(moments)

        revealed = np.lexsort((np.minimum.reduceat(order, opens), ended))
        turn = np.empty(len(rows), np.int32)
        turn[order] = np.repeat(np.argsort(revealed), sizes)
        self.starts, order = history.group(turn, len(opens))
        self.rows, self.turns = rows.take(order).combine_chunks(), len(opens)
        began, ended = began[revealed], ended[revealed]
        # For each turn, how many are revealed before it is asked.
        self._after = np.where(began == ended, np.arange(self.turns), np.searchsorted(ended, began))

    def turn_at(self, row: int) -> int:
        return int(np.searchsorted(self.starts, row, "right")) - 1

    def span(self, turn: int) -> slice:
        return slice(self.starts[turn], self.starts[turn + 1])

    def first_of_pair(self) -> Array:
        """For each row, the first that has its user and item."""
        users, items = Ids().add(history.visitors(self.rows)), Ids().add(self.rows["item"])
        keys = users.astype(np.int64) << 32 | items
        _, first, pair = np.unique(keys, return_index=True, return_inverse=True)
        found: Array = first[pair]
        return found

    def before(self, turn: int) -> History:
        """What a build would have seen."""
        rows = self.rows[: self.starts[turn]]
        now = pc.max(rows["time"]).value
        return History(lambda columns=None: Flow.of([rows]), len(rows), now)

    def ask(self, first: int, asked: Array, reveal: Callable[[slice], object]) -> Iterator[int]:
        """Yields the `asked` turns, each once all that precedes it since `first` is revealed.

        One that began before `first` is left out, as the build has seen its future.
        """
        asked = asked[self._after[asked] >= first]
        for turn in asked[np.argsort(self._after[asked], kind="stable")].tolist():
            if (until := self._after[turn]) > first:
                reveal(slice(self.starts[first], self.starts[until]))
                first = until
            yield turn


def _spans(who: Array, moments: Array, baskets: pa.ChunkedArray) -> tuple[Array, Array]:
    """The first and last moment of each row's basket."""
    codes = baskets.combine_chunks().dictionary_encode().indices.fill_null(-1).to_numpy()
    keys = np.where(codes < 0, -1 - np.arange(len(who)), who.astype(np.int64) << 32 | codes)
    distinct, basket = np.unique(keys, return_inverse=True)
    first, last = np.full(len(distinct), len(who)), np.zeros(len(distinct), np.int64)
    np.minimum.at(first, basket, moments)
    np.maximum.at(last, basket, moments)
    return first[basket], last[basket]


def related_pair(items: Array, previous: int | None, turn: int) -> tuple[int, Array] | None:
    """What `/related` is asked in a turn, and should answer.

    One of several items goes with the others; a lone one goes with the user's item before.
    """
    anchor = items[turn % len(items)] if (items != items[0]).any() else previous
    if anchor is None or not len(others := items[items != anchor]):
        return None
    return int(anchor), others
