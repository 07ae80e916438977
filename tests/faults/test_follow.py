"""Ingest dies, and its copies rebalance, while it follows a foreign topic."""

import json
import os
import signal

import pytest

from tests.faults.traffic import writing
from tests.foreign import Topic
from tests.harness import becomes, eventually

pytestmark = pytest.mark.timeout(600)
FOLLOW = {"topic": "chat", "format": "json", "fields": {"text": "message.body"}}
MODELS = {"follower": {"app": "wordcount", "follow": [FOLLOW]}}


def test_each_record_of_a_followed_topic_counts_once_through_kills(site):
    model, topic = site["follower"], Topic(site.deployment.kafka, "chat", partitions=3)
    lines, lots = [], []

    def write(n):
        lot = [f"all w{n}-{k}" for k in range(20)]
        values = [json.dumps({"message": {"body": line}}) for line in lot]
        topic.send(*values[:9], None, "garbage", *values[9:], partition=n % 3)
        lines.extend(lot)
        lots.append(n)

    def wait_for_progress():
        beyond = len(lines)
        eventually(lambda: model.status()["archived"] > beyond, 120)

    with writing(write):
        wait_for_progress()
        os.kill(site.supervisor.pid("http"), signal.SIGKILL)
        site.start_copy("ingest-2", "ingest", "--port", "0")
        try:
            wait_for_progress()
        finally:
            site.supervisor.hold("ingest-2")
        wait_for_progress()
    assert model.train()["events"] == len(lines)
    assert sorted(row["text"] for row in model.archived(len(lines))) == sorted(lines)
    becomes(lambda: model.status()["dead_letters"], len(lots))
    assert model.get("count", "all") == len(lines)
