"""The Faust app. Its group decides which copy has a model, and its agents deliver the events.

Its commits are only hints: a worker knows its own position, and fetches what it was not given.
"""

import asyncio
from dataclasses import dataclass
from typing import Any

import faust
import mode
from faust.contrib.asgi import faust_app_running

from gemsbok.bus import Headers, Replaced
from gemsbok.errors import Unavailable
from gemsbok.service import Context
from gemsbok_speed.worker import Worker


@dataclass(frozen=True, slots=True)
class _Delivered:
    offset: int
    timestamp: int
    value: bytes | None
    headers: Headers


async def run_agents(context: Context, workers: list[Worker]) -> None:
    """Run until Faust fails or a topic is made anew. The next call starts a fresh app."""
    if not workers:
        await asyncio.Event().wait()
    bus, topics = context.bus, [worker.model.events for worker in workers]
    await bus.connected()
    logs = [await bus.topic_id(topic) for topic in topics]
    app = _app(context)
    for worker in workers:
        _add_agent(app, worker)

    @app.on_partitions_assigned.connect  # type: ignore[untyped-decorator]
    async def assigned(_: Any, partitions: Any, **__: Any) -> None:
        for worker in workers:
            worker.assign(any(partition.topic == worker.model.events for partition in partitions))

    try:
        async with faust_app_running(app, stop_timeout=3):
            while not app.crashed:
                await asyncio.sleep(1)
                await bus.connected()
                if logs != [await bus.topic_id(topic, age=5) for topic in topics]:
                    raise Replaced("an events topic was made anew")
            raise Unavailable(f"Faust stopped: {app.crash_reason!r}")
    finally:
        for worker in workers:
            worker.assign(False)


def _add_agent(app: Any, worker: Worker) -> None:
    async def learn(stream: Any) -> None:
        async for event in stream.events():
            message = event.message
            worker.highwater = app.consumer.highwater(message.tp) or 0
            stamp = round(message.timestamp * 1000)
            worker.offer(_Delivered(message.offset, stamp, message.value, message.headers or ()))

    # Raw, because Faust would acknowledge a record that it cannot decode.
    topic = app.topic(
        worker.model.events, key_serializer="raw", value_serializer="raw", allow_empty=True
    )
    app.agent(topic, name=worker.model.name, supervisor_strategy=mode.CrashingSupervisor)(learn)


def _app(context: Context) -> Any:
    settings, options = context.settings, context.bus.options
    credentials: Any = None
    if "sasl_mechanism" in options:
        credentials = faust.SASLCredentials(
            username=options["sasl_plain_username"],
            password=options["sasl_plain_password"],
            mechanism=options["sasl_mechanism"],
            ssl_context=options.get("ssl_context"),
        )
    elif "ssl_context" in options:
        credentials = faust.SSLCredentials(options["ssl_context"])
    return faust.App(
        settings.kafka_name(None, "speed"),
        broker=[f"kafka://{server}" for server in options["bootstrap_servers"]],
        broker_credentials=credentials,
        broker_session_timeout=6,
        broker_heartbeat_interval=1.5,
        broker_max_poll_records=200,
        consumer_auto_offset_reset="latest",
        consumer_max_fetch_size=4 << 20,
        stream_buffer_maxsize=200,
        stream_wait_empty=False,
        table_standby_replicas=0,  # Faust then deals topics round, so models spread over copies
        datadir=str(settings.dir / "faust").replace("{", "{{").replace("}", "}}"),
        web_enabled=False,
        topic_disable_leader=True,
        topic_allow_declare=False,
    )
