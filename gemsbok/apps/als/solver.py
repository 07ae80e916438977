"""The least-squares step of ALS, by preconditioned conjugate gradients.

With the other side's factors Y fixed, a row x that has weights w and targets t solves

    (YᵀY + ridge·I + Σ w·y·yᵀ) x = Σ t·y

where the sums run over the row's pairs, and an explicit loss has no YᵀY. The first two terms are
nearly the same for all rows, so their inverse, found once, is the preconditioner. A step then costs
one pass over the pairs and one product with a rank × rank matrix.

Factors are C-contiguous float32. Rows come as CSR arrays: int64 `indptr`, int32 `indices` into
`other`, and float32 `values`. Inputs may be read-only.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import types
from numba.extending import register_jitable
from numpy.typing import NDArray

from gemsbok.apps.als import lanes
from gemsbok.apps.als.lanes import dot, load, prefetch, store, zeros
from gemsbok.apps.als.loss import LARGEST, Loss
from gemsbok.kernels import kernel

Array = NDArray[Any]
Factors = NDArray[np.float32]

STEPS = 2  # for each row and half-epoch; the warm start does the rest
TOLERANCE = 1e-11  # a row is solved when its squared residual has shrunk by this much
TYPICAL = 10  # pairs in the row whose ridge the preconditioner uses
AHEAD = 16  # pairs between asking for a row of `other` and using it


def initial(rows: int, rank: int, seed: int) -> Factors:
    """Small random factors to start from."""
    factors = _aligned(rows, rank)
    np.random.default_rng(seed).standard_normal(dtype=np.float32, out=factors)
    factors *= 0.1 / rank**0.5
    return factors


def gram(factors: Factors) -> Factors:
    """YᵀY of one block of rows. The Grams of blocks add up."""
    return factors.T @ factors


def improve(
    loss: Loss,
    indptr: Array,
    indices: Array,
    values: Array,
    other: Factors,
    other_gram: Array,
    factors: Factors,
) -> None:
    """Move a block of rows towards their optimum, in place: one half-epoch."""
    _System(loss, other_gram, len(other)).descend(indptr, indices, values, other, factors, STEPS)


class Folder:
    """Solves rows from nothing, against fixed factors of the other side. Threads may share one."""

    def __init__(self, loss: Loss, other_gram: Array, other_count: int) -> None:
        self._system = _System(loss, other_gram, other_count)
        self._rank = len(other_gram)

    def solve(self, indptr: Array, indices: Array, values: Array, other: Factors) -> Factors:
        """Each row's optimum. `other` need only hold the rows that `indices` name."""
        factors = np.zeros((len(indptr) - 1, self._rank), np.float32)
        # Exact arithmetic would need `rank` steps at most. Most rows stop after about ten.
        self._system.descend(indptr, indices, values, other, factors, 4 * self._rank + 8)
        return factors


def warm(rank: int) -> None:
    """Compile the kernel for this rank, or load it from the disk cache."""
    _compiled(rank)


class _System:
    """The part of the equations that all rows share."""

    def __init__(self, loss: Loss, other_gram: Array, other_count: int) -> None:
        rank = len(other_gram)
        constant, *slopes = loss.penalty(other_count)
        self._matrices = _aligned(2 * rank, rank)  # YᵀY, above the preconditioner
        shift = 0.0
        if loss.implicit:
            exact = np.asarray(other_gram, np.float64)
            # Float32 needs a ridge above the rounding of YᵀY, and an inverse that is well
            # conditioned, even when YᵀY is singular.
            constant = max(constant, 1e-7 * exact.trace())
            typical = _ridge(TYPICAL, TYPICAL * loss.alpha, constant, *slopes)
            shift = max(typical, 1e-4 * exact.trace(), 1e-12)
            self._matrices[:rank] = exact
            self._matrices[rank:] = np.linalg.inv(exact + shift * np.eye(rank))
        self._terms = np.array([loss.alpha, shift, constant, *slopes], np.float32)
        self._implicit, self._kernel = loss.implicit, _compiled(rank)

    def descend(
        self,
        indptr: Array,
        indices: Array,
        values: Array,
        other: Factors,
        factors: Factors,
        steps: int,
    ) -> None:
        self._kernel(
            np.ascontiguousarray(indptr, np.int64),
            np.ascontiguousarray(indices, np.int32),
            np.ascontiguousarray(values, np.float32),
            np.ascontiguousarray(other, np.float32),
            self._matrices,
            self._terms,
            self._implicit,
            steps,
            np.asarray(factors),
        )


@register_jitable  # type: ignore[untyped-decorator]
def _ridge(ratings: Any, observed: Any, *penalty: Any) -> Any:
    constant, per_rating, per_weight, share, ceiling = penalty
    return constant + per_rating * ratings + per_weight * observed + min(share * observed, ceiling)


def _aligned(rows: int, rank: int) -> Factors:
    """Zeros that start on a cache line, so that reading a row touches as few lines as it can."""
    spare = np.zeros(rows * rank + lanes.CACHE_LINE // 4, np.float32)
    start = -spare.ctypes.data % lanes.CACHE_LINE // 4
    return spare[start : start + rows * rank].reshape(rows, rank)


@cache
def _compiled(rank: int) -> Callable[..., None]:
    """The kernel, with the rank as a constant."""
    batch = max(8, 4096 // rank)  # rows of `other` that stay in the nearest cache
    zero, one, largest = np.float32(0), np.float32(1), np.float32(LARGEST)

    def descend(
        indptr: Array,
        indices: Array,
        values: Array,
        other: Factors,
        matrices: Factors,
        terms: Array,
        implicit: bool,
        steps: int,
        factors: Factors,
    ) -> None:
        if other.shape[1] != rank or factors.shape[1] != rank or len(indptr) != len(factors) + 1:
            raise ValueError("the shapes of the rows, the factors and the Gram do not agree")
        alpha, shift, constant, per_rating, per_weight, share, ceiling = terms
        scratch = np.empty((1, max(rank, batch)), np.float32)
        last = np.uintp(len(indices) - 1)

        def weight(value: Any) -> Any:
            return min(alpha * abs(value), largest) if implicit else one

        def times(first_row: int, vector: Any) -> Any:
            """The product of one of `matrices` and a vector."""
            store(scratch, 0, vector)
            total = zeros(rank)
            for i in range(rank):
                total = total + scratch[0, i] * load(matrices, first_row + i, rank)
            return total

        def errors(start: Any, stop: Any, vector: Any, targeted: bool) -> Any:
            """Σ (t - w·y·vector)·y over some pairs; t is zero unless `targeted`."""
            total = zeros(rank)
            cold = targeted or stop - start > 8 * batch
            for low in range(start, stop, batch):
                count = min(batch, stop - low)
                # Two loops, so that each has the registers for its one vector.
                for i in range(count):
                    pair = np.uintp(low + i)  # unsigned, to spare the test for a negative index
                    if cold:
                        prefetch(other, indices[min(pair + np.uintp(AHEAD), last)], rank)
                    value = values[pair]
                    w = weight(value)
                    error = -w * dot(load(other, indices[pair], rank), vector)
                    if targeted and not implicit:
                        error += max(-largest, min(value, largest))
                    elif targeted and value > 0:
                        error += one + w
                    scratch[0, i] = error
                for i in range(count):
                    total = total + scratch[0, i] * load(other, indices[np.uintp(low + i)], rank)
            return total

        for row in range(len(factors)):
            start, stop = indptr[row], indptr[row + 1]
            if not 0 <= start <= stop <= len(indices) == len(values):
                raise IndexError("a row lies outside the pairs")
            observed, ratings, highest = zero, 0, np.uint32(0)
            for pair in range(np.uintp(start), np.uintp(stop)):
                observed += weight(values[pair])
                ratings += values[pair] > 0 or not implicit
                highest = max(highest, np.uint32(indices[pair]))
            if ratings == 0:  # nothing pulls the row away from zero
                store(factors, row, zeros(rank))
                continue
            if highest >= len(other):
                raise IndexError("a pair names a row that the other side does not have")
            ridge = _ridge(
                np.float32(ratings), observed, constant, per_rating, per_weight, share, ceiling
            )

            x = load(factors, row, rank)
            residual = errors(start, stop, x, True) - ridge * x
            if implicit:
                residual = residual - times(0, x)
            # `image` is (YᵀY + shift·I)·direction. The preconditioner is that matrix's inverse,
            # so the image follows from the residuals, without a product.
            direction = image = zeros(rank)
            before, enough = np.float32(np.inf), zero
            for step in range(steps):
                downhill = times(rank, residual) if implicit else residual
                size = dot(residual, downhill)
                if not enough < size < np.inf:
                    break
                if step == 0:
                    enough = np.float32(TOLERANCE) * size
                direction = downhill + size / before * direction
                change = (ridge - shift) * direction - errors(start, stop, direction, False)
                if implicit:
                    image = residual + size / before * image
                    change = change + image
                length = size / dot(direction, change)
                if not 0 < length < np.inf:
                    break
                x = x + length * direction
                residual = residual - length * change
                before = size
            if dot(x, x) < np.inf:
                store(factors, row, x)

    descend.__qualname__ = f"descend{rank}"  # a cache file of its own
    compiled: Any = kernel(error_model="numpy", fastmath={"contract", "nsz"})(descend)

    def given(dtype: Any, dimensions: int = 1) -> Any:
        return types.Array(dtype, dimensions, "C", readonly=True)  # accepts writable arrays too

    pairs = given(types.int64), given(types.int32), given(types.float32)
    shared = given(types.float32, 2), given(types.float32, 2), given(types.float32)
    compiled.compile((*pairs, *shared, types.boolean, types.int64, types.float32[:, ::1]))
    compiled.disable_compile()
    return compiled  # type: ignore[no-any-return]
