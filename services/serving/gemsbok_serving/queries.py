"""The HTTP routes that read."""

import asyncio
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

from gemsbok.app import Model
from gemsbok.errors import Refused, UnknownId
from gemsbok.http.body import Body
from gemsbok.http.endpoints import JSON, TEXT, Call, Endpoint, Response
from gemsbok.http.front import preferences
from gemsbok.routes import Ask, Query, Slow, read_params
from gemsbok.telemetry import Telemetry
from gemsbok_serving.replica import Replica

_KINDS = {
    b"": TEXT,
    b"*/*": TEXT,
    b"text/*": TEXT,
    b"text/plain": TEXT,
    b"text/csv": b"text/csv; charset=utf-8",
    b"application/*": JSON,
    b"application/json": JSON,
}


@dataclass(slots=True)
class _Tally:
    queries: int = 0
    unknown: int = 0


class Queries:
    def __init__(self, telemetry: Telemetry, replicas: dict[str, Replica]) -> None:
        self._replicas = replicas
        self._tallies = {name: _Tally() for name in replicas}
        # More threads than cores, so that a short one shares a core and does not queue.
        self._threads = ThreadPoolExecutor(16 + (os.cpu_count() or 1), "query")

        def observe(name: str, text: str, read: Callable[[_Tally], float], counter: bool) -> None:
            tallies = [
                ({"model": m, "process": telemetry.instance}, t) for m, t in self._tallies.items()
            ]
            telemetry.observe(
                name, text, lambda: [(read(t), labels) for labels, t in tallies], counter
            )

        observe("queries", "Queries put to a loaded model", lambda t: t.queries, True)
        observe("unknown_id_queries", "Queries that named an unknown id", lambda t: t.unknown, True)
        share = "The share of queries that named an unknown id, since the start"
        observe("unknown_id_share", share, lambda t: t.unknown / max(1, t.queries), False)

    def endpoints(self) -> Iterator[Endpoint]:
        for name, replica in self._replicas.items():
            summary = {"summary": "Whether a model is loaded; if not, 503 and why"}
            yield Endpoint(name, "GET", "ready", None, partial(_ready, replica), summary)
            for query in replica.context.app.queries:
                handle = partial(self._handle, replica, self._tallies[name], query)
                yield Endpoint(name, query.method, query.path, query.scope, handle, _openapi(query))

    async def _handle(self, replica: Replica, tally: _Tally, query: Query, call: Call) -> Response:
        kind = _negotiate(call.headers.get(b"accept", b""))
        ask = Ask(read_params(query.params, call.query), query.quick)
        body = None
        if query.method == "POST":
            body = await Body.of(call, replica.context.context.settings)
            ask.hurried = ask.hurried and body.is_small()
        work = query, replica.model(), ask, call.arguments, body, kind is JSON
        tally.queries += 1
        try:
            content = None
            if ask.hurried:
                try:
                    content = _answer(*work)
                except Slow:
                    ask.hurried = False
            if content is None:
                loop = asyncio.get_running_loop()
                content = await loop.run_in_executor(self._threads, _answer, *work)
            if ask.fallback:
                return 200, kind, content, (b"gemsbok-fallback", ask.fallback.encode())
            return 200, kind, content
        except UnknownId:
            ask.unknown = True
            raise
        finally:
            tally.unknown += ask.unknown


def _answer(
    query: Query, model: Model, ask: Ask, arguments: list[Any], body: Body | None, as_json: bool
) -> bytes:
    if body:
        ask.parts = body.parts()
    return query.shape.render(query.answer(model, ask, *arguments), as_json)


async def _ready(replica: Replica, call: Call) -> Response:
    replica.model()
    return 200, TEXT, b""


@lru_cache(256)
def _negotiate(accept: bytes) -> bytes:
    for wanted in preferences(accept):
        if wanted in _KINDS:
            return _KINDS[wanted]
    raise Refused("answers come as text/plain, text/csv or application/json", 406)


def _openapi(query: Query) -> dict[str, Any]:
    fields = query.params.model_json_schema()["properties"]
    content = {"application/json": {"schema": query.shape.schema}, "text/plain": {}, "text/csv": {}}
    rows = {"text/csv": {"schema": {"type": "string"}}, "application/json": {}}
    return ({"requestBody": {"content": rows}} if query.method == "POST" else {}) | {
        "summary": query.answer.__doc__,
        "parameters": [{"name": n, "in": "query", "schema": s} for n, s in fields.items()],
        "responses": {"200": {"description": "The answer", "content": content}},
    }
