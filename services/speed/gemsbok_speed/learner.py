"""One generation, brought forward through the events that came after it."""

import asyncio
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing
from itertools import groupby, pairwise

import numpy as np
import pyarrow as pa

from gemsbok import archive, generations, tables
from gemsbok.app import Model, Tables
from gemsbok.bus import Record, Tail
from gemsbok.control import lineup
from gemsbok.erasure import Tombstones
from gemsbok.errors import Damaged
from gemsbok.ledger import BULK, Entry, Ledger, is_bulk
from gemsbok.service import ModelContext
from gemsbok_schemas.records import Activation, ArchiveFile, ControlState, Generation

BACKLOG = 250_000  # live events that may wait before the older ones are left to a build
REPLAY = 5_000_000  # archived events that a start or a swap learns; older ones are left too
_REPLAY_STEP = 1_000_000


class Learner:
    """Made in a thread. `avoid` lists the ranges of positions on which the app has failed."""

    def __init__(
        self,
        context: ModelContext,
        state: ControlState,
        generation: Generation | None,
        checkpoint: Activation | None,
        avoid: list[range],
    ) -> None:
        self._context, self._avoid, self.state = context, avoid, state
        self._ledger = Ledger(context.store, state, context.app.takes)
        self.offset = state.position - state.base  # the next record for the ledger
        self.generation = generation.number if generation else None
        self.model: Model | None = None
        self.position = generation.position if generation else state.position
        self.deferred = self.deferred_until = 0
        # An older generation than the newest has to learn all that the newest was built on.
        self.built_until = lineup.built_until(state)
        if checkpoint and checkpoint.deferred and self.position < self.built_until:
            checkpoint = None
        if generation:
            arrays = generations.map_arrays(context.store, generation)
            self.model = generations.open_model(context.app, generation, arrays)
            if checkpoint and checkpoint.generation == generation.number:
                generations.restore(context.store, self.model, checkpoint.changes)
                self.position = checkpoint.position
                self._defer(checkpoint.deferred, checkpoint.position)

    def replay_archive(self) -> None:
        """Learn what was archived after the generation or checkpoint; Kafka may have dropped it."""
        store, start = self._context.store, self.position
        # Tombstones come first: they are for the generation, and the events are read without them.
        for kind, extra in self._context.app.extras.items():
            own = archive.files_of(self.state.files, kind)
            own = [file for file in own if self.model and not self._avoids(file.start, file.end)]
            if (rows := archive.read_extra(store, own, extra.key, start)) is not None:
                self._guarded(kind, rows.drop_columns(archive.POSITION), range(start, own[-1].end))
        files = [f for f in archive.files_of(self.state.files) if f.end > start]
        tombstones = Tombstones.of(store, self.state.files if files else [])
        waiting = sum(file.rows for file in files if not is_bulk(file))
        pending: list[pa.Table] = []
        for file in files:
            late = waiting > REPLAY and file.start >= self.built_until
            late = late or self._avoids(max(file.start, self.position), file.end)
            pending += self._archived_rows(file, late, tombstones)
            waiting -= 0 if is_bulk(file) else file.rows
            if file is files[-1] or sum(map(len, pending)) >= _REPLAY_STEP:
                self._learn(pending, file.end)
                pending = []
        self.position = max(self.position, self.state.position)

    def _archived_rows(
        self, file: ArchiveFile, late: bool, tombstones: Tombstones
    ) -> Iterator[pa.Table]:
        """As `take` would have it: of a backfill, which is one position, the urgent rows alone."""
        rows = tombstones.spare(archive.read_placed(self._context.store, file))
        positions = rows[archive.POSITION].to_numpy()
        at = int(np.searchsorted(positions, self.position))
        rows = rows.drop_columns(archive.POSITION)
        cuts = (
            [at, len(rows)]
            if late
            else [at, *(at + 1 + np.flatnonzero(np.diff(positions[at:]))), len(rows)]
        )
        for start, stop in pairwise(cuts):
            if late or (stop - start > BULK and positions[start] >= self.built_until):
                yield from (rows[at:start], self._context.app.urgent(rows[start:stop]))
                self._defer(int(stop - start), file.end)
                at = stop
        yield rows[at:]

    async def unread(self, end: int) -> AsyncGenerator[tuple[list[Record], int], None]:
        """The records from `offset` to `end`, and the offset that follows each lot."""
        context = self._context
        if self.offset < end:
            log = self.state.events_log or ""
            async with Tail.open(context.bus, context.events, log, self.offset) as tail:
                while tail.offset < end:
                    yield await tail.read(), tail.offset

    async def catch_up(self) -> None:
        """Learn all that Kafka has now."""
        end = await self._context.bus.end(self._context.events)
        async with aclosing(self.unread(end)) as lots:
            async for records, following in lots:
                await asyncio.to_thread(self.take, records, following, end)

    def take(self, records: Sequence[Record], following: int, end: int) -> list[tuple[Tables, int]]:
        """Learn the next records, up to the offset `following`, of a topic that ends at `end`.

        Returns the changes for each run of one kind, with the position that follows it.
        """
        entries = [self._ledger.admit(record) for record in records]
        self.offset, position = following, self.state.base + following
        entries = [entry for entry in entries if entry.count and entry.position >= self.position]
        live = sum(entry.count for entry in entries if entry.count <= BULK)
        behind = live * (end - following) > BACKLOG * len(records)
        changed = []
        for kind, group in groupby(entries if self.model else [], lambda entry: entry.kind):
            run = list(group)
            stop = position if run[-1] is entries[-1] else run[-1].position + 1
            if kind == archive.EVENTS:
                pieces = [rows for entry in run for rows in self._rows(entry, behind)]
            else:
                pieces = [entry.rows(self._context.store) for entry in run]
            if changes := self._learn(pieces, stop, kind):
                changed.append((changes, stop))
        self.position = max(self.position, position)
        return changed

    def _rows(self, entry: Entry, behind: bool) -> list[pa.Table]:
        context = self._context
        later = behind or entry.count > BULK or self._avoids(entry.position, entry.position + 1)
        try:
            unneeded = later and entry.file and not entry.urgent
            rows = [] if unneeded else [entry.rows(context.store)]
        except Damaged:  # compacted away since, or lost, which batch reports
            later, rows = True, []
        if later:
            self._defer(entry.count, entry.position + 1)
        return [context.app.urgent(each) for each in rows] if later else rows

    def _avoids(self, start: int, end: int) -> bool:
        return any(start < span.stop and span.start < end for span in self._avoid)

    def _defer(self, count: int, until: int) -> None:
        if count:
            self.deferred += count
            self.deferred_until = max(self.deferred_until, until)

    def _learn(
        self, pieces: list[pa.Table], position: int, kind: str = archive.EVENTS
    ) -> Tables | None:
        start, self.position = self.position, max(self.position, position)
        if self.model is None or not any(map(len, pieces)):
            return None
        return self._guarded(kind, tables.concat(pieces).combine_chunks(), range(start, position))

    def _guarded(self, kind: str, rows: pa.Table, span: range) -> Tables:
        assert self.model
        try:
            if kind == archive.EVENTS:
                return self.model.learn(rows)
            return self.model.learn_extra(kind, rows)
        except Exception:
            self._avoid.append(span)
            raise
