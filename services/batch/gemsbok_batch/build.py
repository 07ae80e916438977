"""One build: from the archive's files to a generation in the store."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from gemsbok import archive, clock, dataflow, generations, tables
from gemsbok.app import CHOICES, App, History, Trained
from gemsbok.control import lineup
from gemsbok.dataflow import Flow
from gemsbok.erasure import USER, Tombstones
from gemsbok.errors import Damaged, GemsbokError
from gemsbok.selection.choose import choose
from gemsbok.settings.selection import Selection
from gemsbok.store import Store
from gemsbok_schemas.records import ArchiveFile, ControlState, Generation, StoredArray

_LEAST_BLOCK, _MOST_BLOCK = 50_000, 1_000_000  # rows


class NoEvents(GemsbokError):
    pass


def build(
    app: App[Any], selection: Selection, store: Store, state: ControlState, until: int | None = None
) -> tuple[Generation, str | None]:
    """The generation, and why it is held back if it is. `until` leaves out later events."""
    began, files = time.monotonic(), archive.files_of(state.files)
    tombstones = Tombstones.of(store, state.files, until)
    if files and tombstones:  # what they name may not have left the archive yet
        counts = Flow.of(files).map(_count, store, tombstones).collect()
        files = [replace(file, rows=count) for file, count in zip(files, counts, strict=True)]
        files = [file for file in files if file.rows]
    if not (rows := sum(file.rows for file in files)):
        raise NoEvents("there are no events to train on; send some with `gemsbok ingest`")
    size = min(_MOST_BLOCK, max(_LEAST_BLOCK, rows // (2 * dataflow.workers())))

    def read(columns: Sequence[str] | None = None) -> Flow:
        blocks = Flow.of(_blocks(files, size))
        return blocks.map(_read, store, tombstones, columns and list(columns))

    def extra(kind: str) -> pa.Table | None:
        own = archive.files_of(state.files, kind)
        found = archive.read_extra(store, own, app.extras[kind].key)
        return None if found is None else found.drop_columns(archive.POSITION)

    predecessor = None
    if serving := lineup.wanted(state):
        with suppress(Damaged):
            predecessor = generations.trained_as(app, serving)
    history = History(read, rows, clock.now(), extra=extra)

    def save(trained: Trained) -> tuple[list[StoredArray], str | None]:
        choices = np.asarray(trained[CHOICES]).tobytes().decode() if CHOICES in trained else None
        return generations.save(store, trained), choices

    chosen = choose(app, history, selection, predecessor, save)
    verdict, (arrays, choices) = chosen.verdict, chosen.saved
    generation = Generation(
        number=state.last_number + 1,
        format=app.format,
        settings=verdict.app.settings.model_dump_json(exclude=set(app.live)),
        position=state.position if until is None else until,
        erased=0 if until is None else state.position,
        events=rows,
        time=clock.now(),
        seconds=time.monotonic() - began,
        arrays=arrays,
        asked=generations.asked(app, selection),
        start=files[0].start,
        oldest=verdict.oldest,
        newest=verdict.newest,
        evaluation=verdict.evaluation,
        choices=choices,
    )
    return generation, verdict.held


def _blocks(files: Sequence[ArchiveFile], size: int) -> Iterator[list[ArchiveFile]]:
    block: list[ArchiveFile] = []
    rows = 0
    for file in files:
        if block and rows + file.rows > size:
            yield block
            block, rows = [], 0
        block.append(file)
        rows += file.rows
    yield block


def _count(file: ArchiveFile, store: Store, tombstones: Tombstones) -> int:
    return len(tombstones.read(store, file, [USER]))


def _read(
    files: list[ArchiveFile], store: Store, tombstones: Tombstones, columns: list[str] | None
) -> pa.Table:
    return tables.concat(tombstones.read(store, each, columns) for each in files)
