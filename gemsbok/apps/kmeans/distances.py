"""Squared distances from points to centres, in compiled code.

Points are held by column. A category is the `slot` where its one-hot vector would have the 1, so
it costs one look-up however many values there are. Centres are dense: numbers first, then slots.
Differences are squared as they are, in float64: expanding the square would lose near points that
lie far from the origin.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from gemsbok.app import Array
from gemsbok.apps.kmeans.tiles import TILE, copy, measure, rank
from gemsbok.kernels import kernel, reads, typed, writes


def _matrix(kind: str, layout: str = "C", *, written: bool = False) -> Any:
    return types.Array(getattr(types, kind), 2, layout, readonly=not written)


_FLOATS, _SLOTS, _OUT = _matrix("float64"), _matrix("uint32"), _matrix("float64", written=True)


class Points(NamedTuple):
    numbers: Array  # float64 [columns, points]
    slots: Array  # uint32 [columns, points]
    weights: Array  # how many rows each point stands for
    width: int  # of a centre

    @property
    def size(self) -> int:
        return len(self.weights)

    @property
    def columns(self) -> int:
        return len(self.numbers) + len(self.slots)

    def take(self, which: Array, weights: Array | None = None) -> "Points":
        weights = self.weights[which] if weights is None else weights
        return Points(self.numbers.take(which, 1), self.slots.take(which, 1), weights, self.width)

    def as_centres(self, which: Array) -> Array:
        centres = np.zeros((len(which), self.width))
        centres[:, : len(self.numbers)] = self.numbers[:, which].T
        centres[np.arange(len(which)), self.slots[:, which]] = 1
        return centres


class Assignment:
    """Each point's nearest centre, its squared distances to the nearest two, and clusters' sums."""

    def __init__(self, points: Points, centres: Array) -> None:
        self.points = points
        self.labels = np.full(points.size, -1, np.int64)
        self.first, self.second = np.empty(points.size), np.empty(points.size)
        self.sums, self.sizes = np.zeros(centres.shape), np.zeros(len(centres))
        self.revise(np.arange(points.size), centres)

    def revise(self, which: Array, centres: Array) -> int:
        """Assign these points again, in rising order, and count those that change sides."""
        state = self.labels, self.first, self.second, self.sums, self.sizes
        return _assign(*self.points[:3], which, centres, *state)

    @property
    def costs(self) -> Array:
        costs: Array = self.first * self.points.weights
        return costs


def squares(points: Points, centres: Array) -> Array:
    """[centres, points]"""
    found = np.empty((len(centres), points.size))
    _squares(points.numbers, points.slots, np.arange(points.size), centres, found)
    return found


@kernel()
def _gather(source: Array, which: Array, start: int, count: int, tile: Array) -> None:
    first = which[start]
    if which[start + count - 1] - first == TILE - 1 and count == TILE:  # `which` only rises
        for column in range(len(source)):
            copy(source, column, first, tile)
        return
    for column in range(len(source)):
        for lane in range(count):
            tile[column, lane] = source[column, np.uint64(which[start + lane])]


@kernel(fastmath={"reassoc"})
def _bases(centres: Array, numbers: int, categories: int) -> Array:
    """Over the slots, ‖one-hot - centre‖² is this less twice the centre's share of each value."""
    bases = np.empty(len(centres))
    for centre in range(len(centres)):
        total = 0.0
        for slot in range(numbers, centres.shape[1]):
            total += centres[centre, np.uint64(slot)] ** 2
        bases[centre] = total + categories
    return bases


@typed(_FLOATS, _SLOTS, reads("int64"), _FLOATS, _OUT)
def _squares(numbers: Array, slots: Array, which: Array, centres: Array, found: Array) -> None:
    tile, held = np.zeros((len(numbers), TILE)), np.zeros((len(slots), TILE), np.uint32)
    bases, totals = _bases(centres, len(numbers), len(slots)), np.empty(TILE)
    for start in range(0, len(which), TILE):
        count = min(TILE, len(which) - start)
        _gather(numbers, which, start, count, tile)
        _gather(slots, which, start, count, held)
        for centre in range(len(centres)):
            measure(tile, held, centres, centre, bases[centre], totals)
            for lane in range(count):
                found[centre, np.uint64(start + lane)] = totals[lane]


@kernel(inline="always")
def _add(tile: Array, slots: Array, lane: int, weight: float, sums: Array, centre: int) -> None:
    for column in range(len(tile)):
        sums[centre, column] += weight * tile[column, lane]
    for column in range(len(slots)):
        sums[centre, slots[column, lane]] += weight


@typed(
    *(_FLOATS, _SLOTS, reads("float64"), reads("int64"), _FLOATS),
    *(writes("int64"), writes("float64"), writes("float64"), _OUT, writes("float64")),
)
def _assign(
    numbers: Array,
    slots: Array,
    weights: Array,
    which: Array,
    centres: Array,
    labels: Array,
    firsts: Array,
    seconds: Array,
    sums: Array,
    sizes: Array,
) -> int:
    tile, held = np.zeros((len(numbers), TILE)), np.zeros((len(slots), TILE), np.uint32)
    bases, totals = _bases(centres, len(numbers), len(slots)), np.empty(TILE)
    first, second, nearest = np.empty(TILE), np.empty(TILE), np.empty(TILE)
    changed = 0
    for start in range(0, len(which), TILE):
        count = min(TILE, len(which) - start)
        _gather(numbers, which, start, count, tile)
        _gather(slots, which, start, count, held)
        for lane in range(TILE):
            first[lane], second[lane], nearest[lane] = np.inf, np.inf, 0
        for centre in range(len(centres)):
            measure(tile, held, centres, centre, bases[centre], totals)
            rank(totals, centre, first, second, nearest)
        for lane in range(count):
            point, new = which[start + lane], int(nearest[lane])
            old, weight = labels[point], weights[point]
            labels[point], firsts[point], seconds[point] = new, first[lane], second[lane]
            if new != old:
                changed += 1
                sizes[new] += weight
                _add(tile, held, lane, weight, sums, new)
                if old >= 0:
                    sizes[old] -= weight
                    _add(tile, held, lane, -weight, sums, old)
    return changed


@typed(
    *(_matrix("float64", "A"), reads("int64"), _FLOATS, "float64", _OUT),
    *(_matrix("int64"), _matrix("uint32", written=True)),
)
def encode(
    values: Array,
    numeric: Array,
    scaling: Array,
    limit: float,
    numbers: Array,
    categorical: Array,
    slots: Array,
) -> None:
    """Fill `numbers` and `slots` from `values[column, row]`, as `Space` lays them out."""
    for at in range(len(numeric)):
        column, mean, origin, factor = numeric[at], scaling[0, at], scaling[1, at], scaling[2, at]
        for row in range(values.shape[1]):
            value = values[column, row]
            value = ((mean if np.isnan(value) else value) - origin) * factor
            numbers[at, row] = min(max(value, -limit), limit)
    for at in range(len(categorical)):
        column, first, missing = categorical[at, 0], categorical[at, 1], categorical[at, 2]
        for row in range(values.shape[1]):
            value = values[column, row]
            slots[at, row] = missing if np.isnan(value) else first + int(value)
