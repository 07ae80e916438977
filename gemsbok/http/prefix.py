"""`http.prefix`: every route under one path."""

from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

_PROBES = (b"/health", b"/ready")  # at the root too, so that a probe need not know the prefix


def under(prefix: str, app: ASGIApp) -> ASGIApp:
    """`app` gets a `raw_path` without the prefix, and FastAPI the `root_path` that it expects."""
    raw = prefix.encode()
    elsewhere = PlainTextResponse(f"no such route; all are under {prefix}", 404)

    async def prefixed(scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["raw_path"]
        if path == raw or path.startswith(raw + b"/"):
            scope.update(raw_path=path[len(raw) :], root_path=prefix, prefix=raw)
        elif path not in _PROBES:
            return await elsewhere(scope, receive, send)
        return await app(scope, receive, send)

    return prefixed
