"""The one way from a request to its best items: a scorer, the rules, then the rescorers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from gemsbok.app import Array
from gemsbok.apps.als.rescore import Ranking, highest
from gemsbok.routes import Ask, Slow

if TYPE_CHECKING:
    from gemsbok.apps.als.model import AlsModel

About = tuple[str, Sequence[str], Sequence[str]]  # for rescorers: the route, its users and items
Ranked = tuple[Array, Array]  # items and their scores, best first
NOTHING = np.zeros(0, np.int32)
_FEW_RESULTS = 100  # for a hurried query


@dataclass(frozen=True)
class Rules:
    """Arrays by item number. An item beyond the end of one is not eligible, or not boosted.

    Keep one for as long as it holds, since it remembers what it has worked out.
    """

    mask: Array | None = None  # bool
    boosts: Array | None = None  # above 0: a score is multiplied by it, or divided if negative

    @cached_property
    def lifted(self) -> "Rules":
        """The eligible items whose boost is above 1."""
        assert self.boosts is not None
        above = self.boosts > 1
        return Rules(above if self.mask is None else above & sized(self.mask, len(above), False))

    @cached_property
    def eligible(self) -> Array:
        assert self.mask is not None
        return np.flatnonzero(self.mask).astype(np.int32)

    def boosted(self, items: Array, scores: Array) -> Array:
        if self.boosts is None or not len(self.boosts):
            return scores
        factors = np.where(items < len(self.boosts), self.boosts.take(items, mode="clip"), 1)
        return np.where(scores > 0, scores * factors, scores / factors)


NO_RULES = Rules()


def sized(values: Array, size: int, filler: object) -> Array:
    if len(values) >= size:
        return values[:size]
    return np.concatenate([values, np.full(size - len(values), filler, values.dtype)])


class Scorer(ABC):
    """Scores items for one request."""

    model: "AlsModel"
    fallback: ClassVar[str | None] = None  # the mark on an answer that is not personal

    @abstractmethod
    def merits(self, items: Array) -> Array:
        """Of any items: numbers in the order of their scores, in which causes add up."""

    @abstractmethod
    def best(self, ask: Ask, count: int, exclude: Array, rules: Rules) -> Ranked | None:
        """Under the rules. None if it knows no quicker way than to score every item."""

    @abstractmethod
    def every(self, exclude: Array, rules: Rules, size: int) -> Array:
        """The first `size` items' scores, before boosts."""

    def unranked(self, size: int) -> Array:
        """Those of them that it has no score for."""
        return NOTHING


@dataclass
class Dot(Scorer):
    """The exact dot product with a vector, or the cosine."""

    model: "AlsModel"
    query: Array
    cosine: bool = False

    def merits(self, items: Array) -> Array:
        found: Array = self.model.items.vectors.take(items) @ self.query
        return found

    def best(self, ask: Ask, count: int, exclude: Array, rules: Rules) -> Ranked | None:
        return None if rules.boosts is not None else self.top(ask, count, exclude, rules.mask)

    def top(self, ask: Ask, count: int, exclude: Array, mask: Array | None) -> Ranked:
        model, vectors = self.model, self.model.items.vectors
        live, budget = vectors.live, model.quick_budget if ask.hurried else None
        if mask is not None:
            mask = sized(mask, len(vectors.stored) + (len(live[1]) if live else 0), False)
        found = model.index.top(
            self.query, count, exclude, live=live, mask=mask, cosine=self.cosine, budget=budget
        )
        if found is None:
            raise Slow
        return found

    def every(self, exclude: Array, rules: Rules, size: int) -> Array:
        from gemsbok.apps.als import exhaustive  # ingest imports this module, and compiles nothing

        return exhaustive.scores(self.model.items.vectors, self.query, self.cosine, size)

    def unranked(self, size: int) -> Array:
        new = np.arange(self.model.items.ids.stored, size)
        found: Array = new[~self.model.items.vectors.present(new)]
        return found


def rank(
    scorer: Scorer, ask: Ask, about: About, count: int, exclude: Array, rules: Rules = NO_RULES
) -> Ranked:
    """The best `count` items that `rules` let through, leaving out those in `exclude`."""
    model, scores = scorer.model, None

    def every(size: int) -> Array:
        found = scorer.every(exclude, rules, size)
        return found if rules.boosts is None else rules.boosted(np.arange(size), found)

    ask.slow_if(count > _FEW_RESULTS or bool(model.rescorers))  # users' code may take any time
    if model.rescorers:
        ranking = Ranking(*about, ask.params.rescorerParams, model.items, every)
        scores = ranking.rescored(model.rescorers)
    if scores is None:
        if (best := scorer.best(ask, count, exclude, rules)) is not None:
            return best
        ask.slow_if(True)
        scores = every(len(model.items.ids))
    scores[scorer.unranked(len(scores))] = scores[exclude[exclude < len(scores)]] = -np.inf
    if rules.mask is not None:
        scores[~sized(rules.mask, len(scores), False)] = -np.inf
    items = highest(scores, count, above=-np.inf)
    return items, np.nan_to_num(scores[items])  # JSON has no infinity
