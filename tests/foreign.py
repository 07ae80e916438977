"""Other people's topics, and a schema registry on loopback."""

import io
import json
import threading
from base64 import b64encode
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import fastavro
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic


def framed(number, schema, datum):
    out = io.BytesIO()
    fastavro.schemaless_writer(out, schema, datum)
    return b"\0" + number.to_bytes(4) + out.getvalue()


def record(name, **types):
    fields = [{"name": key, "type": kind} for key, kind in types.items()]
    return {"type": "record", "name": name, "fields": fields}


class Topic:
    def __init__(self, servers, name, partitions=2, **config):
        self.name, self.options = name, {"bootstrap.servers": servers, "log_level": 0}
        config["retention.ms"] = "-1"  # tests date their records in the past
        self.admin = AdminClient(self.options)
        self.admin.create_topics([NewTopic(name, partitions, 1, config=config)])[name].result()
        self.producer = Producer(self.options | {"enable.idempotence": True})

    def send(self, *values, partition=0, **more):
        failures = []
        more["on_delivery"] = lambda error, _: error and failures.append(error)
        for value in values:
            self.producer.produce(self.name, value, "key", partition=partition, **more)
        assert self.producer.flush(60) == 0 and not failures


@contextmanager
def registry(pages):
    """Serves `pages` by path to `ann:secret`, or answers its `failure` if that is set."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = self.path.partition("?")[0]
            status, page = (200, pages[path]) if path in pages else (404, {})
            if status == 404 and path.startswith("/schemas/ids/"):
                page = {"error_code": 40403}
            if self.headers["Authorization"] != f"Basic {b64encode(b'ann:secret').decode()}":
                status, page = 401, {}
            self.send_response(server.failure or status)
            self.end_headers()
            self.wfile.write(json.dumps(page).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.failure = None
        server.settings = {
            "registry": f"http://127.0.0.1:{server.server_port}",
            "registry_username": "ann",
            "registry_password": "secret",
        }
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
