"""Avro's single-object encoding: C3 01, the schema's fingerprint, then the datum."""

from functools import cache
from io import BytesIO
from types import UnionType
from typing import Any, TypeVar, overload

import fastavro
from fastavro.schema import fingerprint, to_parsing_canonical_form
from pydantic import TypeAdapter

from gemsbok_schemas import catalog, records

T = TypeVar("T")
MAGIC = b"\xc3\x01"
_HEADER = 10


class BadRecord(ValueError):
    """These bytes are not a record that the reader can use."""


def header(schema: catalog.Schema) -> bytes:
    return MAGIC + bytes.fromhex(fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO"))


@cache
def _writer(name: str) -> tuple[bytes, Any]:
    schema = catalog.versions(name)[-1]
    return header(schema), fastavro.parse_schema(schema)


@cache
def _readers() -> dict[bytes, tuple[str, Any, Any]]:
    """By header: the name, the writer's schema, and ours if it is a later one."""
    found = {}
    for name in catalog.names():
        for old in catalog.versions(name)[:-1]:
            found[header(old)] = name, fastavro.parse_schema(old), _writer(name)[1]
        found[_writer(name)[0]] = name, _writer(name)[1], None
    return found


@cache
def _adapter(name: str) -> TypeAdapter[Any]:
    return TypeAdapter(getattr(records, name))


def encode_fields(name: str, fields: dict[str, Any]) -> bytes:
    start, schema = _writer(name)
    out = BytesIO()
    out.write(start)
    fastavro.schemaless_writer(out, schema, fields)
    return out.getvalue()


def decode_fields(data: bytes | None) -> tuple[str, dict[str, Any]]:
    """The name and the fields of any version of any record."""
    if not data or not data.startswith(MAGIC):
        raise BadRecord("it does not start with C3 01, the mark of Avro's single-object encoding")
    try:
        name, written, ours = _readers()[data[:_HEADER]]
    except KeyError:
        raise BadRecord(f"its schema fingerprint {data[2:_HEADER].hex()} is unknown") from None
    stream = BytesIO(data)
    stream.seek(_HEADER)
    try:
        fields: Any = fastavro.schemaless_reader(stream, written, ours)
    except Exception as error:  # fastavro lets through whatever damaged bytes cause
        raise BadRecord(f"it is no valid {name} ({error!r:.200})") from error
    if stream.tell() != len(data):
        raise BadRecord(f"it has {len(data) - stream.tell()} bytes after the end of its {name}")
    return name, fields


def encode(record: object) -> bytes:
    name = type(record).__name__
    return encode_fields(name, _adapter(name).dump_python(record))


@overload
def decode(data: bytes | None, expected: type[T]) -> T: ...
@overload
def decode(data: bytes | None, expected: UnionType) -> Any: ...
def decode(data: bytes | None, expected: Any) -> Any:
    name, fields = decode_fields(data)
    if not issubclass(getattr(records, name, object), expected):
        raise BadRecord(f"a record of type {name} does not belong here")
    return _adapter(name).validate_python(fields)
