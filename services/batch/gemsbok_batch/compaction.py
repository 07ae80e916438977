"""Merges the archive's small files, and drops those past their age."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from itertools import groupby

from gemsbok import archive, clock, tables
from gemsbok.errors import Damaged
from gemsbok.ledger import KEY_WINDOW, MOST_KEYS
from gemsbok.service import ModelContext
from gemsbok_schemas.records import ArchiveFile, Compacted

FULL = 500_000  # rows; a file this large is left alone
FAN_IN = 16
_MOST_FILES = 2000  # so that a commit fits in one record


class Compactor:
    def __init__(self, model: ModelContext) -> None:
        self._model = model
        self._damaged: dict[str, float] = {}  # and when to try it again

    async def step(self) -> None:
        """Make one change, or wait a little if there is none to make."""
        control, age = self._model.control, self._model.settings.max_data_age
        files = control.state.files
        limit = clock.millis(age) if age else None
        if old := expired(files, limit, clock.now())[:_MOST_FILES]:
            await control.append(Compacted([each.file.path for each in old], []))
            return
        # A file goes when its newest row is old, so its rows must be of nearly one age.
        span = min(clock.DAY, limit // 10) if limit else clock.DAY
        for kind in sorted({each.kind for each in files}):
            runs = replaceable if kind in self._model.app.extras else mergeable
            for damaged, stretch in groupby(archive.files_of(files, kind), self._is_damaged):
                if not damaged and (run := next(runs(list(stretch), span), None)):
                    merged = await asyncio.to_thread(self._merge, run)
                    await control.append(Compacted([each.file.path for each in run], [merged]))
                    return
        await asyncio.sleep(2)

    def _is_damaged(self, each: ArchiveFile) -> bool:
        return time.monotonic() < self._damaged.get(each.file.path, 0)

    def _merge(self, run: Sequence[ArchiveFile]) -> ArchiveFile:
        store, parts = self._model.store, []
        for each in run:
            try:
                parts.append(archive.read_placed(store, each))
            except Damaged:
                self._damaged[each.file.path] = time.monotonic() + 600
                raise
        rows, kind = tables.concat(parts).combine_chunks(), run[0].kind
        if extra := self._model.app.extras.get(kind):
            rows = archive.latest(rows, extra.key)
        ages = min(each.oldest for each in run), max(each.newest for each in run)
        file = archive.write(store, rows, kind)
        return ArchiveFile(file, kind, len(rows), run[0].start, run[-1].end, *ages)


def expired(files: Sequence[ArchiveFile], limit: int | None, now: int) -> list[ArchiveFile]:
    old = [
        each
        for each in files
        if each.kind == archive.EVENTS and limit and each.newest < now - limit
    ]
    keys, newer = archive.files_of(files, archive.KEYS), 0
    for each in reversed(keys):
        # By the log's own time: a backlog still needs the keys of its day.
        if newer >= 2 * MOST_KEYS or each.newest < keys[-1].newest - 2 * KEY_WINDOW:
            old.append(each)
        newer += each.rows
    return old


def mergeable(files: Sequence[ArchiveFile], span: int) -> Iterator[list[ArchiveFile]]:
    """Runs of neighbours worth merging. Each at least doubles its largest file or is final, so
    a row is rewritten only a few times."""
    run: list[ArchiveFile] = []
    rows = 0
    for each in files:
        full = max(each.rows, rows) >= FULL or len(run) >= _MOST_FILES
        if run and (full or each.newest - run[0].oldest > span):
            if len(run) > 1:
                yield run
            run, rows = [], 0
        if each.rows < FULL:
            run.append(each)
            rows += each.rows
    while len(run) >= FAN_IN:
        if 2 * run[0].rows <= rows:
            yield run
            return
        rows -= run.pop(0).rows


def replaceable(files: Sequence[ArchiveFile], span: int) -> Iterator[list[ArchiveFile]]:
    """As `mergeable`, for rows that replace each other: a catalogue that is sent every night."""
    if len(files) > 1 and FULL // 10 <= files[0].rows <= sum(each.rows for each in files[1:]):
        yield list(files[:_MOST_FILES])
    yield from mergeable(files, span)
