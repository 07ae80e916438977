"""Drops repeats from the events topic. Batch and speed both read through this, so they agree.

A decision depends only on the records before it, never on a reader's clock or starting point.
"""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field

import pyarrow as pa

from gemsbok import archive, tables
from gemsbok.bus import Record
from gemsbok.clock import DAY
from gemsbok.control.fold import FILE_SOURCE
from gemsbok.errors import Damaged
from gemsbok.store import Store
from gemsbok_schemas import codec
from gemsbok_schemas.records import ArchiveFile, ControlState, Events, Request, StoredFile

KEY_WINDOW = DAY
MOST_KEYS = 1_000_000
BULK = 50_000  # a record with more rows than this is a backfill, which is left to a build


def is_bulk(file: ArchiveFile) -> bool:
    return file.end - file.start == 1 and file.rows > BULK


@dataclass
class Entry:
    """What is new in one record of the events topic."""

    position: int
    record: Record
    kind: str = archive.EVENTS
    count: int = 0
    inline: pa.Table | None = None
    file: StoredFile | None = None
    skip: int = 0  # rows at the start of the file that were seen before
    urgent: int = 0
    keys: list[int] = field(default_factory=list)
    sources: dict[str, int] = field(default_factory=dict)
    rejected: int = 0
    fault: str | None = None  # why the record itself is bad

    def rows(self, store: Store) -> pa.Table:
        return archive.read(store, self.file).slice(self.skip) if self.file else self.inline


class Ledger:
    """The sources and idempotency keys seen so far, starting where the archive ends."""

    def __init__(
        self, store: Store, state: ControlState, takes: Callable[[str, pa.Schema | None], bool]
    ) -> None:
        self._takes, self._base = takes, state.base
        self._sources, self._resets = dict(state.sources), state.resets
        self.damage: str | None = None
        self._keys: OrderedDict[int, int] = OrderedDict()
        for file in archive.files_of(state.files, archive.KEYS):
            try:
                seen = archive.read(store, file.file)
            except Damaged as error:
                self.damage = f"{error}, so a retry of a request from that time may count twice"
                continue
            for key, time in zip(seen["key"].to_pylist(), seen["time"].to_pylist(), strict=True):
                self._remember(key, time)

    def admit(self, record: Record, verify: Callable[[StoredFile], object] = bool) -> Entry:
        """Take the next record of the topic. A bad one changes nothing, so it can be sent again."""
        entry = Entry(self._base + record.offset, record)
        try:
            events = codec.decode(record.value, Events)
            rows = self._rows_of(events)
            if events.file:
                verify(events.file)
        except (codec.BadRecord, Damaged) as error:
            entry.fault = str(error)
            return entry
        entry.kind = events.kind
        spans, at = [], 0
        for request in events.requests:
            new = self._new_part(request, entry)
            entry.rejected += min(new, request.rejected)
            at += request.rows
            if new and request.rows:
                spans.append((at - new, new))
                entry.count += new
        if not spans:
            return entry
        if rows is None:
            entry.file, entry.skip, entry.urgent = events.file, spans[0][0], events.urgent
        elif entry.count == at:
            entry.inline = rows
        else:
            entry.inline = pa.concat_tables(rows.slice(*span) for span in spans)
        return entry

    def _rows_of(self, events: Events) -> pa.Table | None:
        if not self._takes(events.kind, None):
            raise Damaged(f"its kind {events.kind[:100]!r} is unknown")
        if events.resets not in (None, self._resets):
            raise Damaged("its rows were read by the columns that the model had before its reset")
        if any(min(r.rows, r.rejected) != 0 for r in events.requests):
            raise Damaged("a request's counts are impossible")
        for request in events.requests:
            seen = self._sources.get(request.source or "", 0)
            if (request.source or "").startswith(FILE_SOURCE) and request.start > seen:
                raise Damaged(
                    f"it is part of a file whose rows from {seen} were lost; ingest it again"
                )
        if events.file:
            if len(events.requests) != 1:
                raise Damaged("a file belongs to exactly one request")
            return None
        rows = tables.from_bytes(events.rows or b"")
        if not self._takes(events.kind, rows.schema) or len(rows) != sum(
            r.rows for r in events.requests
        ):
            raise Damaged("its rows do not fit the model or its own requests")
        return rows

    def _new_part(self, request: Request, entry: Entry) -> int:
        """How many rows or rejections at the end of the request have not been seen before."""
        new, time = request.rows + request.rejected, entry.record.timestamp
        if request.key is not None:
            if time - self._keys.get(request.key, -KEY_WINDOW) < KEY_WINDOW:
                return 0
            self._remember(request.key, time)
            entry.keys.append(request.key)
        if request.source is not None:
            end = request.start + new
            new = max(0, min(new, end - self._sources.get(request.source, 0)))
            if new:
                self._sources[request.source] = entry.sources[request.source] = end
        return new

    def _remember(self, key: int, time: int) -> None:
        keys = self._keys
        keys[key] = time
        keys.move_to_end(key)
        # Twice the window, so that writers' clocks may differ without changing a decision.
        while len(keys) > MOST_KEYS or next(iter(keys.values())) < time - 2 * KEY_WINDOW:
            keys.popitem(last=False)
