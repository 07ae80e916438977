"""A recommender's generation with its live changes."""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gemsbok.app import CHOICES, Array, Arrays, Model, Tables, unpacked
from gemsbok.apps.als import explain, history, solver, topn
from gemsbok.apps.als.catalogue.choosing import Chooser
from gemsbok.apps.als.catalogue.stock import Stock, trained_items
from gemsbok.apps.als.counts import Counts
from gemsbok.apps.als.erase import erase
from gemsbok.apps.als.history import Events, Pairs
from gemsbok.apps.als.journal import NO_EVENTS, Journal
from gemsbok.apps.als.ranking import Dot, Scorer
from gemsbok.apps.als.rescore import rescorer
from gemsbok.apps.als.settings import AlsSettings
from gemsbok.apps.als.vectors import Vectors
from gemsbok.clock import Clock
from gemsbok.ids import Ids
from gemsbok.routes import ERASURES

if TYPE_CHECKING:
    from gemsbok.apps.als.blend.scorers import Blend

_CONTEXT_STEP = 1000  # milliseconds
_NO_PAST = history.one_row(*NO_EVENTS[1:])
_YARDSTICK = 50


class Side:
    """The users, or the items."""

    def __init__(
        self,
        arrays: Arrays,
        name: str,
        settings: AlsSettings,
        stored: Events,
        trained: int | None = None,
    ) -> None:
        self.ids = Ids(arrays, f"{name}.ids")
        # Any stored ones after these are items that have fields, and had no events.
        self.trained = self.ids.stored if trained is None else trained
        self.vectors = Vectors(arrays[f"{name}.vectors"])
        self.journal = Journal(stored)
        # Solves a row of the other side against this one.
        self.folder = solver.Folder(settings.loss, arrays[f"{name}.gram"], self.trained)

    def named(self, count: int) -> Array:
        """A mask of the first `count` numbers that leaves out anonymous visits."""
        found: Array = pc.invert(pc.starts_with(self.ids.first(count), history.VISIT)).to_numpy()
        return found

    def with_vectors(self, at_once: int) -> Iterator[Array]:
        """The numbers that have a vector and are no anonymous visit, in pieces."""
        numbers = np.flatnonzero(self.named(len(self.ids))).astype(np.int32)
        for piece in np.array_split(numbers, 1 + len(numbers) // at_once):
            yield piece[self.vectors.present(piece)]

    def table(self, numbers: Array) -> pa.Table:
        vectors = self.vectors.take(numbers)
        return pa.Table.from_arrays(
            [
                self.ids.take(numbers),
                pa.FixedSizeListArray.from_arrays(vectors.reshape(-1), self.vectors.rank),
                pa.array(self.vectors.present(numbers)),
            ],
            ["id", "vector", "present"],
        )

    def set_from(self, table: pa.Table) -> None:
        if len(table):
            vectors = table["vector"].combine_chunks().flatten().to_numpy().reshape(len(table), -1)
            self.vectors.set(self.ids.add(table["id"]), vectors, table["present"].to_numpy())


class AlsModel(Model):
    """Users' vectors move with their events. Of the items, only untrained ones do."""

    quick_budget = topn.QUICK

    def __init__(self, arrays: Arrays, settings: AlsSettings, clock: Clock) -> None:
        self.choices = unpacked(arrays[CHOICES]) if CHOICES in arrays else {}
        if settings.log_strength is None:
            settings = settings.model_copy(
                update={"log_strength": self.choices.get("log_strength")}
            )
        self.settings, self.clock = settings, clock
        stored = Events(*(arrays[f"history.{part}"] for part in Events._fields))
        self.users = Side(arrays, "users", settings, stored)
        self.items = Side(arrays, "items", settings, NO_EVENTS, trained_items(arrays))
        index = {k.removeprefix("index."): v for k, v in arrays.items() if k.startswith("index.")}
        self.index = topn.Index(self.items.vectors.stored, index)
        self.counts = Counts(arrays, self.users.journal)
        self.rescorers = [rescorer(name) for name in settings.rescorers]
        self._typical = float(arrays["typical"][0])
        self.leaves_out_known = settings.known_items
        if settings.known_items is None:
            self.leaves_out_known = self.choices.get("known_items", True)
        self.blend: Blend | None = None
        if "blend.modes" in arrays:
            from gemsbok.apps.als.blend import scorers  # compiled only where it is used

            self.blend = scorers.Blend(arrays)
            self.blend.make_room(len(self.items.ids))
        self.stock = Stock(self, arrays)
        self.chooser = Chooser(self)

    def learn(self, rows: pa.Table) -> Tables:
        strengths = history.strengths_and_times(rows, self.settings.weights)[0]
        events = pa.Table.from_arrays(
            [
                history.visitors(rows),
                rows["item"],
                pa.array(strengths),
                rows["time"],
                rows["delete"],
            ],
            ["user", "item", "strength", "time", "delete"],
        )
        users, items = self.place(*self._record(events))
        changes = {"events": events, "users": self.users.table(users)}
        return changes | {"items": self.items.table(items)} if len(items) else changes

    def learn_extra(self, kind: str, rows: pa.Table) -> Tables:
        return erase(self, rows) if kind == ERASURES else self.stock.learn(rows)

    def apply(self, changes: Tables) -> None:
        if "events" in changes:
            self._record(changes["events"])
        if "catalogue" in changes:
            self.stock.apply(changes)
        for name, side in ("items", self.items), ("users", self.users):
            if name in changes:
                side.set_from(changes[name])

    def changes(self) -> Tables:
        users, items, strengths, times = self.users.journal.entries(0, self.users.journal.size)
        events = {
            "user": self.users.ids.take(users),
            "item": self.items.ids.take(items),
            "strength": strengths,
            "time": times,
            "delete": np.isnan(strengths),
        }
        items = self.items.vectors.changed()
        return {
            "events": pa.table(events),
            "users": self.users.table(self.users.vectors.changed()),
            "items": self.items.table(items[self.items.journal.added(items) > 0]),
            **self.stock.changes(),
        }

    def _record(self, events: pa.Table) -> tuple[Array, Array]:
        users, items = self.number(events["user"], events["item"])
        self.extend(users, items, *history.strengths_and_times(events, {}))  # weighted already
        return users, items

    # Learning has three steps. Validation takes them apart, to solve only whom it asks about.

    def number(self, users: pa.ChunkedArray, items: pa.ChunkedArray) -> tuple[Array, Array]:
        return self.users.ids.add(users), self.number_items(items)

    def number_items(self, items: pa.ChunkedArray) -> Array:
        before, numbers = len(self.items.ids), self.items.ids.add(items)
        if len(added := np.arange(before, len(self.items.ids), dtype=np.int32)):
            if self.blend:
                self.blend.make_room(len(self.items.ids))
            # The index expects a live row for each new item.
            nothing = np.zeros((len(added), self.settings.rank), np.float32)
            self.items.vectors.set(added, nothing, np.zeros(len(added), bool))
        return numbers

    def extend(self, users: Array, items: Array, strengths: Array, times: Array) -> None:
        self.users.journal.append(users, items, strengths, times)
        if self.blend:
            self.blend.add(self.users.journal, self.users.journal.size - len(users))
        if (new := items >= self.items.trained).any():
            self.items.journal.append(items[new], users[new], strengths[new], times[new])

    def place(self, users: Array, items: Array) -> tuple[Array, Array]:
        """Solve what events with these have changed. Returns the users and items that moved."""
        users = np.unique(users)
        met = self.solve(self.users, users, self.items)
        # New items are placed by their users, including one who has only now got a vector.
        items = np.union1d(items[items >= self.items.trained], met)
        if len(items):
            waiting = self.solve(self.items, items, self.users)
            self.solve(self.users, waiting, self.items)
            users = np.union1d(users, waiting)
        return users, items

    def solve(self, side: Side, numbers: Array, other: Side) -> Array:
        """Solve rows again. Returns those of their others that have no vector yet."""
        waiting = []
        for lot in side.journal.lots(numbers):
            pairs = self.pairs(side.journal.gather(lot))
            solved = self.fold(pairs, other)
            if side is self.items:
                solved = self.stock.steadied(lot, *solved)
            side.vectors.set(lot, *solved)
            new = pairs.others[pairs.others >= other.trained]
            waiting.append(new[~other.vectors.present(new)])
        return np.unique(np.concatenate(waiting))

    def pairs(self, events: Events) -> Pairs:
        return history.aggregate(history.settle(events), self.settings, self.clock())

    def fold(self, pairs: Pairs, other: Side) -> tuple[Array, Array]:
        """Each row's vector, and whether it has one: whether any of its others has."""
        starts, others, values = pairs
        if other.vectors.live is not None and not (usable := other.vectors.present(others)).all():
            starts = np.concatenate([[0], np.cumsum(usable)])[starts]
            others, values = others[usable], values[usable]
        matrix, rows = other.vectors.for_solving(others)
        weights = history.damp(values, self.settings, self._typical)
        return other.folder.solve(starts, rows, weights, matrix), starts[1:] > starts[:-1]

    def taste(self, past: Events) -> Array | None:
        """The vector of someone with this history, if any of its items has one."""
        vectors, present = self.fold(self.pairs(past), self.items)
        return vectors[0] if present[0] else None

    def past(self, user: int) -> Events:
        """A user's events by time, without what was deleted."""
        if user < 0:
            return _NO_PAST
        if (stored := self.users.journal.unchanged(user)) is not None:
            return stored
        return history.settle(self.users.journal.gather(np.array([user], np.int32)))

    def followed(self, past: Events | None, items: Array, strengths: Array) -> Events:
        """A history after these events, which come now and one after another."""
        past = past or _NO_PAST
        times = past.times.max(initial=self.clock()) + np.arange(len(items)) * _CONTEXT_STEP
        added = zip(past[1:], (items, strengths, times), strict=True)
        return history.one_row(*(np.concatenate(both) for both in added))

    def merged(self, pasts: list[Events]) -> Events:
        return history.settle(history.one_row(*history.joined(pasts)[1:]))

    def has(self, item: int) -> bool:
        """Whether an item can be ranked from. The blend can do so before it has a vector."""
        if self.blend:
            return 0 <= item < self.blend.size
        return self.items.vectors.one(item) is not None

    def reasons(self, past: Events, items: Array) -> list[Array]:
        return explain.reasons(self, past, items)

    @cached_property
    def yardstick(self) -> Array:
        """Some of the generation's items, across the range of popularity."""
        order = np.argsort(-self.counts.stored["items"], kind="stable").astype(np.int32)
        places = np.unique(np.geomspace(1, len(order), _YARDSTICK).round().astype(int))
        found: Array = order.take(places - 1)
        return found

    def known(self, user: int) -> Array:
        """The items that a user knows, perhaps with repeats."""
        return self.past(user).others

    def scorer(self, past: Events, taste: Array | None) -> Scorer:
        """Only the blend can do without a `taste`."""
        if self.blend:
            return self.blend.scorer(self, past, taste)
        assert taste is not None
        return Dot(self, taste)

    def related(self, item: int) -> Scorer:
        """It ranks as for a visitor who has just taken the item, with weights of its own."""
        past = self.followed(None, np.array([item], np.int32), np.array([self._typical], "f4"))
        if self.blend:
            return self.blend.scorer(self, past, self.taste(past), related=True)
        return self.scorer(past, self.taste(past))

    @cached_property
    def representatives(self) -> Array:
        """For each dimension, the generation's item with the largest value in it."""
        stored = self.items.vectors.stored
        blocks = range(0, len(stored), 4096)  # argmax down a whole matrix would copy it
        best = np.array([stored[at : at + 4096].argmax(axis=0) + at for at in blocks])
        columns = np.arange(stored.shape[1])
        found: Array = best[stored[best, columns].argmax(axis=0), columns]
        return found
