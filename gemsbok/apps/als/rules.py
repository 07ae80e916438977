"""Which items a ranking may hold, and which it favours."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gemsbok.app import Array
from gemsbok.routes import Ask

if TYPE_CHECKING:
    from gemsbok.apps.als.topn import Index

Ranked = tuple[Array, Array]  # items and their scores, best first
NOTHING = np.zeros(0, np.int32)
_DEEPEST = 10_000  # results, beyond which scoring every item is quicker
# Eligible items get an index of their own if they are few among many, once that has paid off.
_MANY, _SELECTIVE, _PER_USE, _MOST_LATE = 20_000, 8, 500, 200


class Boosts(NamedTuple):
    factors: Array  # above 0: a score is multiplied by one, or divided if it is negative
    lifted: "Rules"  # the eligible items whose factor is above 1
    most: float  # no factor is larger


class Rules:
    """Arrays by item number. An item beyond the end of one is not eligible, or not boosted.

    Keep one for as long as it holds, since it remembers what it has worked out.
    """

    def __init__(self, mask: Array | None = None, boosts: Boosts | None = None) -> None:
        self.mask, self.boosts = mask, boosts
        self.unboosted: Rules | None = Rules(mask) if boosts else None
        self.leaders: tuple[int, Array] | None = None  # the trending ones, after so many events
        self._uses = 0
        self._narrowed: tuple[Index, Array] | None = None
        self._count: int | None = None
        self._eligible: Array | None = None

    @property
    def count(self) -> int:
        """Of the eligible items."""
        if self._count is None:
            self._count = int(np.count_nonzero(self._mask))
        return self._count

    @property
    def eligible(self) -> Array:
        if self._eligible is None:
            self._eligible = np.flatnonzero(self._mask).astype(np.int32)
        return self._eligible

    @property
    def _mask(self) -> Array:
        assert self.mask is not None
        return self.mask

    @property
    def nbytes(self) -> int:
        """Of what it has worked out."""
        parts = [self._eligible, self._narrowed and self._narrowed[0], self.unboosted]
        parts.append(self.boosts and self.boosts.lifted)
        return sum(part.nbytes for part in parts if part is not None)

    def index(self, ask: Ask, whole: "Index") -> tuple["Index", Array]:
        """An index, and some more items, which together cover the eligible ones."""
        if self._narrowed is None and self.mask is not None and len(self.mask) > _MANY:
            self._uses += 1
            if self._uses > 8 and 0 < self.count < min(
                len(self.mask) // _SELECTIVE, self._uses * _PER_USE
            ):
                ask.slow_if(True)
                self._uses = 0  # so that other threads do not build it too
                self._narrowed = whole.narrowed(self.eligible), NOTHING
        return self._narrowed or (whole, NOTHING)

    def succeed(self, old: "Rules", changed: Array) -> None:
        """Take over the index of rules that differ only for the `changed` items."""
        self._uses, narrowed = old._uses, old._narrowed
        few = len(changed) <= 10 * _MOST_LATE
        if (
            narrowed
            and few
            and len(late := np.union1d(narrowed[1], self.among(changed))) <= _MOST_LATE
        ):
            self._narrowed = narrowed[0], late
        if self.boosts and old.boosts and self.unboosted and old.unboosted:
            self.boosts.lifted.succeed(old.boosts.lifted, changed)
            self.unboosted.succeed(old.unboosted, changed)

    def among(self, items: Array) -> Array:
        """The eligible ones."""
        if self.mask is None:
            return items
        found: Array = items[(items < len(self.mask)) & self.mask.take(items, mode="clip")]
        return found

    def within(self, items: Array, size: int) -> "Rules":
        """For these alone, among `size` items."""
        items = self.among(items)
        boosts = self.boosts and self.boosts._replace(lifted=self.boosts.lifted.within(items, size))
        found = Rules(np.zeros(size, bool), boosts)
        found._mask[items] = True
        plain = found.unboosted or found
        plain._eligible = np.unique(items)
        plain._count = len(plain._eligible)
        return found

    def besides(self, mask: Array) -> "Rules":
        """For the items that pass this mask too."""
        boosts = self.boosts and self.boosts._replace(lifted=self.boosts.lifted.besides(mask))
        return Rules(
            mask if self.mask is None else mask & sized(self.mask, len(mask), False), boosts
        )

    def boosted(self, items: Array, scores: Array) -> Array:
        if self.boosts is None:
            return scores
        factors = self.boosts.factors
        return _times(scores, np.where(items < len(factors), factors.take(items, mode="clip"), 1))


def _times(scores: Array, factors: Array | float) -> Array:
    return np.where(scores > 0, scores * factors, scores / factors)


NO_RULES = Rules()


def sized(values: Array, size: int, filler: object) -> Array:
    if len(values) >= size:
        return values[:size]
    return np.concatenate([values, np.full(size - len(values), filler, values.dtype)])


def with_boosts(top: Callable[[int, Rules], Ranked], count: int, rules: Rules) -> Ranked | None:
    """The best under boosts, from the `top` without them. None if that takes too long a list.

    Among the lifted items, and then among all, go down until no boost could bring one back.
    """
    if rules.boosts is None or rules.unboosted is None:
        return top(count, rules)
    items, scores = NOTHING, np.zeros(0)
    for some, most in (rules.boosts.lifted, rules.boosts.most), (rules.unboosted, 1):
        wanted = count
        while True:
            found, plain = top(wanted, some)
            items, first = np.unique(np.append(items, found), return_index=True)
            scores = np.append(scores, rules.boosted(found, plain))[first]
            order = np.argsort(-scores, kind="stable")[:count]
            items, scores = items[order], scores[order]
            if len(found) < wanted or scores[-1] >= _times(plain[-1], most):
                break
            if (wanted := 5 * wanted) > _DEEPEST:
                return None
    return items, scores
