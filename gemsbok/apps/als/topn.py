"""Exact top-N: the items and scores that brute force would give, with ties by item number.

`scan` rules most items out; the rest are scored here in float64 and kept in a heap.
"""

import math
from functools import cache
from typing import Any

import numpy as np
from numba import types
from numpy.typing import NDArray

from gemsbok.apps.als.scan import MARGIN, Doubles, Floats, Items, encode, measure, round_query, sift
from gemsbok.apps.als.simd import BLOCK, GROUP, prefetch
from gemsbok.errors import BadInput, Damaged
from gemsbok.kernels import kernel

Mask = NDArray[np.bool_]

# Work is counted in multiply-adds of the scan. Other steps count for as many as take as long.
QUICK = 5_000_000  # 100 to 200 µs
_PER_BLOCK, _PER_SCORE, _PER_DIMENSION, _PER_EXCLUSION, _PER_NORM = 150, 2000, 16, 100, 16

_ANSWERED, _OVER_BUDGET, _NOT_FINITE = 0, -1, -2
_UNLIMITED = 2**62
_SPARSE = 64  # a mask that keeps under one item in this many is followed without a scan

_NO_ITEMS, _NO_FLOATS = np.empty(0, np.int32), np.empty(0, np.float32)
_NO_MASK = np.empty(0, np.bool_)


def build_index(factors: Floats) -> dict[str, np.ndarray]:
    """The arrays that `Index` needs beside `factors`: about a quarter of their size."""
    factors = np.require(factors, np.float32, "CAE")
    count, rank = factors.shape
    warm(rank)
    lengths = np.empty(count)
    measure(factors, lengths)
    if not np.isfinite(lengths).all():
        raise BadInput("an item's vector is not finite: use smaller strengths or regularize more")
    order = np.argsort(-lengths).astype(np.int32)
    arrays = {name: np.zeros(*form) for name, form in _layout(count, rank).items()}
    arrays["order"] = order
    arrays["norms"][:-1] = lengths[order[::BLOCK]]
    row = np.zeros(arrays["codes"].shape[2] * GROUP, np.uint16)
    encode(factors, lengths, order, arrays["codes"], arrays["steps"], arrays["slack"], row)
    return arrays


def _layout(count: int, rank: int) -> dict[str, tuple[tuple[int, ...], Any]]:
    blocks = -(-count // BLOCK)
    return {
        "codes": ((2, blocks, -(-rank // GROUP), 2 * BLOCK), np.uint16),
        "steps": ((blocks * BLOCK,), np.float32),
        "slack": ((blocks, 2), np.float32),
        "norms": ((blocks + 1,), np.float64),  # of each block's first item, then 0
        "order": ((count,), np.int32),
    }


class Index:
    """Item vectors and their `build_index` arrays, used in place. Threads may share one."""

    def __init__(self, factors: Floats, arrays: dict[str, np.ndarray]) -> None:
        factors = np.require(factors, np.float32, "CAE")
        self._count, self._rank = factors.shape
        layout = _layout(*factors.shape)
        for name, form in layout.items():
            if name not in arrays or (arrays[name].shape, arrays[name].dtype) != form:
                raise Damaged(f"the index's {name!r} does not fit its factors: train again")
        self._arrays = (factors, *(np.require(arrays[name], None, "CAE") for name in layout))
        self._no_live = (np.empty((0, self._rank), np.float32), _NO_FLOATS)
        self._search = _compiled()

    def top(
        self,
        query: Floats,
        count: int,
        exclude: Items,
        *,
        live: tuple[Floats, Floats] | None = None,
        mask: Mask | None = None,
        extra: tuple[Items, Floats] | None = None,
        cosine: bool = False,
        budget: int | None = None,
    ) -> tuple[Items, Doubles] | None:
        """The `count` best items and their scores, highest first.

        A score is the dot product with `query`, or with `cosine` the cosine (0 for a zero vector).
        `exclude` lists items to leave out, in any order; numbers that are no item are ignored.
        `live` is the vectors and norms of further items, numbered after the index's; a negative
        norm marks a row without a vector. `mask` says which of all these items are eligible.
        `extra` is distinct items and an amount to add to the score of each.
        Returns None, without overrunning it much, if the answer takes more work than `budget`.
        """
        plain = np.ascontiguousarray
        query, exclude = plain(query, np.float32), plain(exclude, np.int32)
        fits = query.shape == (self._rank,) and exclude.ndim == 1
        vectors, norms = self._no_live
        if live is not None:
            vectors, norms = plain(live[0], np.float32), plain(live[1], np.float32)
            fits = fits and norms.ndim == 1 and vectors.shape == (len(norms), self._rank)
        kept = _NO_MASK
        if mask is not None:
            kept = plain(mask, np.bool_)
            fits = fits and kept.shape == (self._count + len(norms),)
        lifted, lifts = _NO_ITEMS, _NO_FLOATS
        if extra is not None:
            lifted, lifts = plain(extra[0], np.int32), plain(extra[1], np.float32)
            fits = fits and lifted.ndim == 1 and lifted.shape == lifts.shape
        if not fits or count < 1:
            raise ValueError("top needs a positive count, and arrays whose shapes fit the index")
        items, scores = np.empty(count, np.int32), np.empty(count)
        size = self._search(
            *self._arrays, query, exclude, vectors, norms, kept, lifted, lifts,
            cosine, _UNLIMITED if budget is None else budget, items, scores,
        )  # fmt: skip
        if size == count:
            return items, scores
        if size == _NOT_FINITE:
            raise BadInput("the query's vector is not finite: use smaller strengths")
        return None if size == _OVER_BUDGET else (items[:size], scores[:size])


def warm(rank: int) -> None:
    """Compile, or load from disk, all that queries and builds use. One copy serves every rank."""
    _compiled()


@cache
def _compiled() -> Any:
    """`_search` without Numba's dispatch, which costs more than many queries do.

    It checks no types, so `Index` must hand it exactly these.
    """

    def reads(kind: Any, dimensions: int = 1) -> Any:
        return types.Array(kind, dimensions, "C", readonly=True)

    f4, f8, i4, u2 = types.float32, types.float64, types.int32, types.uint16
    index = reads(f4, 2), reads(u2, 4), reads(f4), reads(f4, 2), reads(f8), reads(i4)
    request = (
        reads(f4),
        reads(i4),
        reads(f4, 2),
        reads(f4),
        reads(types.bool_),
        reads(i4),
        reads(f4),
    )
    signatures: dict[Any, tuple[Any, ...]] = {
        measure: (reads(f4, 2), f8[::1]),
        encode: (reads(f4, 2), f8[::1], i4[::1], u2[:, :, :, ::1], f4[::1], f4[:, ::1], u2[::1]),
        _search: (*index, *request, types.bool_, types.int64, i4[::1], f8[::1]),
    }
    for function, signature in signatures.items():
        if not function.signatures:
            function.compile(signature)
            function.disable_compile()
    return function.get_overload(signature)


@kernel()
def _slot(table: Items, item: int) -> int:
    """Where `item` is or belongs in a hash set of item + 1, whose size is a power of two."""
    slot = (item * 0x9E3779B1 >> 16) & (len(table) - 1)
    while table[slot] != 0 and table[slot] != item + 1:
        slot = (slot + 1) & (len(table) - 1)
    return slot


@kernel()
def _sink(items: Items, scores: Doubles, size: int, item: int, score: float) -> None:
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
def _score(vectors: Floats, row: int, query: Floats, length: float, cosine: bool) -> float:
    dot = squares = 0.0
    for j in range(len(query)):
        dot += np.float64(vectors[row, j]) * np.float64(query[j])
    if not cosine or dot == 0:
        return dot
    for j in range(len(query)):
        squares += np.float64(vectors[row, j]) * np.float64(vectors[row, j])
    return dot / (math.sqrt(squares) * length)


@kernel()
def _follow(mask: Mask, item: int, stop: int, found: Items) -> tuple[int, int]:
    """Put eligible items in `found` until it is full. Return the next item, and how many."""
    size = 0
    while item < stop and size < len(found):
        if len(mask) and item % 64 == 0 and item + 64 <= stop:
            some = False
            for j in range(64):
                some |= mask[np.uint64(item + j)]
            if not some:
                item += 64
                continue
        found[size] = item
        size += len(mask) == 0 or mask[item]
        item += 1
    return item, size


@kernel()
def _kept(mask: Mask, limit: int) -> tuple[int, int]:
    """How many items `mask` keeps, counted only until past `limit`, and how far that was."""
    kept = start = 0
    while start < len(mask) and kept <= limit:
        part = np.uint8(0)
        for j in range(min(128, len(mask) - start)):
            part = np.uint8(part + mask[np.uint64(start + j)])
        kept += int(part)
        start += 128
    return kept, start


@kernel(error_model="numpy")
def _search(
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
        return _NOT_FINITE

    kept, counted = _kept(mask, count // _SPARSE)
    scanning = length > 0 and (len(mask) == 0 or kept > count // _SPARSE)
    per_block, per_score = BLOCK * rank + _PER_BLOCK, _PER_SCORE + _PER_DIMENSION * rank
    budget -= counted + _PER_EXCLUSION * len(exclude) + _PER_NORM * len(live)
    least = len(lifted) + min(len(items), kept if len(mask) else count)
    if least * per_score + (len(slack) * per_block if scanning and cosine else 0) > budget:
        return _OVER_BUDGET

    slots = 16
    while slots < 3 * (len(exclude) + len(lifted)):
        slots *= 2
    barred = np.zeros(slots, np.int32)
    for item in exclude:
        if 0 <= item < everything:
            barred[_slot(barred, item)] = item + 1
    weights = np.zeros(codes.shape[2] * GROUP, np.int16)
    rounding = round_query(query, length if scanning else 1.0, weights)
    found = np.zeros(4 * BLOCK, np.int32)
    for at in range(len(items)):  # any item beats these
        items[at], scores[at] = everything, -np.inf

    lift = position = row = np.int64(0)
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
                codes, steps, slack, norms, order, weights, rounding, floor, cosine, start, stop, found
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
            if found[at] < count:
                for j in range(0, min(rank + 15, 128), 16):
                    prefetch(factors, found[at] * rank + j)
        for at in range(size):
            item = found[at]
            if not 0 <= item < everything or (len(mask) and not mask[item]):
                budget -= _PER_EXCLUSION
                continue
            slot = _slot(barred, item)
            if barred[slot] or (item >= count and not live_norms[item - count] >= 0):
                budget -= _PER_EXCLUSION
                continue
            budget -= per_score
            if item < count:
                score = _score(factors, item, query, length, cosine)
            else:
                score = _score(live, item - count, query, length, cosine)
            if lifting:
                score += lifts[lift + at]
                barred[slot] = item + 1
            if score > scores[0] or (score == scores[0] and item < items[0]):
                _sink(items, scores, len(items), item, score)
        if lifting:
            lift += size
        if budget < 0:
            return _OVER_BUDGET

    size = 0
    for last in range(len(items) - 1, -1, -1):
        worst, score = items[0], scores[0]
        _sink(items, scores, last, items[last], scores[last])
        items[last], scores[last] = worst, score
        size += worst < everything
    return size
