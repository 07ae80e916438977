"""Map, exchange and reduce over blocks, as Ray tasks.

A `Flow` is a list of blocks that need not exist yet. Steps pile up until `run`, `exchange` or
`collect`, and then take one task for each block. A block is any value, and an Arrow table where
it is exchanged. Ray retries a task whose worker dies, so steps must not mind running twice.

    words = Flow.of(paths).map(read_words)
    counts = words.exchange(by_hash("word"), 8).map(count).collect()
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gemsbok import engines
from gemsbok.engines import in_process as in_process

Partitioner = Callable[[pa.Table, int], NDArray[Any]]
_CACHED_ROWS = 32_768  # few enough to be reordered inside the processor's cache


def workers() -> int:
    """How many tasks can run at once."""
    return engines.current().workers()


@dataclass(frozen=True)
class Shared:
    """A value in Ray's object store. Steps get the value, without a copy if it is an array."""

    ref: Any

    @classmethod
    def of(cls, value: Any) -> "Shared":
        return cls(engines.current().put(value))


@dataclass(frozen=True)
class _Step:
    function: Callable[..., Any]
    arguments: tuple[Any, ...]


@dataclass(frozen=True)
class _Input:
    number: int


class Flow:
    def __init__(self, blocks: Iterable[Any]) -> None:
        self._blocks = list(blocks)

    @classmethod
    def of(cls, values: Iterable[Any]) -> "Flow":
        """One block for each value."""
        return cls(values)

    def __len__(self) -> int:
        return len(self._blocks)

    def only(self, numbers: Iterable[int]) -> "Flow":
        """These of its blocks."""
        return Flow(self._blocks[number] for number in numbers)

    def map(self, function: Callable[..., Any], *more: Any) -> "Flow":
        """`function(block, *more)` for each block. A `Flow` in `more` gives its matching block."""
        columns = [m._blocks if isinstance(m, Flow) else [m] * len(self) for m in more]
        return Flow(_Step(function, row) for row in zip(self._blocks, *columns, strict=True))

    def run(self) -> "Flow":
        """Start the work, and keep its results for any number of later steps."""
        return Flow(_start(b, 1)[0] if isinstance(b, _Step) else b for b in self._blocks)

    def unzip(self, count: int) -> list["Flow"]:
        """Run steps that return `count` values each; one flow for each of them."""
        started = [_start(block, count) for block in self._blocks]
        return [Flow(column) for column in zip(*started, strict=True)]

    def exchange(self, partitioner: Partitioner, count: int) -> "Flow":
        """Regroup rows into `count` tables, each in the order that its rows had before.

        `partitioner(table, count)` gives each row's table. A `map` after this is the reduce.
        """
        parts = [self] if count == 1 else self.map(_split, partitioner, count).unzip(count)
        return Flow(_Step(_join, tuple(part.run()._blocks)) for part in parts)

    def __iter__(self) -> Iterator[Any]:
        """The blocks' values, one at a time."""
        for block in self.run()._blocks:
            yield engines.current().fetch(block.ref) if isinstance(block, Shared) else block

    def collect(self) -> list[Any]:
        return list(self)


def by_hash(column: str) -> Partitioner:
    """Rows with the same text in `column` go to the same table."""
    return partial(_hashed, column)


def by_range(column: str, bounds: Sequence[int] | NDArray[Any]) -> Partitioner:
    """Table `n` gets the rows with `bounds[n] <= column < bounds[n + 1]`."""
    return partial(_ranged, column, np.asarray(bounds)[1:-1])


def _hashed(column: str, table: pa.Table, count: int) -> NDArray[Any]:
    from gemsbok.ids import hashes

    # The high bits, since hash tables inside a block use the low ones.
    return (hashes(table[column]) >> np.uint64(32)) * np.uint64(count) >> np.uint64(32)


def _ranged(column: str, cuts: NDArray[Any], table: pa.Table, count: int) -> NDArray[Any]:
    values: NDArray[Any] = table[column].to_numpy()
    return np.searchsorted(cuts, values, side="right")


def _split(table: pa.Table, partitioner: Partitioner, count: int) -> list[pa.Table]:
    target = partitioner(table, count).astype(np.uint16)  # NumPy sorts 16 bits in linear time
    parts: list[list[pa.RecordBatch]] = [[] for _ in range(count)]
    at = 0
    for batch in table.to_batches(_CACHED_ROWS):
        own, at = target[at : at + len(batch)], at + len(batch)
        grouped, start = batch.take(np.argsort(own, kind="stable")), 0
        for part, size in zip(parts, np.bincount(own, minlength=count).tolist(), strict=True):
            part.append(grouped.slice(start, size))
            start += size
    return [pa.Table.from_batches(part, table.schema).combine_chunks() for part in parts]


def _join(*tables: pa.Table) -> pa.Table:
    return pa.concat_tables(tables)


def _start(step: _Step, results: int) -> list[Shared]:
    refs: list[Any] = []

    def detach(node: Any) -> Any:
        # Ray waits for and fetches only the references that are a task's own arguments.
        if isinstance(node, _Step):
            return _Step(node.function, tuple(map(detach, node.arguments)))
        if isinstance(node, Shared):
            refs.append(node.ref)
            return _Input(len(refs) - 1)
        return node

    plan = detach(step)
    started = engines.current().start(_evaluate, (plan, *refs), results)
    return [Shared(ref) for ref in (started if results > 1 else [started])]


def _evaluate(node: Any, *inputs: Any) -> Any:
    if isinstance(node, _Step):
        return node.function(*(_evaluate(argument, *inputs) for argument in node.arguments))
    return inputs[node.number] if isinstance(node, _Input) else node
