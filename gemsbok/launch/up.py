"""`gemsbok up`: a whole deployment in one data folder, for as long as the command runs."""

import fcntl
import json
import os
import shlex
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from gemsbok import folder
from gemsbok.catalog import create_app
from gemsbok.client import Client
from gemsbok.errors import BadSettings, Unavailable
from gemsbok.launch.broker import Broker
from gemsbok.launch.ports import listen_on
from gemsbok.launch.publish import publish
from gemsbok.launch.ray_head import RayHead
from gemsbok.launch.supervisor import Child, Supervisor
from gemsbok.launch.tls import load_certificate
from gemsbok.settings import Http, Settings, config_file

PIDS = "pids.json"

_RUN = (sys.executable, "-P", "-m", "gemsbok", "run")
# Services work on small batches, where a pool of threads in each would only contend.
_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
_LOCK_PATIENCE = 5  # seconds, enough for the guard of a killed `up` to finish


@dataclass(frozen=True)
class Deployment:
    url: str
    kafka: str
    dir: Path
    supervisor: Supervisor

    def client(self, patience: float = 60) -> Client:
        """A client with the admin key."""
        return Client(self.url, folder.secret(self.dir, folder.ADMIN_KEY), self.dir, patience)

    def wait(self) -> None:
        """Return on Ctrl-C or SIGTERM."""
        with suppress(KeyboardInterrupt):
            while True:
                time.sleep(1)  # not for ever: a signal that another thread took waits for this one


def up(settings: Settings, config: Path | None = None) -> None:
    with suppress(KeyboardInterrupt), running(settings, config) as deployment:
        print(banner(deployment), flush=True)
        deployment.wait()


def banner(deployment: Deployment) -> str:
    lines = [
        "Gemsbok is up. Ctrl-C stops it.",
        "",
        f"  HTTP    {deployment.url}",
        f"  Kafka   {deployment.kafka}",
        f"  Data    {deployment.dir}",
        "",
        "Next, in another terminal:",
        "",
        f"  export GEMSBOK_DIR={shlex.quote(str(deployment.dir))}",
        "  gemsbok ingest events.csv",
        "  gemsbok train",
        "  gemsbok status",
    ]
    return "\n".join(lines)


@contextmanager
def running(
    settings: Settings, config: Path | None = None, env: Mapping[str, str] | None = None
) -> Iterator[Deployment]:
    """Start everything, yield once it serves, and stop it afterwards.

    The services load their own settings, from `config` and from this process's variables with
    `env` laid over them. Of `settings` they are told the folder, the port, Kafka and Ray.
    """
    for name, model in settings.models.items():
        create_app(name, model)  # a mistake in its settings is refused here, once
    data = settings.dir.absolute()
    with ExitStack() as stack:
        stack.enter_context(_interruptible())
        lock = stack.enter_context(_locked(data))
        # The socket outlives the workers, so a request that comes during a restart just waits.
        listener = stack.enter_context(listen_on(settings.http.host, settings.http.port))
        folder.secret(data, folder.ADMIN_KEY)
        load_certificate(settings)
        stack.callback((data / PIDS).unlink, missing_ok=True)
        supervisor = stack.enter_context(
            Supervisor(lambda pids: publish(data / PIDS, json.dumps(pids)), locks=[lock])
        )

        if (kafka := settings.kafka.servers) is None:
            broker = Broker(settings)
            supervisor.start(broker.child)
            kafka = broker.servers
        if settings.ray.address is None:
            head = RayHead(settings, supervisor.scratch)
            supervisor.start(head.child, delay=2)  # serving does not need it, so that goes first
            ray = head.env
        else:
            ray = {"GEMSBOK_RAY__ADDRESS": settings.ray.address}

        variables = {**_ONE_THREAD, **os.environ, **(env or {}), **ray}
        variables["GEMSBOK_DIR"] = str(data)
        variables["GEMSBOK_HTTP__PORT"] = str(listener.getsockname()[1])
        variables["GEMSBOK_KAFKA__SERVERS"] = kafka
        if path := config_file(config):
            variables["GEMSBOK_CONFIG"] = str(path)
        for child in _services(variables, listener.fileno(), settings.http.workers):
            supervisor.start(child)

        deployment = Deployment(_url(listener, settings.http), kafka, data, supervisor)
        publish(data / folder.KAFKA, kafka)
        publish(data / folder.CONFIG, str(path or ""))
        publish(data / folder.URL, deployment.url)
        _wait_until_serving(deployment)
        yield deployment


def _services(env: Mapping[str, str], fd: int, workers: int) -> Iterator[Child]:
    """In order of start. They stop in reverse, so requests drain while the rest still run."""
    yield Child("batch", (*_RUN, "batch"), env, follows="ray")
    yield Child("speed", (*_RUN, "speed"), env)
    for number in range(1, workers + 1):
        name = "http" if number == 1 else f"http-{number}"
        yield Child(name, (*_RUN, "ingest", "serving", "--fd", str(fd)), env, fds=[fd])


def _wait_until_serving(deployment: Deployment) -> None:
    with closing(deployment.client(patience=0)) as client:

        def serving() -> bool:
            with suppress(Unavailable):
                return client.request("GET", "/health", timeout=2).is_success
            return False

        def connected() -> bool:
            with suppress(Unavailable):
                status = client.request("GET", "/status", timeout=5).json()
                return bool(status["kafka"]["connected"])
            return False

        deployment.supervisor.wait_until(serving, f"the HTTP server at {deployment.url}")
        deployment.supervisor.wait_until(connected, f"Kafka at {deployment.kafka}")


@contextmanager
def _interruptible() -> Iterator[None]:
    """Make SIGTERM and a closed terminal act as Ctrl-C does, so that `with` blocks unwind."""
    stops = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as it is under nohup
        stops.append(signal.SIGHUP)
    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for stop in stops:
                before = signal.signal(stop, signal.default_int_handler)
                restore.callback(signal.signal, stop, before)
        yield


@contextmanager
def _locked(data: Path) -> Iterator[int]:
    """Lock the folder. The lock is never released, only closed, since the guard shares it."""
    try:
        data.mkdir(mode=0o700, parents=True, exist_ok=True)
        file = (data / "lock").open("a")
    except OSError as error:
        raise BadSettings(f"cannot use {data} ({error.strerror}); choose another --dir") from error
    with file:
        deadline = time.monotonic() + _LOCK_PATIENCE
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise BadSettings(
                        f"Gemsbok is already running in {data}; stop it, or choose another --dir"
                    ) from None
                time.sleep(0.1)
        yield file.fileno()


def _url(listener: socket.socket, http: Http) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    host = f"[{host}]" if ":" in host else host
    return f"{'https' if http.tls_cert else 'http'}://{host}:{port}{http.prefix}"
