"""Sends a file to a model so that each of its rows counts once.

1. Name the source by the file's content and the columns read, and ask how many rows the model has.
2. Read and check the whole file into a spool. A refusal so far has sent nothing, so a mended file,
   which is new content, doubles nothing.
3. Write the bad rows out.
4. Send the rest of the spool in order, one request at a time.
"""

import io
import math
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count, pairwise
from pathlib import Path
from typing import IO, Any, Protocol

import numpy as np
import orjson
import pyarrow as pa
import xxhash

from gemsbok.errors import BadInput, GemsbokError
from gemsbok.reading.columns import is_header
from gemsbok.reading.content import Content, opened
from gemsbok.reading.files import EventFile, LineFile, Options, RowFile
from gemsbok.reading.formats import as_table
from gemsbok.reading.item_files import item_table, read_items
from gemsbok.reading.tabular import in_order

CHUNK_ROWS, CHUNK_BYTES = 1_000_000, 64_000_000


class Receiver(Protocol):
    """The part of `gemsbok.client.Client` that sending needs."""

    def model(self, name: str) -> dict[str, Any]: ...

    def request(self, method: str, path: str, *, content: bytes) -> object: ...

    def source_rows(self, model: str, source: str) -> int: ...

    def send_rows(self, model: str, rows: pa.Table, source: str | None, start: int) -> None: ...


class ItemReceiver(Protocol):
    def send_item_rows(self, model: str, rows: pa.Table) -> None: ...


@dataclass
class Outcome:
    rows: int  # good rows in the file
    had: int  # of which the model had these already
    bad: int = 0
    first_bad: str = ""
    set_aside: Path | None = None
    explanation: list[str] = field(default_factory=list)


def send_file(
    client: Receiver,
    model: str,
    path: str,
    reads: str = "events",
    options: Options = Options(),  # noqa: B008 (it is frozen)
    skip_bad: bool = False,
    again: bool = False,
    progress: Callable[[str, float], None] = lambda stage, done: None,
) -> Outcome:
    with ExitStack() as stack:
        content = stack.enter_context(opened(path, options.encoding))
        file = stack.enter_context(_row_file(client, model, content, reads, options))
        digest = content.digest()
        had = client.source_rows(model, source := _source(digest, file))
        if had and not again and had == file.most_rows():
            return Outcome(had, had)

        spool = stack.enter_context(_spooled(file, skip_bad, partial(progress, "reading")))
        if source != _source(digest, file):
            had = client.source_rows(model, source := _source(digest, file))
        if had and again:
            source, had = uuid.uuid4().hex, 0
        cuts = spool.cuts()
        if had not in cuts:  # requests are whole, so only another reading stops between cuts
            raise BadInput(
                f"the model has {had:,} rows of this file, from a run whose options kept other "
                "rows. Repeat those options and ingest the rows that they set aside, or give "
                "--again to send the whole file once more"
            )
        outcome = Outcome(cuts[-1], had, spool.bad, spool.first_bad, None, file.explain())
        if spool.bad and had < outcome.rows:
            outcome.set_aside = _keep(spool.bad_rows, path)

        def load(start: int, end: int) -> pa.Table:
            return file.finish(spool.rows(start, end)).combine_chunks()

        jobs = (partial(load, start, end) for start, end in pairwise(cuts) if start >= outcome.had)
        for chunk in in_order(jobs, ahead=1):
            progress("sending", had / outcome.rows)
            client.send_rows(model, chunk, source, had)
            had += len(chunk)
        return outcome


@contextmanager
def _row_file(
    client: Receiver, model: str, content: Content, reads: str, options: Options
) -> Iterator[RowFile]:
    if reads == "lines":
        yield LineFile(content)
    elif reads == "rows":
        from gemsbok.table.files import table_file  # slow to import, and built on this package

        with table_file(client, model, content, options) as file:
            yield file
    else:
        with _event_file(content, options) as events:
            yield events


@contextmanager
def _event_file(content: Content, options: Options) -> Iterator[EventFile]:
    knows_header = partial(is_header, options.columns)
    with as_table(content, knows_header, options.separator, options.header) as table:
        yield EventFile(table, options)


def read_events(
    path: str, options: Options, skip_bad: bool, progress: Callable[[float], None]
) -> tuple[pa.Table, Outcome]:
    """The rows that `send_file` would send."""
    with ExitStack() as stack:
        content = stack.enter_context(opened(path, options.encoding))
        file = stack.enter_context(_event_file(content, options))
        spool = stack.enter_context(_spooled(file, skip_bad, progress))
        if not (rows := spool.cuts()[-1]):
            raise BadInput("it has no events")
        outcome = Outcome(rows, 0, spool.bad, spool.first_bad, None, file.explain())
        return file.finish(spool.rows(0, rows)), outcome


def send_items(
    client: ItemReceiver,
    model: str,
    path: str,
    options: Options = Options(),  # noqa: B008 (it is frozen)
    skip_bad: bool = False,
    progress: Callable[[str, float], None] = lambda stage, done: None,
) -> Outcome:
    """A row replaces its item, so a catalogue is sent whole each time."""
    progress("reading", 0)
    with opened(path, options.encoding) as content, item_table(content, options) as table:
        found = read_items(table, options)
    outcome = Outcome(len(found.rows), 0, len(found.bad), explanation=found.explanation)
    if found.bad:
        outcome.first_bad = _first_bad(table.unit, found.bad[0], skip_bad)
        if not outcome.rows:
            raise BadInput(f"no row is good; {outcome.first_bad}")
        lines = io.BytesIO(b"".join(orjson.dumps(row) + b"\n" for row in found.bad))
        outcome.set_aside = _keep(lines, path)
    progress("sending", 0)
    client.send_item_rows(model, found.rows)
    return outcome


def _first_bad(unit: str, row: dict[str, Any], skip_bad: bool) -> str:
    line, cause, *_ = row.values()
    told = f"{unit} {line:,}: {cause}"
    if not skip_bad:
        raise BadInput(f"{told}. Nothing of this file was sent; --skip-bad sets bad rows aside")
    return told


def _source(digest: str, file: RowFile) -> str:
    return xxhash.xxh3_128_hexdigest(f"{digest} {file.meaning()}".encode())


class _Spool:
    """Good and bad rows, on disk."""

    def __init__(self, good_rows: IO[bytes], bad_rows: IO[bytes]) -> None:
        self._good_rows, self.bad_rows = good_rows, bad_rows
        self.bad, self.first_bad = 0, ""
        self._rows, self._weights, self._offsets = [0], [0], [0]

    def fill(self, file: RowFile, skip_bad: bool, progress: Callable[[float], None]) -> None:
        for good, bad, done in file.read():
            if bad:
                self.first_bad = self.first_bad or _first_bad(file.unit, bad[0], skip_bad)
                self.bad += len(bad)
                self.bad_rows.writelines(orjson.dumps(row) + b"\n" for row in bad)
            if len(good):
                self._schema = good.schema
                size = self._good_rows.write(good.serialize())
                self._offsets.append(self._offsets[-1] + size)
                self._rows.append(self._rows[-1] + len(good))
                weight = max(size, len(good) * CHUNK_BYTES // CHUNK_ROWS)
                self._weights.append(self._weights[-1] + weight)
            progress(done)
        if self.bad and not self._rows[-1]:
            raise BadInput(f"no row is good; {self.first_bad}")

    def cuts(self) -> list[int]:
        """The rows at which even chunks start and end."""
        total = self._weights[-1]
        shares = np.linspace(0, total, math.ceil(total / CHUNK_BYTES) + 1)
        return sorted({round(row) for row in np.interp(shares, self._weights, self._rows)})

    def rows(self, start: int, end: int) -> pa.Table:
        first = int(np.searchsorted(self._rows, start, "right")) - 1
        last = int(np.searchsorted(self._rows, end))
        spooled = Content(self._good_rows)
        batches = [
            pa.ipc.read_record_batch(pa.py_buffer(spooled.read(at, to - at)), self._schema)
            for at, to in pairwise(self._offsets[first : last + 1])
        ]
        return pa.Table.from_batches(batches).slice(start - self._rows[first], end - start)


@contextmanager
def _spooled(file: RowFile, skip_bad: bool, progress: Callable[[float], None]) -> Iterator[_Spool]:
    while True:
        with tempfile.TemporaryFile() as good_rows, tempfile.TemporaryFile() as bad_rows:
            spool = _Spool(good_rows, bad_rows)
            try:
                spool.fill(file, skip_bad, progress)
            except OSError as error:
                place = f"{tempfile.gettempdir()} (TMPDIR names another folder)"
                raise GemsbokError(f"cannot copy the rows to {place}: {error}") from error
            if not file.reconsider():
                yield spool
                return


def _keep(bad_rows: IO[bytes], source: str) -> Path:
    """Copy to a new file in the working folder."""
    name = "stdin" if source == "-" else Path(source).name
    bad_rows.seek(0)
    for number in count(1):
        path = Path(f"{name[:60]}.bad{f'-{number}' if number > 1 else ''}.jsonl")
        try:
            with suppress(FileExistsError), path.open("xb") as out:
                shutil.copyfileobj(bad_rows, out)
                break
        except OSError as error:
            raise BadInput(f"cannot write the bad rows to {path.absolute()}: {error}") from error
    return path
