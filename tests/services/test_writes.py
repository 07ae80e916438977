"""What ingest accepts, and that each accepted event is archived once."""

import gzip
import io
import re
import zipfile
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from gemsbok import archive
from gemsbok.reading.rules import event_table
from gemsbok_schemas import codec
from tests.harness import becomes, eventually


def zipped(text):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as file:
        file.writestr("events.csv", text)
    return out.getvalue()


def new_rows(model, write):
    """The rows that `write` adds to the archive, as marked off by one more event."""
    before = model.status()["archived"]
    write()
    model.post("pref/end/end")
    eventually(lambda: (s := model.status())["archived"] > before and s["lag"]["batch"] == 0)
    return model.archived(model.status()["archived"])[before:-1]


def test_every_way_to_write_gives_the_same_event(site):
    model, line = site["writes"], b"007,a/b,2.5,1000\n"
    event = {"user": "007", "item": "a/b", "strength": 2.5, "time": "1970-01-01T00:00:01Z"}

    def write():
        model.post("ingest", line, headers={"Content-Type": "text/csv"})
        model.post("ingest", gzip.compress(line), headers={"Content-Encoding": "gzip"})
        model.post("ingest", zlib.compress(line), headers={"Content-Encoding": "deflate"})
        parts = {
            "plain": ("a.csv", line, "text/csv"),
            "gzip": ("a.gz", gzip.compress(line), "application/gzip"),
            "zip": ("a.zip", zipped(line), "application/zip"),
        }
        model.post("ingest", files=parts)
        model.post("events", json=event)
        model.post("events", json=[event])

    rows = new_rows(model, write)
    found = [(r["user"], r["item"], r["strength"], r["time"].timestamp()) for r in rows]
    assert found == [("007", "a/b", 2.5, 1)] * 8


def test_a_retry_with_the_same_key_counts_once_even_at_the_same_moment(site):
    model = site["writes"]

    def send(n):
        model.post("ingest", f"u{n % 10},i\n" * 2, headers={"Idempotency-Key": f"key-{n % 10}"})

    def write():
        with ThreadPoolExecutor(10) as pool:
            list(pool.map(send, range(50)))

    assert sorted(row["user"] for row in new_rows(model, write)) == sorted(
        [f"u{n}" for n in range(10)] * 2
    )
    assert new_rows(model, write) == []


@pytest.mark.parametrize("count", [10, 40_000], ids=["inline", "by reference"])
def test_the_overlap_of_a_resumed_source_is_dropped(site, count):
    model, source = site["writes"], f"file-{count}"
    none = [None] * (2 * count)
    users = [f"user-number-{n}" for n in range(2 * count)]
    rows = event_table(users, users, [1] * len(none), none, none, [False] * len(none))

    def write():
        site.client.send_rows("writes", rows[:count], source, 0)
        assert site.client.source_rows("writes", source) == count
        site.client.send_rows("writes", rows[count // 2 :], source, count // 2)
        site.client.send_rows("writes", rows, source, 0)

    assert [row["user"] for row in new_rows(model, write)] == users


@pytest.mark.parametrize(
    ("path", "body", "headers", "status", "says"),
    [
        ("ingest", "a,b\nc,d,much\n", {}, 400, "row 2"),
        ("ingest", "a,b\n,d\n", {}, 400, "row 2: the user id is empty"),
        ("ingest", "a,b\n", {"Content-Type": "image/png"}, 415, "image/png"),
        ("ingest", "a,b\n", {"Content-Encoding": "gzip"}, 400, "gzip"),
        ("events", '[{"user":"a","item":"b"},{"user":"a","items":"b"}]', {}, 400, "'item'"),
        ("pref/a/b", "NaN", {}, 400, "strength"),
        ("pref/a/%FF", "", {}, 400, "UTF-8"),
        ("rows", "not Arrow", {}, 400, "Arrow"),
        ("pref/a", "", {}, 404, "no such route"),
        ("estimate/a/b", "", {}, 405, "GET"),
    ],
)
def test_a_bad_request_is_refused_whole(site, path, body, headers, status, says):
    model = site["refusals"]
    response = model.request("POST", path, content=body, headers=headers)
    assert (response.status_code, says in response.text) == (status, True), response.text
    assert (model.status()["archived"], model.status()["lag"]["batch"]) == (0, 0)


def test_the_documented_producer_works_and_bad_records_stop_nothing(site, monkeypatch):
    model = site["input"]
    page = (Path(__file__).parents[2] / "docs/topics.md").read_text()
    example = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    monkeypatch.setenv("KAFKA", site.deployment.kafka)
    exec(example.replace("gemsbok.default.input", model.topic("input")), {})

    def event(user, **more):
        return codec.encode_fields("Interaction", {"user": user, "item": "i"} | more)

    bad = [b"u,i,1", None, event(""), event("nan", strength=float("nan")), event("cut")[:-2]]
    bad += [codec.encode_fields("Line", {"text": "hello"}), event("late", time=2**62)]
    model.produce("input", event("first"), *bad[:3], event("second"), *bad[3:], event("third"))
    model.train()  # which covers all that Kafka has acknowledged, on `input` too
    assert set(model.get("user", "allIDs")) == {"ann", "first", "second", "third"}
    assert (model.status()["archived"], model.status()["dead_letters"]) == (4, len(bad))
    causes = [letter["value"]["cause"] for letter in model.tail("dead-letters")]
    wanted = ["C3 01", "C3 01", "user id is empty", "strength", "no valid", "Line", "time"]
    assert [part in cause for part, cause in zip(wanted, causes, strict=True)] == [True] * 7
    assert model.get("estimate", "ann", "tent")[0] > 0


def test_garbage_on_any_topic_is_counted_and_stops_nothing(site):
    model = site["garbage"]
    model.post("add", "a b")
    model.train()
    for count, topic in enumerate(("events", "updates", "control"), 1):
        model.produce(topic, b"garbage")
        model.post("add/a")
        becomes(lambda: model.get("count", "a"), 1 + count)
        becomes(lambda: model.status()["dead_letters"], count)
    topics = {letter["value"]["topic"] for letter in model.tail("dead-letters")}
    assert topics == {model.topic(name) for name in ("events", "updates", "control")}
    model.train()
    assert model.get("count") == {"a": 4, "b": 1}


def test_small_files_are_merged_in_order(site):
    model = site["many"]
    for n in range(17):
        model.post(f"add/w{n}")
        becomes(lambda: model.status()["archived"], n + 1)
    eventually(lambda: len(archive.files_of(model.state().files)) <= 2)
    assert [row["text"] for row in model.archived(17)] == [f"w{n}" for n in range(17)]


def test_word_counts_are_the_same_live_and_after_a_build(site):
    model = site["words"]
    model.post("add", "the cat sat\nthe cat  ran\n")
    model.train()
    model.post("add", "the dog sat\n")
    model.post("add/the%20the%20end")
    for build in (False, True):
        if build:
            model.train()
        becomes(lambda: model.get("count", "the"), 5)
        assert model.get("distinct") == {"the": 5, "cat": 3, "sat": 3, "ran": 2, "dog": 2, "end": 1}
        assert model.get("distinct", "absent") == 400
    assert model.request("GET", "distinct/dog").text == "2\n"
    assert re.fullmatch(r"\{(\w+=\d, ){5}\w+=\d\}", model.request("GET", "distinct").text)
