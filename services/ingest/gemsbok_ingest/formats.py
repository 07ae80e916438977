"""How the bytes of a topic's records become what an app makes rows of."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from io import BytesIO
from typing import Any

import fastavro
import orjson
import pyarrow as pa

from gemsbok.app import App
from gemsbok.errors import BadSettings, unknown
from gemsbok.oryx.lines import without_escapes
from gemsbok.settings.follow import Follow
from gemsbok_ingest.mapping import mapped
from gemsbok_ingest.schemas import Schemas
from gemsbok_schemas import codec

Decoder = Callable[[Any], Any]
_FRAME = 5  # Confluent's: a zero, then the schema's id
_ZEROS = bytes.maketrans(b"123456789", b"000000000")


class Format(ABC):
    @abstractmethod
    def decoder(self, app: App[Any], values: Sequence[bytes]) -> Decoder:
        """What decodes each of these, or raises a `ValueError` with the cause."""

    @abstractmethod
    def rows(self, app: App[Any], decoded: list[Any]) -> pa.Table:
        """A row for each, or `BadRow`."""

    def misfit(self, app: App[Any]) -> str | None:
        """Why no record can suit the app. A table's columns may be known only after the start."""
        return None


def format_of(follow: Follow | None, app: App[Any], place: str) -> Format:
    if follow is None:
        return _Input()
    if follow.format == "oryx":
        return _Lines()
    form = _Json(follow) if follow.format == "json" else _Avro(follow, Schemas(follow, place))
    if misfit := form.misfit(app):
        raise BadSettings(f"{place}.{misfit}")
    return form


class _Input(Format):
    """The model's own record, in Avro's single-object encoding."""

    def decoder(self, app: App[Any], values: Sequence[bytes]) -> Decoder:
        def decode(value: bytes) -> Any:
            name, fields = codec.decode_fields(value)
            if name != app.record:
                raise ValueError(f"it is a {name}, and this model takes {app.record}")
            return fields

        return decode

    def rows(self, app: App[Any], decoded: list[Any]) -> pa.Table:
        return app.from_records(decoded)


class _Lines(Format):
    def decoder(self, app: App[Any], values: Sequence[bytes]) -> Decoder:
        if app.reads == "rows" and b"\\" in b"".join(values):  # a table reads plain CSV
            return lambda value: without_escapes(value.rstrip(b"\r\n").decode())
        return lambda value: value.rstrip(b"\r\n").decode()

    def rows(self, app: App[Any], decoded: list[Any]) -> pa.Table:
        return app.from_lines(decoded)


class _Objects(Format):
    def __init__(self, follow: Follow) -> None:
        self._paths = follow.fields

    def rows(self, app: App[Any], decoded: list[Any]) -> pa.Table:
        return app.from_objects(mapped(decoded, app.fields(), self._paths))

    def misfit(self, app: App[Any]) -> str | None:
        if (known := app.fields()) is not None:
            for name in sorted(self._paths.keys() - set(known)):
                return f"fields: {unknown('field', name, known)}"
        return None


class _Json(_Objects):
    def decoder(self, app: App[Any], values: Sequence[bytes]) -> Decoder:
        joined = b" ".join(values)
        return _careful_json if b"\0" in joined or _has_long_number(joined) else orjson.loads


def _has_long_number(data: bytes) -> bool:
    return b"0" * 20 in data.translate(_ZEROS)


def _careful_json(value: bytes) -> Any:
    """Takes off Confluent's frame, and keeps the digits of an id of over 64 bits."""
    value = value[_FRAME:] if value.startswith(b"\0") else value
    rounded = orjson.loads(value)
    if not _has_long_number(value):
        return rounded
    return json.loads(value, parse_int=lambda digits: digits if len(digits) > 19 else int(digits))


class _Avro(_Objects):
    def __init__(self, follow: Follow, schemas: Schemas) -> None:
        super().__init__(follow)
        self._schemas = schemas

    def decoder(self, app: App[Any], values: Sequence[bytes]) -> Decoder:
        schemas, faults = {}, {}
        for frame in {value[:_FRAME] for value in values}:
            try:
                if len(frame) < _FRAME or frame[0]:
                    raise ValueError("it does not start with a zero and a schema id")
                schemas[frame] = self._schemas.get(int.from_bytes(frame[1:], signed=True))
            except ValueError as error:
                faults[frame] = str(error)

        def decode(value: bytes) -> Any:
            stream = BytesIO(value)
            if (frame := stream.read(_FRAME)) in faults:
                raise ValueError(faults[frame])
            try:
                datum = fastavro.schemaless_reader(stream, schemas[frame], None)
            except Exception as error:  # fastavro lets through whatever damaged bytes cause
                raise ValueError(f"it does not fit its schema ({error!r:.200})") from error
            if rest := stream.read():
                raise ValueError(f"it has {len(rest)} bytes more than its schema describes")
            return datum

        return decode
