"""Copies the events topic to the store, without its repeats."""

import asyncio
from itertools import groupby

import pyarrow as pa

from gemsbok import archive, clock, tables
from gemsbok.bus import Gap, Record, Tail
from gemsbok.errors import Damaged
from gemsbok.ledger import Entry, Ledger
from gemsbok.service import ModelContext
from gemsbok_schemas.records import Archived, ArchiveFile, ControlState, StoredFile

_INTERVAL = 1.0  # between commits of a live stream, so that files are not too small
_COMMIT_BYTES = 48 << 20
_COMMIT_RECORDS = 2000  # each may add a file, and the commit must fit in one record


class Archiver:
    def __init__(self, model: ModelContext) -> None:
        self._model = model

    async def run(self) -> None:
        """Return when the archive has moved without us, so that the ledger is read afresh."""
        model, control = self._model, self._model.control
        state = await control.opened()
        ledger = await asyncio.to_thread(Ledger, model.store, state, model.app.takes)
        if ledger.damage:
            await control.notice(ledger.damage)
        position = state.position
        async with Tail.open(
            model.bus, model.events, state.events_log or "", position - state.base
        ) as tail:
            while (control.state.position, control.state.resets) == (position, state.resets):
                try:
                    records = await _read(tail)
                except Gap as gap:
                    await self._report(gap, state, position)
                    return
                if (end := state.base + tail.offset) == position:
                    continue
                # 1. Files, 2. dead letters, 3. the commit. A crash before 3 leaves orphans only.
                entries, files = await asyncio.to_thread(self._store, ledger, records)
                bad = [(entry.record, entry.fault) for entry in entries if entry.fault]
                await model.dead_letters(model.events, bad)
                sources = {name: at for entry in entries for name, at in entry.sources.items()}
                rejected = len(bad) + sum(entry.rejected for entry in entries)
                await control.append(
                    Archived(position, end, state.resets, files, sources, rejected, clock.now())
                )
                position = end
                if not _is_enough(records) and not all(entry.file for entry in entries):
                    await control.changed.within(_INTERVAL, self._is_awaited)

    def _is_awaited(self) -> bool:
        state = self._model.control.state
        return any(command.position > state.position for command in state.commands)

    async def _report(self, gap: Gap, state: ControlState, position: int) -> None:
        control, lost = self._model.control, gap.nearest - gap.wanted
        if lost < 0:
            text = (
                f"{self._model.events} went back from offset {gap.wanted}, as after a restore of "
                "Kafka's disks; delete the topic, so that new events get new positions"
            )
            await control.notice(text)
            raise Damaged(text)
        await control.append(
            Archived(position, position + lost, state.resets, [], {}, 0, clock.now(), lost)
        )

    def _store(
        self, ledger: Ledger, records: list[Record]
    ) -> tuple[list[Entry], list[ArchiveFile]]:
        entries = [ledger.admit(record, self._model.store.read) for record in records]
        files = []
        # A whole uploaded file becomes part of the archive as it is.
        new = sorted((entry for entry in entries if entry.count), key=lambda entry: entry.kind)
        for (kind, whole), group in groupby(new, lambda e: (e.kind, e.file and not e.skip)):
            run = list(group)
            if whole:
                files += [_described(e.file, kind, e.count, [e]) for e in run if e.file]
            else:
                rows = tables.concat(entry.rows(self._model.store) for entry in run)
                files.append(self._write(kind, rows, run, [e.count for e in run]))
        if keyed := [entry for entry in entries if entry.keys]:
            keys = {
                "key": [key for entry in keyed for key in entry.keys],
                "time": [entry.record.timestamp for entry in keyed for _ in entry.keys],
            }
            files.append(
                self._write(archive.KEYS, pa.table(keys), keyed, [len(e.keys) for e in keyed])
            )
        return entries, files

    def _write(self, kind: str, rows: pa.Table, run: list[Entry], counts: list[int]) -> ArchiveFile:
        placed = archive.with_position(rows.combine_chunks(), [e.position for e in run], counts)
        return _described(archive.write(self._model.store, placed, kind), kind, len(rows), run)


def _described(file: StoredFile, kind: str, rows: int, run: list[Entry]) -> ArchiveFile:
    times = [entry.record.timestamp for entry in run]
    return ArchiveFile(
        file, kind, rows, run[0].position, run[-1].position + 1, min(times), max(times)
    )


def _is_enough(records: list[Record]) -> bool:
    size = sum(len(record.value or b"") for record in records)
    return size >= _COMMIT_BYTES or len(records) >= _COMMIT_RECORDS


async def _read(tail: Tail) -> list[Record]:
    """All that is there, up to a limit."""
    records: list[Record] = []
    while not _is_enough(records):
        try:
            found = await tail.read(0.05 if records else 2)
        except Gap:
            if not records:
                raise
            break
        records += found
        if not found or (not tail.lag and len(records) > len(found)):  # the first may be stale
            break
    return records
