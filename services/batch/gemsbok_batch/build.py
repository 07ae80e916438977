"""One build: from the archive's files to a generation in the store."""

import time
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from gemsbok import archive, clock, generations
from gemsbok.app import App, History
from gemsbok.dataflow import Flow
from gemsbok.errors import GemsbokError
from gemsbok.store import Store
from gemsbok_schemas.records import ArchiveFile, ControlState, Generation

_BLOCK_ROWS = 1_000_000


def build(app: App[Any], store: Store, state: ControlState) -> Generation:
    began, files = time.monotonic(), archive.files_of(state.files)
    if not (rows := sum(file.rows for file in files)):
        raise GemsbokError("there are no events to train on; send some with `gemsbok ingest`")

    def read(columns: Sequence[str]) -> Flow:
        return Flow.of(_blocks(files)).map(_read, store, list(columns))

    arrays = generations.save(store, app.train(History(read, rows, clock.now())))
    return Generation(
        number=state.last_number + 1,
        format=app.format,
        settings=app.settings.model_dump_json(),
        position=state.position,
        events=rows,
        time=clock.now(),
        seconds=time.monotonic() - began,
        arrays=arrays,
    )


def _blocks(files: Sequence[ArchiveFile]) -> Iterator[list[ArchiveFile]]:
    block: list[ArchiveFile] = []
    rows = 0
    for file in files:
        if block and rows + file.rows > _BLOCK_ROWS:
            yield block
            block, rows = [], 0
        block.append(file)
        rows += file.rows
    yield block


def _read(files: list[ArchiveFile], store: Store, columns: list[str]) -> pa.Table:
    return pa.concat_tables(archive.read(store, each.file, columns) for each in files)
