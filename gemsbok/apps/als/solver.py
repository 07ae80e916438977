"""The least-squares step of ALS, by conjugate gradients."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gemsbok.apps.als.loss import Loss
from gemsbok.kernels import kernel

Array = NDArray[Any]
Factors = NDArray[np.float32]


def initial(rows: int, rank: int, seed: int) -> Factors:
    """Small random factors to start from."""
    factors = np.random.default_rng(seed).standard_normal((rows, rank), dtype=np.float32)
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
    """Move a block of rows towards their optimum, in place."""
    _run(loss, indptr, indices, values, other, other_gram, len(other), factors, 4)


class Folder:
    """Solves rows from nothing, against fixed factors of the other side."""

    def __init__(self, loss: Loss, other_gram: Array, other_count: int) -> None:
        self._loss, self._gram, self._count = loss, other_gram, other_count

    def solve(self, indptr: Array, indices: Array, values: Array, other: Factors) -> Factors:
        factors = np.zeros((len(indptr) - 1, len(self._gram)), np.float32)
        _run(self._loss, indptr, indices, values, other, self._gram, self._count, factors, 100)
        return factors


def warm(rank: int) -> None:
    """Compile the kernels for this rank, or load them from the disk cache."""
    other = initial(1, rank, 0)
    row = np.arange(2), np.zeros(1, np.int32), np.ones(1, np.float32)
    Folder(Loss(True, 1, 1, "count"), gram(other), 1).solve(*row, other)


def _run(loss: Loss, *arguments: Any) -> None:
    *inputs, other_gram, count, factors, steps = arguments
    inputs = [np.asarray(array).view() for array in inputs]
    for array in inputs:
        array.flags.writeable = False
    kind = ("frequency", "count", "constant").index(loss.regularizer)
    shared = np.array(other_gram, np.float64) * loss.implicit
    terms = loss.implicit, float(loss.alpha), float(loss.regularization), kind
    _solve(*terms, *inputs, shared, count, np.asarray(factors), steps)


@kernel(fastmath=True)
def _solve(*a: Any) -> None:
    implicit, alpha, scale, kind, indptr, indices, values, other, shared, count, out, steps = a
    for row in range(len(out)):
        span = slice(indptr[row], indptr[row + 1])
        y, v = other[indices[span]].astype(np.float64), values[span].astype(np.float64)
        if len(v) == 0:
            out[row] = 0
            continue
        weight = alpha * np.abs(v) if implicit else np.ones(len(v))
        target = (1 + weight) * (v > 0) if implicit else v
        ridge = scale
        if kind == 0:
            ridge *= weight.sum() + (count if implicit else 0)
        elif kind == 1:
            ridge *= max(1, (v > 0).sum() if implicit else len(v))
        x = out[row].astype(np.float64)
        r = (target - weight * (y @ x)) @ y - shared @ x - ridge * x
        p, size = r.copy(), r @ r
        enough = size * 1e-10
        for _ in range(steps):
            if size <= enough:
                break
            q = (weight * (y @ p)) @ y + shared @ p + ridge * p
            step = size / (p @ q)
            x += step * p
            r -= step * q
            size, before = r @ r, size
            p = r + size / before * p
        out[row] = x
