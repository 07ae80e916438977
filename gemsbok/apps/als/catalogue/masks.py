"""Filters and boosts as arrays by item, kept and then patched as the catalogue changes."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from functools import reduce

import numpy as np

from gemsbok.app import Array
from gemsbok.apps.als.catalogue.contents import Catalogue
from gemsbok.apps.als.catalogue.fields import number_keys, text_keys
from gemsbok.apps.als.catalogue.language import Among, Filter, Joined, Not, Within
from gemsbok.apps.als.catalogue.parts import Blank, Log, Part
from gemsbok.apps.als.rules import NOTHING, Boosts, Rules
from gemsbok.kernels import reads, typed, writes
from gemsbok.routes import Ask, Slow

MOST_BYTES, MOST_KEPT = 128 << 20, 256
_QUICK_ROWS = 30_000  # what a hurried query may judge
_ANY_KEY = np.array([-(2**63)]), np.array([2**63 - 1])

Judge = Callable[[Part, int, int], Array]  # a verdict on each row from one number to another


def _put(array: Array, items: Array, values: Array, differ: Array) -> None:
    """In order, so that an item's last row wins."""
    for row in range(len(items)):
        item = np.uint64(items[row])
        differ[row] |= array[item] != values[row]
        array[item] = values[row]


_put_flags, _put_factors = (
    typed(writes(kind), reads("int32"), reads(kind), writes("boolean"))(_put)
    for kind in ("boolean", "float32")
)


def having(name: str, lows: Array, highs: Array) -> Judge:
    return lambda part, start, stop: part.having(name, lows, highs, start, stop)


def negated(inner: Judge) -> Judge:
    return lambda *rows: ~inner(*rows)


def judge(tree: Filter) -> Judge:
    if isinstance(tree, Not):
        return negated(judge(tree.part))
    if isinstance(tree, Joined):
        parts = list(map(judge, tree.parts))
        join = np.logical_and if tree.every else np.logical_or
        return lambda *rows: reduce(lambda a, b: join(a, b, out=a), (p(*rows) for p in parts))
    if isinstance(tree, Among):
        keys = np.unique(text_keys(tree.texts))
        return having(tree.field, keys, keys)
    if isinstance(tree, Within):
        return having(tree.field, *number_keys(np.array([[tree.least], [tree.most]])))
    return having(tree.field, *_ANY_KEY)


def _eligible(filters: Sequence[Judge], part: Part, start: int, stop: int) -> Array:
    found: Array = ~part.gone[start:stop]
    for each in filters:
        found &= each(part, start, stop)
    return found


def _factors(boosts: Sequence[tuple[Judge, float]], part: Part, start: int, stop: int) -> Array:
    found = np.ones(stop - start, np.float32)
    for each, factor in boosts:
        found *= np.array([1, factor], np.float32).take(each(part, start, stop).view(np.uint8))
    return found


class Selection:
    """The rules of some filters and boosts."""

    def __init__(
        self, catalogue: Catalogue, filters: Sequence[Judge], boosts: Sequence[tuple[Judge, float]]
    ) -> None:
        self._catalogue, self._lock = catalogue, threading.Lock()
        self._filters, self._boosts = filters, boosts
        self._blank = self._verdicts(Blank(), 0, 1)
        self._arrays: list[Array] = []  # as `_verdicts`, by item and with room for more
        self._most = 1.0
        self._state: tuple[Log | None, int, int, Rules] = None, 0, 0, Rules()

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self._arrays) + self._state[-1].nbytes

    def rules(self, ask: Ask, count: Callable[[], int]) -> Rules:
        """As of now, when there are `count()` items."""
        log, done, size, rules = self._state
        if log is self._catalogue.log and done == log.size and size == count():
            return rules
        if not self._lock.acquire(blocking=not ask.hurried):
            raise Slow
        try:
            return self._update(ask, count)
        finally:
            self._lock.release()

    def _verdicts(self, part: Part, start: int, stop: int) -> list[Array]:
        """Which rows are eligible; then their factors, and which of the eligible are lifted."""
        mask = _eligible(self._filters, part, start, stop)
        if not self._boosts:
            return [mask]
        factors = _factors(self._boosts, part, start, stop)
        return [mask, factors, mask & (factors > 1)]

    def _update(self, ask: Ask, count: Callable[[], int]) -> Rules:
        (old, done, sized, rules), stored, log = (
            self._state,
            self._catalogue.stored,
            self._catalogue.log,
        )
        stop, size = log.size, count()  # in this order, so that each row's item is counted
        anew = old is not log
        ask.slow_if((size + stop if anew else stop - done) > _QUICK_ROWS)
        if anew:
            self._arrays, done = self._verdicts(stored, 0, stored.size), 0
            self._note_most(self._arrays)
        if (room := len(self._arrays[0])) < size:
            pairs = zip(self._arrays, self._blank, strict=True)
            self._arrays = [np.append(a, b.repeat(size - room + size // 64)) for a, b in pairs]
        changed = self._patch(log, done, stop)
        if len(changed) or anew or size != sized:
            mask, *boosts = (each[:size] for each in self._arrays)
            lifted = Boosts(boosts[0], Rules(boosts[1]), self._most) if boosts else None
            before, rules = rules, Rules(mask, lifted)
            if not anew:
                rules.succeed(before, changed)
        self._state = log, stop, size, rules
        return rules

    def _patch(self, log: Log, start: int, stop: int) -> Array:
        """Returns the items that it may have changed."""
        if start == stop:
            return NOTHING
        items, verdicts = log.items[start:stop], self._verdicts(log, start, stop)
        self._note_most(verdicts)
        differ = np.zeros(len(items), bool)
        for array, found in zip(self._arrays, verdicts, strict=True):
            (_put_flags if array.dtype == bool else _put_factors)(array, items, found, differ)
        changed: Array = items if len(items) > _QUICK_ROWS else items[differ]
        return changed

    def _note_most(self, verdicts: list[Array]) -> None:
        if self._boosts:
            self._most = float(max(verdicts[1].max(initial=self._most), self._blank[1][0]))


class Selections:
    """Those used last, within a budget of memory."""

    def __init__(self, count: Callable[[], int]) -> None:
        self._count, self._asked = count, 0
        self._kept: OrderedDict[Hashable, Selection] = OrderedDict()
        self._lock = threading.Lock()

    def rules(self, ask: Ask, key: Hashable, make: Callable[[], Selection]) -> Rules:
        with self._lock:
            self._asked += 1
            if found := self._kept.get(key):
                self._kept.move_to_end(key)
        if new := found is None:
            ask.slow_if(self._count() > _QUICK_ROWS)
            found = make()
            with self._lock:
                found = self._kept.setdefault(key, found)
        rules = found.rules(ask, self._count)
        if new or not self._asked % 256:  # rules grow as they are used
            self._trim()
        return rules

    def _trim(self) -> None:
        with self._lock:
            total = sum(each.nbytes for each in self._kept.values())
            while len(self._kept) > 1 and (total > MOST_BYTES or len(self._kept) > MOST_KEPT):
                total -= self._kept.popitem(last=False)[1].nbytes
