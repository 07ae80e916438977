"""The ASGI application: guards every request, serves models' routes, and passes on the rest."""

import asyncio
import gzip
import logging
import re
import zlib
from collections.abc import Callable
from functools import cache
from time import perf_counter

from starlette.types import ASGIApp, Receive, Scope, Send

from gemsbok.errors import GemsbokError
from gemsbok.histograms import Series
from gemsbok.http.endpoints import TEXT, Call, Response, Router
from gemsbok.http.guard import Guard, require
from gemsbok.telemetry import TRACEPARENT, Telemetry

log = logging.getLogger("gemsbok")
_COMPRESSORS: dict[bytes, Callable[[bytes, int], bytes]] = {
    b"gzip": gzip.compress,
    b"deflate": zlib.compress,
}
_WORTH_COMPRESSING = 4096


class Front:
    def __init__(self, guard: Guard, router: Router, rest: ASGIApp, telemetry: Telemetry) -> None:
        self._guard, self._router, self._rest, self._telemetry = guard, router, rest, telemetry
        self._series = cache(self._new_series)

    def _new_series(self, model: str, route: str, status: int) -> Series:
        about = "Requests to models' routes, and their time"
        return self._telemetry.seconds("request", about, model=model, route=route, status=status)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, headers, endpoint = perf_counter(), dict(scope["headers"]), None
        try:
            key = self._guard.identify(scope, headers)
            found = self._router.find(scope["method"], scope["raw_path"])
            if found is None:
                scope["key"] = key
                return await self._rest(scope, receive, send)
            endpoint, arguments = found
            if endpoint.scope:
                require(key, endpoint.scope, endpoint.model)
            call = Call(arguments, scope["query_string"], headers, key, receive, [])
            if self._telemetry.tracing:
                name = f"{endpoint.method} /{endpoint.path}"
                parent = [(TRACEPARENT, headers.get(TRACEPARENT.encode(), b""))]
                with self._telemetry.follow(name, parent, endpoint.model, True) as call.trace:
                    response = await endpoint.handle(call)
            else:
                response = await endpoint.handle(call)
        except GemsbokError as error:
            response = error.status, TEXT, str(error).encode(errors="replace")
        except Exception:
            log.exception("%s %r failed", scope["method"], scope["raw_path"][:200])
            response = 500, TEXT, b"the server failed; its log has the cause"
        advice = self._guard.challenges(scope) if response[0] == 401 else []
        await _respond(response, advice, headers, send)
        if endpoint:
            self._series(endpoint.model, endpoint.path, response[0]).record(perf_counter() - began)
        return None


async def _respond(
    response: Response, headers: list[tuple[bytes, bytes]], asked: dict[bytes, bytes], send: Send
) -> None:
    status, kind, body, *more = response
    headers += more
    if status == 503:
        headers.append((b"retry-after", b"1"))
    if len(body) >= _WORTH_COMPRESSING and (coding := _coding(asked)):
        body = await asyncio.to_thread(_COMPRESSORS[coding], body, 1)
        headers += [(b"content-encoding", coding), (b"vary", b"accept-encoding")]
    if status != 204:
        headers += [
            (b"content-type", kind),
            (b"content-length", b"%d" % len(body)),
            (b"x-content-type-options", b"nosniff"),
        ]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})


def _coding(asked: dict[bytes, bytes]) -> bytes | None:
    accepted = preferences(asked.get(b"accept-encoding", b""))
    return next((coding for coding in accepted if coding in _COMPRESSORS), None)


def preferences(header: bytes) -> list[bytes]:
    """The values of an `Accept…` header, best first, without those that it refuses."""
    weighed = []
    for choice in header.lower().split(b","):
        weight = re.search(rb";\s*q=([01](?:\.\d*)?)", choice)
        weighed.append((choice.partition(b";")[0].strip(), float(weight[1]) if weight else 1))
    ranked = sorted(weighed, key=lambda each: (-each[1], each[0].count(b"*")))
    return [value for value, weight in ranked if weight]
