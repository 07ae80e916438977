"""Spreads one large query over the cores, for work that releases the GIL."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")
_CORES = os.cpu_count() or 1
_POOL = ThreadPoolExecutor(_CORES, "share")


def shares(size: int, least: int) -> int:
    """Among how many threads to divide work, so that each gets at least `least` of it."""
    return max(1, min(_CORES, size // least))


def each(work: Callable[[T], R], lots: Sequence[T]) -> list[R]:
    return [work(lots[0])] if len(lots) == 1 else list(_POOL.map(work, lots))
