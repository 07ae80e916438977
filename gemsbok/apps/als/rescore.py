"""Runs users' rescorers. They may lift any item, so every item is scored."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from gemsbok import plugins
from gemsbok.app import Array
from gemsbok.errors import BadSettings, GemsbokError
from gemsbok.rescoring import Rescorer

if TYPE_CHECKING:
    from gemsbok.apps.als.model import Side

_BLOCK = 1024


@cache
def rescorer(name: str) -> Rescorer:
    """This process's one instance, which outlasts generations."""
    kind = plugins.load(name, Rescorer, "rescorers")  # type: ignore[type-abstract]
    try:
        return kind()
    except Exception as error:  # it is the user's code, which may raise anything
        raise BadSettings(f"rescorers: {name}() raised {type(error).__name__}: {error}") from error


@dataclass
class Ranking:
    """The `Candidates` of one request: the ids that a side had when the request began."""

    route: str
    users: Sequence[str]
    items: Sequence[str]
    params: Sequence[str]
    _side: "Side"
    _score: Callable[[int], Array]  # so many of the first ids

    def __post_init__(self) -> None:
        self._size = len(self._side.ids)
        self._scores: Array | None = None

    @property
    def ids(self) -> pa.ChunkedArray:
        return self._side.ids.first(self._size)

    @property
    def scores(self) -> Array:
        if self._scores is None:  # `cached_property` has one lock for all requests before 3.12
            self._scores = self._score(self._size)
        return self._scores

    def positions(self, ids: Sequence[str] | pa.Array | pa.ChunkedArray) -> Array:
        given = ids if isinstance(ids, pa.Array | pa.ChunkedArray) else pa.array(ids, pa.string())
        numbers = self._side.ids.find_all(given.cast(pa.large_string()))
        found: Array = numbers[(numbers >= 0) & (numbers < self._size)]
        return found

    def rescored(self, rescorers: Sequence[Rescorer]) -> Array | None:
        """The scores after each in turn, or None if all declined.

        What one drops stays dropped, but the next sees 0 there: a NaN would spoil its `max`.
        """
        dropped = None
        for each in rescorers:
            if (answer := each.rescore(self)) is not None:
                self._scores = scores = self._checked(each, np.asarray(answer))
                gone = ~(scores > -np.inf)
                np.copyto(scores, 0, where=gone)
                dropped = gone if dropped is None else dropped | gone
        if dropped is None:
            return None
        np.copyto(self.scores, -np.inf, where=dropped)
        return self.scores

    def _checked(self, by: Rescorer, answer: Array) -> Array:
        if answer.shape != (self._size,) or answer.dtype.kind not in "fiu":
            raise GemsbokError(
                f"{type(by).__name__}.rescore must return None or a number for each of the "
                f"{self._size:,} ids, with NaN to drop one; it returned {answer.dtype} "
                f"of shape {answer.shape}"
            )
        # An array that is not the request's may be one that the rescorer keeps.
        return answer if answer is self._scores else answer.astype(np.float64)


def highest(values: Array, count: int, above: float) -> Array:
    """Where the `count` highest values are, of those over `above`. Ties go by position."""
    peaks = values[: len(values) // _BLOCK * _BLOCK].reshape(-1, _BLOCK).max(axis=1)
    sample = peaks if count < len(peaks) else values  # either has `count` values at the floor or up
    floor = max(above, np.partition(sample, -count)[-count]) if 0 < count < len(sample) else above
    best = np.flatnonzero(values > floor)
    if floor > above:
        best = np.concatenate([best, np.flatnonzero(values == floor)[:count]])
    found: Array = best[np.argsort(-values[best], kind="stable")[:count]]
    return found
