"""`gemsbok run`: some services in one process."""

import asyncio
import gc
import logging
import os
import signal
import socket
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.metadata import entry_points
from typing import Any, NoReturn

import uvicorn
import uvloop
from starlette.middleware.cors import CORSMiddleware

from gemsbok import status
from gemsbok.errors import BadSettings, Unavailable, unknown
from gemsbok.folder import is_loopback
from gemsbok.http.admin import model_endpoints
from gemsbok.http.deployment import deployment_app
from gemsbok.http.endpoints import Router
from gemsbok.http.front import Front
from gemsbok.http.guard import Guard
from gemsbok.http.prefix import under
from gemsbok.http.protocol import Protocol
from gemsbok.http.read_only import read_only
from gemsbok.launch.ports import listen_on
from gemsbok.launch.tls import load_certificate
from gemsbok.service import Context, Service
from gemsbok.settings import Settings
from gemsbok.tasks import race


def run(settings: Settings, names: Sequence[str], fd: int | None, listen: bool) -> NoReturn:
    """Listen on the socket `fd` if given; else on the port, if asked or if a service needs it."""
    found = entry_points(group="gemsbok.services")
    for name in set(names) - found.names:
        raise BadSettings(unknown("service", name, found.names))
    kinds: dict[str, type[Service]] = {name: found[name].load() for name in names}
    logging.basicConfig(format=f"%(asctime)s {'+'.join(kinds)}: %(message)s", datefmt="%H:%M:%S")
    for library in ("aiokafka", "faust", "mode"):  # the bus reports an outage once
        logging.getLogger(library).setLevel(logging.CRITICAL)
    # A client that is given up in an outage leaves tasks behind, which harms nothing.
    logging.getLogger("asyncio").addFilter(lambda line: "aiokafka" not in line.getMessage().lower())
    listener = None
    if fd is not None:
        listener = socket.socket(fileno=fd)
        if not settings.keys and not is_loopback(host := listener.getsockname()[0]):
            raise BadSettings(f"listening on {host} needs API keys: add a [keys.NAME] table")
    elif listen or any(kind.listens for kind in kinds.values()):
        listener = listen_on(settings.http.host, settings.http.port)
    code = 0
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        try:
            runner.run(_run(settings, kinds, listener))
        except BadSettings as error:
            print(f"gemsbok: {error}", file=sys.stderr)
            code = 1
        except Exception:
            logging.getLogger("gemsbok").exception("stopping")
            code = 1
        sys.stdout.flush()
        os._exit(code)  # a thread may be in a long build, and a kill loses nothing


async def _run(
    settings: Settings, kinds: dict[str, type[Service]], listener: socket.socket | None
) -> None:
    context = Context(settings, "-".join(["gemsbok", *kinds]))
    services = {name: kind(context) for name, kind in kinds.items()}
    context.heartbeats.reports = {name: service.report for name, service in services.items()}
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    server = _server(context, list(services.values())) if listener else None
    gc.freeze()  # or each full collection walks every imported module, pausing requests
    gc.set_threshold(50_000)  # a fetch makes tens of thousands of objects, none in a cycle

    async def until_stopped() -> None:
        if server is None or listener is None:
            await stop.wait()
            return
        serving = asyncio.create_task(server.serve([listener]))
        await race(stop.wait(), asyncio.wait([serving]))
        server.should_exit = True
        await serving  # requests under way still need the services

    async def work() -> None:
        await race(until_stopped(), context.heartbeats.run(), *(s.run() for s in services.values()))
        with suppress(Unavailable):
            await context.heartbeats.send(stopping=True)

    await race(work(), context.bus.run(), *(m.run() for m in context.models.values()))
    context.telemetry.flush()


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


def _server(context: Context, services: list[Service]) -> uvicorn.Server:
    settings = context.settings
    endpoints = [endpoint for service in services for endpoint in service.endpoints()]
    endpoints += [each for model in context.models.values() for each in model_endpoints(model)]
    if settings.http.read_only:
        endpoints = list(map(read_only, endpoints))
    router = Router(endpoints, next(iter(context.models)))
    status.observe(context)
    guard, tls = Guard(settings), load_certificate(settings)
    app: Any = Front(guard, router, deployment_app(context, guard, router), context.telemetry)
    if settings.http.prefix:
        app = under(settings.http.prefix, app)
    if origins := [origin.rstrip("/") for origin in settings.http.allowed_origins]:
        app = CORSMiddleware(app, origins, allow_methods=["*"], allow_headers=["*"])
    return _Server(
        uvicorn.Config(
            app,
            http=Protocol,
            ssl_context_factory=(lambda *_: tls) if tls else None,
            ws="none",
            lifespan="off",
            interface="asgi3",
            log_config=None,
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=5,
        )
    )
