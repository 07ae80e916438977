"""The routes that every HTTP process has: health, status and metrics."""

import re
from importlib.metadata import version
from typing import Any

import prometheus_client
from fastapi import FastAPI, Request
from fastapi.responses import PlainTextResponse, Response
from starlette.exceptions import HTTPException

from gemsbok import status
from gemsbok.errors import GemsbokError, unknown
from gemsbok.http.endpoints import Router
from gemsbok.http.guard import Guard, allows, require
from gemsbok.http.openapi import with_models
from gemsbok.service import Context


def deployment_app(context: Context, guard: Guard, router: Router) -> FastAPI:
    # FastAPI's own pages are off: they need no key, and load scripts from another site.
    app = FastAPI(title="Gemsbok", version=version("gemsbok"), openapi_url=None)
    prefix = context.settings.http.prefix
    routes = f"{prefix}/openapi.json"

    def visible(request: Request) -> list[str]:
        key = request.scope["key"]
        return [model for model in context.models if key.scopes and allows(key, model)]

    @app.get("/openapi.json", include_in_schema=False)
    async def openapi(request: Request) -> dict[str, Any]:
        require(request.scope["key"], None)
        return with_models(app.openapi(), router, visible(request), context.settings)

    @app.get("/", include_in_schema=False)
    async def index() -> Response:
        return PlainTextResponse(f"Gemsbok. See {prefix}/status, and {routes} for the routes.\n")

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
    async def ours(request: Request, error: GemsbokError) -> Response:
        response = PlainTextResponse(str(error), error.status)
        if error.status == 401:
            response.raw_headers += guard.challenges(request.scope)
        return response

    @app.exception_handler(HTTPException)
    async def no_route(request: Request, error: HTTPException) -> Response:
        text = error.detail if error.status_code != 404 else f"no such route; see {routes}"
        named = re.match(r"/models/([^/]+)", request.scope["path"].removeprefix(prefix))
        if named and named[1] not in visible(request):
            text = unknown("model", named[1], visible(request))
        elif error.status_code == 404 and (name := named[1] if named else router.first) in visible(
            request
        ):
            app = context.models[name].settings.app
            text = f"no such route in the model {name}, whose app is {app}; see {routes}"
        return PlainTextResponse(text, error.status_code, error.headers)

    return app
