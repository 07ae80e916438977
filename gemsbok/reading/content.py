"""A file's content, unpacked and in UTF-8, which can be read many times and by many threads."""

import bz2
import codecs
import gzip
import io
import lzma
import os
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from gemsbok.errors import BadInput
from gemsbok.reading.bodies import ZIP_ERRORS, zip_members

BLOCK = 2 << 20
LONGEST_LINE = 64 << 20


class Block(NamedTuple):
    """Whole lines, each ending in a bare line feed."""

    data: bytes
    line: int  # the number of the first
    lines: int
    done: float  # the share of the content that lies behind


class Content:
    def __init__(self, file: IO[bytes]) -> None:
        file.flush()
        self.file = file
        self.size = os.fstat(file.fileno()).st_size

    def read(self, start: int, size: int) -> bytes:
        return os.pread(self.file.fileno(), size, start)

    def chunks(self) -> Iterator[bytes]:
        start = len(codecs.BOM_UTF8) if self.read(0, 3) == codecs.BOM_UTF8 else 0
        for at in range(start, self.size, BLOCK):
            yield self.read(at, min(BLOCK, self.size - at))

    def digest(self) -> str:
        state = xxhash.xxh3_128()
        for chunk in self.chunks():
            state.update(chunk)
        return state.hexdigest()

    def blocks(self, skip: int = 0, quoted: bool = False) -> Iterator[Block]:
        """The text after `skip` lines. If `quoted`, no block ends within double quotes."""
        line, rest, seen = 1, b"", 0
        for chunk in self.chunks():
            seen += len(chunk)
            last = seen + len(codecs.BOM_UTF8) >= self.size and len(chunk) < BLOCK
            data, rest = rest + chunk, b""
            if not last:
                cut = _last_line_end(data, quoted)
                data, rest = data[:cut], data[cut:]
            if len(rest) > LONGEST_LINE:
                raise BadInput(f"line {line:,} is longer than {LONGEST_LINE >> 20} MB")
            if data:
                block = _block(data, line, seen / self.size)
                line += block.lines
                yield from _without(block, skip)
        if rest:
            yield from _without(_block(rest, line, 1), skip)


def _last_line_end(data: bytes, quoted: bool) -> int:
    end = data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, -1) + 1
    if quoted and b'"' in data:
        cut, quotes = end, _count(data[:end], b'"')
        for _ in range(1000):  # further back, the odd quote is more likely an inch sign
            if quotes % 2 == 0:
                return cut or end
            before = data.rfind(b"\n", 0, cut - 1) + 1
            cut, quotes = before, quotes - data.count(b'"', before, cut)
    return end


def _count(data: bytes, byte: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(byte)))


def _block(data: bytes, line: int, done: float) -> Block:
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if not data.endswith(b"\n"):
        data += b"\n"
    if not data.isascii():
        try:
            data.decode()
        except UnicodeDecodeError as error:
            raise not_utf8(line + data.count(b"\n", 0, error.start)) from None
    return Block(data, line, _count(data, b"\n"), done)


def _without(block: Block, skip: int) -> Iterator[Block]:
    count = max(0, skip + 1 - block.line)
    if count < block.lines:
        data = block.data.split(b"\n", count)[-1] if count else block.data
        yield Block(data, block.line + count, block.lines - count, block.done)


def not_utf8(line: int) -> BadInput:
    return BadInput(
        f"line {line:,} is not UTF-8 text; name the file's encoding with --encoding, "
        "such as cp1252 or utf-16"
    )


@contextmanager
def opened(path: str, encoding: str | None = None) -> Iterator[Content]:
    """`-` is standard input. Anything but a plain UTF-8 file is copied to a temporary one."""
    with ExitStack() as stack:

        def copy(source: Any) -> Content:
            file = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(source, file, BLOCK)
            file.seek(0)
            return Content(file)

        try:
            file = sys.stdin.buffer if path == "-" else stack.enter_context(Path(path).open("rb"))
            content = Content(file) if path != "-" and Path(path).is_file() else copy(file)
        except OSError as error:
            raise BadInput(f"cannot read it: {error.strerror or error}") from error
        try:
            if unpacked := _unpacked(content):
                content = copy(unpacked)
        except ZIP_ERRORS as error:
            raise BadInput(f"cannot unpack it: {error}") from error
        if encoding and content.read(0, 4) != b"PAR1":
            try:
                text = io.TextIOWrapper(content.file, encoding, newline="")
                content = copy(_Utf8(text))
            except (LookupError, UnicodeError) as error:
                raise BadInput(f"cannot read it with --encoding {encoding}: {error}") from error
        yield content


class _Utf8(NamedTuple):
    text: io.TextIOWrapper

    def read(self, size: int) -> bytes:
        return self.text.read(size).encode()


def _unpacked(content: Content) -> Any:
    start, file = content.read(0, 10), content.file
    if start.startswith(b"\x1f\x8b"):
        return gzip.GzipFile(fileobj=file, mode="rb")
    if start.startswith(b"BZh") and start[4:] == b"1AY&SY":
        return bz2.BZ2File(file)
    if start.startswith(b"\xfd7zXZ\0"):
        return lzma.LZMAFile(file)
    if codec := {b"\x28\xb5\x2f\xfd": "zstd", b"\x04\x22\x4d\x18": "lz4"}.get(start[:4]):
        return pa.CompressedInputStream(file, codec)
    if start.startswith(b"PK\x03\x04"):
        archive = zipfile.ZipFile(file)
        names = [member.filename for member in zip_members(archive)]
        if "[Content_Types].xml" in names or "mimetype" in names:
            raise BadInput("this is a workbook or a document; save it as CSV")
        if len(names) != 1:
            raise BadInput(f"this zip holds {len(names)} files; unpack it and name those to read")
        return archive.open(names[0])
    return None
