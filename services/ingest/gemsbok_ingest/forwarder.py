"""Moves outside producers' records to `events`, from `input` or from a topic that is followed.

Each carries its source offset, so it counts once however often it is moved. The group's offsets
only say where to go on.
"""

import asyncio
import time
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any

from aiokafka.errors import (
    CommitFailedError,
    IllegalStateError,
    NoOffsetForPartitionError,
    OffsetOutOfRangeError,
)
from aiokafka.structs import OffsetAndMetadata

from gemsbok.bus import Missing, Record, Replaced
from gemsbok.bus.clients import consumer, promptly
from gemsbok.bus.feeds import Feed
from gemsbok.errors import BadInput, Unavailable
from gemsbok.tasks import Trouble, keep
from gemsbok_ingest.formats import format_of
from gemsbok_ingest.packer import Packer
from gemsbok_ingest.sifting import sift
from gemsbok_schemas.records import Started

_COMMIT_INTERVAL = 0.5
_PAUSE = 1
_FEW = 50  # records that are decoded sooner than a thread would start
_LETTERS_AT_ONCE = 500


class Forwarder:
    def __init__(self, packer: Packer, feed: Feed) -> None:
        self._packer, self._model, self._feed = packer, packer.model, feed
        self._format = format_of(feed.follow, self._model.app, f"models.{self._model.name}.follow")
        self._start = feed.follow.start if feed.follow else None
        self.lag = 0
        self._trouble = Trouble()
        self._waiting: dict[Any, str] = {}  # the cause, by partition

    @property
    def problem(self) -> str | None:
        return self._trouble.text or next(iter(self._waiting.values()), None)

    async def run(self) -> None:
        await keep(self._feed.topic, self._follow, self._trouble)

    async def _follow(self) -> None:
        bus, topic = self._model.bus, self._feed.topic
        await bus.connected()
        try:
            log = await bus.topic_id(topic)
        except Missing:
            self._all_is_new()
            raise
        await self._begin(log)
        async with consumer(
            bus.options,
            group_id=self._feed.group,
            isolation_level="read_committed",
            session_timeout_ms=6000,
            heartbeat_interval_ms=1500,
            metadata_max_age_ms=10_000,  # how soon a new partition is noticed
        ) as client:
            client.subscribe([topic])
            committed: dict[Any, int] = {}
            last_commit, seconds = 0.0, 2.0
            while True:
                async with promptly(None):
                    try:
                        found = await client.getmany(timeout_ms=seconds * 1000, max_records=10_000)
                    except (NoOffsetForPartitionError, OffsetOutOfRangeError):
                        found = None
                if log != await bus.topic_id(topic, age=5 if found == {} else 0.5):
                    raise Replaced(f"topic {topic} was made anew")
                self._trouble.clear()
                if found is None or committed.keys() != client.assignment():
                    # What was fetched is fetched again, from offsets that are known to be right.
                    committed, self._waiting = await self._place(client, log), {}
                    continue
                for partition, records in found.items():
                    if cause := await self._forward(log, partition.partition, records):
                        self._waiting[partition] = cause
                        client.seek(partition, records[0].offset)
                    else:
                        self._waiting.pop(partition, None)
                if found.keys() & self._waiting.keys():
                    await asyncio.sleep(_PAUSE)
                seconds = _COMMIT_INTERVAL if found else 2
                if time.monotonic() - last_commit >= _COMMIT_INTERVAL:
                    last_commit = time.monotonic()
                    await self._commit(client, log, committed)

    def _all_is_new(self) -> None:
        """Whatever a topic of this name holds from now on was written after the start."""
        if self._start == "latest":
            self._start = "earliest"

    async def _begin(self, log: str) -> None:
        """Fix where a followed topic starts, for all partitions and before any copy reads it."""
        model, bus, feed = self._model, self._model.bus, self._feed
        if self._start is None:
            return
        if isinstance(self._start, datetime):
            offsets = await bus.offsets_from(feed.topic, round(self._start.timestamp() * 1000))
        else:
            offsets = await (bus.ends if self._start == "latest" else bus.firsts)(feed.topic)
        starts = {feed.source(log, n): offset for n, offset in enumerate(offsets)}
        if starts.keys().isdisjoint((await model.control.sync()).sources):
            await model.control.append(Started(starts))
        self._all_is_new()

    async def _place(self, client: Any, log: str) -> dict[Any, int]:
        """Seek to the first record not known to be forwarded, and report a gap before it."""
        model, bus, feed, assigned = self._model, self._model.bus, self._feed, client.assignment()
        archived = (await model.control.sync()).sources
        committed = await bus.committed(feed.group, feed.topic)
        firsts, ends = await bus.firsts(feed.topic), await bus.ends(feed.topic)
        placed = {}
        for partition in assigned:
            n = partition.partition
            wanted = max(committed.get(n, 0), archived.get(feed.source(log, n), 0))
            offset = min(max(wanted, firsts[n]), ends[n])
            if offset != wanted:
                await model.control.notice(
                    f"Kafka lost offsets {min(offset, wanted)} to {max(offset, wanted) - 1} of "
                    f"{feed.topic}, partition {n}; ingest was at {wanted}"
                )
            if partition in client.assignment():
                client.seek(partition, offset)
                placed[partition] = committed.get(n, 0)
        return placed

    async def _commit(self, client: Any, log: str, committed: dict[Any, int]) -> None:
        async with promptly():
            with suppress(CommitFailedError, IllegalStateError):  # the group is rebalancing
                at = {partition: await client.position(partition) for partition in committed}
                self.lag = sum(max(0, (client.highwater(p) or 0) - n) for p, n in at.items())
                if at != committed:
                    await client.commit({p: OffsetAndMetadata(n, log) for p, n in at.items()})
                    committed.update(at)

    async def _forward(self, log: str, partition: int, records: list[Record]) -> str | None:
        """Returns the cause if the records have to wait, as for a schema registry that is away."""
        model, feed, follow = self._model, self._feed, self._feed.follow
        if follow:  # a tombstone is Kafka's housekeeping, and no event
            records = [record for record in records if record.value is not None]
        if not records:
            return None
        source = feed.source(log, partition)
        read = partial(sift, form=self._format, records=records, source=source, stamp=bool(follow))
        small = len(records) < _FEW and not (follow and follow.registry)
        try:
            (letters, pieces), resets = await model.settled(read, small)
        except (BadInput, Unavailable) as error:
            return f"{feed.topic} waits: {error}"
        for at in range(0, len(letters), _LETTERS_AT_ONCE):
            await model.dead_letters(feed.topic, letters[at : at + _LETTERS_AT_ONCE], partition)
        headers = (header for record in records for header in record.headers)
        with model.telemetry.follow("forward", headers, model.name) as trace:
            # Strictly in order: a later offset in `events` says that every earlier one is there.
            for rows, requests in pieces:
                await self._packer.write(rows, requests, resets, trace)
        return None
