"""Numbers for text ids, without a Python object for each.

A generation's ids are three mapped arrays: the texts' bytes, their offsets, and a hash table. The
hash function is therefore part of the stored format.
"""

from collections.abc import Mapping
from typing import Any

import numba
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gemsbok.growing import with_room
from gemsbok.kernels import kernel, prefetch, reads, typed, writes

Array = NDArray[Any]
_BYTES, _OFFSETS, _SLOTS = reads("uint8"), reads("int64"), reads("uint64")
_LOW = np.uint64(0xFFFFFFFF)
_AHEAD = 6
_STEP = 1 << 16  # texts added between two checks for room


@kernel(inline="always")
def _hash(data: Array, start: int, stop: int) -> Any:
    """FNV-1a, then a mix so that every bit depends on every byte."""
    value = np.uint64(0xCBF29CE484222325)
    for at in range(start, stop):
        value = (value ^ np.uint64(data[at])) * np.uint64(0x100000001B3)
    value = (value ^ (value >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return value ^ (value >> np.uint64(32))


@kernel(inline="always")
def _probe(
    slots: Array, offsets: Array, data: Array, code: Any, text: Array, start: int, stop: int
) -> tuple[int, int]:
    """A text's number or -1, and its slot. A slot holds 32 bits of the hash, then number + 1."""
    tag, last = code & _LOW, len(slots) - 1
    slot = np.int64(tag) & last
    while slots[slot]:
        if slots[slot] >> np.uint64(32) == tag:
            number = np.int64(slots[slot] & _LOW) - 1
            at = offsets[number]
            if offsets[number + 1] - at == stop - start:
                for step in range(stop - start):
                    if data[at + step] != text[start + step]:
                        break
                else:
                    return int(number), int(slot)
        slot = (slot + 1) & last
    return -1, int(slot)


@kernel(inline="always")
def _look_ahead(slots: Array, offsets: Array, data: Array, codes: Array, row: int) -> None:
    """A look-up misses the cache three times in turn. Start each for a row further on."""
    if row + 3 * _AHEAD < len(codes):
        last = len(slots) - 1
        prefetch(slots, np.int64(codes[row + 3 * _AHEAD] & _LOW) & last)
        prefetch(offsets, np.int64(slots[np.int64(codes[row + 2 * _AHEAD] & _LOW) & last] & _LOW))
        entry = slots[np.int64(codes[row + _AHEAD] & _LOW) & last]
        prefetch(data, offsets[np.int64(entry & _LOW) - (entry > 0)])


@typed(_OFFSETS, _BYTES)
def _hash_all(ends: Array, text: Array) -> Array:
    codes = np.empty(len(ends) - 1, np.uint64)
    for row in range(len(codes)):
        codes[row] = _hash(text, ends[row], ends[row + 1])
    return codes


@typed(_SLOTS, _OFFSETS, _BYTES, "int64", _OFFSETS, _BYTES, writes("int32"))
def _find_all(
    slots: Array, offsets: Array, data: Array, first: int, ends: Array, text: Array, found: Array
) -> None:
    """Fill in those numbers that are still -1."""
    codes = _hash_all(ends, text)
    for row in range(len(found)):
        _look_ahead(slots, offsets, data, codes, row)
        if found[row] < 0:
            number, _ = _probe(slots, offsets, data, codes[row], text, ends[row], ends[row + 1])
            if number >= 0:
                found[row] = first + number


@typed(
    writes("uint64"),
    writes("int64"),
    writes("uint8"),
    "int64",
    "int64",
    _OFFSETS,
    _BYTES,
    writes("int32"),
)
def _add_all(
    slots: Array,
    offsets: Array,
    data: Array,
    count: int,
    first: int,
    ends: Array,
    text: Array,
    found: Array,
) -> int:
    """As `_find_all`, adding what is missing. Returns the new count."""
    codes = _hash_all(ends, text)
    for row in range(len(found)):
        _look_ahead(slots, offsets, data, codes, row)
        if found[row] < 0:
            start, stop = ends[row], ends[row + 1]
            number, slot = _probe(slots, offsets, data, codes[row], text, start, stop)
            if number < 0:
                number, at = count, offsets[count]
                for step in range(stop - start):
                    data[at + step] = text[start + step]
                count += 1
                offsets[count] = at + stop - start
                slots[slot] = codes[row] << np.uint64(32) | np.uint64(count)
            found[row] = first + number
    return count


@typed(_SLOTS, "int64")
def _rehash(slots: Array, size: int) -> Array:
    grown = np.zeros(size, np.uint64)
    for entry in slots:
        if entry:
            slot = np.int64(entry >> np.uint64(32)) & (size - 1)
            while grown[slot]:
                slot = (slot + 1) & (size - 1)
            grown[slot] = entry
    return grown


@typed(_SLOTS, _OFFSETS, _BYTES, numba.typeof(b""))
def _find(slots: Array, offsets: Array, data: Array, text: Any) -> int:
    return _probe(slots, offsets, data, _hash(text, 0, len(text)), text, 0, len(text))[0]


def text_buffers(texts: pa.Array | pa.ChunkedArray) -> tuple[Array, Array]:
    """Where each text starts and the last ends, and the bytes that those point into."""
    if isinstance(texts, pa.ChunkedArray):
        if texts.num_chunks != 1:
            texts = texts.cast(pa.large_string())
        texts = texts.chunk(0) if texts.num_chunks == 1 else texts.combine_chunks()
    if not len(texts):
        return np.zeros(1, np.int64), np.zeros(0, np.uint8)
    _, offsets, data = texts.buffers()
    width = np.dtype(np.int64 if pa.types.is_large_string(texts.type) else np.int32)
    ends = np.frombuffer(offsets, width, len(texts) + 1, texts.offset * width.itemsize)
    return ends.astype(np.int64), np.frombuffer(data or b"", np.uint8)


def hashes(texts: pa.Array | pa.ChunkedArray) -> Array:
    """64 bits for each text, the same in every process."""
    return _hash_all(*text_buffers(texts))


def _as_arrow(offsets: Array, data: Array, count: int) -> pa.Array:
    return pa.LargeStringArray.from_buffers(count, pa.py_buffer(offsets), pa.py_buffer(data))


class Ids:
    """Texts numbered from 0 in order of arrival: the stored ones, then those added since.

    One thread may add while others read.
    """

    def __init__(self, arrays: Mapping[str, Array] | None = None, name: str = "") -> None:
        slots, offsets, data = (arrays[key] for key in _keys(name)) if arrays else _empty()
        self._stored, self._added = (slots, offsets, data), _empty()
        self.stored, self._count = len(offsets) - 1, 0
        self._offsets, self._data = offsets.data, data.data

    def __len__(self) -> int:
        return self.stored + self._count

    def arrays(self, name: str) -> dict[str, Array]:
        """What `Ids(arrays, name)` opens. For ids that began empty."""
        slots, offsets, data = self._added
        used = slots, offsets[: self._count + 1], data[: offsets[self._count]]
        return dict(zip(_keys(name), used, strict=True))

    def find(self, text: str) -> int:
        """The number, or -1."""
        encoded = text.encode()
        if (number := _find(*self._stored, encoded)) < 0 and (count := self._count):
            number = _find(*self._added, encoded)
            return self.stored + number if 0 <= number < count else -1
        return number

    def find_all(self, texts: pa.Array | pa.ChunkedArray) -> Array:
        """For the thread that adds."""
        given, found = text_buffers(texts), np.full(len(texts), -1, np.int32)
        _find_all(*self._stored, 0, *given, found)
        _find_all(*self._added, self.stored, *given, found)
        return found

    def add(self, texts: pa.Array | pa.ChunkedArray) -> Array:
        """Each text's number, new or old."""
        (ends, text), found = text_buffers(texts), np.full(len(texts), -1, np.int32)
        if self.stored:
            _find_all(*self._stored, 0, ends, text, found)
        for start in range(0, len(found), _STEP):
            some = ends[start : start + _STEP + 1]
            self._reserve(len(some) - 1, some[-1] - some[0])
            self._count = _add_all(
                *self._added, self._count, self.stored, some, text, found[start : start + _STEP]
            )
        return found

    def _reserve(self, texts: int, size: int) -> None:
        slots, offsets, data = self._added
        rows, size = self._count + texts + 1, offsets[self._count] + size
        if 2 * rows > len(slots) or rows > len(offsets) or size > len(data):
            # Even a table that stays the same size is copied: a reader's table must never name
            # a text beyond that reader's other two arrays.
            slots = _rehash(slots, max(len(slots), 1 << (2 * rows).bit_length()))
            self._added = slots, with_room(offsets, rows), with_room(data, size)

    def take(self, numbers: Array) -> pa.Array:
        count = self._count
        parts = _as_arrow(*self._stored[1:], self.stored), _as_arrow(*self._added[1:], count)
        added = numbers >= self.stored
        if not added.any():
            return parts[0].take(numbers)
        both = pa.concat_arrays(
            [parts[0].take(numbers[~added]), parts[1].take(numbers[added] - self.stored)]
        )
        return both.take(
            np.where(added, len(numbers) - added.sum() + added.cumsum(), (~added).cumsum()) - 1
        )

    def first(self, count: int) -> pa.ChunkedArray:
        """All the stored texts, which are not copied, and those added up to number `count`."""
        added = self.take(np.arange(self.stored, count))
        return pa.chunked_array([_as_arrow(*self._stored[1:], self.stored), added])

    def texts(self, numbers: Array) -> list[str]:
        if len(numbers) > 100 or max(listed := numbers.tolist(), default=0) >= self.stored:
            pieces = np.array_split(numbers, 1 + len(numbers) // 10_000)  # each holds the GIL
            return [text for piece in pieces for text in self.take(piece).to_pylist()]
        offsets, data = self._offsets, self._data
        return [str(data[offsets[n] : offsets[n + 1]], "utf-8") for n in listed]


def _empty() -> tuple[Array, Array, Array]:
    return np.zeros(16, np.uint64), np.zeros(1, np.int64), np.zeros(0, np.uint8)


def _keys(name: str) -> list[str]:
    return [f"{name}.{part}" for part in ("slots", "offsets", "bytes")]
