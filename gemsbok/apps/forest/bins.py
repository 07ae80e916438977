"""Trees see each value as a small whole number, its bin.

Bin 0 is a missing value. A number is in bin `1 + the count of its column's edges below it`, and a
category in bin `1 + its code`, so that the last bin holds the rare and the unseen ones.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gemsbok.app import Array
from gemsbok.kernels import reads, typed, writes

u = np.uint64  # Numba checks a signed index for being negative, at each use

MOST_BINS = 4096
_LOT = 64  # rows


class Bins(NamedTuple):
    edges: Array  # of all columns, one after the other
    edge_starts: Array
    categorical: Array

    @classmethod
    def of(cls, sample: Array, categories: Sequence[int | None], most: int) -> "Bins":
        """`categories` is how many each column of `sample` lists, or None for numbers."""
        edges = [
            _edges(sample[:, column], min(most, MOST_BINS - 1))
            if count is None
            else np.arange(count) + 0.5
            for column, count in enumerate(categories)
        ]
        return cls(
            np.concatenate([np.empty(0), *edges]),
            np.cumsum([0, *map(len, edges)], dtype=np.int64),
            np.array([count is not None for count in categories], np.bool_),
        )

    @property
    def sizes(self) -> Array:
        return np.diff(self.edge_starts) + 2

    def binned(self, rows: Array) -> Array:
        found = np.empty(rows.shape, np.uint16)
        _bin(rows.ravel(), self.edges, self.edge_starts, self.categorical, found.ravel())
        return found


def _edges(values: Array, most: int) -> Array:
    """Cuts between at most `most` bins: half go where values are many, and half where they are
    far apart, since quantiles alone would put all of a long tail in one bin."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    low, high = distinct[:-1], distinct[1:]
    if len(distinct) > most:
        crowds, gaps = np.sqrt(counts[:-1] + counts[1:]), np.sqrt(high / 2 - low / 2 + 5e-324)
        gaps = np.minimum(gaps, np.sort(gaps)[-1 - most // 16])  # no outlier may take them all
        along = np.cumsum(crowds / crowds.sum() + gaps / gaps.sum()) / 2
        chosen = np.unique(np.searchsorted(along, np.arange(1, most) / most))
        low, high = low[chosen], high[chosen]
    middle = low / 2 + high / 2
    return np.where((low <= middle) & (middle < high), middle, low)


@typed(reads("float64"), reads("float64"), reads("int64"), reads("boolean"), writes("uint16"))
def _bin(values: Array, edges: Array, starts: Array, categorical: Array, found: Array) -> None:
    width, places = u(len(categorical)), np.empty(_LOT, np.uint64)
    for start in range(u(0), u(len(values)), width * u(_LOT)):
        count = min(u(_LOT), (u(len(values)) - start) // width)
        for column in range(width):
            first, top = u(starts[column]), start + column
            left = u(0) if categorical[column] else u(starts[column + u(1)]) - first
            for row in range(count):
                places[row] = first
            while left:  # binary searches in step, so that none waits for a read or a branch
                half = left >> u(1)
                for row in range(count):
                    below = edges[places[row] + half] < values[top + row * width]
                    places[row] += (left - half) * u(below)
                left = half
            for row in range(count):
                value = values[top + row * width]
                place = value if categorical[column] else places[row] - first
                found[top + row * width] = 0 if np.isnan(value) else place + 1
