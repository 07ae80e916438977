"""The routes that every HTTP process has: health, status, metrics and commands."""

import asyncio
import re
import uuid
from collections.abc import Awaitable, Callable
from importlib.metadata import version
from typing import Any

import orjson
import prometheus_client
import xxhash
from fastapi import FastAPI, Request
from fastapi.responses import PlainTextResponse, Response
from starlette.exceptions import HTTPException

from gemsbok import clock, status
from gemsbok.errors import GemsbokError, Unavailable, unknown
from gemsbok.http.endpoints import JSON, Call, Endpoint, Router
from gemsbok.http.endpoints import Response as Answer
from gemsbok.http.guard import allows, require
from gemsbok.http.openapi import with_models
from gemsbok.service import Context, ModelContext
from gemsbok_schemas.records import Command

_INPUT_PATIENCE = 20


def deployment_app(context: Context, router: Router) -> FastAPI:
    # FastAPI's own pages are off: they need no key, and load scripts from another site.
    app = FastAPI(title="Gemsbok", version=version("gemsbok"), openapi_url=None)

    def visible(request: Request) -> list[str]:
        key = request.scope["key"]
        return [model for model in context.models if key.scopes and allows(key, model)]

    @app.get("/openapi.json", include_in_schema=False)
    async def openapi(request: Request) -> dict[str, Any]:
        require(request.scope["key"], None)
        return with_models(app.openapi(), router, visible(request))

    @app.get("/", include_in_schema=False)
    async def index() -> Response:
        return PlainTextResponse("Gemsbok. See /status, and /openapi.json for the routes.\n")

    @app.api_route("/health", methods=["HEAD"], include_in_schema=False)
    @app.get("/health")
    async def health() -> Response:
        """The process accepts requests."""
        return PlainTextResponse("ok\n")

    @app.get("/ready", include_in_schema=False)
    async def ready() -> Response:
        # Serving, where it runs, answers this route itself.
        context.bus.check()
        return Response()

    @app.get("/status")
    async def get_status(request: Request) -> dict[str, Any]:
        """Services, lag, and each model's archive and generations."""
        require(request.scope["key"], "inspect")
        return await status.status(context, visible(request))

    @app.get("/metrics")
    async def metrics(request: Request) -> Response:
        """Metrics in Prometheus's format."""
        for model in context.models:
            require(request.scope["key"], "inspect", model)
        body = prometheus_client.generate_latest()
        return Response(body, media_type=prometheus_client.CONTENT_TYPE_LATEST)

    @app.exception_handler(GemsbokError)
    async def ours(_: Request, error: GemsbokError) -> Response:
        challenge = {"www-authenticate": "Bearer"} if error.status == 401 else None
        return PlainTextResponse(str(error), error.status, challenge)

    @app.exception_handler(HTTPException)
    async def no_route(request: Request, error: HTTPException) -> Response:
        text = error.detail if error.status_code != 404 else "no such route; see /openapi.json"
        named = re.match(r"/models/([^/]+)", request.scope["path"])
        if named and named[1] not in visible(request):
            text = unknown("model", named[1], visible(request))
        return PlainTextResponse(text, error.status_code, error.headers)

    return app


def model_endpoints(model: ModelContext) -> list[Endpoint]:
    async def describe(call: Call) -> Answer:
        require(call.key, None, model.name)
        about = {"name": model.name, "app": model.settings.app, "reads": model.app.reads}
        return 200, JSON, orjson.dumps(about)

    def command(action: str, summary: str) -> Endpoint:
        accepted = {"202": {"description": "Asked. `/status` shows the outcome under `commands`."}}
        openapi = {"summary": summary, "responses": accepted}
        return Endpoint(
            model.name, "POST", f"admin/{action}", "admin", _ask(model, action), openapi
        )

    return [
        Endpoint(
            model.name, "GET", "model", None, describe, {"summary": "The model's name and app"}
        ),
        command("train", "Build a generation from all that was acknowledged so far"),
        command("reset", "Forget the model's events and generations"),
    ]


def _ask(model: ModelContext, action: str) -> Callable[[Call], Awaitable[Answer]]:
    async def handle(call: Call) -> Answer:
        key = call.header(b"idempotency-key") or uuid.uuid4().hex
        name = f"{action}-{xxhash.xxh3_64_hexdigest(key.encode())}"
        await _input_forwarded(model)
        position = await model.control.events_end()
        await model.control.append(Command(name, action, position, clock.now()))
        return 202, JSON, orjson.dumps({"command": name})

    return handle


async def _input_forwarded(model: ModelContext) -> None:
    """What Kafka acknowledged to outside producers belongs to a command too."""
    ends = await model.bus.ends(model.input)
    for _ in range(_INPUT_PATIENCE * 5):
        done = await model.bus.committed(model.input_group, model.input) if any(ends) else {}
        if all(done.get(partition, 0) >= end for partition, end in enumerate(ends)):
            return
        await asyncio.sleep(0.2)
    raise Unavailable(f"ingest has not yet read all of {model.input}; try again")
