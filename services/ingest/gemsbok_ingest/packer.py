"""Turns requests into records of the events topic: small ones share one, large ones are files."""

import asyncio
from collections import deque
from dataclasses import dataclass, replace

import pyarrow as pa

from gemsbok import archive, clock, tables
from gemsbok.bus import Headers
from gemsbok.service import ModelContext
from gemsbok.telemetry import MOST_TRACES
from gemsbok_schemas.records import Events, Request

INLINE = 800_000  # bytes
REQUEST_BYTES = 150  # more than a request takes in the envelope
_LINGER = 0.004


@dataclass
class _Waiting:
    kind: str
    rows: pa.Table
    requests: list[Request]
    resets: int | None
    size: int
    trace: Headers
    done: asyncio.Future[None]

    def goes_with(self, other: "_Waiting") -> bool:
        return (self.kind, self.resets) == (other.kind, other.resets)


class Packer:
    def __init__(self, model: ModelContext) -> None:
        self.model = model
        self.written = 0
        self._queue: deque[_Waiting] = deque()
        self._wake = asyncio.Event()

    async def write(
        self,
        rows: pa.Table,
        requests: list[Request],
        resets: int | None,
        trace: Headers,
        kind: str = archive.EVENTS,
    ) -> None:
        """Return once Kafka has confirmed the rows. Only a single request may be large."""
        model = self.model
        model.bus.check()
        size = rows.get_total_buffer_size() + REQUEST_BYTES * len(requests)
        if size > INLINE:
            record = await asyncio.to_thread(self._by_reference, kind, rows, requests)
            await model.bus.append(model.events, replace(record, resets=resets), headers=trace)
        else:
            done = asyncio.get_running_loop().create_future()
            self._queue.append(_Waiting(kind, rows, requests, resets, size, trace, done))
            self._wake.set()
            await done
        self.written += len(rows)

    def _by_reference(self, kind: str, rows: pa.Table, requests: list[Request]) -> Events:
        file = archive.write(self.model.store, _stamped(rows), kind)
        urgent = self.model.app.urgent(rows) if kind == archive.EVENTS else rows
        return Events(requests, file=file, urgent=len(urgent), kind=kind)

    async def run(self) -> None:
        """One record is under way at a time; what arrives meanwhile shares the next."""
        while True:
            await self._wake.wait()
            self._wake.clear()
            while self._queue:
                group = self._next_group()
                await self._send(group)
                # Every reader pays for each record. A lone client, though, is never held back.
                if len(group) > 1 and sum(w.size for w in self._queue) < INLINE // 100:
                    await asyncio.sleep(_LINGER)

    def _next_group(self) -> list[_Waiting]:
        group, room, first = [], INLINE, self._queue[0]
        while self._queue and self._queue[0].size <= room and self._queue[0].goes_with(first):
            group.append(self._queue.popleft())
            room -= group[-1].size
        return group

    async def _send(self, group: list[_Waiting]) -> None:
        failure = None
        try:
            rows = _stamped(tables.concat([each.rows for each in group]).combine_chunks())
            requests = [request for each in group for request in each.requests]
            record = Events(
                requests, tables.to_bytes(rows), kind=group[0].kind, resets=group[0].resets
            )
            trace = [header for each in group for header in each.trace][:MOST_TRACES]
            await self.model.bus.append(self.model.events, record, headers=trace)
        except Exception as error:
            failure = error
        for each in group:
            if each.done.cancelled():
                continue
            if failure:
                each.done.set_exception(failure)
            else:
                each.done.set_result(None)


def _stamped(rows: pa.Table) -> pa.Table:
    """Rows without a time get the present, once, so that every reader sees the same."""
    times = rows["time"]
    if not times.null_count:
        return rows
    filled = times.fill_null(pa.scalar(clock.now(), times.type, from_pandas=False))
    return rows.set_column(rows.schema.get_field_index("time"), "time", filled)
