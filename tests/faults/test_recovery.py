"""Kafka forgets, topics vanish and files rot. Each is repaired or reported."""

import shutil
from contextlib import ExitStack, contextmanager

import pytest

from gemsbok_schemas import codec
from tests.harness import becomes, deployed, eventually, taste_groups

pytestmark = pytest.mark.timeout(600)


@contextmanager
def down(site, *names):
    with ExitStack() as stack:
        for name in names:
            stack.enter_context(site.supervisor.down(name))
        yield


def add(model, text, key=None):
    headers = {"Idempotency-Key": key} if key else {}
    model.site.client.request("POST", f"/models/{model.name}/add", content=text, headers=headers)


def notices(model):
    return " ".join(notice["text"] for notice in model.status()["notices"])


def line(text):
    return codec.encode_fields("Line", {"text": text})


def test_what_retention_dropped_comes_from_the_store_or_is_reported(site):
    model = site["retention"]
    add(model, "a")
    model.train()
    add(model, "a", "once")
    becomes(lambda: model.get("count"), {"a": 2})
    with down(site, "http"):  # speed must notice, with no new input
        model.expire("updates")
    becomes(lambda: model.get("count"), {"a": 2})

    with down(site, "speed"):
        add(model, "a")
        model.archived(3)
        with down(site, "batch", "http"):  # as after a month away
            for topic in ("events", "updates", "control"):
                model.expire(topic)
    becomes(lambda: model.get("count"), {"a": 3})
    add(model, "a", "once")
    add(model, "b")
    becomes(lambda: model.get("count"), {"a": 3, "b": 1})
    model.archived(4)
    assert notices(model) == ""

    with down(site, "batch", "speed"):
        add(model, "lost")
        model.expire("events")
    eventually(lambda: "dropped 1 records" in notices(model))
    add(model, "c")
    becomes(lambda: model.get("count"), {"a": 3, "b": 1, "c": 1})


def test_a_gap_in_input_is_reported(site):
    model = site["input"]
    model.produce("input", line("a"))
    model.archived(1)
    with down(site, "http"):
        model.produce("input", line("lost"), line("lost"))
        model.expire("input")
        model.produce("input", line("b"))
    assert [row["text"] for row in model.archived(2)] == ["a", "b"]
    assert "offsets 1 to 2" in notices(model)


def test_every_topic_can_be_made_anew(site):
    model, count = site["anew"], 2
    model.produce("input", line("a"))
    add(model, "a")
    model.train()
    for topic in ("input", "updates", "control", "events", "dead-letters"):
        model.archived(count)
        model.delete_topic(topic)
        model.wait_for_topic(topic)
        model.produce("input", line("a"))
        add(model, "a")
        count += 2
        becomes(lambda: model.get("count"), {"a": count})
    assert model.train()["events"] == count
    assert "made anew" in notices(model)
    with down(site, "http", "speed", "batch"):
        pass
    becomes(lambda: model.get("count"), {"a": count})


def test_a_damaged_generation_is_never_served(site):
    model = site["damage"]
    model.post("ingest", taste_groups())
    model.train(), model.train()
    model.post("pref/later/g0-0")
    becomes(lambda: len(model.state().generations), 2)
    array = next(a for a in model.state().generations[-1].arrays if a.name == "items.vectors")
    with down(site, "http", "speed"):
        path = site.settings.dir / "store" / model.store.prefix / array.file.path
        path.write_bytes(path.read_bytes()[::-1])
    becomes(lambda: model.known("later"), {"g0-0"})
    assert model.ids("recommend", "u1", howMany=1) == ["g1-0"]
    becomes(lambda: model.status()["generation"], 1)
    assert "generation 2 is unusable" in notices(model)
    assert model.train()["number"] == 3


def test_a_second_start_and_the_store_alone_both_give_the_same_answers(tmp_path):
    models = {"shop": {"rank": 4}}
    with deployed(tmp_path, models) as site:
        site["shop"].post("ingest", taste_groups())
        site["shop"].train()
        site["shop"].post("pref/later/g0-0", headers={"Idempotency-Key": "once"})
        becomes(lambda: site["shop"].known("later"), {"g0-0"})
        answer = site["shop"].get("recommend", "later")
        site["shop"].archived(201)
    for lose_kafka in (False, True):
        if lose_kafka:
            shutil.rmtree(tmp_path / "data/kafka")
        with deployed(tmp_path, models) as site:
            becomes(lambda: site["shop"].get("recommend", "later"), answer)
            site["shop"].post("pref/later/g0-0", headers={"Idempotency-Key": "once"})
            number = site["shop"].train()["number"]
            assert site["shop"].status()["archived"] == 201
            answer = site["shop"].get("recommend", "later")
            becomes(lambda: site["shop"].state().last_number, number)
