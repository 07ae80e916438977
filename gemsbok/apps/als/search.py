"""The compiled part of a top-N query: what `scan` leaves is scored exactly and kept in a heap."""

import math

import numpy as np
from numpy.typing import NDArray

from gemsbok.apps.als.scan import MARGIN, Doubles, Floats, Items, round_query, sift
from gemsbok.apps.als.simd import BLOCK, FLAGS, GROUP, flags, ones
from gemsbok.kernels import kernel, prefetch

Mask = NDArray[np.bool_]

OVER_BUDGET, NOT_FINITE = -1, -2

# Work is counted in multiply-adds of the scan. Other steps count for as many as take as long.
_PER_BLOCK, _PER_SCORE, _PER_DIMENSION, _PER_EXCLUSION, _PER_NORM = 150, 1500, 16, 100, 16
_SPARSE = 128  # a mask that keeps under one item in this many is followed without a scan


@kernel()
def slot_of(table: Items, item: int) -> int:
    """Where `item` is or belongs in a hash set of item + 1, whose size is a power of two."""
    slot = (item * 0x9E3779B1 >> 16) & (len(table) - 1)
    while table[slot] != 0 and table[slot] != item + 1:
        slot = (slot + 1) & (len(table) - 1)
    return slot


@kernel()
def sink(items: Items, scores: Doubles, size: int, item: int, score: float) -> None:
    """Replace the root of a heap that has its worst entry there."""
    at = 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size:
            left, right = scores[child], scores[child + 1]
            child += (right < left) | ((right == left) & (items[child + 1] > items[child]))
        if score < scores[child] or (score == scores[child] and item > items[child]):
            break
        items[at], scores[at] = items[child], scores[child]
        at = child
    items[at], scores[at] = item, score


@kernel(fastmath={"reassoc", "contract"}, error_model="numpy")
def score_row(vectors: Floats, row: int, query: Floats, length: float, cosine: bool) -> float:
    dot = squares = 0.0
    for j in range(len(query)):
        dot += np.float64(vectors[row, j]) * np.float64(query[j])
    for j in range(len(query) if cosine else 0):
        squares += np.float64(vectors[row, j]) * np.float64(vectors[row, j])
    return dot / (math.sqrt(squares) * length) if cosine and dot != 0 else dot


@kernel()
def _follow(mask: Mask, item: int, stop: int, found: Items) -> tuple[int, int]:
    """Put eligible items in `found` until it is full. Return the next item, and how many."""
    size = 0
    while item < stop and size < len(found):
        if len(mask) and item + FLAGS <= stop:
            bits = flags(mask, item)
            if bits == 0:
                item += FLAGS
                continue
            item += ones(~bits & (bits - 1))  # the clear bits below the lowest set one
        found[size] = item
        size += len(mask) == 0 or mask[item]
        item += 1
    return item, size


@kernel()
def _kept(mask: Mask, limit: int) -> tuple[int, int]:
    """About how many items `mask` keeps, counted only until past `limit`, and how far that was."""
    kept = item = 0
    while item + FLAGS <= len(mask) and kept <= limit:
        kept += ones(flags(mask, item))
        item += FLAGS
    return kept, item


@kernel(error_model="numpy")
def search(
    factors: Floats,
    codes: NDArray[np.uint16],
    steps: Floats,
    slack: Floats,
    norms: Doubles,
    order: Items,
    query: Floats,
    exclude: Items,
    live: Floats,
    live_norms: Floats,
    owners: Items,
    moved: Items,
    mask: Mask,
    lifted: Items,
    lifts: Floats,
    cosine: bool,
    budget: int,
    items: Items,
    scores: Doubles,
) -> int:
    """Fill `items` and `scores`. Return how many there are, or why there is no answer.

    Each turn of the loop draws a batch of candidates and scores it: first the items with an extra
    score, then the index's, then the live ones. The worst score kept so far prunes the next batch.
    """
    (count, rank), everything = factors.shape, len(factors) + len(live)
    length = 0.0
    for j in range(rank):
        length += np.float64(query[j]) * np.float64(query[j])
    length = math.sqrt(length)
    if not length < np.inf:
        return NOT_FINITE

    if len(items) == 0:
        return 0

    whole = len(order) == count
    kept, counted = _kept(mask, count // _SPARSE if whole else -1)
    scanning = length > 0 and (len(mask) == 0 or kept > count // _SPARSE or not whole)
    per_block, per_score = BLOCK * rank + _PER_BLOCK, _PER_SCORE + _PER_DIMENSION * rank
    budget -= 2 * counted + _PER_EXCLUSION * len(exclude) + _PER_NORM * len(live)
    least = len(lifted) + len(items)
    if least * per_score + (len(slack) * per_block if scanning and cosine else 0) > budget:
        return OVER_BUDGET

    slots = 16
    while slots < 3 * (len(exclude) + len(lifted)):
        slots *= 2
    barred = np.zeros(slots, np.int32)
    for item in exclude:
        if 0 <= item < everything:
            barred[slot_of(barred, item)] = item + 1
    weights = np.zeros(codes.shape[2] * GROUP, np.int16)
    rounding = round_query(query, length if scanning else 1.0, weights)
    found = np.zeros(4 * BLOCK, np.int32)
    for at in range(len(items)):  # any item beats these
        items[at], scores[at] = everything, -np.inf

    lift = position = row = len(items) * 0  # a literal 0 would compile each callee twice
    end = len(slack) if scanning else count
    while True:
        size, lifting = 0, lift < len(lifted)
        if lifting:
            size = min(len(found), len(lifted) - lift)
            for at in range(size):
                found[at] = lifted[lift + at]
        elif position < end and scanning:
            # Short runs at first, while the floor rises quickly.
            stop = min(end, 2 * position + 1, position + 1 + budget // per_block)
            floor, start = scores[0] if cosine else scores[0] / length, position
            position, size = sift(
                codes, steps, slack, norms, order,
                weights, rounding, floor, cosine, start, stop, found,
            )  # fmt: skip
            budget -= (min(position, stop) - start) * per_block
        elif position < end:
            position, size = _follow(mask, position, end, found)
            if length == 0 and size and (scores[0] > 0 or (scores[0] == 0 and items[0] < found[0])):
                position = end  # all the rest score 0, and lose the tie
        elif row < len(live):
            # A norm summed in float32 is a little off, and may have underflowed.
            shortest = 0.0
            if not cosine and length > 0:
                shortest = max(0.0, scores[0] / length * (1 - MARGIN) - 1e-17)
            while row < len(live) and size < len(found):
                if live_norms[np.uint64(row)] >= shortest:
                    found[size] = count + row
                    size += 1
                row += 1
        else:
            break

        for at in range(size):
            if 0 <= found[at] < count and (len(mask) == 0 or mask[found[at]]):
                for j in range(0, min(rank + 15, 128), 16):
                    prefetch(factors, found[at] * rank + j)
        for at in range(size):
            item = found[at] + 0  # widened, so that one compiled sum scores every item
            source, stale = item - count, False
            if len(owners) and 0 <= item < everything:
                if item < count:
                    stale = moved[item] != 0
                else:
                    item = owners[source] + 0
            if (
                stale
                or not 0 <= item < everything
                or (len(mask) and not (item < len(mask) and mask[item]))
            ):
                budget -= _PER_EXCLUSION
                continue
            slot = slot_of(barred, item)
            if barred[slot] or (source >= 0 and not live_norms[source] >= 0):
                budget -= _PER_EXCLUSION
                continue
            budget -= per_score
            if source < 0:
                score = score_row(factors, item, query, length, cosine)
            else:
                score = score_row(live, source, query, length, cosine)
            if lifting:
                score += lifts[lift + at]
                barred[slot] = item + 1
            if score > scores[0] or (score == scores[0] and item < items[0]):
                sink(items, scores, len(items), item, score)
        if lifting:
            lift += size
        if budget < 0:
            return OVER_BUDGET

    size = 0
    for last in range(len(items) - 1, -1, -1):
        worst, score = items[0], scores[0]
        sink(items, scores, last, items[last], scores[last])
        items[last], scores[last] = worst, score
        size += worst < everything
    return size
