"""Models' routes, matched on the raw path.

They bypass FastAPI's router, which costs more than a recommendation and decodes `%2F` before it
matches, so that an id with a slash would miss its route.
"""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote_to_bytes

import pyarrow as pa
from starlette.types import Receive

from gemsbok.errors import BadInput, Refused, TooLarge
from gemsbok.settings import Key, Scope

# The status, media type and body, and then any further headers.
Response = tuple[int, bytes, bytes, *tuple[tuple[bytes, bytes], ...]]
TEXT = b"text/plain; charset=utf-8"
JSON = b"application/json"
NO_CONTENT: Response = 204, b"", b""


@dataclass(slots=True)
class Call:
    arguments: list[Any]
    query: bytes
    headers: dict[bytes, bytes]
    key: Key
    receive: Receive
    trace: list[tuple[str, bytes]]

    def header(self, name: bytes) -> str:
        return self.headers.get(name, b"").decode("latin-1")

    async def body(self, limit: int) -> pa.Buffer:
        """In Arrow's memory, which is used again; Python's would be fresh pages each time."""
        body, declared = pa.BufferOutputStream(), int(self.headers.get(b"content-length", 0))
        while max(body.tell(), declared) <= limit:
            message = await self.receive()
            if message["type"] == "http.disconnect":
                raise BadInput("the request ended before its body")
            body.write(message["body"])
            if not message.get("more_body") and body.tell() <= limit:
                return body.getvalue()
        raise TooLarge(
            f"the body is over {limit >> 20} MB; use `gemsbok ingest`, or raise http.max_body_mb"
        )


@dataclass(frozen=True)
class Endpoint:
    """`path` is written as in `gemsbok.routes.Query`. Without a `scope`, anyone may call it."""

    model: str
    method: str
    path: str
    scope: Scope | None
    handle: Callable[[Call], Awaitable[Response]]
    openapi: dict[str, Any] = field(default_factory=dict)


def _text(segment: bytes) -> str:
    try:
        return (unquote_to_bytes(segment) if b"%" in segment else segment).decode()
    except UnicodeDecodeError:
        raise BadInput("the path is not UTF-8") from None


def _bind(pattern: list[bytes], segments: list[bytes]) -> list[Any] | None:
    """The arguments, if the segments fit. A trailing slash adds none."""
    if len(segments) < len(pattern):
        return None
    arguments: list[Any] = []
    for at, wanted in enumerate(pattern):
        if wanted[0] != 123:  # not "{"
            if wanted != segments[at]:
                return None
        elif wanted[-2] in b"+*":
            rest = [_text(segment) for segment in segments[at:] if segment]
            return [*arguments, rest] if rest or wanted[-2] in b"*" else None
        elif segments[at]:
            arguments.append(_text(segments[at]))
        else:
            return None
    return None if any(segments[len(pattern) :]) else arguments


class Router:
    """Routes are under `/models/<name>/`, and those of the model `first` also at the root."""

    def __init__(self, endpoints: Iterable[Endpoint], first: str) -> None:
        self.endpoints, self.first = list(endpoints), first
        self._first = first.encode()
        self._table: dict[tuple[bytes, bytes], list[tuple[list[bytes], Endpoint]]] = {}
        for endpoint in self.endpoints:
            head, *pattern = endpoint.path.encode().split(b"/")
            self._table.setdefault((endpoint.model.encode(), head), []).append((pattern, endpoint))

    def find(self, method: str, path: bytes) -> tuple[Endpoint, list[Any]] | None:
        segments = path.split(b"/")
        if len(segments) > 3 and segments[1] == b"models":
            place, rest = (segments[2], segments[3]), segments[4:]
        else:
            place, rest = (self._first, segments[1] if len(segments) > 1 else b""), segments[2:]
        allowed = []
        for pattern, endpoint in self._table.get(place, ()):
            if (arguments := _bind(pattern, rest)) is not None:
                if endpoint.method == method or (endpoint.method, method) == ("GET", "HEAD"):
                    return endpoint, arguments
                allowed.append(endpoint.method)
        if allowed:
            raise Refused(f"this route takes {' or '.join(allowed)}", 405)
        return None
