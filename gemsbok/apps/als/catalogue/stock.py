"""Keeps a model's catalogue current, and the vectors of the items that batch has not trained.

Every copy places an item that has no events by itself, so a million of them send no vectors. Once
one has events, the speed layer solves it and sends the result.
"""

from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gemsbok.app import Array, Arrays, Tables
from gemsbok.apps.als.catalogue.contents import Catalogue
from gemsbok.apps.als.catalogue.placing import Placing, sample

if TYPE_CHECKING:
    from gemsbok.apps.als.model import AlsModel

_TRUST = 5  # events that count as much as an item's fields
_GROWTH = 1.25  # of the described items, after which placing is fitted again


def trained_items(arrays: Arrays) -> int | None:
    return int(arrays["catalogue.counts"][0]) if "catalogue.counts" in arrays else None


class Stock:
    def __init__(self, model: "AlsModel", arrays: Arrays) -> None:
        self._model, self.catalogue = model, Catalogue(arrays)
        self._placing = Placing.unfitted(model.settings.rank)
        self._trained, self._described = model.items.trained, 0
        if "catalogue.counts" in arrays:
            self._described = int(arrays["catalogue.counts"][1])
            fitted = arrays["catalogue.tokens"], arrays["catalogue.vectors"]
            self._placing = Placing(*fitted, self._described)
        self._built = self._placing
        self.has_placed = self._trained < model.items.ids.stored

    def learn(self, rows: pa.Table) -> Tables:
        model = self._model
        if not len(rows := self._news(rows)):
            return {}
        changes, items = {"catalogue": rows}, self._add(rows)
        if self._described > _GROWTH * self._placing.described:
            known = np.flatnonzero(self.catalogue.described(np.arange(self._trained)))
            some = sample(known)
            factors = model.items.vectors.stored[some]
            self._placing = Placing.fit(self.catalogue.objects(some), factors, len(known))
            changes["placing"], items = self._placing.table(), self.catalogue.log.changed()
        if len(active := self._place(items)):
            model.solve(model.items, active, model.users)
            changes["items"] = model.items.table(active)
        return changes

    def apply(self, changes: Tables) -> None:
        items = self._add(changes["catalogue"])
        if "placing" in changes:
            self._placing = Placing.from_table(changes["placing"])
            items = self.catalogue.log.changed()
        self._place(items)

    def changes(self) -> Tables:
        if not len(items := self.catalogue.log.changed()):
            return {}
        rows = {"id": self._model.items.ids.take(items), "fields": self.catalogue.objects(items)}
        placing = {} if self._placing is self._built else {"placing": self._placing.table()}
        return {"catalogue": pa.table(rows)} | placing

    def placed(self, size: int) -> Array:
        """A mask of the items that have no events."""
        found = np.zeros(size, bool)
        found[self._trained :] = self._model.items.journal.idle(self._trained, size)
        return found

    def steadied(self, items: Array, vectors: Array, present: Array) -> tuple[Array, Array]:
        """Items' solved vectors, drawn towards their places while they have few events."""
        if len(at := np.flatnonzero(self.catalogue.described(items))):
            events = np.where(present[at], self._model.items.journal.added(items[at]), 0)
            placed = self._placing.place(self.catalogue.objects(items[at]))
            share = (_TRUST / (_TRUST + events))[:, None]
            vectors[at] = share * placed + (1 - share) * np.where(share < 1, vectors[at], 0)
            present[at] = True
        return vectors, present

    def _news(self, rows: pa.Table) -> pa.Table:
        """Each item's last row, unless it is what the catalogue has: shops send all every night."""
        rows = rows.select(["id", "fields"])
        if len(rows) > 1:
            codes = pc.dictionary_encode(rows["id"].combine_chunks())
            if len(codes.dictionary) < len(rows):
                last = np.zeros(len(codes.dictionary), np.int64)
                last.put(codes.indices.to_numpy(), np.arange(len(rows)))
                rows = rows.take(last)
        items = self._model.items.ids.find_all(rows["id"])
        held = self.catalogue.objects(np.where(items < 0, len(self._model.items.ids), items))
        same = pc.equal(rows["fields"].cast(pa.large_string()), held).fill_null(False)
        return rows.filter(pc.invert(same)) if pc.any(same).as_py() else rows

    def _add(self, rows: pa.Table) -> Array:
        items = self._model.number_items(rows["id"])
        trained = items[items < self._trained]
        before = int(self.catalogue.described(trained).sum())
        self.catalogue.add(items, rows["fields"].cast(pa.large_string()).combine_chunks())
        self._described += int(self.catalogue.described(trained).sum()) - before
        return items

    def _place(self, items: Array) -> Array:
        """Place those that have no events. Returns the others that batch has not trained."""
        side, items = self._model.items, items[items >= self._trained]
        idle = side.journal.added(items) == 0
        for at in range(0, len(waiting := items[idle]), 100_000):
            objects = self.catalogue.objects(some := waiting[at : at + 100_000])
            vectors, present = self._placing.place(objects), np.asarray(objects.is_valid())
            vectors[~present] = 0
            self.has_placed = True
            side.vectors.set(some, vectors, present)
        active: Array = items[~idle]
        return active
