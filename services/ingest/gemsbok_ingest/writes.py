"""The HTTP routes that write."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from urllib.parse import parse_qsl

import orjson
import pyarrow as pa
import xxhash

from gemsbok import tables
from gemsbok.app import App
from gemsbok.client import ARROW
from gemsbok.control.fold import FILE_SOURCE
from gemsbok.errors import BadInput, Damaged, unknown
from gemsbok.http.body import Body
from gemsbok.http.endpoints import JSON, NO_CONTENT, Call, Endpoint, Response
from gemsbok.routes import EVENTS, Write
from gemsbok.service import ModelContext
from gemsbok_ingest.packer import Packer
from gemsbok_schemas.records import Request

_ARCHIVE_PATIENCE = 5


def endpoints(packer: Packer) -> Iterator[Endpoint]:
    name = packer.model.name
    for write in packer.model.app.writes:
        openapi = _openapi(write.parse.__doc__, write.body)
        yield Endpoint(
            name, write.method, write.path, "write", partial(_write, packer, write), openapi
        )
    yield Endpoint(
        name, "POST", "rows", "write", partial(_rows, packer), _openapi(_rows.__doc__, ARROW)
    )
    progress = partial(_source, packer.model)
    yield Endpoint(name, "GET", "sources/{source}", "write", progress, {"summary": _source.__doc__})


def _openapi(summary: str | None, body: str | None) -> dict[str, Any]:
    operation = {
        "summary": summary,
        "parameters": [{"name": "Idempotency-Key", "in": "header", "schema": {"type": "string"}}],
        "responses": {"204": {"description": "Kafka has confirmed it"}},
    }
    content = {body: {"schema": {"type": "object" if body == JSON.decode() else "string"}}}
    return operation | {"requestBody": {"content": content}} if body else operation


async def _write(packer: Packer, write: Write, call: Call) -> Response:
    body = await Body.of(call, packer.model.context.settings)

    def parse(app: App[Any]) -> pa.Table:
        return write.parse(app, body.parts(), *call.arguments)

    return await _accept(packer, call, write.kind, parse, body.is_small())


async def _rows(packer: Packer, call: Call) -> Response:
    """Write an Arrow stream; with `source` and `start`, as part of a file that counts once"""
    body = await Body.of(call, packer.model.context.settings)
    query = dict(parse_qsl(call.query.decode("latin-1")))
    start = query.get("start", "0")
    if not re.fullmatch(r"[0-9]{1,15}", start):
        raise BadInput("start must be a whole number")
    source = _source_name(query["source"]) if "source" in query else None
    kind, extras = query.get("kind", EVENTS), packer.model.app.extras
    if not packer.model.app.takes(kind, None):
        raise BadInput(unknown("kind", kind, [EVENTS, *extras]))

    def parse(app: App[Any]) -> pa.Table:
        try:
            if kind in extras:
                return tables.from_upload(body.data, extras[kind].schema)
            return app.from_upload(body.data)
        except Damaged as error:
            raise BadInput(f"the body is {error}") from error

    return await _accept(packer, call, kind, parse, False, source, int(start))


async def _accept(
    packer: Packer,
    call: Call,
    kind: str,
    parse: Callable[[App[Any]], pa.Table],
    small: bool,
    source: str | None = None,
    start: int = 0,
) -> Response:
    def checked(app: App[Any]) -> pa.Table:
        rows = parse(app)
        app.extras.get(kind, app).check(rows)
        return rows

    rows, resets = await packer.model.settled(checked, small)
    if len(rows):
        request = Request(len(rows), _key(call), source, start)
        await packer.write(rows, [request], resets, call.trace, kind)
    return NO_CONTENT


def _key(call: Call) -> int | None:
    given = call.headers.get(b"idempotency-key")
    if not given:
        return None
    return int.from_bytes(
        xxhash.xxh3_64_digest(f"{call.key.tenant} ".encode() + given), signed=True
    )


def _source_name(source: str) -> str:
    if not re.fullmatch(r"[\w.-]{1,64}", source, re.ASCII):
        raise BadInput("a source is named by 1 to 64 letters, digits and ._-")
    return FILE_SOURCE + source


async def _source(model: ModelContext, call: Call) -> Response:
    """How many rows of a source the archive has"""
    name, control = _source_name(call.arguments[0]), model.control
    # Too low an answer is safe: what is sent again is dropped.
    await control.archived_within(_ARCHIVE_PATIENCE)
    return 200, JSON, orjson.dumps({"rows": control.state.sources.get(name, 0)})
