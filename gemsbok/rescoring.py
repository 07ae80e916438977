"""A recommender's plug-in, which changes or drops scores before the best are chosen."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray


class Candidates(Protocol):
    """One request, and all that it could answer with. An array costs nothing until it is used."""

    route: str  # such as "recommend" or "mostPopularItems"
    users: Sequence[str]  # those in the request's path
    items: Sequence[str]  # likewise, as far as the model knows them
    params: Sequence[str]  # each `rescorerParams`

    @property
    def ids(self) -> pa.ChunkedArray:
        """Every item, or for `mostActiveUsers` every user."""

    @property
    def scores(self) -> NDArray[np.float64]:
        """One for each id. The array is the request's own, so it may be changed in place."""

    def positions(self, ids: Sequence[str] | pa.Array | pa.ChunkedArray) -> NDArray[np.int32]:
        """Where these ids are, without those that the model lacks. It does not scan."""


class Rescorer(ABC):
    """Named in a recommender's `rescorers`. A process makes one, at its start."""

    @abstractmethod
    def rescore(self, candidates: Candidates) -> ArrayLike | None:
        """A score for each id, where NaN drops it; or None to leave this request alone.

        It is called in a thread, for several requests at once. `BadInput` is a 400 with its text.
        """
