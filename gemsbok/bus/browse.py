"""A topic's records as JSON, for people."""

import base64
import logging
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

import orjson
from aiokafka import TopicPartition

from gemsbok import clock, folder, tables
from gemsbok.bus import identity
from gemsbok.bus.clients import client_options, consumer, promptly
from gemsbok.errors import Damaged, NotFound, unknown
from gemsbok.settings import Settings
from gemsbok_schemas import codec
from gemsbok_schemas.records import Changes
from gemsbok_schemas.topics import TOPICS


async def browse(
    settings: Settings, model: str | None, short: str, last: int | None, follow: bool
) -> AsyncIterator[bytes]:
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    kinds = {topic.name: topic for topic in TOPICS}
    if short not in kinds:
        raise NotFound(unknown("topic", short, kinds))
    model = model or next(iter(settings.models))
    topic = settings.kafka_name(model if kinds[short].per_model else None, short)
    kafka = settings.kafka
    if not kafka.servers:
        kafka = kafka.model_copy(update={"servers": folder.read(settings.dir, folder.KAFKA)})
    async with consumer(client_options(kafka), auto_offset_reset="earliest") as client:
        async with promptly():
            if not (found := await identity.describe(client._client, [topic])):
                raise NotFound(f"there is no topic {topic}; check --model and --config")
            partitions = [TopicPartition(topic, n) for n in range(found[topic][1])]
            client.assign(partitions)
            firsts, ends = (
                await client.beginning_offsets(partitions),
                await client.end_offsets(partitions),
            )
        for partition, first in firsts.items():
            client.seek(partition, first if last is None else max(first, ends[partition] - last))
        while follow or any([await client.position(p) < end for p, end in ends.items()]):
            async with promptly(None if follow else 10):
                fetched = await client.getmany(timeout_ms=60_000 if follow else 500)
            for partition, records in fetched.items():
                for record in records:
                    if follow or record.offset < ends[partition]:
                        yield orjson.dumps(_shown(record), _base64)


def _shown(record: Any) -> dict[str, Any]:
    place = {
        "partition": record.partition,
        "offset": record.offset,
        "time": clock.iso(record.timestamp),
    }
    try:
        name, fields = codec.decode_fields(record.value)
    except codec.BadRecord as error:
        return place | {"bad": str(error), "value": record.value}
    with suppress(codec.BadRecord, Damaged):  # what cannot be unpacked is shown as it is
        if name == "Events" and fields["rows"]:
            fields["rows"] = tables.from_bytes(fields["rows"]).to_pylist()
        elif name == "Update" and fields["parts"] == 1:
            changes = codec.decode(fields["data"], Changes).tables
            fields["data"] = {k: tables.from_bytes(v).to_pylist() for k, v in changes.items()}
    return place | {"type": name, "value": fields}


def _base64(value: bytes) -> str:
    return base64.b64encode(value).decode()
