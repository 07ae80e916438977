"""Who is alive: this process says so on the heartbeats topic, and hears the others there."""

import asyncio
import os
import socket
from collections.abc import Callable
from contextlib import suppress

import xxhash

from gemsbok import clock
from gemsbok.bus import Bus, Gap, Tail
from gemsbok.errors import Unavailable
from gemsbok.tasks import Signal, keep, race
from gemsbok_schemas import codec
from gemsbok_schemas.records import Heartbeat, Progress

INTERVAL = 1.5
SILENCE_MS = 5000  # after this a copy counts as dead
_LOOK_BACK = 500  # records: at this interval, the live copies of a large deployment


class Heartbeats:
    def __init__(self, bus: Bus, topic: str, instance: str) -> None:
        self._bus, self._topic, self._instance = bus, topic, instance
        self.reports: dict[str, Callable[[], dict[str, Progress]]] = {}
        self._heard: dict[tuple[str, str], Heartbeat] = {}
        self._news = asyncio.Event()
        self.current = False  # we have heard ourselves, and so all who spoke before
        self.changed = Signal()

    async def run(self) -> None:
        await race(keep("heartbeats", self._beat), keep("heartbeats", self._listen))

    def hurry(self) -> None:
        """Send the next heartbeat now, because someone may be waiting for what it says."""
        self._news.set()

    async def send(self, stopping: bool = False) -> None:
        who = self._instance, socket.gethostname(), os.getpid(), clock.now(), stopping
        beats = [Heartbeat(service, *who, report()) for service, report in self.reports.items()]
        await self._bus.append(self._topic, *beats)

    async def _beat(self) -> None:
        await self._bus.connected()
        self._news.clear()
        with suppress(Unavailable):  # the bus says so itself
            await self.send()
        await asyncio.sleep(0.05)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._news.wait(), INTERVAL)

    async def _listen(self) -> None:
        await self._bus.connected()
        log = await self._bus.topic_id(self._topic)
        start = max(0, await self._bus.end(self._topic) - _LOOK_BACK)
        async with Tail.open(self._bus, self._topic, log, start) as tail:
            while True:
                try:
                    records = await tail.read()
                except Gap as gap:  # old heartbeats are worth nothing
                    tail.seek(gap.nearest)
                    continue
                for record in records:
                    with suppress(codec.BadRecord):
                        beat = codec.decode(record.value, Heartbeat)
                        self._heard[beat.service, beat.instance] = beat
                        self.current |= beat.instance == self._instance
                self._heard = {(b.service, b.instance): b for b in self.live()}
                self.changed.fire()

    def live(self, service: str | None = None) -> list[Heartbeat]:
        since = clock.now() - SILENCE_MS
        return [
            beat
            for beat in self._heard.values()
            if beat.time > since and not beat.stopping and service in (None, beat.service)
        ]

    def owns(self, service: str, model: str) -> bool:
        """Whether this copy should do the service's work for a model.

        This only saves effort: if two copies both think so, commits still decide.
        """
        # Once heard, we count ourselves in: an outage of Kafka should not end a build.
        copies = [beat.instance for beat in self.live(service)] + [self._instance] * self.current
        chosen = max(
            copies, key=lambda c: xxhash.xxh3_64_intdigest((c + model).encode()), default=None
        )
        return chosen == self._instance
