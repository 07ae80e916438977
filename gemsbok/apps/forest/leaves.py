"""What leaves answer, and what they have learned since the generation was built."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gemsbok.app import Array
from gemsbok.apps.forest.bins import u
from gemsbok.apps.forest.trees import Trees
from gemsbok.kernels import reads, typed, writes

_INTS, _REALS, _COUNTS = reads("int32"), reads("float64"), reads("float32")


class Live(NamedTuple):
    """For each leaf a linked list of entries: a class and its count, or one mean and its count.

    An entry is filled before it is linked, and a full `Live` is replaced and not resized, so
    that queries need no lock. Entry 0 ends a list.
    """

    heads: Array  # empty until something is learned
    following: Array
    leaves: Array
    values: Array
    counts: Array

    @classmethod
    def empty(cls) -> "Live":
        return cls(*(np.zeros(0, kind) for kind in ("i4", "i4", "i4", "f8", "f8")))

    def grown(self, leaves: int, entries: int) -> "Live":
        lengths = leaves, entries, entries, entries, entries
        larger = Live(*(np.zeros(n, old.dtype) for old, n in zip(self, lengths, strict=True)))
        for old, new in zip(self, larger, strict=True):
            new[: len(old)] = old
        return larger

    def entries(self, leaf: int) -> Iterator[tuple[float, float]]:
        entry = self.heads[leaf] if len(self.heads) else 0
        while entry:
            yield float(self.values[entry]), float(self.counts[entry])
            entry = self.following[entry]

    def add(self, used: int, leaves: Array, values: Array, counts: Array, means: bool) -> int:
        """Needs room for an entry for each of `leaves`. Returns how many are now in use."""
        return _add(*self, used, leaves, values, counts, means)


def answers(trees: Trees, live: Live, leaves: Array, classes: int) -> Array:
    """Given `trees.leaves` of some rows: for each, the probability of each class, or one number."""
    found = np.zeros((len(leaves) // len(trees.roots), classes or 1))
    flat = found.ravel()
    if classes:
        built = trees.weights, trees.starts, trees.classes, trees.counts
        _shares(*built, live.heads, live.following, live.values, live.counts, leaves, classes, flat)
    else:
        _means(trees.weights, trees.means, live.heads, live.values, live.counts, leaves, flat)
    return found


@typed("float64", "float64", "float64")
def towards(mean: float, value: float, share: float) -> float:
    """Unlike a sum, this cannot overflow, and it leaves a mean of equal values exact."""
    return mean + (value * share - mean * share)


@typed(*[writes("int32")] * 3, *[writes("float64")] * 2, "int64", _INTS, _REALS, _REALS, "boolean")
def _add(
    heads: Array,
    following: Array,
    owners: Array,
    values: Array,
    counts: Array,
    used: int,
    leaves: Array,
    new_values: Array,
    new_counts: Array,
    means: bool,
) -> int:
    for at in range(len(leaves)):
        leaf, value, count = leaves[at], new_values[at], new_counts[at]
        entry = heads[leaf]
        while entry and not means and values[entry] != value:
            entry = following[entry]
        if entry:
            counts[entry] += count
            values[entry] = towards(values[entry], value, count / counts[entry])
        else:
            following[used], owners[used] = heads[leaf], leaf
            values[used], counts[used] = value, count
            heads[leaf] = used
            used += 1
    return used


@typed(
    _COUNTS, _INTS, _INTS, _COUNTS, _INTS, _INTS, _REALS, _REALS, _INTS, "int64", writes("float64")
)
def _shares(
    weights: Array,
    starts: Array,
    classes: Array,
    counts: Array,
    heads: Array,
    following: Array,
    live_classes: Array,
    live_counts: Array,
    leaves: Array,
    width: int,
    found: Array,
) -> None:
    row = u(0)
    for at in range(len(leaves)):
        leaf = u(leaves[at])
        weight, head = np.float64(weights[leaf]), heads[leaf] if len(heads) else 0
        entry = head
        while entry:
            weight += live_counts[entry]
            entry = following[entry]
        for own in range(u(starts[leaf]), u(starts[leaf + u(1)])):
            found[row + u(classes[own])] += counts[own] / weight
        while head:
            if live_classes[head] < width:  # or it is newer than this query
                found[row + u(live_classes[head])] += live_counts[head] / weight
            head = following[head]
        row = u(0) if row + u(width) == u(len(found)) else row + u(width)
    for first in range(0, len(found), width):
        total = 0.0
        for at in range(first, first + width):
            total += found[at]
        for at in range(first, first + width):
            found[at] /= total


@typed(_COUNTS, _REALS, _INTS, _REALS, _REALS, _INTS, writes("float64"))
def _means(
    weights: Array,
    means: Array,
    heads: Array,
    live_means: Array,
    live_counts: Array,
    leaves: Array,
    found: Array,
) -> None:
    for tree in range(len(leaves) // max(1, len(found))):
        for row in range(len(found)):
            leaf = u(leaves[u(tree * len(found) + row)])
            mean, entry = means[leaf], heads[leaf] if len(heads) else 0
            if entry:
                count = live_counts[entry]
                mean = towards(mean, live_means[entry], count / (count + weights[leaf]))
            found[row] = towards(found[row], mean, 1 / (tree + 1))
