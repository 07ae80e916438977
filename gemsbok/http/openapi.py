"""Describes models' routes in FastAPI's OpenAPI document."""

import re
from typing import Any

from gemsbok.http.endpoints import Endpoint, Router
from gemsbok.settings import Settings

_SEGMENT = re.compile(r"\{(\w+)([+*]?)\}")


def with_models(
    document: dict[str, Any], router: Router, models: list[str], settings: Settings
) -> dict[str, Any]:
    paths = dict(document["paths"])
    for endpoint in (each for each in router.endpoints if each.model in models):
        path = _SEGMENT.sub(r"{\1}", endpoint.path)
        for prefix in [f"/models/{endpoint.model}/"] + ["/"] * (endpoint.model == router.first):
            operation = {endpoint.method.lower(): _operation(endpoint)}
            paths[prefix + path] = paths.get(prefix + path, {}) | operation
    schemes = {"key": "bearer"}
    if any(key.user for key in settings.keys.values()):
        schemes |= {"digest": "digest", "basic": "basic"}
    ways = {name: {"type": "http", "scheme": scheme} for name, scheme in schemes.items()}
    return document | {
        "servers": [{"url": settings.http.prefix or "/"}],
        "paths": paths,
        "components": document.get("components", {}) | {"securitySchemes": ways},
        "security": [*({name: []} for name in ways), {}],
    }


def _operation(endpoint: Endpoint) -> dict[str, Any]:
    segments = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        | ({"description": "One or more segments"} if many else {})
        for name, many in _SEGMENT.findall(endpoint.path)
    ]
    own = endpoint.openapi
    error = {"description": "The cause, as text", "content": {"text/plain": {}}}
    return own | {
        "tags": [endpoint.model],
        "parameters": segments + own.get("parameters", []),
        "responses": own.get("responses", {"200": {"description": "The answer"}})
        | {"default": error},
    }
