"""A catalogue's two parts: the generation's mapped rows, and a log of those that came since."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gemsbok.app import Array, Arrays, packed, unpacked
from gemsbok.apps.als.catalogue import fields
from gemsbok.growing import with_room
from gemsbok.ids import text_buffers
from gemsbok.kernels import reads, typed, writes

_NO_KEYS, _NO_ROWS = np.zeros(0, np.int64), np.zeros(0, np.int32)
_KEYS, _ROWS = reads("int64"), reads("int32")


class Column(NamedTuple):
    """A field's entries."""

    keys: Array = _NO_KEYS
    rows: Array = _NO_ROWS


@typed(_KEYS, _ROWS, _KEYS, _KEYS, "int64", writes("boolean"))
def _scan(keys: Array, rows: Array, lows: Array, highs: Array, first: int, found: Array) -> None:
    """Mark the rows that have a key in one of the sorted ranges."""
    if len(lows) > 8:
        for at, key in enumerate(keys):
            span = min(np.searchsorted(highs, key), len(highs) - 1)
            found[np.uint64(rows[at] - first)] |= (lows[span] <= key) & (key <= highs[span])
        return
    for span in range(len(lows)):
        low, high = lows[span], highs[span]
        for at in range(len(keys)):
            found[np.uint64(rows[at] - first)] |= (low <= keys[at]) & (keys[at] <= high)


@typed(_KEYS, _ROWS, _KEYS, _KEYS, writes("boolean"))
def _look_up(keys: Array, rows: Array, lows: Array, highs: Array, found: Array) -> None:
    """As `_scan`, for entries in the order of their keys."""
    for span in range(len(lows)):
        start, stop = np.searchsorted(keys, lows[span]), np.searchsorted(keys, highs[span], "right")
        for row in rows[start:stop]:
            found[np.uint64(row)] = True


class Part:
    """Rows, each with an item's JSON. That is empty if the item is `gone`, or not described."""

    def __init__(self) -> None:
        self.size = 0
        self.offsets, self.data = np.zeros(1, np.int64), np.zeros(0, np.uint8)
        self.gone = np.zeros(0, bool)
        self.columns: dict[str, Column] = {}

    def object(self, row: int) -> bytes:
        return self.data[self.offsets[row] : self.offsets[row + 1]].tobytes()

    def objects(self, rows: Array) -> pa.Array:
        size = self.size
        buffers = pa.py_buffer(self.offsets), pa.py_buffer(self.data)
        return pa.LargeStringArray.from_buffers(size, *buffers).take(rows)

    def keys(self, name: str, rows: Array) -> list[list[int]]:
        keys, own = self.columns.get(name, Column())
        starts, stops = own.searchsorted(np.array([rows, rows + 1], np.int32)).tolist()
        return [keys[start:stop].tolist() for start, stop in zip(starts, stops, strict=True)]

    def having(self, name: str, lows: Array, highs: Array, start: int, stop: int) -> Array:
        """Which of these rows have a key in one of the sorted ranges."""
        found = np.zeros(stop - start, bool)
        keys, rows = self.columns.get(name, Column())
        entries = slice(*rows.searchsorted(np.array([start, stop], np.int32)))
        _scan(keys[entries], rows[entries], lows, highs, start, found)
        return found


class Blank(Part):
    """One row, for any item that the catalogue says nothing of."""

    def __init__(self) -> None:
        super().__init__()
        self.size, self.gone = 1, np.zeros(1, bool)


class Stored(Part):
    """A row's number is its item's. Each column is there twice: by row, and by key."""

    def __init__(self, arrays: Arrays) -> None:
        super().__init__()
        self._by_key: dict[str, Column] = {}
        if "catalogue.gone" not in arrays:
            return
        self.offsets, self.data, self.gone, *entries = (
            arrays[f"catalogue.{name}"]
            for name in ("offsets", "bytes", "gone", "keys", "rows", "sorted_keys", "sorted_rows")
        )
        self.size = len(self.gone)
        for name, (start, stop) in unpacked(arrays["catalogue.fields"]).items():
            own = [each[start:stop] for each in entries]
            self.columns[name], self._by_key[name] = Column(*own[:2]), Column(*own[2:])

    def having(self, name: str, lows: Array, highs: Array, start: int, stop: int) -> Array:
        found = np.zeros(self.size, bool)
        _look_up(*self._by_key.get(name, Column()), lows, highs, found)
        return found[start:stop]


def store(objects: pa.Array, gone: Array) -> dict[str, Array]:
    """What `Stored` opens, from each item's JSON or null."""
    columns = _columns(objects, 0)
    ends = np.cumsum([len(column.keys) for column in columns.values()], dtype=np.int64).tolist()
    orders = [np.argsort(column.keys, kind="stable") for column in columns.values()]
    offsets, data = text_buffers(objects.fill_null(""))
    arrays = {"offsets": offsets, "bytes": data[: offsets[-1]], "gone": gone}
    arrays["fields"] = packed(dict(zip(columns, zip([0, *ends], ends, strict=False), strict=True)))
    for name, empty in Column()._asdict().items():
        pieces = [getattr(column, name) for column in columns.values()]
        arrays[name] = np.concatenate([empty, *pieces])
        arrays[f"sorted_{name}"] = np.concatenate([empty, *map(np.take, pieces, orders)])
    return {f"catalogue.{name}": array for name, array in arrays.items()}


def _columns(objects: pa.Array, first: int) -> dict[str, Column]:
    pieces = defaultdict(list)
    for start, found in fields.read(objects):
        for name, field in found.items():
            pieces[name].append((field.keys(), field.rows + np.int32(first + start)))
    return {
        name: Column(*map(np.concatenate, zip(*own, strict=True))) for name, own in pieces.items()
    }


def _extended(array: Array, size: int, more: Array) -> Array:
    array = with_room(array, size + len(more))
    array[size : size + len(more)] = more
    return array


class Log(Part):
    """Rows in order of arrival. Nothing below `size` ever changes, so other threads may read."""

    def __init__(self) -> None:
        super().__init__()
        self.items = _NO_ROWS  # of each row
        self.distinct = 0  # items
        self._latest = np.zeros(1, np.int32)  # each item's row plus one; the last is always 0
        self._room: dict[str, Column] = {}

    def append(self, items: Array, objects: pa.Array) -> None:
        """For distinct items. A null says that one is gone."""
        size = self.size
        for name, more in _columns(objects, size).items():
            held, room = len(self.columns.get(name, Column()).keys), self._room.get(name, Column())
            room = Column(*(_extended(a, held, b) for a, b in zip(room, more, strict=True)))
            self._room[name] = room
            self.columns[name] = Column(*(each[: held + len(more.keys)] for each in room))
        offsets, data = text_buffers(objects.fill_null("") if objects.null_count else objects)
        used = self.offsets[size]
        self.data = _extended(self.data, used, data[offsets[0] : offsets[-1]])
        self.offsets = _extended(self.offsets, size + 1, offsets[1:] - offsets[0] + used)
        self.gone = _extended(self.gone, size, np.asarray(objects.is_null()))
        self.items = _extended(self.items, size, items)
        self.size += len(items)
        self._latest = with_room(self._latest, int(items.max(initial=0)) + 2)
        self.distinct += len(items) - int(np.count_nonzero(self._latest[items]))
        self._latest[items] = np.arange(size + 1, self.size + 1)

    def rows_of(self, items: Array) -> Array:
        """Each one's latest, or -1."""
        return self._latest.take(items, mode="clip") - 1

    def changed(self) -> Array:
        return np.flatnonzero(self._latest).astype(np.int32)
