"""What every file format offers: named columns, and pieces of raw rows. Nothing here is events."""

import os
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gemsbok.errors import BadInput, unknown
from gemsbok.reading.names import plain

T = TypeVar("T")


class Broken(NamedTuple):
    """A line that could not be split into columns."""

    line: int
    cause: str
    text: str


class Rows(NamedTuple):
    columns: list[pa.Array]
    lines: NDArray[np.int64]  # where each row starts in the file
    broken: list[Broken]


class Piece(NamedTuple):
    """Part of a file. `parse` does the work, and may be called on any thread."""

    parse: Callable[[], Rows]
    done: float


class Tabular(ABC):
    names: list[str]  # "1", "2", … if there is no header
    description: str
    has_header = True
    separator: str | None = None  # only delimited text has one, and it has no types or nulls
    unit = "line"  # what `Rows.lines` counts

    @abstractmethod
    def pieces(self, wanted: list[int], exact: Collection[int] = ()) -> Iterator[Piece]:
        """The `wanted` columns. Numbers in the `exact` ones keep their digits, where written."""

    @abstractmethod
    def most_rows(self) -> int:
        """A bound on the number of rows that needs no parsing."""

    def find_all_names(self) -> None:  # noqa: B027
        """Complete `names`, in a format whose later rows may bring new columns."""

    def scan(self, *columns: int) -> Iterator[Rows]:
        return (piece.parse() for piece in self.pieces(list(columns)))

    def find(self, given: str, option: str) -> int:
        """The column that the user means by a name, in any letter case, or by a number."""
        if not self._called(given) and not given.isdecimal():
            self.find_all_names()
        found = self._called(given)
        if len(found) == 1:
            return found[0]
        if found:
            numbers = " and ".join(str(at + 1) for at in found)
            raise BadInput(f"{option}: columns {numbers} are called {given!r}; give the number")
        if given.isdecimal() and 1 <= int(given) <= len(self.names):
            return int(given) - 1
        if given.isdecimal() or not self.has_header:
            reason = "" if self.has_header else "the file has no header, so "
            raise BadInput(f"{option} {given}: {reason}give a number from 1 to {len(self.names)}")
        raise BadInput(f"{option}: {unknown('column', given, self.names)}")

    def _called(self, given: str) -> list[int]:
        spellings: tuple[Callable[[str], str], ...] = (str, str.casefold, plain)
        for spell in spellings:
            if found := [at for at, name in enumerate(self.names) if spell(name) == spell(given)]:
                return found
        return []

    def label(self, column: int) -> str:
        name = self.names[column]
        return repr(name) if self.has_header and name else f"column {column + 1}"


def in_order(jobs: Iterable[Callable[[], T]], ahead: int | None = None) -> Iterator[T]:
    """The jobs' results, computed on threads at most `ahead` jobs early."""
    ahead = ahead or min(os.cpu_count() or 1, 8) + 1
    with ThreadPoolExecutor(ahead) as pool:
        running: deque[Future[T]] = deque()
        for job in jobs:
            running.append(pool.submit(job))
            if len(running) > ahead:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
