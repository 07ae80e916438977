"""Exact top-N: the items and scores that brute force would give, with ties by item number."""

from copy import copy
from functools import cache
from typing import Any

import numpy as np
from numba import types

from gemsbok.apps.als.scan import Doubles, Floats, Items, encode, measure
from gemsbok.apps.als.search import NOT_FINITE, OVER_BUDGET, Mask, search
from gemsbok.apps.als.simd import BLOCK, GROUP
from gemsbok.errors import BadInput, Damaged

QUICK = 3_500_000  # a budget that lasts 100 to 200 µs

_UNLIMITED = 2**62
_NO_ITEMS, _NO_FLOATS = np.empty(0, np.int32), np.empty(0, np.float32)
_NO_MASK = np.empty(0, np.bool_)


def build_index(factors: Floats) -> dict[str, np.ndarray]:
    """The arrays that `Index` needs beside `factors`: about a quarter of their size."""
    factors = np.ascontiguousarray(factors, np.float32)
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
        factors = np.ascontiguousarray(factors, np.float32)
        self._count, self._rank = factors.shape
        layout = _layout(*factors.shape)
        for name, form in layout.items():
            if name not in arrays or (arrays[name].shape, arrays[name].dtype) != form:
                raise Damaged(f"the index's {name!r} does not fit its factors: train again")
        self._arrays = (factors, *(np.ascontiguousarray(arrays[name]) for name in layout))
        self._no_live = (np.empty((0, self._rank), np.float32), _NO_FLOATS)
        self._search = _compiled()

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self._arrays[1:])

    def narrowed(self, items: Items) -> "Index":
        """One that scans only these, for use with a mask that keeps no other."""
        factors, items = self._arrays[0], items[items < self._count]
        arrays, other = build_index(factors[items]), copy(self)
        arrays["order"] = items[arrays["order"]]
        other._arrays = (factors, *arrays.values())
        return other

    def top(
        self,
        query: Floats,
        count: int,
        exclude: Items,
        *,
        live: tuple[Floats, Floats] | None = None,
        moved: tuple[Items, Items] | None = None,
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
        With `moved`, live rows may also replace the index's: it is each live row's item, and an
        array by item that is 0 where the index's own vector still holds.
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
        owners, replaced = _NO_ITEMS, _NO_ITEMS
        if moved is not None:
            owners, replaced = plain(moved[0], np.int32), plain(moved[1], np.int32)
            fits = fits and owners.shape == norms.shape and len(replaced) >= self._count
        kept = _NO_MASK
        if mask is not None:
            kept = plain(mask, np.bool_)
            fits = (
                fits and kept.ndim == 1 and len(kept) >= self._count + (0 if moved else len(norms))
            )
        lifted, lifts = _NO_ITEMS, _NO_FLOATS
        if extra is not None:
            lifted, lifts = plain(extra[0], np.int32), plain(extra[1], np.float32)
            fits = fits and lifted.ndim == 1 and lifted.shape == lifts.shape
        if not fits or count < 1:
            raise ValueError("top needs a positive count, and arrays whose shapes fit the index")
        count = min(count, self._count + len(norms))
        items, scores = np.empty(count, np.int32), np.empty(count)
        size = self._search(
            *self._arrays, query, exclude, vectors, norms, owners, replaced, kept, lifted, lifts,
            cosine, _UNLIMITED if budget is None else budget, items, scores,
        )  # fmt: skip
        if size == count:
            return items, scores
        if size == NOT_FINITE:
            raise BadInput("the query's vector is not finite: use smaller strengths")
        return None if size == OVER_BUDGET else (items[:size], scores[:size])


def warm(rank: int) -> None:
    """Compile, or load from disk, all that queries and builds use. One copy serves every rank."""
    _compiled()


@cache
def _compiled() -> Any:
    """`search` without Numba's dispatch, which costs more than many queries do.

    It checks no types, so `Index` must hand it exactly these.
    """

    def reads(kind: Any, dimensions: int = 1) -> Any:
        return types.Array(kind, dimensions, "C", readonly=True)

    f4, f8, i4, u2, b1 = types.float32, types.float64, types.int32, types.uint16, types.bool_
    index = reads(f4, 2), reads(u2, 4), reads(f4), reads(f4, 2), reads(f8), reads(i4)
    live = reads(f4, 2), reads(f4), reads(i4), reads(i4)
    request = reads(f4), reads(i4), *live, reads(b1), reads(i4), reads(f4)
    signatures: dict[Any, tuple[Any, ...]] = {
        measure: (reads(f4, 2), f8[::1]),
        encode: (reads(f4, 2), f8[::1], i4[::1], u2[:, :, :, ::1], f4[::1], f4[:, ::1], u2[::1]),
        search: (*index, *request, b1, types.int64, i4[::1], f8[::1]),
    }
    for function, signature in signatures.items():
        if not function.signatures:
            function.compile(signature)
            function.disable_compile()
    return function.get_overload(signature)
