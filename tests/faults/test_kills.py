"""Processes die in mid-stream, and nothing is lost or doubled."""

import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from gemsbok.client import model_path
from tests.faults.traffic import Words, writing
from tests.harness import becomes, eventually, taste_groups

pytestmark = pytest.mark.timeout(600)


def test_killing_each_service_and_the_broker_loses_and_doubles_nothing(site):
    words, shop, client = Words(site["kills"]), site["shop"], site.deployment.client(120)
    words.by_http(-1)
    shop.post("ingest", taste_groups())
    words.model.train(), shop.train()
    sent = []

    def shopping(n):
        event = {"user": f"s{n % 7}", "item": f"g{n % 4}-{n % 6}"}
        client.request("POST", model_path("shop", "events"), json=event)
        sent.append(event)

    with writing(words.by_http, words.by_kafka, shopping):
        for name in ("http", "speed", "batch", "kafka", "ray"):
            words.wait_for_progress()
            os.kill(site.supervisor.pid(name), signal.SIGKILL)
        words.wait_for_progress()
        for name in ("kafka", "speed", "batch", "http"):
            os.kill(site.supervisor.pid(name), signal.SIGKILL)
        words.wait_for_progress()
    words.check()
    shop.archived(200 + len(sent))
    # Strengths add up, so a user's vector is right only if each event counted once.
    for user in {event["user"] for event in sent}:
        items = [event["item"] for event in sent if event["user"] == user]
        solved = shop.get("estimateForAnonymous", "g0-0", *items)
        becomes(lambda: shop.get("estimate", user, "g0-0"), [pytest.approx(solved, abs=1e-6)])  # noqa: B023


def test_while_kafka_is_away_writes_get_a_prompt_503_and_queries_an_answer(site):
    model = site["outage"]
    model.post("add/kept")
    model.train()
    model.post("add/kept")
    with site.supervisor.down("kafka"):
        for _ in range(3):
            refusal = model.request("POST", "add/refused", timeout=10)
            assert (refusal.status_code, refusal.headers["retry-after"]) == (503, "1")
        assert model.get("count", "kept") in (1, 2)
        assert site.client.status()["kafka"]["connected"] is False
    site.client.request("POST", model_path("outage", "add", "after"))
    becomes(lambda: model.get("count"), {"kept": 2, "after": 1})


def test_copies_share_the_work_and_one_that_stalls_does_no_harm(site):
    words, supervisor = Words(site["copies"]), site.supervisor
    words.by_http(-1)
    words.model.train()
    extra = {
        "batch-2": ["batch"],
        "speed-2": ["speed"],
        "http-2": ["ingest", "serving", "--port", "0"],
    }
    for name, services in extra.items():
        site.start_copy(name, *services)
    try:
        becomes(lambda: [len(c) for c in site.client.status()["services"].values()], [2] * 4)

        def spread():
            beats = site.command("tail", "heartbeats", "-n", "20").stdout.splitlines()
            last = {
                b["instance"]: b["models"]
                for b in (json.loads(x)["value"] for x in beats)
                if b["service"] == "speed"
            }
            return sorted(map(len, last.values()))

        total = len(site.settings.models)
        becomes(spread, [total // 2, total - total // 2])
        with writing(words.by_http, words.by_kafka):
            for names in (["batch", "speed"], list(extra)):
                words.wait_for_progress()
                pids = [supervisor.pid(name) for name in names]
                for pid in pids:
                    os.kill(pid, signal.SIGSTOP)
                try:
                    time.sleep(8)  # until the others have taken over
                    words.wait_for_progress()
                    words.model.train()
                finally:
                    for pid in pids:
                        os.kill(pid, signal.SIGCONT)
            words.wait_for_progress()
        words.check()
    finally:
        for name in extra:
            supervisor.hold(name, signal.SIGTERM)


def test_kills_during_builds_and_swaps_never_show_a_mixed_model(site):
    model, answers = site["swap"], []
    model.post("ingest", taste_groups(4000))
    model.train()

    def ask(n):
        user = n % 24
        answers.append(
            model.ids("recommend", f"u{user}", howMany=1) == [f"g{user % 4}-{user // 4}"]
        )

    with writing(ask), ThreadPoolExecutor() as pool:
        for round, name in enumerate(("batch", "ray", "speed")):
            model.post("ingest", f"n{round},g{round}-0,1,1\n")
            built = pool.submit(model.train)
            eventually(lambda: built.done() or model.status()["activity"])  # noqa: B023
            os.kill(site.supervisor.pid(name), signal.SIGKILL)
            assert built.result()["events"] == 20_001 + round
    assert answers
    assert all(answers)


def test_an_interrupted_file_is_resumed(site):
    model, file, count = site["file"], site.config.with_name("large.csv"), 4_000_000
    with file.open("w") as out:
        out.write("user,item\n")
        out.writelines(f"u{n % 1009},i{n % 997}\n" for n in range(count))
    command = [sys.executable, "-m", "gemsbok", "ingest", str(file), "--model", "file"]
    with subprocess.Popen(
        command, env=os.environ | {"GEMSBOK_DIR": str(site.settings.dir)}
    ) as first:
        eventually(lambda: model.status()["archived"] or model.status()["lag"]["batch"])
        first.kill()
    site.command("ingest", file, "--model", "file")
    site.command("ingest", file, "--model", "file")
    assert model.train()["events"] == count
