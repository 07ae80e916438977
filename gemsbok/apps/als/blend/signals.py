"""What the blend knows besides the factors: built from the latest events, moved by new ones."""

from typing import TYPE_CHECKING

import numpy as np

from gemsbok.app import Array, Arrays
from gemsbok.apps.als import history
from gemsbok.apps.als.blend import features, graph, trend
from gemsbok.apps.als.history import Events
from gemsbok.apps.als.journal import Journal

if TYPE_CHECKING:
    from gemsbok.apps.als.model import AlsModel

_LINKED, _OWN = 50, 40  # candidates from each source
_TRENDING = np.array([0, 16, 0, 16, 0, 8])  # for each half-life
_LINK_HALF_LIFE = 0.1  # as a share of the events
_FAINT = 0.3  # a count that is much like none


def build(events: Events, count: int, typical: float) -> dict[str, Array]:
    """From users' settled events, among `count` items."""
    liked = history.only(events, events.strengths > 0)
    ages = trend.Ages(liked.times)
    lateness = ages.faded(np.array([_LINK_HALF_LIFE]))[:, 0].astype(np.float32)[ages.of_events]
    return {
        **trend.build(liked, ages, count, typical),
        **graph.build(liked, count, lateness),
        "blend.traits": _traits(liked, count),
        "blend.newest": np.array([liked.times.max(initial=0)]),
    }


def _traits(liked: Events, count: int) -> Array:
    """Each item's `STAGE` and `REPEATED`, and in a last row those of an item without events."""
    steps = np.arange(len(liked.others)) - np.repeat(liked.starts[:-1], np.diff(liked.starts))
    stages = np.log1p(steps, dtype=np.float32)
    events, users, staged = (
        np.bincount(items, weights, count + 1)
        for items, weights in (
            (liked.others, None),
            (history.known(liked).others, None),
            (liked.others, stages),
        )
    )
    stage = (staged + stages.sum() / max(1, len(stages))) / (events + 1)
    return np.stack([stage, np.log((events + 1) / (users + 1))], axis=1).astype(np.float32)


class Signals:
    def __init__(self, arrays: Arrays) -> None:
        self.trend, self.graph = trend.Trend(arrays), graph.Graph(arrays)
        self.traits, self._newest = arrays["blend.traits"], int(arrays["blend.newest"][0])
        self.typical = float(arrays["typical"][0])
        self.size = len(self.trend.levels)  # items
        # The network was fitted on a sample of the users, so counts are scaled to its size.
        self.shift = np.log(float(arrays["blend.share"][0]) / _FAINT)

    def make_room(self, count: int) -> None:
        """Before any query can meet an item."""
        self.trend.make_room(count)
        self.graph.make_room(count)
        self.size = count

    def add(self, journal: Journal, start: int) -> None:
        """The outcome depends on the order of events, and not on how they are cut into lots."""
        _, items, strengths, times = journal.entries(start, journal.size)
        self.trend.add(items, strengths)
        self.graph.add(journal, start)
        self._newest = int(times.max(initial=self._newest))

    def now(self, model: "AlsModel") -> int:
        """The newest event's time, so that old events replay as they would have happened."""
        return min(self._newest, model.clock())


class Profile:
    """A user or a visitor, as one query sees them."""

    def __init__(
        self, model: "AlsModel", signals: Signals, past: Events, taste: Array | None
    ) -> None:
        self._model, self._signals, self._past = model, signals, past[1:]
        self.recent, self._shares = features.recent(*self._past, signals.typical)
        self._links = signals.graph.links(self.recent)
        self._taste = np.zeros(model.settings.rank, np.float32) if taste is None else taste

    def by_fields_alone(self) -> bool:
        """Whether the recent items are only placed, which the weights were not fitted for."""
        model, unlinked = self._model, not len(self._links[1])
        return unlinked and model.stock.has_placed and self.recent.min() >= model.items.trained

    def candidates(self, proposed: Array, exclude: Array, mask: Array, repeats: bool) -> Array:
        signals = self._signals
        sources = [
            proposed,
            graph.propose(*self._links, self._shares, exclude, mask, _LINKED),
        ]
        if repeats:
            sources.append(features.favourites(*self._past, mask, _OWN))
        return features.gather(
            np.concatenate(sources), signals.trend.leaders, _TRENDING, exclude, mask
        )

    def describe(self, candidates: Array, repeats: bool) -> Array:
        model, signals, trend = self._model, self._signals, self._signals.trend
        both = np.concatenate([self.recent, candidates])
        return features.describe(
            *self._past, signals.now(model), signals.typical, repeats, self._taste, self._shares[1],
            both, model.items.vectors.take(both),
            graph.describe(*self._links, self._shares, candidates),
            trend.levels, signals.shift - trend.seen / trend.spans, signals.traits,
        )  # fmt: skip
