"""Divides a history into rows to build candidates on and rows to score them on."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gemsbok import tables
from gemsbok.app import Array, History
from gemsbok.dataflow import Flow

MOST_TEST_ROWS = 100_000
_KEYS = 50_000  # enough to place a cut to a fraction of a per cent


class _Block(NamedTuple):
    oldest: int
    newest: int
    keys: Array  # a sample
    highest: float


class Survey:
    """Gives each row a key, and cuts by key: the highest keys are the test rows.

    The key is random, or if `timed` the row's time, with ties broken at random.
    """

    def __init__(self, history: History, timed: bool) -> None:
        self._history, self._timed = history, timed
        times = history.read(["time"])
        numbers, stride = Flow.of(range(len(times))), max(1, history.rows // _KEYS)
        self._blocks: list[_Block] = times.map(_survey, numbers, timed, stride).collect()
        self.oldest = min(block.oldest for block in self._blocks)
        self.newest = max(block.newest for block in self._blocks)

    def split(self, fraction: float, most_rows: int) -> tuple[History, pa.Table] | None:
        """Of at most `most_rows`, which are the latest if `timed`. None if a side is empty."""
        history, share = self._history, min(1, most_rows / self._history.rows)
        keys = np.sort(np.concatenate([block.keys for block in self._blocks]))
        start = -np.inf if share == 1 else keys[int(len(keys) * (1 - share))]
        cut = keys[min(len(keys) - 1, round(len(keys) * (1 - share * fraction)))]
        needed = [n for n, block in enumerate(self._blocks) if block.highest >= start]
        tested = MOST_TEST_ROWS / (history.rows * share * fraction)
        divided = history.read().only(needed)
        divided = divided.map(_divide, Flow.of(needed), self._timed, start, cut, tested)
        train, test, counted = divided.unzip(3)
        counts, held_out = counted.collect(), tables.concat(test).combine_chunks()
        if not sum(counts) or not len(held_out):
            return None
        train = train.only(np.flatnonzero(counts).tolist())

        def read(columns: Sequence[str] | None = None) -> Flow:
            return train if columns is None else train.map(pa.Table.select, list(columns))

        return History(read, sum(counts), history.now, trial=True), held_out


def _times(rows: pa.Table) -> Array:
    times: Array = rows["time"].cast(pa.int64()).to_numpy()
    return times


def _keys(rows: pa.Table, block: int, timed: bool) -> Array:
    chance = np.random.default_rng([0, block]).random(len(rows))
    return _times(rows) + chance / 2 if timed else chance


def _survey(rows: pa.Table, block: int, timed: bool, stride: int) -> _Block:
    times, keys = _times(rows), _keys(rows, block, timed)
    return _Block(int(times.min()), int(times.max()), keys[::stride].copy(), float(keys.max()))


def _divide(
    rows: pa.Table, block: int, timed: bool, start: float, cut: float, tested: float
) -> tuple[pa.Table, pa.Table, int]:
    keys = _keys(rows, block, timed)
    train, test = rows.filter((start <= keys) & (keys < cut)), rows.filter(keys >= cut)
    if tested < 1:
        test = test.filter(np.random.default_rng([1, block]).random(len(test)) < tested)
    return train, test, len(train)
