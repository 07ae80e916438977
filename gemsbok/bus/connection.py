"""A process's connection to Kafka: confirmed writes, offsets, and a watch on the topics."""

import asyncio
import logging
import time
from collections.abc import Sequence
from typing import Any

from aiokafka import AIOKafkaProducer, TopicPartition

from gemsbok.bus import identity, setup
from gemsbok.bus.clients import abandon, client_options, consumer, promptly
from gemsbok.errors import GemsbokError, Unavailable
from gemsbok.settings import Settings
from gemsbok.tasks import Signal, keep
from gemsbok_schemas import codec
from gemsbok_schemas.topics import MAX_RECORD, TOPICS

Headers = Sequence[tuple[str, bytes]]
log = logging.getLogger("gemsbok")
_WATCH = 2.0


class Missing(Unavailable):
    """There is no such topic, and it is not ours to create."""


class Bus:
    """`run` keeps the connection up. While it is down, calls raise `Unavailable` at once."""

    def __init__(self, settings: Settings) -> None:
        self.options = client_options(settings.kafka)
        self.problem: str | None = "Kafka has not answered yet"
        self._kafka = settings.kafka
        self._topics = {
            settings.kafka_name(model, topic.name): topic
            for topic in TOPICS
            for model in (settings.models if topic.per_model else [None])
        }
        self._known: dict[str, tuple[str, int]] = {}
        self._foreign: dict[str, tuple[float, tuple[str, int]]] = {}
        self._checked: set[str] = set()
        self._seen = 0.0
        self._asker: Any = None
        self._producer: Any = None
        self._changed = Signal()
        self._was_lost = False

    async def run(self) -> None:
        await keep("Kafka", self._stay_connected, self._lost)

    async def connected(self) -> None:
        await self._changed.until(lambda: self.problem is None)

    def _lost(self, cause: str) -> None:
        if self.problem is None:
            log.warning("%s", cause)
            self._was_lost = True
        self.problem = cause

    async def _stay_connected(self) -> None:
        # A consumer with nothing assigned has no fetch in the way of its questions.
        async with consumer(self.options) as self._asker:
            await self._prepare_topics()
            self._producer = producer = AIOKafkaProducer(
                **self.options, enable_idempotence=True, max_request_size=MAX_RECORD
            )
            try:
                async with promptly():
                    await producer.start()
                if self._was_lost:
                    log.warning("Kafka is back")
                self.problem = None
                self._changed.fire()
                while self.problem is None:
                    await self._changed.wait(_WATCH)
                    self.check()
                    await self._prepare_topics()
            except Unavailable as error:
                self._lost(str(error))
                raise
            finally:
                # Stopping would flush, and deliver later what was already answered with 503.
                if producer._sender.sender_task:
                    producer._sender.sender_task.cancel()
                await abandon(producer.stop())

    async def _look(self) -> None:
        asked = time.monotonic()
        async with promptly():
            self._known = await identity.describe(self._asker._client, list(self._topics))
        self._seen = asked

    async def _prepare_topics(self) -> None:
        await self._look()
        if self._checked == {self._known.get(name, ("",))[0] for name in self._topics}:
            return
        async with promptly(30), setup.admin_client(self.options) as admin:
            if missing := {n: t for n, t in self._topics.items() if n not in self._known}:
                await setup.create(admin, self._kafka, missing)
            while len(known := self._known) < len(self._topics):
                await asyncio.sleep(0.05)
                await self._look()
            await setup.check(admin, self._topics, {n: size for n, (_, size) in known.items()})
        self._checked = {topic_id for topic_id, _ in known.values()}

    def check(self) -> None:
        if self.problem:
            raise Unavailable(self.problem)

    async def topic_id(self, topic: str, age: float = 0) -> str:
        """Kafka's id of a topic, as it was at most `age` seconds ago."""
        return (await self._about(topic, age))[0]

    async def _about(self, topic: str, age: float) -> tuple[str, int]:
        self.check()
        if topic not in self._topics:
            return await self._about_foreign(topic, age)
        if time.monotonic() - self._seen >= age:
            await self._look()
        if topic not in self._known:
            raise Unavailable(f"topic {topic} is being created")
        return self._known[topic]

    async def _about_foreign(self, topic: str, age: float) -> tuple[str, int]:
        """Asked apart from our own topics, so that its faults do not end the connection."""
        asked = time.monotonic()
        if topic not in self._foreign or asked - self._foreign[topic][0] >= age:
            async with promptly():
                found = await identity.describe(self._asker._client, [topic])
            if not found:
                self._foreign.pop(topic, None)
                raise Missing(f"topic {topic} does not exist; it will be read once it does")
            self._foreign[topic] = asked, found[topic]
        return self._foreign[topic][1]

    async def append(self, topic: str, *records: object, headers: Headers = ()) -> int:
        """Write records in order and return the last one's offset, once Kafka confirms them all."""
        self.check()
        values, producer = [codec.encode(record) for record in records], self._producer
        if max(map(len, values)) > MAX_RECORD - 10_000:  # our fault, so the connection stays
            raise GemsbokError(f"a record for {topic} is too large for Kafka")
        try:
            async with promptly():
                sent = [
                    await producer.send(topic, value, partition=0, headers=list(headers))
                    for value in values
                ]
                return int((await asyncio.gather(*sent))[-1].offset)
        except Unavailable as error:
            if producer is self._producer:  # its sequence numbers may now be wrong for good
                self._lost(str(error))
                self._changed.fire()
            raise

    async def end(self, topic: str) -> int:
        return (await self.ends(topic))[0]

    async def ends(self, topic: str) -> list[int]:
        """The next offset of each partition."""
        return await self._offsets(topic, "end_offsets")

    async def first(self, topic: str) -> int:
        return (await self.firsts(topic))[0]

    async def firsts(self, topic: str) -> list[int]:
        return await self._offsets(topic, "beginning_offsets")

    async def offsets_from(self, topic: str, moment: int) -> list[int]:
        """Of each partition, the first offset with this timestamp or a later one, else its end."""
        ends = await self.ends(topic)
        asked = {TopicPartition(topic, n): moment for n in range(len(ends))}
        async with promptly():
            found = await self._asker.offsets_for_times(asked)
        return [found[p].offset if found[p] else ends[p.partition] for p in asked]

    async def _offsets(self, topic: str, question: str) -> list[int]:
        _, count = await self._about(topic, age=2 * _WATCH)
        partitions = [TopicPartition(topic, n) for n in range(count)]
        async with promptly():
            offsets = await getattr(self._asker, question)(partitions)
        return [offsets[partition] for partition in partitions]

    async def committed(self, group: str, topic: str) -> dict[int, int]:
        """A group's offsets by partition. Each is marked with the id of the topic that it is in."""
        log = await self.topic_id(topic)
        async with promptly(), setup.admin_client(self.options) as admin:
            offsets = await admin.list_consumer_group_offsets(group)
        return {tp.partition: at.offset for tp, at in offsets.items() if at.metadata == log}
