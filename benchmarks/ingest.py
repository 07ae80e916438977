"""10M events, acknowledged and archived, beside a producer that sends a record for each."""

import io
import os
import subprocess
import sys
import time
from functools import partial

import pyarrow as pa
import pyarrow.csv
import uvloop
from aiokafka import AIOKafkaProducer
from aiokafka.admin import NewTopic

from benchmarks import gain, generate, traffic
from benchmarks.deployment import chunks, deployed, load, timed, wait_for_archive
from gemsbok.bus.setup import admin_client
from gemsbok_schemas import codec

EVENTS, SHAPE = 10_000_000, (500_000, 100_000)
PEER_EVENTS = 2_000_000  # its rate is steady, and it is slow
PEER = "aiokafka, a record per event"


def run(data):
    with deployed("file", "csv", "json", "live", "input") as deployment:
        client, path = deployment.client(), deployment.dir / "events.csv"
        load(client, "live", 1_000_000, *SHAPE)
        client.train("live")
        rows = pa.concat_tables(chunks(EVENTS, *SHAPE)).select(["user", "item", "strength", "time"])
        rows = rows.set_column(3, "time", rows["time"].cast(pa.int64()))
        plain = {"quoting_style": "none"}
        pyarrow.csv.write_csv(rows, path, pyarrow.csv.WriteOptions(**plain))
        os.sync()
        records = [
            codec.encode_fields("Interaction", row) for row in rows[:PEER_EVENTS].to_pylist()
        ]
        theirs = len(records) / produce(deployment.kafka, "peer", records)

        def archived(model, send, count=EVENTS, before=0):
            return count / timed(lambda: (send(), wait_for_archive(client, model, before + count)))

        command = [sys.executable, "-m", "gemsbok", "ingest", path, "--model", "file"]
        env = os.environ | {"GEMSBOK_DIR": str(deployment.dir)}
        ours = archived(
            "file", lambda: subprocess.run(command, env=env, check=True, stdout=sys.stderr)
        )
        yield gain("a CSV file", PEER, ours, theirs, "events/s", 10)

        def as_csv(at):
            out = io.BytesIO()
            pyarrow.csv.write_csv(
                rows[at : at + 1000], out, pyarrow.csv.WriteOptions(include_header=False, **plain)
            )
            return out.getvalue()

        user, item = generate.events(EVENTS, *SHAPE)
        starts = range(0, EVENTS, 1000)
        lines = [as_csv(at) for at in starts]
        objects = [traffic.as_json(user[at : at + 1000], item[at : at + 1000]) for at in starts]
        for case, model, route, bodies, before in [
            ("CSV requests of 1,000", "csv", "ingest", lines, 0),
            ("JSON requests of 1,000", "json", "events", objects, 0),
            ("CSV requests of 1,000, a model learning", "live", "ingest", lines, 1_000_000),
        ]:
            requests = [
                traffic.post(f"/models/{model}/{route}", b, n) for n, b in enumerate(bodies)
            ]
            send = partial(traffic.send, deployment.url, requests, 16)
            yield gain(case, PEER, archived(model, send, before=before), theirs, "events/s", 2)
        client.reset("live")

        send = partial(produce, deployment.kafka, "gemsbok.input.input", records)
        ours = archived("input", send, len(records))
        yield gain("that producer on the input topic", PEER, ours, theirs, "events/s", None)


def produce(servers, topic, records):
    """Seconds until all are acknowledged. The peer's records come encoded, and it archives none."""

    async def main():
        async with admin_client({"bootstrap_servers": servers}) as admin:
            await admin.create_topics([NewTopic(topic, 1, 1)])
        options = {"enable_idempotence": True, "linger_ms": 5, "max_batch_size": 1 << 19}
        async with AIOKafkaProducer(bootstrap_servers=servers, **options) as producer:
            await producer.partitions_for(topic)
            began = time.perf_counter()
            for record in records:
                last = await producer.send(topic, record, partition=0)
            await last
            return time.perf_counter() - began

    return uvloop.run(main())
