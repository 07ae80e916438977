"""The blend's scores, which are all above 0."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from gemsbok.app import Array, Arrays
from gemsbok.apps.als.blend import features, network
from gemsbok.apps.als.blend.signals import Profile, Signals
from gemsbok.apps.als.history import Events
from gemsbok.apps.als.ranking import Dot, Scorer
from gemsbok.apps.als.rescore import highest
from gemsbok.apps.als.rules import NO_RULES, NOTHING, Ranked, Rules, sized, with_boosts
from gemsbok.routes import Ask

if TYPE_CHECKING:
    from gemsbok.apps.als.model import AlsModel

_BY_TASTE = 32  # candidates
_FEW_ELIGIBLE = 320  # are all candidates
_QUICK_ELIGIBLE, _LEADERS = 5000, 128
_NO_MASK, _NO_LEADERS = np.zeros(0, bool), np.zeros(0, np.int64)


class Blend(Signals):
    """The signals, with what was fitted to them."""

    def __init__(self, arrays: Arrays) -> None:
        super().__init__(arrays)
        self.for_users = arrays.get("blend.users")  # None if they are ranked by plain ALS
        self.for_related = arrays["blend.related"]
        self.scale, self.repeats = arrays["blend.modes"].tolist()

    def scorer(
        self, model: "AlsModel", past: Events, taste: Array | None, related: bool = False
    ) -> Scorer:
        """The first that has something to go by: the blend, plain ALS, or what is trending."""
        weights = self.for_related if related else self.for_users
        if weights is not None:
            repeats = bool(self.repeats) and not related
            blended = Blended(
                model, self, Profile(model, self, past, taste), taste, weights, repeats
            )
            if len(blended.profile.recent) and not blended.profile.by_fields_alone():
                return blended
        return Dot(model, taste) if taste is not None and taste.any() else Trending(model, self)


@dataclass
class Blended(Scorer):
    """A candidate's score is its chance of being taken next. Other items follow, by taste.

    The candidates do not depend on the page, so pages never overlap.
    """

    model: "AlsModel"
    blend: Blend
    profile: Profile
    taste: Array | None
    weights: Array
    repeats: bool

    def candidates(self, ask: Ask, exclude: Array, rules: Rules) -> Array:
        mask, proposed = _mask(rules), NOTHING
        if rules.mask is not None and rules.count <= _FEW_ELIGIBLE:
            eligible = rules.eligible[rules.eligible < self.blend.size]
            return features.gather(eligible, np.zeros((0, 0), np.int32), _NO_LEADERS, exclude, mask)
        if self.taste is not None:
            proposed = Dot(self.model, self.taste).top(ask, _BY_TASTE, exclude, rules)[0]
        return self.profile.candidates(proposed, exclude, mask, self.repeats)

    def merits(self, items: Array) -> Array:
        return network.logits(self.weights, self.profile.describe(items, self.repeats))

    def _head(self, ask: Ask, exclude: Array, rules: Rules) -> Ranked:
        items = self.candidates(ask, exclude, rules.unboosted or rules)
        if rules.boosts is not None:
            items = np.union1d(items, self.candidates(ask, exclude, rules.boosts.lifted))
        return items, network.chances(self.merits(items))

    def _rest(self) -> Scorer:
        if self.taste is None:
            return Trending(self.model, self.blend)
        return Dot(self.model, self.taste)

    def best(self, ask: Ask, count: int, exclude: Array, rules: Rules) -> Ranked | None:
        items, scores = self._head(ask, exclude, rules)
        scores = rules.boosted(items, scores)
        order = np.argsort(-scores, kind="stable")[:count]
        items, scores = items[order], scores[order]
        if len(items) == count:
            return items, scores
        unboosted = rules.unboosted or rules
        rest = self._rest().best(ask, count - len(items), np.append(exclude, items), unboosted)
        assert rest is not None
        return np.append(items, rest[0]), np.append(scores, _below(scores, rest[1]))

    def every(self, exclude: Array, rules: Rules, size: int) -> Array:
        items, scores = self._head(Ask(None), exclude, rules)
        found = _below(scores, self._rest().every(exclude, NO_RULES, size))
        found[items[items < size]] = scores[items < size]
        return found


def _mask(rules: Rules) -> Array:
    """For kernels, to which an empty mask means that there is none."""
    return _NO_MASK if rules.mask is None else sized(rules.mask, max(1, len(rules.mask)), False)


def _below(head: Array, scores: Array) -> Array:
    """The same order, between 0 and the least score of the `head`."""
    squeezed: Array = head.min(initial=1) * (1 + scores / (1 + np.abs(scores))) / 2
    return squeezed


@dataclass
class Trending(Scorer):
    """Each item's share of the latest events, at the half-life that was fitted."""

    model: "AlsModel"
    blend: Blend
    fallback = "trending"

    def merits(self, items: Array) -> Array:
        found: Array = self.blend.trend.levels[items, self.blend.scale]
        return found

    def best(self, ask: Ask, count: int, exclude: Array, rules: Rules) -> Ranked | None:
        return with_boosts(lambda n, plain: self._top(ask, n, exclude, plain), count, rules)

    def _top(self, ask: Ask, count: int, exclude: Array, rules: Rules) -> Ranked:
        trend, scale = self.blend.trend, self.blend.scale
        mask = _mask(rules)
        items = features.gather(
            NOTHING, trend.leaders[scale, None], np.array([count]), exclude, mask
        )
        if len(items) < count and rules.mask is not None:
            leaders = self._leaders(ask, rules)
            items = features.gather(NOTHING, leaders[None], np.array([count]), exclude, mask)
        if len(items) < count:
            size = self.blend.size
            ask.slow_if((size if rules.mask is None else rules.count) > _QUICK_ELIGIBLE)
            rest = np.arange(size, dtype=np.int32) if rules.mask is None else rules.eligible
            rest = rest[(rest < size) & ~np.isin(rest, np.append(exclude, items))]
            levels = trend.levels[rest, scale]
            items = np.append(items, rest[highest(levels, count - len(items), -np.inf)])
        return items, trend.shares(scale, items)

    def _leaders(self, ask: Ask, rules: Rules) -> Array:
        """Among the eligible. Levels only rise, so only an item with a new event can join them."""
        trend, known = self.blend.trend, rules.leaders
        seen = trend.seen
        if known and known[0] == seen:
            return known[1]
        if known and 0 < seen - known[0] < _QUICK_ELIGIBLE:
            new = self.model.users.journal.entries(known[0], seen)[1]
            items = np.union1d(known[1], rules.among(new))
        else:
            ask.slow_if(rules.count > _QUICK_ELIGIBLE)
            items = rules.eligible[rules.eligible < self.blend.size]
        items = items[highest(trend.levels[items, self.blend.scale], _LEADERS, -np.inf)]
        rules.leaders = seen, items
        return items

    def every(self, exclude: Array, rules: Rules, size: int) -> Array:
        return sized(self.blend.trend.shares(self.blend.scale, slice(size)), size, 0)
