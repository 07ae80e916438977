"""Exact top-N over item vectors."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Items = NDArray[np.int32]

QUICK = 2_000_000


def build_index(factors: Floats) -> dict[str, np.ndarray]:
    """The arrays that `Index` needs beside the factors."""
    return {"norms": np.linalg.norm(factors.astype(np.float64), axis=1)}


class Index:
    def __init__(self, factors: Floats, arrays: dict[str, np.ndarray]) -> None:
        self.factors = factors

    def top(
        self,
        query: Floats,
        count: int,
        exclude: Items,
        *,
        live: tuple[Floats, Floats] | None = None,
        mask: NDArray[np.bool_] | None = None,
        extra: tuple[Items, Floats] | None = None,
        cosine: bool = False,
        budget: int | None = None,
    ) -> tuple[Items, NDArray[np.float64]] | None:
        """The best `count` items and their scores, or None if `budget` is too small."""
        vectors = self.factors if live is None else np.concatenate([self.factors, live[0]])
        if budget is not None and vectors.size > budget:
            return None
        wide = vectors.astype(np.float64)
        scores = wide @ query.astype(np.float64)
        if cosine:
            lengths = np.linalg.norm(wide, axis=1) * np.linalg.norm(query.astype(np.float64))
            scores /= np.where(lengths > 0, lengths, 1)
        if extra is not None:
            scores[extra[0]] += extra[1]
        eligible = np.ones(len(wide), bool) if mask is None else mask.copy()
        if live is not None:
            eligible[len(self.factors) :] &= live[1] >= 0
        eligible[exclude[(exclude >= 0) & (exclude < len(wide))]] = False
        items = np.flatnonzero(eligible)
        items = items[np.argsort(-scores[items], kind="stable")[:count]]
        return items.astype(np.int32), scores[items]


def warm(rank: int) -> None:
    """Compile everything that a query or a build can reach."""
