"""Files of JSON objects, whose keys are the columns."""

import codecs
import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import partial
from threading import Lock
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from gemsbok.errors import BadInput
from gemsbok.reading.content import BLOCK, LONGEST_LINE, Block, Content, not_utf8
from gemsbok.reading.events import EXACT_JSON, Digits
from gemsbok.reading.tabular import Broken, Piece, Rows, Tabular

_BETWEEN = re.compile(r"[\s,\[\]]*")
_MOST_KEYS = 10_000


class JsonLines(Tabular):
    """`names` starts with the keys of the first objects, and grows as pieces are parsed."""

    def __init__(self, content: Content, description: str, unit: str = "line") -> None:
        self._content, self.description, self.unit = content, description, unit
        self._lock = Lock()
        self.names = []
        for block in content.blocks():
            self._meet([key for _, record in _objects(block, [], 500) for key in record])
            break

    def most_rows(self) -> int:
        return sum(block.lines for block in self._content.blocks())

    def find_all_names(self) -> None:
        for piece in self.pieces([]):
            piece.parse()

    def pieces(self, wanted: list[int], exact: Collection[int] = ()) -> Iterator[Piece]:
        keys = {self.names[at]: at in exact for at in wanted}
        for block in self._content.blocks():
            yield Piece(partial(self._parse, block, keys), block.done)

    def lines(self) -> Iterator[tuple[int, str]]:
        """Each line that is not blank, and its number."""
        for block in self._content.blocks():
            numbered = enumerate(block.data.decode().split("\n"), block.line)
            yield from (each for each in numbered if each[1].strip())

    def _meet(self, keys: list[str]) -> None:
        with self._lock:
            self.names = list(dict.fromkeys(self.names + keys))[:_MOST_KEYS]

    def _parse(self, block: Block, keys: dict[str, bool]) -> Rows:
        for schema in _schemas(block, keys):
            with suppress(pa.ArrowException, UnicodeError):
                table = pyarrow.json.read_json(
                    pa.BufferReader(block.data),
                    pyarrow.json.ReadOptions(use_threads=False, block_size=len(block.data) + 1),
                    pyarrow.json.ParseOptions(explicit_schema=schema),
                )
                if table.num_rows == block.lines:
                    columns = [table[key].combine_chunks() for key in keys]
                    self._meet(table.column_names)
                    return Rows(columns, np.arange(block.line, block.line + block.lines), [])
                break
        broken: list[Broken] = []
        kept, lines = [], []
        met: dict[str, Any] = {}
        for line, record in _objects(block, broken):
            met |= record
            try:
                kept.append([_text(key, record.get(key)) for key in keys])
                lines.append(line)
            except ValueError as error:
                broken.append(Broken(line, str(error), json.dumps(record)))
        self._meet(list(met))
        columns = [pa.array([row[at] for row in kept], pa.string()) for at in range(len(keys))]
        return Rows(columns, np.array(lines, np.int64), broken)


def _schemas(block: Block, keys: dict[str, bool]) -> Iterator[pa.Schema]:
    """Types that may suit the block, by its first objects. Arrow refuses any that do not."""
    first = [record for _, record in _objects(block, [], 20)]
    if not block.data.startswith(b"{"):  # Arrow's parser takes an object at the start for granted
        return
    for number in (pa.int64(), pa.float64()):
        fields = []
        for key, as_written in keys.items():
            values = [record.get(key) for record in first]
            kind = pa.bool_() if any(isinstance(value, bool) for value in values) else pa.string()
            if numbers := [value for value in values if isinstance(value, Digits)]:
                exact = as_written or any(len(each) > 15 and each.isdigit() for each in numbers)
                kind = pa.int64() if exact else number if "".join(numbers).isdigit() else "float64"
            fields.append((key, kind))
        yield pa.schema(fields)


def _objects(block: Block, broken: list[Broken], most: int = -1) -> Iterator[tuple[int, Any]]:
    for line, data in enumerate(block.data.split(b"\n", most)[:-1], block.line):
        if text := data.decode().strip():
            try:
                record = EXACT_JSON.decode(text)
            except (json.JSONDecodeError, RecursionError) as error:
                cause = getattr(error, "msg", "nested too deeply")
                broken.append(Broken(line, f"not valid JSON ({cause})", text))
                continue
            if isinstance(record, dict):
                yield line, record
            else:
                broken.append(Broken(line, "not a JSON object", text))


def _text(key: str, value: object) -> bytes | None:
    if isinstance(value, list | dict):
        raise ValueError(f"{key!r} holds a list or an object, not one value")
    if value is None:
        return None
    return (value if isinstance(value, str) else json.dumps(value)).encode()


def write_as_lines(content: Content, out: IO[bytes]) -> None:
    """Put each object of an array, or of indented JSON, on a line of its own."""
    decoder, decode = codecs.getincrementaldecoder("utf-8")(), json.JSONDecoder().raw_decode
    text, line, depth = "", 1, 0
    chunks = content.chunks()
    while True:
        chunk = next(chunks, b"")
        try:
            text += decoder.decode(chunk, final=not chunk)
        except UnicodeDecodeError as error:
            raise not_utf8(line + text.count("\n") + chunk.count(b"\n", 0, error.start)) from None
        at, found = 0, []
        while between := _BETWEEN.match(text, at):
            at, gap = between.end(), between[0]
            depth += gap.count("[") - gap.count("]")
            if at == len(text):
                break
            try:
                end = decode(text, at)[1]
            except (ValueError, RecursionError) as error:
                if chunk and len(text) - at < max(LONGEST_LINE // 4, BLOCK):
                    break  # the rest of the object may be in the next chunk
                line += text.count("\n", 0, getattr(error, "pos", at))
                cause = getattr(error, "msg", error)
                raise BadInput(f"line {line:,}: not valid JSON ({cause})") from None
            found.append(text[at:end].replace("\n", " ").replace("\r", " ") + "\n")
            at = end
        out.write("".join(found).encode())
        line, text = line + text.count("\n", 0, at), text[at:]
        if not chunk:
            break
    if depth:
        raise BadInput("the JSON array's brackets do not match; is the file cut short?")
