"""Keeps a model's control state current, starting from its snapshot in the store."""

import asyncio
from collections.abc import Callable
from dataclasses import replace

from gemsbok import clock
from gemsbok.bus import Bus, Gap, Record, Tail
from gemsbok.bus.clients import promptly
from gemsbok.control.fold import fold, noticed
from gemsbok.errors import BadSettings, Damaged, Unavailable
from gemsbok.store import Store
from gemsbok.tasks import Signal, keep
from gemsbok_schemas import codec
from gemsbok_schemas.records import ControlRecord, ControlState, LogOpened, Notice

SNAPSHOT = "control.avro"


class Control:
    def __init__(self, bus: Bus, store: Store, topic: str, events_topic: str, rows: str) -> None:
        self._bus, self._store, self._rows = bus, store, rows
        self._topic, self._events_topic = topic, events_topic
        self.state = ControlState()
        self.changed = Signal()
        self.problem: str | None = None
        self.on_bad: Callable[[Record, str], None] | None = None

    async def run(self) -> None:
        await keep(self._topic, self._follow, lambda cause: setattr(self, "problem", cause))

    async def _follow(self) -> None:
        await self._bus.connected()
        log = await self._bus.topic_id(self._topic)
        first = await self._bus.first(self._topic)
        state = self.state
        if state.control_log != log or state.control_offset < first:
            state = await asyncio.to_thread(self._read_snapshot)
        if state.control_log != log:
            state = replace(state, control_log=log, control_offset=0)
        async with Tail.open(self._bus, self._topic, log, state.control_offset) as tail:
            self.problem = None
            while True:
                if state.rows not in (None, self._rows):
                    raise BadSettings(
                        f"{self._events_topic} holds {state.rows} records, which its model's app "
                        "does not read; give the new model another name"
                    )
                if state is not self.state:
                    self.state = state
                    self.changed.fire()
                try:
                    for record in await tail.read():
                        state = self._fold(state, record)
                except Gap as gap:
                    if gap.wanted < gap.nearest > first:
                        raise  # start again, from a snapshot that is likely to be newer
                    state = noticed(state, Notice(str(gap), clock.now()))
                    tail.seek(gap.nearest)
                if state.control_offset != tail.offset:
                    state = replace(state, control_offset=tail.offset)

    def _fold(self, state: ControlState, record: Record) -> ControlState:
        try:
            return fold(state, codec.decode(record.value, ControlRecord))
        except codec.BadRecord as error:
            if self.on_bad:
                self.on_bad(record, str(error))
            text = f"record {record.offset} of {self._topic} is bad: {error}"
            return noticed(state, Notice(text, record.timestamp, dead_letters=1))

    def _read_snapshot(self) -> ControlState:
        if not self._store.exists(SNAPSHOT):
            return ControlState()
        try:
            return codec.decode(self._store.get(SNAPSHOT).to_pybytes(), ControlState)
        except codec.BadRecord as error:
            raise Damaged(f"{self._store.prefix}/{SNAPSHOT} cannot be read: {error}") from error

    async def snapshot(self) -> ControlState:
        """Write the state to the store, which can then restore the model without Kafka."""
        state = self.state
        if state.control_log != await self._bus.topic_id(self._topic):
            raise Unavailable(f"topic {self._topic} was made anew")
        await asyncio.to_thread(self._store.put, SNAPSHOT, [codec.encode(state)])
        return state

    async def sync(self) -> ControlState:
        """The state with every record that was written before this call."""
        return await self._reach(await self._bus.end(self._topic))

    async def append(self, record: ControlRecord) -> ControlState:
        """Write a record; the state that comes back shows whether it was valid."""
        return await self._reach(await self._bus.append(self._topic, record) + 1)

    async def notice(self, text: str, dead_letters: int = 0) -> None:
        if all(known.text != text for known in self.state.notices):
            await self.append(Notice(text, clock.now(), dead_letters))

    async def _reach(self, offset: int) -> ControlState:
        log = await self._bus.topic_id(self._topic, age=0.5)
        try:
            async with promptly(10):
                await self.changed.until(
                    lambda: self.state.control_log == log and self.state.control_offset >= offset
                )
        except Unavailable as error:
            raise Unavailable(self.problem or str(error)) from error
        return self.state

    async def opened(self) -> ControlState:
        """A current state whose positions are those of today's events topic."""
        while True:
            state = await self.sync()
            log = await self._bus.topic_id(self._events_topic)  # after the state, so never older
            if state.events_log == log:
                return state
            await self.append(LogOpened(log, state.events_log, self._rows, clock.now()))

    async def events_end(self) -> int:
        """The position after everything that has been acknowledged."""
        return (await self.opened()).base + await self._bus.end(self._events_topic)

    async def archived_within(self, seconds: float) -> bool:
        """Wait until all that has been acknowledged is archived, and say whether it is."""
        end = await self.events_end()
        return await self.changed.within(seconds, lambda: self.state.position >= end)
