"""Follows a topic of one partition, and never passes over a gap or a new topic in silence."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, Protocol

from aiokafka import TopicPartition
from aiokafka.errors import OffsetOutOfRangeError

from gemsbok.bus.clients import consumer, promptly
from gemsbok.bus.connection import Bus, Headers
from gemsbok.errors import Unavailable


class Record(Protocol):
    @property
    def offset(self) -> int: ...
    @property
    def timestamp(self) -> int: ...
    @property
    def value(self) -> bytes | None: ...
    @property
    def headers(self) -> Headers: ...


class Replaced(Unavailable):
    """The topic was deleted and made anew."""


class Gap(Unavailable):
    """Kafka does not hold the wanted offset. The nearest that it holds is `nearest`."""

    def __init__(self, topic: str, wanted: int, nearest: int) -> None:
        super().__init__(
            f"Kafka does not hold offset {wanted} of {topic}; the nearest is {nearest}"
        )
        self.wanted, self.nearest = wanted, nearest


class Tail:
    def __init__(self, bus: Bus, client: Any, topic: str, log: str) -> None:
        self._bus, self._client, self._log = bus, client, log
        self._partition = TopicPartition(topic, 0)
        self.offset = 0
        client.assign([self._partition])

    @classmethod
    @asynccontextmanager
    async def open(cls, bus: Bus, topic: str, log: str, offset: int) -> AsyncIterator["Tail"]:
        """Start at `offset` of the topic whose id is `log`."""
        async with consumer(bus.options) as client:
            tail = cls(bus, client, topic, log)
            tail.seek(offset)
            yield tail

    def seek(self, offset: int) -> None:
        self.offset = offset
        self._client.seek(self._partition, offset)

    @property
    def lag(self) -> int:
        return max(0, int(self._client.highwater(self._partition) or 0) - self.offset)

    async def read(self, seconds: float = 2) -> list[Record]:
        """The next records, or none after `seconds`. Waits out a broker that is away."""
        topic = self._partition.topic
        async with promptly(None):
            try:
                found = await self._client.getmany(timeout_ms=seconds * 1000, max_records=2000)
            except OffsetOutOfRangeError:
                found = None
        await self._verify(age=0 if found is None else 0.5 if found else 5)
        if found is None:
            nearest = max(self.offset, await self._bus.first(topic))
            nearest = min(nearest, await self._bus.end(topic))
            if nearest != self.offset:
                raise Gap(topic, self.offset, nearest)
            self.seek(self.offset)
            return []
        records: list[Record] = found.get(self._partition, [])
        self.offset = await self._client.position(self._partition)
        return records

    async def _verify(self, age: float) -> None:
        topic = self._partition.topic
        while True:
            try:
                log = await self._bus.topic_id(topic, age)
            except Unavailable:
                await asyncio.sleep(0.2)
                await self._bus.connected()
            else:
                if log != self._log:
                    raise Replaced(f"topic {topic} was made anew")
                return
