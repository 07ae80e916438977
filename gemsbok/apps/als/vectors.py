"""One side's vectors: a generation's mapped matrix, and those solved since."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gemsbok.growing import with_room
from gemsbok.kernels import prefetch, reads, typed

Array = NDArray[Any]
_NONE = -1.0  # the norm of a row that has no vector
_AHEAD = 8  # rows between asking for one and copying it


@typed(reads("float32", 2), reads("int32"), reads("float32", 2), reads("int32"))
def _take(stored: Array, slots: Array, live: Array, numbers: Array) -> Array:
    rank = stored.shape[1]
    rows = np.zeros((len(numbers), rank), np.float32)
    for at in range(-_AHEAD, len(numbers)):
        if at + _AHEAD < len(numbers):
            prefetch(slots, numbers[at + _AHEAD])
            for j in range(0, rank + 15, 16):
                prefetch(stored, numbers[at + _AHEAD] * rank + j)
        if at >= 0 and 0 <= numbers[at] < len(slots):
            slot = slots[numbers[at]]
            if 0 < slot < len(live):
                for j in range(rank):
                    rows[at, j] = live[slot, j]
            elif numbers[at] < len(stored):
                for j in range(rank):
                    rows[at, j] = stored[numbers[at], j]
    return rows


class Vectors:
    """One thread may set while others read; a vector read at that instant is partly the old one."""

    def __init__(self, stored: Array) -> None:
        self.stored = stored
        self._count, self.rank = stored.shape
        self._slots = np.zeros(self._count + 1, np.int32)  # 0 means unchanged, or unknown
        self._vectors = np.zeros((1, self.rank), np.float32)
        self._norms = np.full(1, _NONE, np.float32)
        self._numbers = np.zeros(1, np.int32)
        self._size = 1
        # Vectors, norms and numbers, in the order first set; and by number, 0 unless it was set.
        self.live: tuple[Array, Array, Array, Array] | None = None

    def set(self, numbers: Array, vectors: Array, present: Array) -> None:
        """Replace the vectors of distinct `numbers`; where not `present`, remove them."""
        if not len(numbers):
            return
        self._slots = with_room(self._slots, int(numbers.max()) + 2)
        slots = self._slots[numbers]
        new = np.flatnonzero(slots == 0)
        slots[new] = np.arange(self._size, size := self._size + len(new))
        self._vectors, self._norms, self._numbers = (
            with_room(array, size) for array in (self._vectors, self._norms, self._numbers)
        )
        self._vectors[slots], self._numbers[slots] = vectors, numbers
        self._norms[slots] = np.where(
            present, np.sqrt(np.einsum("ij,ij->i", vectors, vectors)), _NONE
        )
        self._slots[numbers], self._size = slots, size
        self.live = self._vectors[1:size], self._norms[1:size], self._numbers[1:size], self._slots

    def changed(self) -> Array:
        return self._numbers[1 : self._size]

    def one(self, number: int) -> Array | None:
        slots = self._slots
        if 0 <= number < len(slots) and (slot := slots[number]):
            return self._vectors[slot].copy() if self._norms[slot] >= 0 else None
        return self.stored[number] if 0 <= number < self._count else None

    def present(self, numbers: Array) -> Array:
        slots = self._slots.take(numbers, mode="clip")  # the last element is always 0
        known: Array = np.where(slots, self._norms[slots] >= 0, numbers < self._count)
        return known & (numbers >= 0)

    def take(self, numbers: Array) -> Array:
        """Zeros for those that have no vector."""
        numbers = np.ascontiguousarray(numbers, np.int32)
        return _take(self.stored, self._slots, self._vectors, numbers)

    def for_solving(self, numbers: Array) -> tuple[Array, Array]:
        """For numbers that have vectors: a matrix, the mapped one if it will do, and their rows."""
        if self.live is None or not self._slots.take(numbers, mode="clip").any():
            return self.stored, numbers
        distinct, rows = np.unique(numbers, return_inverse=True)
        return self.take(distinct), rows.astype(np.int32)
