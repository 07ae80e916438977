"""Leads one model while it is assigned here: learns live, swaps generations, asks for builds."""

import asyncio
import time
from contextlib import aclosing

from gemsbok.bus import Record
from gemsbok.control import lineup
from gemsbok.errors import Damaged
from gemsbok.service import ModelContext
from gemsbok.tasks import Signal, Trouble, keep, race
from gemsbok_schemas.records import ControlState, Progress
from gemsbok_speed.learner import Learner
from gemsbok_speed.publisher import Publisher

_LOT_BYTES = 2 << 20
_PACE = 0.01  # between updates under load, so that their fixed costs stay small
_LOOK = 2.0
_BACKFILL_QUIET = 5.0
_BACKFILL_LONGEST = 300.0


class Worker:
    def __init__(self, model: ModelContext) -> None:
        self.model = model
        self.assigned = False
        self.highwater = 0
        self._assignment = Signal()
        self._inbox: asyncio.Queue[Record] = asyncio.Queue(1000)
        self._learning = asyncio.Lock()
        self._publisher: Publisher | None = None
        self._avoid: list[range] = []
        self._damaged: set[int] = set()
        self._trouble = Trouble()

    def assign(self, assigned: bool) -> None:
        self.assigned, self.highwater = assigned, 0
        while not self._inbox.empty():  # they may be from a topic that has been replaced
            self._inbox.get_nowait()
        self._assignment.fire()

    def offer(self, record: Record) -> None:
        """From the agent. A record that is dropped here is fetched later, if it is needed."""
        if self._inbox.full():
            self._inbox.get_nowait()
        self._inbox.put_nowait(record)

    def progress(self) -> Progress:
        problem = self._trouble.text
        if self._publisher is None:
            return Progress(activity="catching up", problem=problem)
        learner = self._publisher.learner
        lag = max(0, self.highwater - learner.offset)
        return Progress(
            learner.generation, learner.position, lag, learner.deferred, problem=problem
        )

    async def run(self) -> None:
        await self.model.warm()
        while True:
            await self._assignment.until(lambda: self.assigned)
            await race(
                self._assignment.until(lambda: not self.assigned),
                keep(f"{self.model.name}: speed", self._lead, self._trouble),
            )

    async def _lead(self) -> None:
        """Any failure ends this, and the next call starts from what is stored."""
        try:
            await self.model.bus.connected()
            await self._swap()
            await race(self._learn_live(), self._watch(), self._ask_for_builds())
        finally:
            self._publisher = None

    @property
    def _current(self) -> Publisher:
        assert self._publisher
        return self._publisher

    def _is_current(self, state: ControlState) -> bool:
        if self._publisher is None:
            return False
        learner, wanted = self._publisher.learner, lineup.wanted(state, self._damaged)
        # What it left to a build is its own to learn after all, if that build does not serve.
        owed = learner.deferred and learner.built_until < lineup.built_until(state)
        return learner.generation == (wanted and wanted.number) and not owed

    async def _swap(self) -> None:
        """Bring the wanted generation up to date beside the live one, then put it in service."""
        if (learner := await self._prepare()) is None:
            return
        await asyncio.to_thread(learner.replay_archive)
        await learner.catch_up()
        async with self._learning:
            await learner.catch_up()
            self._publisher = await Publisher.claim(self.model, learner)
        self._trouble.clear()
        self.model.context.heartbeats.hurry()

    async def _prepare(self) -> Learner | None:
        """A learner on the best generation that loads, unless that one is in service."""
        model = self.model
        state = await model.control.opened()
        checkpoint = state.checkpoint.activation if state.checkpoint else None
        while True:
            if self._is_current(state):
                return None
            generation = lineup.wanted(state, self._damaged)
            try:
                return await asyncio.to_thread(
                    Learner, model, state, generation, checkpoint, self._avoid
                )
            except Damaged as error:
                if generation is None:
                    raise
                if checkpoint is None:
                    self._damaged.add(generation.number)
                    await model.report_damage(generation.number, error)
                checkpoint = None  # it may be the checkpoint alone, which a replay replaces

    async def _learn_live(self) -> None:
        while True:
            records, size = [await self._inbox.get()], 0
            began = time.monotonic()
            async with self._learning:
                while size < _LOT_BYTES and not self._inbox.empty():
                    records.append(self._inbox.get_nowait())
                    size += len(records[-1].value or b"")
                await self._take(records)
            if size < _LOT_BYTES:
                await asyncio.sleep(max(0, began + _PACE - time.monotonic()))

    async def _take(self, records: list[Record]) -> None:
        offset = self._current.learner.offset
        new = [record for record in records if record.offset >= offset]
        if any(record.offset != expected for expected, record in enumerate(new, offset)):
            await self._fetch(max(record.offset for record in new) + 1)
        elif new:
            await self._advance(new, offset + len(new))

    async def _fetch(self, end: int) -> None:
        async with aclosing(self._current.learner.unread(end)) as lots:
            async for records, following in lots:
                await self._advance(records, following)

    async def _advance(self, records: list[Record], following: int) -> None:
        model, publisher = self.model, self._current
        headers = (header for record in records for header in record.headers)
        with model.telemetry.follow("learn", headers, model.name) as trace:
            changed = await asyncio.to_thread(
                publisher.learner.take, records, following, self.highwater
            )
            for changes, end in changed:
                await publisher.publish(changes, end, records[0].timestamp, trace)

    async def _watch(self) -> None:
        """Return when the log that we were following is no longer the model's."""
        model, control = self.model, self.model.control
        looked, end = time.monotonic(), 0
        while True:
            state, learner = control.state, self._current.learner
            if (state.resets, state.events_log) != (learner.state.resets, learner.state.events_log):
                return
            if not self._is_current(state):
                await self._swap()
                continue
            if time.monotonic() - looked >= _LOOK:
                async with self._learning:
                    await self._current.verify()
                    if self._inbox.empty():
                        await self._fetch(end)  # there a look ago, and still not delivered
                looked, end = time.monotonic(), await model.bus.end(model.events)
                await self._current.checkpoint_if_due(self._learning)
            if control.state is state:
                await control.changed.wait(_LOOK)

    async def _ask_for_builds(self) -> None:
        """Ask for one when a backfill has paused, or has gone on for long."""
        asked = seen = 0
        since = time.monotonic()
        while True:
            await asyncio.sleep(_BACKFILL_QUIET)
            until, state = self._current.learner.deferred_until, self.model.control.state
            if until <= max(asked, lineup.built_until(state)):
                since = time.monotonic()
            elif until == seen or time.monotonic() - since > _BACKFILL_LONGEST:
                await self.model.ask_for_build(f"backfill-{until}", until)
                asked = until
            seen = until
