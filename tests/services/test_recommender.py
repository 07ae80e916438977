"""A recommender, from HTTP through Kafka, Ray and Faust, and back."""

import threading

import pytest

from gemsbok.client import model_path
from gemsbok.errors import GemsbokError
from gemsbok.ledger import BULK
from gemsbok.reading.rules import event_table
from tests.harness import becomes, eventually, taste_groups


def test_each_user_is_recommended_the_one_item_missing_from_their_group(shop):
    for user in range(24):
        assert shop.ids("recommend", f"u{user}", howMany=1) == [f"g{user % 4}-{user // 4}"]


def test_a_new_user_gets_recommendations_without_a_build(shop):
    assert shop.get("recommend", "newcomer")[0]["trending"]
    shop.post("events", json=[{"user": "newcomer", "item": f"g2-{n}"} for n in range(3)])
    eventually(lambda: "trending" not in shop.get("recommend", "newcomer")[0])
    assert set(shop.ids("recommend", "newcomer", howMany=3)) == {"g2-3", "g2-4", "g2-5"}
    anonymous = shop.get("recommendToAnonymous", "g2-0", "g2-1", "g2-2")
    assert shop.get("recommend", "newcomer") == anonymous


def test_a_delete_forgets_the_item_and_the_last_one_the_user(shop):
    shop.post("ingest", "fickle,g0-0\nfickle,g1-0\n")
    becomes(lambda: shop.known("fickle"), {"g0-0", "g1-0"})
    assert shop.request("DELETE", "pref/fickle/g0-0").status_code == 204
    becomes(lambda: shop.known("fickle"), {"g1-0"})
    assert shop.ids("recommend", "fickle", howMany=1)[0].startswith("g1-")
    shop.post("ingest", "fickle,g1-0,\n")
    eventually(lambda: "trending" in shop.get("recommend", "fickle")[0])


def test_a_new_item_is_recommended_to_users_like_its_own(shop):
    shop.post("ingest", "".join(f"u{user},novelty\n" for user in (27, 31, 35, 39)))
    eventually(lambda: "novelty" in shop.ids("recommend", "u3", howMany=2))
    assert shop.ids("similarity", "novelty", howMany=1)[0].startswith("g3-")
    assert {"id": "novelty", "count": 4} in shop.get("mostPopularItems", howMany=99)
    shop.post("ingest", "".join(f"u{user},novelty,\n" for user in (27, 31, 35, 39)))
    eventually(lambda: "novelty" not in shop.get("item", "allIDs"))


def test_ids_are_text_through_speed_and_through_a_build(site):
    model = site["swap"]
    odd = ["a,b", "x/y", "007", "..", "東京 ☕", 'say "hi"', "k=v", "100%", "two\nlines", "allIDs"]
    model.post("ingest", taste_groups())
    model.train()
    model.post("events", json=[{"user": name, "item": i} for name in odd for i in (name, "g0-0")])
    site.client.request("POST", model_path("swap", "pref", "x/y", "a,b"), content="2.5")
    for build in (False, True):
        if build:
            model.train()
        becomes(lambda: model.known("x/y"), {"x/y", "a,b", "g0-0"})
        for name in odd:
            assert {name, "g0-0"} <= model.known(name)
            assert model.get("estimateForAnonymous", "g0-0", name) > 0
        assert set(odd) <= set(model.ids("recommend", "u0", howMany=99))
    assert '"a,b"\n' in site.http.get(model_path("swap", "knownItems", "a,b")).text


def test_events_stay_in_effect_across_swaps(site):
    model, stop, faults = site["swap"], threading.Event(), []
    model.post("ingest", taste_groups())
    model.train()

    def write_and_read():
        seen, n = set(), 0
        while not stop.is_set():
            model.post(f"pref/steady/item-{n}")
            now = model.known("steady")
            if isinstance(now, int) or not seen <= now:
                faults.append((seen, now))
            seen, n = now, n + 1
        becomes(lambda: model.known("steady"), {f"item-{i}" for i in range(n)})
        faults.append(None)

    thread = threading.Thread(target=write_and_read)
    thread.start()
    numbers = [model.train()["number"] for _ in range(3)]
    stop.set()
    thread.join()
    assert faults == [None]
    assert numbers == list(range(numbers[0], numbers[0] + 3))


def test_a_backfill_waits_for_a_build_but_its_deletes_and_later_events_do_not(site):
    model, count = site["bulk"], BULK + 1
    model.post("ingest", taste_groups())
    model.train()
    users, items = (
        [f"b{n % 500}" for n in range(count)],
        [f"g{n % 4}-{n % 6}" for n in range(count)],
    )
    users[-1], items[-1], deletes = "u0", "g0-1", [False] * BULK + [True]
    none = [None] * count
    site.client.send_rows("bulk", event_table(users, items, [1] * count, none, none, deletes))
    model.post("pref/live/g1-1")
    becomes(lambda: model.known("live"), {"g1-1"})
    assert "g0-1" not in model.known("u0")
    assert model.known("b0") == set()
    becomes(lambda: model.status()["deferred"], count)
    assert model.train()["events"] == 200 + count + 1
    assert model.known("b0") == {"g0-0", "g0-2", "g0-4"}
    assert "g0-1" not in model.known("u0")
    becomes(lambda: model.status()["deferred"], 0)


def test_an_update_larger_than_a_record_arrives_whole(site):
    model, count = site["bulk"], 30_000
    model.post("ingest", taste_groups())
    model.train()
    model.post("ingest", "".join(f"{n:040},g1-{n % 6}\n" for n in range(count)))
    becomes(lambda: model.known(f"{count - 1:040}"), {"g1-5"})
    assert model.known("0" * 40) == {"g1-0"}
    assert any(record["value"].get("parts", 0) > 1 for record in model.tail("updates"))


def test_first_events_and_a_backfill_are_trained_on_unasked(site):
    model = site["auto"]
    refusal = model.request("GET", "ready")
    assert (refusal.status_code, "gemsbok train" in refusal.text) == (503, True)
    model.post("ingest", taste_groups() * 300)
    becomes(lambda: model.ids("recommend", "u1", howMany=1), ["g1-0"])
    model.post("ingest", "late,g2-0\n" * (BULK + 1))  # too few to double the archive
    becomes(lambda: model.known("late"), {"g2-0"})
    assert model.status()["generation"] == 2


def test_a_failed_build_says_why_and_leaves_the_last_generation_serving(site):
    model = site["failing"]
    with pytest.raises(GemsbokError, match="no events to train on"):
        model.train()
    model.post("ingest", taste_groups())
    model.train()
    assert model.status()["failure"] is None
    model.archived(200)
    file = model.state().files[0].file
    path = site.settings.dir / "store" / model.store.prefix / file.path
    whole = path.read_bytes()
    path.write_bytes(whole[:-9] + b"?" + whole[-8:])
    with pytest.raises(GemsbokError, match=f"{file.path} in the store does not match its checksum"):
        model.train()
    status = model.status()
    assert (status["generation"], "checksum" in status["failure"]) == (1, True)
    assert "checksum" in site.command("status").stdout
    assert model.ids("recommend", "u1", howMany=1) == ["g1-0"]
    path.write_bytes(whole)
    assert model.train()["number"] == 2


def test_old_data_and_old_generations_go(site):
    model = site["aging"]
    for _ in range(3):
        eventually(lambda: model.post("ingest", taste_groups()) or _trains(model))
    becomes(lambda: [g["number"] for g in model.status()["generations"]], [2, 3])
    becomes(lambda: model.status()["archived"], 0)
    assert model.ids("recommend", "u1", howMany=1) == ["g1-0"]


def _trains(model):
    try:
        return model.train()
    except GemsbokError:  # on a busy machine, the events may expire first
        return None
