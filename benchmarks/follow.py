"""A foreign topic in each format, from its backlog to the archive, beside a bare consumer."""

import io
import json
import tempfile
import time
from pathlib import Path

import fastavro
import orjson
import uvloop
from aiokafka import AIOKafkaConsumer, TopicPartition

from benchmarks import gain, generate
from benchmarks.deployment import deployed, timed, wait_for_archive
from benchmarks.ingest import produce

RECORDS = 500_000
PEER = "aiokafka, reading and no more"
TIME = {"type": "long", "logicalType": "timestamp-millis"}
TYPES = {"visitor": "long", "item": "string", "strength": "float", "time": TIME, "page": "string"}
SCHEMA = {
    "type": "record",
    "name": "Click",
    "fields": [{"name": name, "type": kind} for name, kind in TYPES.items()],
}


def as_line(click):
    return "{visitor},{item},{strength},{time}".format_map(click).encode()


def as_avro(click, schema=fastavro.parse_schema(SCHEMA)):  # noqa: B008
    out = io.BytesIO()
    fastavro.schemaless_writer(out, schema, click)
    return b"\0\0\0\0\1" + out.getvalue()


def run(data):
    pairs = zip(*(each.tolist() for each in generate.events(RECORDS, 50_000, 10_000)), strict=True)
    clicks = [
        dict(zip(TYPES, (user, f"item-{item}", 1.0, 1_700_000_000_000 + n, "/shop"), strict=True))
        for n, (user, item) in enumerate(pairs)
    ]
    with tempfile.TemporaryDirectory() as folder:
        (schema := Path(folder, "click.avsc")).write_text(json.dumps(SCHEMA))
        renamed = {"fields": {"user": "visitor"}}
        formats = {
            "oryx": (as_line, {}),
            "json": (orjson.dumps, renamed),
            "avro": (as_avro, renamed | {"schemas": str(schema)}),
        }
        models = {
            name: {"follow": [{"topic": name, "format": name} | more]}
            for name, (_, more) in formats.items()
        }
        with deployed(**models) as deployment:
            client, supervisor = deployment.client(), deployment.supervisor
            for name, (encode, _) in formats.items():
                with supervisor.down("http"):
                    produce(deployment.kafka, name, list(map(encode, clicks)))
                    theirs = RECORDS / timed(uvloop.run, consume(deployment.kafka, name))
                while not (before := client.status()["models"][name]["archived"]):
                    time.sleep(0.02)
                ours = (RECORDS - before) / timed(wait_for_archive, client, name, RECORDS)
                yield gain(f"format {name}", PEER, ours, theirs, "records/s", None)


async def consume(servers, topic):
    async with AIOKafkaConsumer(bootstrap_servers=servers, auto_offset_reset="earliest") as client:
        client.assign([partition := TopicPartition(topic, 0)])
        while await client.position(partition) < RECORDS:
            await client.getmany(timeout_ms=1000)
