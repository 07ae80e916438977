"""The one way from a request to its best items: a scorer, the rules, then the rescorers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from gemsbok.app import Array
from gemsbok.apps.als.rescore import Ranking, highest
from gemsbok.apps.als.rules import NO_RULES, NOTHING, Ranked, Rules, sized, with_boosts
from gemsbok.routes import Ask, Slow

if TYPE_CHECKING:
    from gemsbok.apps.als.model import AlsModel

About = tuple[str, Sequence[str], Sequence[str]]  # for rescorers: the route, its users and items
_FEW_RESULTS = 100  # for a hurried query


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
        return with_boosts(lambda n, plain: self.top(ask, n, exclude, plain), count, rules)

    def top(self, ask: Ask, count: int, exclude: Array, rules: Rules = NO_RULES) -> Ranked:
        model, vectors = self.model, self.model.items.vectors
        live, budget = vectors.live, model.quick_budget if ask.hurried else None
        if (mask := rules.mask) is not None:
            mask = sized(mask, max(len(mask), len(vectors.stored)), False)
        index, late = rules.index(ask, model.index)
        found = index.top(
            self.query,
            count,
            exclude,
            live=live[:2] if live else None,
            moved=live[2:] if live else None,
            mask=mask,
            extra=(late, np.zeros(len(late), np.float32)) if len(late) else None,
            cosine=self.cosine,
            budget=budget,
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
