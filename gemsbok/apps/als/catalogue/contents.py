"""What the catalogue says of each item now."""

from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from gemsbok.app import Array, Arrays
from gemsbok.apps.als.catalogue.parts import Log, Part, Stored

_SLACK = 20_000  # replaced rows that the log may hold in any case


class Catalogue:
    """One thread may add while others read."""

    def __init__(self, arrays: Arrays) -> None:
        self.stored, self.log = Stored(arrays), Log()
        self.any_gone = bool(self.stored.gone.any())

    def add(self, items: Array, objects: pa.Array) -> None:
        """Replace distinct items' JSON. A null deletes."""
        self.any_gone |= bool(objects.null_count)
        self.log.append(items, objects)
        if self.log.size > 2 * self.log.distinct + _SLACK:
            log, changed = Log(), self.log.changed()
            log.append(changed, self.objects(changed))
            self.log = log

    def names(self) -> list[str]:
        return list(self.stored.columns | self.log.columns)

    def knows(self, name: str) -> bool:
        return name in self.stored.columns or name in self.log.columns

    def _places(self, items: Array) -> list[tuple[Part, Array, Array]]:
        """For each part: where its items are among these, and their rows."""
        log = self.log
        rows = log.rows_of(items)
        old, new = (
            np.flatnonzero((rows < 0) & (items < self.stored.size)),
            np.flatnonzero(rows >= 0),
        )
        places = (self.stored, old, items[old]), (log, new, rows[new])
        return [place for place in places if len(place[1])]

    def objects(self, items: Array) -> pa.Array:
        """Each one's JSON, or null."""
        pieces, order = [pa.array([""], pa.large_string())], np.zeros(len(items), np.int64)
        for part, at, rows in self._places(items):
            order[at] = sum(map(len, pieces)) + np.arange(len(at))
            pieces.append(part.objects(rows))
        found = pa.concat_arrays(pieces)
        empty = pc.binary_length(found).to_numpy() == 0
        return found.take(pa.array(order, mask=empty[order]))

    def described(self, items: Array) -> Array:
        found = np.zeros(len(items), bool)
        for part, at, rows in self._places(items):
            found[at] = part.offsets[rows + 1] > part.offsets[rows]
        return found

    def fields(self, items: Array) -> list[dict[str, Any] | None]:
        found: list[dict[str, Any] | None] = [None] * len(items)
        for part, at, rows in self._places(items):
            for place, row in zip(at.tolist(), rows.tolist(), strict=True):
                found[place] = orjson.loads(part.object(row) or b"null")
        return found

    def keys(self, name: str, items: Array) -> list[list[int]]:
        """Of each one's values in a field."""
        found: list[list[int]] = [[]] * len(items)
        for part, at, rows in self._places(items):
            for place, keys in zip(at.tolist(), part.keys(name, rows), strict=True):
                found[place] = keys
        return found
