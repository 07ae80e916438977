"""`http.read_only`: no route adds to a model's data, or deletes any."""

from dataclasses import replace

from gemsbok.errors import Refused
from gemsbok.http.endpoints import Call, Endpoint, Response

_CAUSE = "this server is read-only (http.read_only)"


def read_only(endpoint: Endpoint) -> Endpoint:
    """Train, pin and rollback stay, as a model that follows a topic still needs them."""
    if endpoint.scope != "write" and endpoint.path != "admin/reset":
        return endpoint
    openapi = endpoint.openapi | {"responses": {"403": {"description": _CAUSE.capitalize()}}}
    return replace(endpoint, handle=_refuse, openapi=openapi)


async def _refuse(call: Call) -> Response:
    raise Refused(_CAUSE)
