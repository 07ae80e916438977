"""The space in which rows are clustered: numbers shifted and scaled, and categories one-hot."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from gemsbok.app import Array
from gemsbok.apps.kmeans.distances import Assignment, Points, encode
from gemsbok.errors import GemsbokError
from gemsbok.table.features import Input

LIMIT = 1e100  # on a coordinate, so that no sum of squares overflows
_CACHED = 60_000  # values that are encoded and measured while they stay in the processor's cache


class Moments(NamedTuple):
    """Of the values that are not missing. `mean` and `variance` are in multiples of `unit`."""

    number: float = 0
    low: float = np.inf
    high: float = -np.inf
    mean: float = 0
    variance: float = 0

    @property
    def unit(self) -> float:
        """A power of two that keeps squares in range: 1 for all but extreme magnitudes."""
        largest = max(-self.low, self.high) if self.number else 1
        return (
            1 if 1 / LIMIT < largest < LIMIT else 2.0 ** max(-1000, int(np.frexp(largest)[1]) - 1)
        )

    @classmethod
    def of(cls, values: Array) -> "Moments":
        if np.isnan(low := values.min(initial=np.inf)):
            return cls.of(values[~np.isnan(values)])
        if not len(values):
            return cls()
        extent = cls(len(values), float(low), float(values.max()))
        values = values if extent.unit == 1 else values / extent.unit
        mean, squares = values.mean(), 0.0
        for start in range(0, len(values), _CACHED):
            gaps = values[start : start + _CACHED] - mean
            squares += np.einsum("i,i", gaps, gaps)
        return extent._replace(mean=mean, variance=squares / len(values))

    @classmethod
    def merged(cls, parts: Sequence["Moments"]) -> "Moments":
        if not (parts := [part for part in parts if part.number]):
            return cls(low=0, high=0)
        counts, lows, highs, means, variances = np.array(parts).T
        extent = cls(counts.sum(), lows.min(), highs.max())
        ratios = np.array([part.unit if part.low or part.high else 0 for part in parts])
        means, shares = means * (ratios := ratios / extent.unit), counts / extent.number
        if extent.low == extent.high:  # rounding must not make a spread of nothing
            return extent._replace(mean=extent.low / extent.unit)
        mean = shares @ means
        variance = shares @ (variances * ratios**2 + (means - mean) ** 2)
        return extent._replace(mean=mean, variance=variance)


class Space:
    """A number becomes (value - origin) · factor, and a missing one is taken for the mean.

    A category has a slot for each known value, one for rare and unseen ones, and one for missing.
    """

    def __init__(self, inputs: Sequence[Input], scaling: Array) -> None:
        self.scaling = scaling  # rows of means, origins and factors
        self.inputs = inputs
        self._numeric = np.flatnonzero([each.categories is None for each in inputs])
        places, self.width = [], len(self._numeric)
        for column, each in enumerate(inputs):
            if each.categories is not None:
                places.append((column, self.width, self.width + len(each.categories) + 1))
                self.width += len(each.categories) + 2
        self._categorical = np.array(places, np.int64).reshape(-1, 3)

    @classmethod
    def fit(
        cls, inputs: Sequence[Input], blocks: Sequence[Sequence[Moments]], scale: bool
    ) -> "Space":
        """From each block's `moments`."""
        numbers = [each for each in inputs if each.categories is None]
        scaling = np.ones((3, len(numbers)))
        for at, parts in enumerate(zip(*blocks, strict=True)):
            found = Moments.merged(parts)
            mean, deviation = found.mean * found.unit, found.variance**0.5 * found.unit
            if scale:
                scaling[:, at] = mean, mean, 1 / deviation if deviation > 1e-300 else 1
            elif found.high / 2 - found.low / 2 < LIMIT / 2:
                # Not the mean, which one huge value would carry far from all the others.
                scaling[:2, at] = mean, np.clip(0, found.low, found.high)
            else:
                raise GemsbokError(
                    f"column {numbers[at].name!r} spans over {LIMIT:g}, which is too much to "
                    "square; set scale = true, or ignore the column"
                )
        return cls(inputs, scaling)

    def points(self, values: Array, weights: Array | None = None) -> Points:
        """`values[column, row]` are as `Features` gives them."""
        count = values.shape[1]
        numbers = np.empty((len(self._numeric), count))
        slots = np.empty((len(self._categorical), count), np.uint32)
        encode(values, self._numeric, self.scaling, LIMIT, numbers, self._categorical, slots)
        return Points(numbers, slots, np.ones(count) if weights is None else weights, self.width)

    def pieces(self, vectors: Sequence[Array] | Array) -> Iterator[Points]:
        """The points of any number of rows, in order, with no copy of them all."""
        size = max(2048, _CACHED // len(vectors))
        for start in range(0, len(vectors[0]) or 1, size):
            if isinstance(vectors, np.ndarray):
                yield self.points(vectors[:, start : start + size])
            else:
                yield self.points(np.array([vector[start : start + size] for vector in vectors]))

    def nearest(self, vectors: Sequence[Array] | Array, centres: Array) -> tuple[Array, Array]:
        """For each row, the number of the nearest centre and the squared distance to it."""
        labels, squares = [], []
        for piece in self.pieces(vectors):
            found = Assignment(piece, centres)
            labels.append(found.labels)
            squares.append(found.first)
        return np.concatenate(labels), np.concatenate(squares)

    def describe(self, centre: Array) -> dict[str, Any]:
        """A centre by column name: a number in its own units, or its categories' shares."""
        _, origins, factors = self.scaling
        numbers = centre[: len(origins)] / factors + origins
        found: dict[int, Any] = dict(zip(self._numeric.tolist(), numbers.tolist(), strict=True))
        for column, first, _ in self._categorical.tolist():
            known = self.inputs[column].categories or []
            shares = centre[first : first + len(known)]
            order = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares > 0)]
            found[column] = {known[at]: float(shares[at]) for at in order}
        return {each.name: found[column] for column, each in enumerate(self.inputs)}


def moments(inputs: Sequence[Input], vectors: Sequence[Array]) -> list[Moments]:
    return [
        Moments.of(v) for each, v in zip(inputs, vectors, strict=True) if each.categories is None
    ]
