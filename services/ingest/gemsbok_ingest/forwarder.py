"""Moves outside producers' records from `input` to `events`.

Each carries its source offset, so it counts once however often it is moved. The group's offsets
only say where to go on.
"""

import asyncio
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from typing import Any

import pyarrow as pa
from aiokafka.errors import (
    CommitFailedError,
    IllegalStateError,
    NoOffsetForPartitionError,
    OffsetOutOfRangeError,
)
from aiokafka.structs import OffsetAndMetadata

from gemsbok.app import App
from gemsbok.bus import Record, Replaced
from gemsbok.bus.clients import consumer, promptly
from gemsbok.errors import BadRow
from gemsbok.tasks import Trouble, keep
from gemsbok_ingest.packer import INLINE, REQUEST_BYTES, Packer
from gemsbok_schemas import codec
from gemsbok_schemas.records import Request

_COMMIT_INTERVAL = 0.5
_CHUNK = INLINE * 3 // 4  # a row takes a little more room in Arrow than in Avro


class Forwarder:
    def __init__(self, packer: Packer) -> None:
        self._packer, self._model = packer, packer.model
        self.lag = 0
        self.trouble = Trouble()

    async def run(self) -> None:
        await keep(self._model.input, self._follow, self.trouble)

    async def _follow(self) -> None:
        model, bus = self._model, self._model.bus
        await bus.connected()
        log = await bus.topic_id(model.input)
        async with consumer(
            bus.options,
            group_id=model.input_group,
            isolation_level="read_committed",
            session_timeout_ms=6000,
            heartbeat_interval_ms=1500,
            metadata_max_age_ms=30_000,
        ) as client:
            client.subscribe([model.input])
            committed: dict[Any, int] = {}
            last_commit, seconds = 0.0, 2.0
            while True:
                async with promptly(None):
                    try:
                        found = await client.getmany(timeout_ms=seconds * 1000, max_records=10_000)
                    except (NoOffsetForPartitionError, OffsetOutOfRangeError):
                        found = None
                if log != await bus.topic_id(model.input, age=5 if found == {} else 0.5):
                    raise Replaced(f"topic {model.input} was made anew")
                self.trouble.clear()
                if found is None or committed.keys() != client.assignment():
                    # What was fetched is fetched again, from offsets that are known to be right.
                    committed = await self._place(client, log)
                    continue
                for partition, records in found.items():
                    await self._forward(log, partition.partition, records)
                seconds = _COMMIT_INTERVAL if found else 2
                if time.monotonic() - last_commit >= _COMMIT_INTERVAL:
                    last_commit = time.monotonic()
                    await self._commit(client, log, committed)

    async def _place(self, client: Any, log: str) -> dict[Any, int]:
        """Seek to the first record not known to be forwarded, and report a gap before it."""
        model, assigned = self._model, client.assignment()
        archived = (await model.control.sync()).sources
        committed = await model.bus.committed(model.input_group, model.input)
        ends = await model.bus.ends(model.input)
        placed = {}
        for partition in assigned:
            n = partition.partition
            wanted = max(committed.get(n, 0), archived.get(_source(log, n), 0))
            offset = min(max(wanted, await model.bus.first(model.input, n)), ends[n])
            if offset != wanted:
                await model.control.notice(
                    f"Kafka lost offsets {min(offset, wanted)} to {max(offset, wanted) - 1} of "
                    f"{model.input}, partition {n}; ingest was at {wanted}"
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

    async def _forward(self, log: str, partition: int, records: list[Record]) -> None:
        model, source = self._model, _source(log, partition)
        # Strictly in order: a later offset in `events` says that every earlier one is there.
        for chunk in _chunks(records):
            if len(chunk) < 50:
                rows, bad = _decode(model.app, chunk)
            else:
                rows, bad = await asyncio.to_thread(_decode, model.app, chunk)
            letters = [(record, bad[record.offset]) for record in chunk if record.offset in bad]
            await model.dead_letters(model.input, letters, partition)
            headers = (header for record in chunk for header in record.headers)
            with model.telemetry.follow("forward", headers, model.name) as trace:
                await self._packer.write(rows, list(_runs(source, chunk, bad)), trace)


def _source(log: str, partition: int) -> str:
    return f"input:{log}:{partition}"


def _chunks(records: list[Record]) -> Iterator[list[Record]]:
    """Lists that each fit one record of `events`, but for a lone large one."""
    start, room = 0, _CHUNK
    for at, record in enumerate(records):
        size = len(record.value or b"") + REQUEST_BYTES
        if size > room and at > start:
            yield records[start:at]
            start, room = at, _CHUNK
        room -= size
    yield records[start:]


def _decode(app: App[Any], records: list[Record]) -> tuple[pa.Table, dict[int, str]]:
    """The good rows, and the cause for each other offset."""
    good, bad = {}, {}
    for record in records:
        try:
            name, fields = codec.decode_fields(record.value)
            if name != app.record:
                raise codec.BadRecord(f"it is a {name}, and this model takes {app.record}")
            good[record.offset] = fields
        except codec.BadRecord as error:
            bad[record.offset] = str(error)
    rest, offsets, kept = app.from_records(list(good.values())), list(good), []
    while True:
        try:
            app.check(rest)
        except BadRow as error:
            bad[offsets[len(offsets) - len(rest) + error.row - 1]] = error.cause
            kept.append(rest.slice(0, error.row - 1))
            rest = rest.slice(error.row)
        else:
            return pa.concat_tables([*kept, rest]).combine_chunks(), bad


def _runs(source: str, records: list[Record], bad: dict[int, str]) -> Iterator[Request]:
    """A request for each unbroken run of good offsets, or of bad ones."""
    if not bad and records[-1].offset - records[0].offset == len(records) - 1:
        yield Request(len(records), None, source, records[0].offset)
        return
    for (_, is_bad), run in groupby(
        enumerate(records), lambda e: (e[1].offset - e[0], e[1].offset in bad)
    ):
        offsets = [record.offset for _, record in run]
        rows, rejected = (0, len(offsets)) if is_bad else (len(offsets), 0)
        yield Request(rows, None, source, offsets[0], rejected)
