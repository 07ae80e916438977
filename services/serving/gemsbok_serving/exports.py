"""The route that hands out a model as a file."""

import asyncio
from collections.abc import Iterator
from functools import partial
from urllib.parse import parse_qsl

from gemsbok import generations
from gemsbok.errors import NotFound, unknown
from gemsbok.http.admin import kept_generation
from gemsbok.http.endpoints import Call, Endpoint, Response
from gemsbok_serving.replica import Replica

_KINDS = {"pmml": b"application/xml", "parquet": b"application/vnd.apache.parquet"}


def endpoints(replica: Replica) -> Iterator[Endpoint]:
    if replica.context.app.exports:
        openapi = {
            "summary": _export.__doc__,
            "parameters": [{"name": "generation", "in": "query", "schema": {"type": "integer"}}],
        }
        handle = partial(_export, replica, asyncio.Lock())
        yield Endpoint(replica.context.name, "GET", "export/{file}", "inspect", handle, openapi)


async def _export(replica: Replica, turn: asyncio.Lock, call: Call) -> Response:
    """The model as it answers now, or with `generation` one as it was built"""
    context, name = replica.context, call.arguments[0]
    if name not in context.app.exports:
        raise NotFound(unknown("file", name, context.app.exports))
    async with turn:  # each may take as much memory as the model
        if number := dict(parse_qsl(call.query.decode("latin-1"))).get("generation"):
            generation = await kept_generation(context, number)
            arrays = await asyncio.to_thread(generations.map_arrays, context.store, generation)
            model = await asyncio.to_thread(generations.open_model, context.app, generation, arrays)
        else:
            model = replica.model()
        content = await asyncio.to_thread(context.app.exports[name], model)
    return 200, _KINDS.get(name.rpartition(".")[2], b"application/octet-stream"), content
