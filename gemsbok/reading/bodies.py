"""Unwraps a request's body: content encodings, multipart forms, gzip and zip."""

import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from gemsbok.errors import BadInput, BadRow, TooLarge, WrongType
from gemsbok_schemas import arrow_schema

_GZIP = {"application/gzip", "application/x-gzip"}
_ZIP = {"application/zip", "application/x-zip-compressed"}
_TEXT = {
    "",
    "text/plain",
    "text/csv",
    "application/csv",
    "application/json",
    "application/jsonl",
    "application/jsonlines",
    "application/json-lines",
    "application/ndjson",
    "application/x-jsonl",
    "application/x-jsonlines",
    "application/x-ndjson",
    "application/x-www-form-urlencoded",  # what curl sends unless told otherwise
    "application/octet-stream",
    "application/vnd.apache.arrow.stream",
}
_GZIP_MAGIC, _ZIP_MAGIC = b"\x1f\x8b", b"PK\x03\x04"
_MOST_PARTS = 10_000


def parts(body: bytes, content_type: str, content_encoding: str, limit: int) -> list[bytes]:
    """The texts in a body, in order. Together they are at most `limit` bytes."""
    kind = content_type.partition(";")[0].strip().lower()
    if kind not in _TEXT and kind not in _GZIP | _ZIP | {"multipart/form-data"}:
        raise WrongType(
            f"cannot read Content-Type {kind[:100]!r}; send text/csv, application/json, "
            "application/x-ndjson, application/gzip, application/zip or multipart/form-data"
        )
    for encoding in reversed(content_encoding.lower().replace(",", " ").split()):
        if encoding in ("gzip", "x-gzip"):
            body = _Allowance(limit).gunzip(body)
        elif encoding == "deflate":
            body = _Allowance(limit).inflate(body)
        elif encoding != "identity":
            raise WrongType(f"cannot read Content-Encoding {encoding[:100]!r}; use gzip or deflate")
    allowance = _Allowance(limit)
    if kind == "multipart/form-data":
        return [text for part in _form(body, content_type) for text in allowance.unpack(part)]
    packed = body.startswith((_GZIP_MAGIC, _ZIP_MAGIC))
    if kind not in _TEXT and not packed and not content_encoding:
        raise BadInput(f"the body is not {kind}, as its Content-Type says")
    return list(allowance.unpack(body))


def text_of(part: bytes) -> str:
    try:
        return part.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BadRow(line, "the text is not UTF-8") from None


def split_lines(text: str) -> pa.Array:
    """The lines that are not blank, without their ends."""
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    found = pc.split_pattern(pa.array([text.rstrip("\n")], pa.string()), "\n").values
    blank = pc.or_(pc.utf8_is_space(found), pc.invert(pc.binary_length(found).cast(pa.bool_())))
    return found.filter(pc.invert(blank)) if blank.true_count else found


def line_rows(texts: pa.Array | pa.ChunkedArray) -> pa.Table:
    schema = arrow_schema("Line")
    return pa.table([texts, pa.nulls(len(texts), schema.field("time").type)], schema=schema)


def lines(parts: list[bytes]) -> pa.Table:
    """A `Line` row for each line that is not blank."""
    return line_rows(split_lines("\n".join(map(text_of, parts))))


class _Allowance:
    """Unpacks data while counting its size, so that a small bomb cannot fill the memory."""

    def __init__(self, limit: int) -> None:
        self._limit = self._left = limit

    def unpack(self, data: bytes) -> Iterator[bytes]:
        # Clients label files carelessly, and no UTF-8 text starts as an archive does.
        if data.startswith(_ZIP_MAGIC):
            yield from self._unzip(data)
        else:
            yield self.gunzip(data) if data.startswith(_GZIP_MAGIC) else self._spend(data)

    def gunzip(self, data: bytes) -> bytes:
        try:
            return self._spend(gzip.GzipFile(fileobj=io.BytesIO(data)).read(self._left + 1))
        except (OSError, EOFError, zlib.error) as error:
            raise BadInput(f"the gzip data is damaged or cut short: {error}") from error

    def inflate(self, data: bytes) -> bytes:
        # HTTP's deflate has a zlib header (RFC 1950), which some clients leave out.
        headed = len(data) > 1 and data[0] & 15 == 8 and int.from_bytes(data[:2]) % 31 == 0
        inflater = zlib.decompressobj(zlib.MAX_WBITS if headed else -zlib.MAX_WBITS)
        try:
            text = self._spend(inflater.decompress(data, self._left + 1))
        except zlib.error as error:
            raise BadInput(f"the deflate data is damaged: {error}") from error
        if not inflater.eof or inflater.unused_data:
            raise BadInput("the deflate data is cut short, or other bytes follow it")
        return text

    def _unzip(self, data: bytes) -> Iterator[bytes]:
        try:
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                for member in zip_members(archive):
                    # zipfile bounds what one read inflates for these two methods alone.
                    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                        raise BadInput(f"{member.filename[:100]!r} must be zipped with deflate")
                    with archive.open(member) as file:
                        yield self._spend(file.read(self._left + 1))
        except ZIP_ERRORS as error:
            raise BadInput(f"the zip data is damaged or cut short: {error}") from error

    def _spend(self, data: bytes) -> bytes:
        self._left -= len(data)
        if self._left < 0:
            raise TooLarge(f"the body unpacks to over {self._limit:,} bytes; send it in pieces")
        return data


ZIP_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    OSError,
    RuntimeError,
    ValueError,
)


def zip_members(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    """An archive's files, without the ones that macOS adds."""
    return [
        member
        for member in archive.infolist()
        if not member.filename.endswith(("/", ".DS_Store"))
        and not member.filename.startswith("__MACOSX/")
    ]


def _form(body: bytes, content_type: str) -> list[bytes]:
    boundary = parse_options_header(content_type)[1].get(b"boundary")
    if not boundary:
        raise BadInput("multipart/form-data needs a boundary in its Content-Type")
    found: list[list[bytes]] = []
    ended: list[bool] = []

    def begin() -> None:
        if len(found) == _MOST_PARTS:
            raise TooLarge(f"the form has over {_MOST_PARTS:,} parts; send it in pieces")
        found.append([])

    try:
        MultipartParser(
            boundary,
            {
                "on_part_begin": begin,
                "on_part_data": lambda data, start, end: found[-1].append(data[start:end]),
                "on_end": lambda: ended.append(True),
            },
        ).write(body)
    except FormParserError as error:
        raise BadInput(f"the multipart form is damaged: {error}") from error
    if not found:
        raise BadInput("the multipart form has no parts")
    if not ended:
        raise BadInput("the multipart form is cut short: its closing boundary is missing")
    return [b"".join(pieces) for pieces in found]
