"""A table model's updates add to counts, so one that is applied twice shows at once."""

import os
import signal
import time

import pytest
from confluent_kafka import Producer

from gemsbok.client import model_path
from gemsbok_schemas import codec
from tests.faults.traffic import writing
from tests.harness import becomes, eventually

pytestmark = pytest.mark.timeout(600)

MODELS = {
    "trees": {"app": "forest", "target": "label", "trees": 3},
    "centres": {"app": "kmeans", "k": 2},
}
FIRST = 40


class Rows:
    """Writes one row again and again, by HTTP and on `input`, and counts what was acknowledged."""

    def __init__(self, model, row, counted):
        self.model, self._row, self._counted, self.sent = model, row, counted, []
        self._client = model.site.deployment.client(patience=120)
        self._producer = Producer(model.site.kafka | {"enable.idempotence": True})

    def write(self, n):
        self._client.request("POST", model_path(self.model.name, "events"), json=self._row)
        self.sent.append(n)
        self._producer.produce(
            self.model.topic("input"),
            codec.encode_fields("Row", {"values": self._row}),
            partition=n % 2,
            on_delivery=lambda error, _: error or self.sent.append(n),
        )
        self._producer.poll(0)

    def live(self):
        return self._counted(self.model)

    def wait_for_progress(self):
        sent = len(self.sent)
        eventually(lambda: self.live() > sent + 4, 120)

    def check(self):
        assert self._producer.flush(120) == 0
        becomes(self.live, len(self.sent))
        becomes(lambda: self.model.status()["archived"], FIRST + len(self.sent))
        time.sleep(1)  # for a repeat that might still be on its way
        assert self.live() == len(self.sent)


def in_leaves(model):
    """Each tree is one leaf of FIRST rows, and then of the n live ones, whose label is new."""
    found = model.get("classificationDistribution", "1,")
    assert isinstance(found, list)
    share = sum(each["value"] for each in found if each["id"] == "live")
    return round(FIRST * share / (1 - share))


def in_clusters(model):
    found = model.get("clusters")
    assert isinstance(found, list)
    return sum(cluster["size"] for cluster in found) - FIRST


def test_rows_count_once_through_kills_of_each_service_and_a_rollback(site):
    trees, centres = site["trees"], site["centres"]
    trees.post("train", "x,label\n" + "1,a\n1,b\n" * (FIRST // 2))
    centres.post("add", "x,y\n" + "0.5,0\n9.5,9\n" * (FIRST // 2))
    trees.train(), centres.train()
    both = (
        Rows(trees, {"x": 1, "label": "live"}, in_leaves),
        Rows(centres, {"x": 1.5, "y": 1}, in_clusters),
    )

    def kill(*names):
        for rows in both:
            rows.wait_for_progress()
        for name in names:
            os.kill(site.supervisor.pid(name), signal.SIGKILL)

    with writing(*(rows.write for rows in both)):
        for name in ("http", "speed", "batch", "kafka"):
            kill(name)
        for model in (trees, centres):
            eventually(lambda: model.status()["lag"]["batch"] is not None)  # noqa: B023
            assert model.train()["number"] == 2
            assert site.client.rollback(model.name)["number"] == 1
        kill("speed", "http")
        kill()
    for rows in both:
        rows.check()
        assert rows.model.train()["events"] == FIRST + len(rows.sent)
