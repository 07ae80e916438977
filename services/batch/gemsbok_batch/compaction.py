"""Merges the archive's small files, and drops those past their age."""

import asyncio
from collections.abc import Iterator, Sequence

import pyarrow as pa

from gemsbok import archive, clock
from gemsbok.ledger import KEY_WINDOW, MOST_KEYS
from gemsbok.service import ModelContext
from gemsbok.store import Store
from gemsbok_schemas.records import ArchiveFile, Compacted

FULL = 500_000  # rows; a file this large is left alone
FAN_IN = 16


async def compact(model: ModelContext) -> None:
    """Take one step, or wait a little if there is none to take."""
    control, age = model.control, model.settings.max_data_age
    files = control.state.files
    limit = clock.millis(age) if age else None
    if old := expired(files, limit, clock.now()):
        await control.append(Compacted([each.file.path for each in old], []))
        return
    # A file goes when its newest row is old, so its rows must be of nearly one age.
    span = min(clock.DAY, limit // 10) if limit else clock.DAY
    for kind in sorted({each.kind for each in files}):
        for run in mergeable(archive.files_of(files, kind), span):
            merged = await asyncio.to_thread(merge, model.store, run)
            await control.append(Compacted([each.file.path for each in run], [merged]))
            return
    await asyncio.sleep(2)


def expired(files: Sequence[ArchiveFile], limit: int | None, now: int) -> list[ArchiveFile]:
    old = [
        each for each in files if each.kind != archive.KEYS and limit and each.newest < now - limit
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
        if run and (each.rows >= FULL or rows >= FULL or each.newest - run[0].oldest > span):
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


def merge(store: Store, run: Sequence[ArchiveFile]) -> ArchiveFile:
    rows = pa.concat_tables(archive.read_placed(store, each) for each in run).combine_chunks()
    ages = min(each.oldest for each in run), max(each.newest for each in run)
    return ArchiveFile(
        archive.write(store, rows, run[0].kind),
        run[0].kind,
        len(rows),
        run[0].start,
        run[-1].end,
        *ages,
    )
