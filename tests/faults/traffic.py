"""Steady writes that know exactly what was acknowledged."""

import threading
import time
from collections import Counter
from contextlib import contextmanager

from confluent_kafka import Producer

from gemsbok.client import model_path
from gemsbok_schemas import codec
from tests.harness import becomes, eventually


@contextmanager
def writing(*writers):
    """Call each writer with 0, 1, 2… in its own thread, until the block ends."""
    stop, failures = threading.Event(), []

    def repeat(write):
        try:
            for n in range(10**6):
                if stop.wait(0.01):
                    return
                write(n)
        except Exception as error:
            failures.append(error)

    threads = [threading.Thread(target=repeat, args=[write]) for write in writers]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    assert failures == []


class Words:
    """Lines for a word counter, by HTTP and on `input`. Each has one word of its own."""

    def __init__(self, model):
        self.model, self.lines, self.bad = model, [], 0
        self._client = model.site.deployment.client(patience=120)
        self._producer = Producer(model.site.kafka | {"enable.idempotence": True})

    def by_http(self, n):
        line = f"all http{n}"
        self._client.request("POST", model_path(self.model.name, "add"), content=line)
        self.lines.append(line)

    def by_kafka(self, n):
        line = f"all kafka{n}"
        value = codec.encode_fields("Line", {"text": line}) if n % 50 else b"garbage"

        def delivered(error, _):
            assert error is None
            if n % 50:
                self.lines.append(line)
            else:
                self.bad += 1

        self._producer.produce(
            self.model.topic("input"), value, partition=n % 2, on_delivery=delivered
        )
        self._producer.poll(0)

    def wait_for_progress(self):
        """Until lines written from now on have reached the answers, by both ways."""
        start = len(self.lines)
        for way in ("http", "kafka"):
            line = eventually(lambda: next((x for x in self.lines[start:] if way in x), None), 120)  # noqa: B023
            becomes(lambda: self.model.get("count", line.split()[1]), 1, 120)  # noqa: B023

    def check(self):
        """Everything counts once: live, in the archive, and after a build."""
        assert self._producer.flush(120) == 0
        expected = Counter(word for line in self.lines for word in line.split())
        becomes(lambda: self.model.get("count"), expected)
        rows = self.model.archived(len(self.lines))
        assert sorted(row["text"] for row in rows) == sorted(self.lines)
        becomes(lambda: self.model.status()["dead_letters"], self.bad)
        time.sleep(1)  # for a repeat that might still be on its way
        assert self.model.get("count") == expected
        assert self.model.train()["events"] == len(self.lines)
        assert self.model.get("count") == expected
