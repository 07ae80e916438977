"""The best way to divide a node's rows by one column.

Each row adds an amount to one slot of its bin: its weight to the slot of its class, or for a
regression its weighted distance from the node's mean to the only slot. Gini impurity and variance
are then the same sum of squares.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from gemsbok.app import Array
from gemsbok.apps.forest.bins import u
from gemsbok.kernels import kernel

inner = kernel(error_model="numpy", _nrt=False)  # allocates nothing, so counts no references


class Work(NamedTuple):
    """The arrays of one growing tree. A node's rows are a range in the first four."""

    rows: Array
    weights: Array  # how often each was drawn
    slots: Array  # from 1
    amounts: Array
    totals: Array  # the node's weight, then the sum of each slot
    cells: Array  # the same for each bin; zero between uses
    marks: Array  # a bit for each bin in use
    order: Array  # the bins in use
    keys: Array
    running: Array


@inner
def tally(work: Work, column: Array, size: int, start: int, end: int, width: int) -> int:
    """Fill `cells`, and list the bins in use in rising order. Returns their number."""
    rows, weights, slots, amounts, _, cells, marks, order, _, _ = work
    used = 0
    if end - start > size:
        for at in range(u(start), u(end)):
            cell = u(column[rows[at]]) * u(width)
            cells[cell] += weights[at]
            cells[cell + slots[at]] += amounts[at]
        for each in range(size):
            order[u(used)] = each
            used += cells[u(each * width)] > 0
        return used
    # Most nodes have far fewer rows than there are bins. Two levels of bits sort those in use.
    words = u(0)
    for at in range(u(start), u(end)):
        found = u(column[rows[at]])
        cells[found * u(width)] += weights[at]
        cells[found * u(width) + slots[at]] += amounts[at]
        marks[found >> u(6)] |= u(1) << (found & u(63))
        words |= u(1) << (found >> u(6))
    while words:
        word = trailing_zeros(words)
        bits, marks[word] = marks[word], 0
        while bits:
            order[u(used)] = word * u(64) + trailing_zeros(bits)
            used += 1
            bits &= bits - u(1)
        words &= words - u(1)
    return used


@inner
def clear(work: Work, used: int, width: int) -> None:
    cells, order = work.cells, work.order
    for slot in range(u(width)):
        for at in range(u(used)):
            cells[u(order[at]) * u(width) + slot] = 0


@inner
def sort_categories(work: Work, used: int, width: int, slot: int) -> None:
    """Order the bins by their mean in `slot`. For a regression or two classes, some cut of that
    order is the best of all subsets (Breiman et al. 1984, section 9.4)."""
    cells, order, keys = work.cells, work.order, work.keys
    for at in range(used):
        keys[order[at]] = cells[order[at] * width + slot] / cells[order[at] * width]
    gap = used
    while gap > 1:  # Shell's sort, as NumPy's allocates and takes long to compile
        gap = max(1, gap * 2 // 5)
        for at in range(gap, used):
            moved = order[at]
            while at >= gap and keys[order[at - gap]] > keys[moved]:
                order[at] = order[at - gap]
                at -= gap
            order[at] = moved


@inner
def missing_last(work: Work, used: int) -> None:
    for at in range(1, used):
        work.order[at - 1] = work.order[at]
    work.order[used - 1] = 0


@inner
def _x_log_x(x: Any) -> Any:
    return x * np.log(max(x, 1.0))  # of whole numbers


@inner
def purity(sums: Array, width: int, entropy: bool) -> float:
    """Of a weight and the sums of its slots: minus their impurity, up to a constant."""
    total = 0.0
    for slot in range(1, width):
        total += _x_log_x(sums[slot]) if entropy else sums[slot] * sums[slot]
    return float(total - _x_log_x(sums[0]) if entropy else total / sums[0])


@inner
def best_cut(
    work: Work, used: int, width: int, min_leaf: int, entropy: bool
) -> tuple[float, int, float]:
    """The greatest `purity` of two sides, the number of bins on its left, and their weight."""
    cells, order, totals, running = work.cells, work.order, work.totals, work.running
    best, cut, cut_weight, left, first = -np.inf, 0, 0.0, 0.0, 0.0
    for slot in range(width):
        running[slot] = 0
    for at in range(used - 1):
        cell = u(order[u(at)]) * u(width)
        left += cells[cell]
        right, ours, theirs = totals[0] - left, 0.0, 0.0
        if entropy:
            for slot in range(u(1), u(width)):
                running[slot] += cells[cell + slot]
                ours += _x_log_x(running[slot]) + _x_log_x(totals[slot] - running[slot])
            merit = ours - _x_log_x(left) - _x_log_x(right)
        else:
            if width <= 3:  # a second class is what the first leaves of the weight
                first += cells[cell + u(1)]
                rest = totals[1] - first
                ours, theirs = first * first, rest * rest
                if width == 3:
                    ours += (left - first) * (left - first)
                    theirs += (right - rest) * (right - rest)
            else:
                for slot in range(u(1), u(width)):
                    running[slot] += cells[cell + slot]
                    ours += running[slot] * running[slot]
                    theirs += (totals[slot] - running[slot]) * (totals[slot] - running[slot])
            merit = (ours * right + theirs * left) / (left * right)
        if (merit > best) & (min(left, right) >= min_leaf):
            best, cut, cut_weight = merit, at + 1, left
    return best, cut, cut_weight


@inner
def number_test(work: Work, used: int, cut: int, left: float) -> tuple[int, int]:
    """The shift and the test. It cuts halfway through the bins that hold no row."""
    order = work.order
    if order[cut - 1] == 0 or order[cut] == 0:
        return 0, 0
    none_missing = order[0] != 0 and order[used - 1] != 0
    shift = int(2 * left < work.totals[0] if none_missing else order[0] != 0)
    return shift, (np.int64(order[cut - 1]) + order[cut] - 1) // 2 - shift


@inner
def category_mask(work: Work, mask: Array, size: int, used: int, cut: int, left: float) -> None:
    """Categories that the node did not see go with most of its rows."""
    busier_right = 2 * left < work.totals[0]
    for at in range((size + 7) // 8):
        mask[at] = 255 if busier_right else 0
    for at in range(0 if busier_right else cut, cut if busier_right else used):
        mask[work.order[at] >> 3] ^= 1 << (work.order[at] & 7)
