"""Trees as flat arrays, and the way from a row to its leaves.

A split is four integers: `column * 2 + shift`, `test`, `left` and `right`. A child or a root that
is negative is the leaf `~child`. A row goes right if

- the column is a number, and `bin - shift`, in 16 bits, is above `test`. A shift of 1 thus turns
  the missing value from the lowest bin into the highest;
- the column is a category, and bit `bin` is set in the mask that starts at byte `~test`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gemsbok.app import Array
from gemsbok.apps.forest.bins import u
from gemsbok.kernels import reads, typed, writes

_LANES, _FEW = 1024, 200


class Trees(NamedTuple):
    roots: Array
    splits: Array
    masks: Array
    weights: Array  # the rows in each leaf
    means: Array  # of a regression's leaves
    starts: Array  # where each leaf's part of `classes` and `counts` starts, and the last one ends
    classes: Array
    counts: Array

    @classmethod
    def joined(cls, parts: Sequence["Trees"]) -> "Trees":
        whole = cls(*map(np.concatenate, zip(*parts, strict=True)))
        trees = splits = masks = leaves = 0
        for part in parts:
            own = whole.splits[splits * 4 :][: len(part.splits)]
            _renumber(whole.roots[trees:][: len(part.roots)], own, splits, masks, leaves)
            trees, splits = trees + len(part.roots), splits + len(own) // 4
            masks, leaves = masks + len(part.masks), leaves + len(part.weights)
        before = np.cumsum([0, *(len(part.classes) for part in parts)], dtype=np.int32)
        starts = [part.starts[:-1] + offset for part, offset in zip(parts, before, strict=False)]
        return whole._replace(starts=np.concatenate([*starts, before[-1:]]))

    def leaves(self, binned: Array) -> Array:
        """For each tree in turn, the leaf of each row."""
        found = np.empty(len(self.roots) * len(binned), np.int32)
        forest = self.roots, self.splits, self.masks
        # Sifting costs less for each row, and more for each node that some row reaches.
        if len(binned) > _FEW and len(binned) * 32 > len(self.weights) / len(self.roots):
            _sift(*forest, binned.T.ravel(), found)
        else:
            _descend(*forest, binned.ravel(), binned.shape[1], found)
        return found


@typed(writes("int32"), writes("int32"), "int64", "int64", "int64")
def _renumber(roots: Array, own: Array, splits: int, masks: int, leaves: int) -> None:
    for at in range(len(roots)):
        roots[at] += -leaves if roots[at] < 0 else splits
    for at in range(0, len(own), 4):
        own[at + 1] -= masks if own[at + 1] < 0 else 0
        for child in range(at + 2, at + 4):
            own[child] += -leaves if own[child] < 0 else splits


@typed(reads("int32"), reads("int32"), reads("uint8"), reads("uint16"), "int64", writes("int32"))
def _descend(
    roots: Array, splits: Array, masks: Array, binned: Array, width: int, found: Array
) -> None:
    """Many pairs of a tree and a row go down a level at a time, so that their reads overlap and
    no branch depends on the data."""
    lanes = np.empty(_LANES, np.uint64)  # the row's offset in `binned`, and the pair's in `found`
    rows, tree, row, busy = len(found) // len(roots), 0, 0, u(0)
    while busy or (rows and tree < len(roots)):
        while busy < _LANES and tree < len(roots):
            found[u(tree * rows + row)] = roots[u(tree)]
            lanes[busy] = (row * width) << 32 | (tree * rows + row)
            busy += u(roots[u(tree)] >= 0)
            row += 1
            if row == rows:
                tree, row = tree + 1, 0
        going, busy = busy, u(0)
        for at in range(going):
            lane = lanes[at]
            split = u(found[np.uint32(lane)]) * u(4)
            column, test = u(splits[split]), splits[split + u(1)]
            value = u(np.uint16(binned[(lane >> u(32)) + (column >> u(1))] - (column & u(1))))
            right = u(value > u(test))
            if len(masks):
                listed = u(test >> 63)  # all ones for a category
                right |= masks[(u(~test) + (value >> u(3))) & listed] >> (value & u(7)) & listed
            child = splits[split + u(2) + (right & u(1))]
            found[np.uint32(lane)], lanes[busy] = child, lane
            busy += u(child >= 0)
    for at in range(len(found)):
        found[at] = ~found[at]


@typed(reads("int32"), reads("int32"), reads("uint8"), reads("uint16"), writes("int32"))
def _sift(roots: Array, splits: Array, masks: Array, columns: Array, found: Array) -> None:
    """Each split divides the list of all rows that reach it, from one half of `lists` into the
    other: the left side from the front, and the right side from the back."""
    rows, one = u(len(found) // len(roots)), u(1)
    lists = np.empty(rows + rows, np.uint32)
    pending = np.empty((rows + one, 3), np.int64)  # a node, and its rows' range in `lists`
    for tree in range(u(len(roots))):
        for at in range(rows):
            lists[at] = at
        node, start, end, waiting = roots[tree], u(0), rows, 0
        while True:
            if node < 0:
                for at in range(start, end):
                    found[tree * rows + lists[at]] = ~node
                if not waiting:
                    break
                waiting -= 1
                node = pending[waiting, 0]
                start, end = u(pending[waiting, 1]), u(pending[waiting, 2])
                continue
            split = u(node) * u(4)
            column, shift = u(splits[split] >> 1) * rows, splits[split] & 1
            test = splits[split + one]
            first = start + rows if start < rows else start - rows
            left, last = first, first + end - start
            right = last - one
            if test < 0:
                for at in range(start, end):
                    lists[left] = lists[right] = row = lists[at]
                    value = u(columns[column + row])
                    goes = masks[u(~test) + (value >> u(3))] >> (value & u(7)) & one
                    left, right = left + one - goes, right - goes
            else:
                for at in range(start, end):
                    lists[left] = lists[right] = row = lists[at]
                    goes = u(u(columns[column + row]) - u(shift) > u(test))
                    left, right = left + one - goes, right - goes
            pending[waiting, 0], pending[waiting, 1] = splits[split + u(3)], left
            pending[waiting, 2] = last
            waiting += 1 if first < left < last else 0
            node = splits[split + u(2) + u(left == first)]
            start, end = first, last if left == first else left
