"""Every item's score, the same as `topn` gives for the best few."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gemsbok.apps.als.search import score_row
from gemsbok.apps.als.vectors import Vectors
from gemsbok.errors import BadInput
from gemsbok.kernels import reads, typed, writes

Array = NDArray[Any]


@typed(reads("float32", 2), reads("float32"), "float64", "boolean", writes("float64"))
def _fill(vectors: Array, query: Array, length: float, cosine: bool, scores: Array) -> None:
    for row in range(len(vectors)):
        scores[row] = score_row(vectors, row, query, length, cosine)


def scores(items: Vectors, query: Array, cosine: bool, count: int) -> Array:
    """Of the first `count` items; 0 for one that has no vector."""
    query, stored = np.ascontiguousarray(query, np.float32), len(items.stored)
    if not (length := float(np.linalg.norm(query.astype(np.float64)))) < np.inf:
        raise BadInput("the query's vector is not finite: use smaller strengths")
    found = np.empty(count)
    _fill(items.stored, query, length, cosine, found[:stored])
    _fill(items.take(np.arange(stored, count)), query, length, cosine, found[stored:])
    if len(moved := (changed := items.changed())[changed < stored]):
        _fill(items.take(moved), query, length, cosine, again := np.empty(len(moved)))
        found[moved] = again
    return found
