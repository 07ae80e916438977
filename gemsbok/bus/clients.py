"""What every Kafka client is made with, and how its errors are translated."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

import aiokafka.client
from aiokafka import AIOKafkaConsumer
from aiokafka.errors import KafkaError
from aiokafka.helpers import create_ssl_context
from aiokafka.protocol.metadata import MetadataRequest

from gemsbok.errors import BadSettings, Unavailable
from gemsbok.settings import Kafka

PATIENCE = 4.0  # seconds before a write is answered with 503

# By default, asking a broker about a deleted topic makes it anew, and aiokafka has no option.
aiokafka.client.MetadataRequest = partial(MetadataRequest, allow_auto_topic_creation=False)


def client_options(kafka: Kafka) -> dict[str, Any]:
    if not kafka.servers:
        raise BadSettings("kafka.servers is not set; set it, or start everything with `gemsbok up`")
    options: dict[str, Any] = {
        "bootstrap_servers": [server.strip() for server in kafka.servers.split(",")],
        "client_id": "gemsbok",
        "security_protocol": kafka.security_protocol,
    }
    if kafka.security_protocol.endswith("SSL"):
        try:
            options["ssl_context"] = create_ssl_context(
                cafile=kafka.tls_ca, certfile=kafka.tls_cert, keyfile=kafka.tls_key
            )
        except OSError as error:
            raise BadSettings(f"kafka.tls_ca, tls_cert or tls_key: {error}") from error
    if kafka.security_protocol.startswith("SASL"):
        if not (kafka.sasl_username and kafka.sasl_password):
            raise BadSettings("SASL needs kafka.sasl_username and kafka.sasl_password")
        options["sasl_mechanism"] = kafka.sasl_mechanism
        options["sasl_plain_username"] = kafka.sasl_username
        options["sasl_plain_password"] = kafka.sasl_password.get_secret_value()
    return options


@asynccontextmanager
async def promptly(seconds: float | None = PATIENCE) -> AsyncIterator[None]:
    """Put a deadline on Kafka calls, most of which would retry for ever."""
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError as error:
        raise Unavailable("Kafka does not answer; try again") from error
    except (KafkaError, OSError) as error:
        raise Unavailable(f"Kafka is not available ({error}); try again") from error


@asynccontextmanager
async def consumer(options: dict[str, Any], **more: Any) -> AsyncIterator[Any]:
    """A consumer that commits nothing by itself and never skips a gap silently."""
    defaults = {
        "enable_auto_commit": False,
        "auto_offset_reset": "none",
        "fetch_max_wait_ms": 2000,
        "max_partition_fetch_bytes": 8 << 20,
        "retry_backoff_ms": 250,
    }
    client = AIOKafkaConsumer(**options, **(defaults | more))
    try:
        async with promptly():
            await client.start()
        yield client
    finally:
        await abandon(client.stop())


_closing: set[asyncio.Task[Any]] = set()


async def abandon(closing: Any) -> None:
    """Let a client close, but wait only briefly: it may be talking to a broker that is gone."""

    async def quietly() -> None:
        with suppress(Exception):
            await closing

    task = asyncio.create_task(quietly())
    _closing.add(task)
    task.add_done_callback(_closing.discard)
    await asyncio.wait([task], timeout=0.5)
