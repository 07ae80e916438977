"""Tells a file's format by its content."""

import re
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import pyarrow as pa

from gemsbok.errors import BadInput
from gemsbok.reading.content import Content, not_utf8
from gemsbok.reading.delimited import Delimited, Judge
from gemsbok.reading.jsonlines import JsonLines, write_as_lines
from gemsbok.reading.tabular import Piece, Rows, Tabular

_JSON = re.compile(rb'\s*(\[\s*\]\s*$|(\[\s*)?\{\s*["}])')
_JSON_ARRAY = re.compile(rb'\s*\[\s*(\[|("|-?\d|null)[^\],\n]*,[^\]\n]*\][ \t,\r]*(\n|$))')
_PREAMBLE = re.compile(rb"((#|//|/\*|```).*\n)+")
_JSON_LINE = re.compile(rb'\s*\{[ \t]*["}](?![^\n]*[\[{,][ \t\r]*\n\s+["{])')


@contextmanager
def as_table(
    content: Content,
    is_header: Callable[[list[str]], bool],
    separator: str | None = None,
    header: bool | None = None,
    judge: Judge | None = None,
) -> Iterator[Tabular]:
    start = next(content.chunks(), b"")
    if start.startswith(b"PAR1") and (b"\0" in start or b"\x15" in start[:8]):
        yield Parquet(content)
    elif not start.strip():
        raise BadInput("the file is empty")
    elif start.count(b"\0", 0, 1000) * 5 > len(start[:1000]):
        raise not_utf8(1)
    elif _JSON_LINE.match(start):
        yield JsonLines(content, "JSON lines")
    elif _JSON.match(start):
        with tempfile.TemporaryFile() as lines:
            write_as_lines(content, lines)
            yield JsonLines(Content(lines), "JSON objects", unit="object")
    elif (preamble := _PREAMBLE.match(start)) and _JSON.match(start, preamble.end()):
        raise BadInput("line 1 is a comment or a code fence, which JSON cannot have; remove it")
    elif _JSON_ARRAY.match(start):
        raise BadInput("line 1 is a JSON array, and a file takes JSON objects; or save it as CSV")
    else:
        yield Delimited(content, is_header, separator, header, judge)


class Parquet(Tabular):
    description, unit = "Parquet", "row"

    def __init__(self, content: Content) -> None:
        self._source = pa.PythonFile(content.file, "r")  # locks around each seek and read
        with self._file() as file:
            self.names, self._rows = file.schema_arrow.names, int(file.metadata.num_rows)

    def most_rows(self) -> int:
        return self._rows

    def pieces(self, wanted: list[int], exact: Collection[int] = ()) -> Iterator[Piece]:
        names, done = [self.names[at] for at in wanted], 0
        if twice := [name for name in names if self.names.count(name) > 1]:
            raise BadInput(f"several columns are called {twice[0]!r}; rename one")
        with self._file() as file:
            for batch in file.iter_batches(1 << 17, columns=names):
                columns = [batch[name] for name in names]
                yield Piece(partial(rows_of, columns, done), (done + len(batch)) / self._rows)
                done += len(batch)

    @contextmanager
    def _file(self) -> Iterator["pa.parquet.ParquetFile"]:
        import pyarrow.parquet  # slow to import, and most files are text

        # Buffered, since a row group may be huge.
        try:
            yield pyarrow.parquet.ParquetFile(self._source, buffer_size=1 << 20, pre_buffer=False)
        except (pa.ArrowException, OSError) as error:
            raise BadInput(f"the Parquet file is damaged or cut short: {error}") from error


def rows_of(columns: list[pa.Array], done: int) -> Rows:
    return Rows(list(map(simple, columns)), np.arange(len(columns[0])) + done + 1, [])


def simple(column: pa.Array) -> pa.Array:
    """One Arrow type for text, however it was stored."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if column.type == pa.uuid():
        column = pa.array([value and str(value) for value in column.to_pylist()], pa.string())
    textual = ("string", "binary", "decimal", "null")
    if not pa.types.is_nested(column.type) and any(word in str(column.type) for word in textual):
        try:
            column = column.cast(pa.string())
            column.validate(full=True)
        except pa.ArrowException as error:
            raise BadInput(f"a column of type {column.type} is not UTF-8 text") from error
    return column
