"""Cosines among items, of which some were placed by their fields."""

from dataclasses import dataclass

import numpy as np

from gemsbok.app import Array
from gemsbok.apps.als.ranking import Dot
from gemsbok.apps.als.rules import NO_RULES, Ranked, Rules
from gemsbok.routes import Ask

# A placed vector is a mean, and so nearer to everything than the item's own will be.
DOUBT = 0.8


@dataclass
class Alike(Dot):
    """The cosine, times `DOUBT` for an item that has no events."""

    cosine: bool = True

    def top(self, ask: Ask, count: int, exclude: Array, rules: Rules = NO_RULES) -> Ranked:
        if not self.model.stock.has_placed:
            return super().top(ask, count, exclude, rules)
        placed = self.model.stock.placed(len(self.model.items.ids))
        items, scores = super().top(ask, count, exclude, rules.besides(~placed))
        if len(items) == count and scores[-1] >= DOUBT:
            return items, scores
        others, doubted = super().top(ask, count, exclude, rules.besides(placed))
        items, scores = np.append(items, others), np.append(scores, DOUBT * doubted)
        order = np.argsort(-scores, kind="stable")[:count]
        return items[order], scores[order]

    def every(self, exclude: Array, rules: Rules, size: int) -> Array:
        found = super().every(exclude, rules, size)
        if self.model.stock.has_placed:
            found[self.model.stock.placed(size)] *= DOUBT
        return found
