"""From an event's acknowledgement to a changed `/recommend`, while other events stream in."""

import http.client
import json
import time
from urllib.parse import urlsplit

import numpy as np

from benchmarks import cost, gain, note
from benchmarks.deployment import FOLLOWING, deployed, load
from benchmarks.traffic import arriving

EVENTS, SHAPE = 5_000_000, (100_000, 50_000)
SECONDS = 20


def run(data):
    with deployed("default") as deployment:
        client = deployment.client()
        load(client, "default", EVENTS, *SHAPE, FOLLOWING)
        assert client.train("default")["choices"]["ranking"] == "blend"
        for size in (1, 10):
            with arriving(deployment.url, SHAPE, 1000, size) as rate:
                delays = probe(deployment.url, size)
            note(f"{len(delays)} probes at {rate.value:,.0f} events/s")
            assert rate.value > 950
            case = f"1,000 events/s in requests of {size}"
            yield cost(f"{case}, median", "limit", np.median(delays), 50, "ms", 1)
            yield cost(f"{case}, p99", "limit", np.percentile(delays, 99), 250, "ms", 1)
        with arriving(deployment.url, SHAPE, 20_500, 100) as rate:
            delays = probe(deployment.url, 0)
        # Keeping up: no backlog was left to a build, and the last probes are as fresh as the first.
        deferred = client.status()["models"]["default"]["deferred"]
        learned = rate.value * (deferred == 0 and max(delays[-5:]) < 1000)
        yield gain("events/s that speed keeps up with", "offered", learned, 20_000, "events/s", 1)
        yield cost("20,000 events/s, median", "limit", np.median(delays), 50, "ms", None)
        yield cost("20,000 events/s, p99", "limit", np.percentile(delays, 99), 250, "ms", None)


def probe(url, seed):
    """A user takes their first recommendation; how long until it is no longer recommended?"""
    connection = http.client.HTTPConnection("127.0.0.1", urlsplit(url).port)

    def call(method, path, body=None):
        connection.request(method, path, body)
        response = connection.getresponse()
        assert response.status < 300
        return response.read().decode()

    def recommended(user):  # even if the model has chosen to recommend known items again
        return call("GET", f"/recommend/{user}?considerKnownItems=false")

    random, delays, end = np.random.default_rng(seed), [], time.monotonic() + SECONDS
    while time.monotonic() < end:
        user = f"user-{random.integers(SHAPE[0])}"
        item = recommended(user).split(",")[0]
        call("POST", "/events", json.dumps({"user": user, "item": item}))
        acknowledged = time.perf_counter()
        while f"{item}," in recommended(user):
            assert time.perf_counter() - acknowledged < 60
            time.sleep(0.003)
        delays.append((time.perf_counter() - acknowledged) * 1000)
        time.sleep(random.uniform(0, 0.02))
    return delays
