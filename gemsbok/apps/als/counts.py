"""How many items each user knows, and how many users each item has."""

import threading

import numpy as np

from gemsbok.app import Array, Arrays
from gemsbok.apps.als import history
from gemsbok.apps.als.journal import Journal
from gemsbok.apps.als.rescore import highest
from gemsbok.growing import with_room


class Counts:
    """Brought up to date when asked, so that only those who ask pay for them."""

    def __init__(self, arrays: Arrays, journal: Journal) -> None:
        self.stored = {side: arrays[f"{side}.counts"] for side in ("users", "items")}
        self._counts = self.stored
        self._journal = journal
        self._counted = 0
        self._lock = threading.Lock()

    def first(self, side: str, count: int) -> Array:
        """Those of the first `count` numbers, as scores."""
        with self._lock:
            self._update()
            return with_room(self._counts[side], count)[:count].astype(np.float64)

    def of(self, side: str, numbers: Array) -> Array:
        with self._lock:
            self._update()
            counts = self._counts[side]
            found: Array = counts.take(numbers, mode="clip") * (numbers < len(counts))
            return found

    def largest(self, side: str, count: int, only: Array | None = None) -> tuple[Array, Array]:
        """The numbers with the largest counts above zero, and those counts. `only` is a mask."""
        with self._lock:
            self._update()
            counts = self._counts[side]
            if only is not None:
                counts = counts[: len(only)] * only[: len(counts)]
            best = highest(counts, count, above=0)
            return best, counts[best]

    def _update(self) -> None:
        size = self._journal.size
        if size == self._counted:
            return
        if not self._counted:
            self._counts = {side: mapped.copy() for side, mapped in self._counts.items()}
        users, items, *_ = self._journal.entries(self._counted, size)
        users = np.unique(users)
        by_user = self._counts["users"] = with_room(self._counts["users"], int(users[-1]) + 1)
        by_item = self._counts["items"] = with_room(self._counts["items"], int(items.max()) + 1)
        for lot in self._journal.lots(users):
            for sign, until in ((-1, self._counted), (1, size)):
                pairs = history.known(history.settle(self._journal.gather(lot, until)))
                by_user[lot] = np.diff(pairs.starts)
                np.add.at(by_item, pairs.others, np.int32(sign))
        self._counted = size
