"""How often each item was taken lately, at several half-lives.

Half-lives are counted in events, as shares of those that the build saw. So they suit a shop of any
pace, and every copy of a model reaches the same numbers whatever its clock says. A *level* is the
log of Σ exp(n / τ) over an item's events, numbered n from the end of the build. Levels only rise,
which keeps the lists of leaders exact.
"""

import math

import numpy as np

from gemsbok.app import Array, Arrays
from gemsbok.apps.als.history import Events
from gemsbok.apps.als.rescore import highest
from gemsbok.growing import with_room
from gemsbok.kernels import kernel, reads, typed, writes

HALF_LIVES = (1, 1 / 8, 1 / 32, 1 / 128, 1 / 512, 1 / 2048)
SCALES = len(HALF_LIVES)
NEVER = -60.0  # the level of an item that nobody took
_LEADERS = 512
SHORTEST = 10  # events in a half-life
_AGES = 400  # a build sorts events into this many ages


@kernel(inline="always")
def worth(strength: float, typical: float) -> float:
    """What an event counts for: 1 if its strength is typical, and 0 for a dislike or a delete."""
    return math.log2(1 + min(strength / typical, 30)) if strength > 0 else 0.0


@typed(reads("int32"), reads("float32"), reads("int64"), reads("float64", 2), "float64", "int64")
def _add_up(
    items: Array, strengths: Array, ages: Array, faded: Array, typical: float, count: int
) -> Array:
    totals = np.zeros((count, SCALES))
    for event in range(len(items)):
        weight = worth(strengths[event], typical)
        for scale in range(SCALES):
            totals[items[event], scale] += weight * faded[ages[event], scale]
    return totals


class Ages:
    """Sorts events by how many came later, more finely the fewer did."""

    def __init__(self, times: Array) -> None:
        ordered = np.sort(np.append(times, times.min(initial=2**62)))  # never empty
        cuts = np.unique(ordered[-np.geomspace(1, len(ordered), _AGES).round().astype(np.int64)])
        self._later = len(ordered) - np.append(np.searchsorted(ordered, cuts), len(ordered))
        self.of_events = np.searchsorted(cuts, times, "right") - 1

    def spans(self, half_lives: Array) -> Array:
        """Their τ, in events."""
        found: Array = np.maximum(half_lives * len(self.of_events), SHORTEST) / math.log(2)
        return found

    def faded(self, half_lives: Array) -> Array:
        """What is left of an event of each age. Events with the same time count alike."""
        spans, later = self.spans(half_lives), self._later[:, None]
        found: Array = np.diff(np.exp(-later / spans), axis=0) * spans / -np.diff(later, axis=0)
        return found


def build(events: Events, ages: Ages, count: int, typical: float) -> dict[str, Array]:
    spans, faded = ages.spans(np.array(HALF_LIVES)), ages.faded(np.array(HALF_LIVES))
    totals = _add_up(events.others, events.strengths, ages.of_events, faded, typical, count)
    levels = np.log(np.maximum(totals, math.exp(NEVER))).astype(np.float32)
    leaders = np.full((SCALES, _LEADERS), -1, np.int32)
    for scale in range(SCALES):
        best = highest(levels[:, scale], _LEADERS, above=NEVER)
        leaders[scale, : len(best)] = best
    return {"trend.levels": levels, "trend.leaders": leaders, "trend.spans": spans}


@typed(
    writes("float32", 2), writes("int32", 2), reads("float64"),
    "int64", reads("int32"), reads("float32"), "float64",
)  # fmt: skip
def _raise(
    levels: Array, leaders: Array, spans: Array,
    seen: int, items: Array, strengths: Array, typical: float,
) -> None:  # fmt: skip
    for event in range(len(items)):
        item = items[event]
        weight = worth(strengths[event], typical)
        if weight == 0:
            continue
        for scale in range(SCALES):
            order, old = leaders[scale], levels[item, scale]
            added = math.log(weight) + (seen + event) / spans[scale]
            levels[item, scale] = max(old, added) + math.log1p(math.exp(-abs(old - added)))
            new = levels[item, scale]
            if order[-1] >= 0 and order[-1] != item and levels[order[-1], scale] > new:
                continue
            at = 0
            while at < _LEADERS - 1 and order[at] != item:
                at += 1
            low, high = 0, at
            while low < high:
                middle = (low + high) // 2
                if order[middle] >= 0 and levels[order[middle], scale] >= new:
                    low = middle + 1
                else:
                    high = middle
            for place in range(at, low, -1):
                order[place] = order[place - 1]
            order[low] = item


class Trend:
    """One thread may add while others read."""

    def __init__(self, arrays: Arrays) -> None:
        self.levels, self.leaders = arrays["trend.levels"].copy(), arrays["trend.leaders"].copy()
        self.spans, self.seen = arrays["trend.spans"], 0
        self._typical = float(arrays["typical"][0])

    def make_room(self, count: int) -> None:
        if (grown := with_room(self.levels, count)) is not self.levels:
            grown[len(self.levels) :] = NEVER
            self.levels = grown

    def add(self, items: Array, strengths: Array) -> None:
        _raise(self.levels, self.leaders, self.spans, self.seen, items, strengths, self._typical)
        self.seen += len(items)

    def shares(self, scale: int, items: Array | slice) -> Array:
        """Roughly each item's share of the latest events."""
        levels, span = self.levels[items, scale].astype(np.float64), self.spans[scale]
        found: Array = np.exp(np.maximum(levels - self.seen / span, -600)) / span
        return found
