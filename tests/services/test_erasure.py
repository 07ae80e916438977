"""An erased user leaves the answers at once and the store soon after, whatever is rolled back."""

import pyarrow.parquet as pq
import pytest

from gemsbok.ledger import BULK
from tests.harness import becomes, taste_groups

ALS, GONE = {"rank": 4, "ranking": "als"}, "leaver/é"
MODELS = {
    "erased": ALS | {"erasure_delay": "1s", "file_grace": "5s"},
    "tombstone": {"rank": 4, "ranking": "blend"},
    "emptied": ALS | {"speed": False},
}


def event(model, item, **more):
    model.post("events", json={"user": GONE, "item": item, **more})


def files_with_the_user(model):
    found = []
    for path in (model.site.settings.dir / "store" / model.store.prefix).glob("*/*"):
        try:
            table = pq.read_table(path) if path.suffix == ".parquet" else None
            held = str(table.to_pydict()).encode() if table else path.read_bytes()
        except FileNotFoundError:
            continue
        found += [path.parent.name] * (GONE.encode() in held)
    return found


def assert_unknown(model):
    assert model.known(GONE) == set()
    assert GONE not in model.get("user", "allIDs") + model.ids("mostActiveUsers", howMany=1000)
    assert model.get("estimate", GONE, "g0-0") == 404
    assert model.get("recommend", GONE) == model.get("recommend", "never-seen")


def test_neither_a_rollback_nor_a_build_brings_a_user_back_and_later_events_count(site):
    model = site["tombstone"]
    model.post("ingest", taste_groups())
    event(model, "g0-0", time="2090-01-01T00:00:00Z")
    model.train()
    model.post("ingest", f"{GONE},g1-1\n" * (BULK + 1))
    model.train()
    event(model, "brand-new")
    site.client.erase(GONE, model=model.name)
    becomes(lambda: model.known(GONE), set())
    assert_unknown(model)
    site.client.rollback(model.name)
    assert_unknown(model)
    event(model, "g2-2")
    becomes(lambda: model.known(GONE), {"g2-2"})
    assert (model.train()["events"], model.known(GONE)) == (201, {"g2-2"})


def test_the_store_forgets_a_user_even_if_a_generation_with_them_is_pinned(site):
    model = site["erased"]
    model.post("ingest", taste_groups())
    event(model, "g0-0")
    model.train()
    model.post("pref/later/g0-0")
    model.train()
    site.client.pin(model.name, 1)
    assert {"archive", "generations"} <= set(files_with_the_user(model))
    site.client.erase(GONE, model=model.name)
    becomes(lambda: [g["number"] for g in model.status()["generations"]], [3])
    status = model.status()
    assert (status["archived"], status["erasing"], status["pinned"]) == (201, 0, 3)
    assert (status["generations"][0]["events"], model.known("later")) == (200, {"g0-0"})
    becomes(lambda: files_with_the_user(model), [])
    assert_unknown(model)
    assert model.ids("recommend", "u1", howMany=1) == ["g1-0"]


def test_erasing_the_only_user_leaves_an_empty_model_that_can_start_again(site):
    model = site["emptied"]
    event(model, "a")
    model.train()
    site.client.erase(GONE, model=model.name)
    becomes(lambda: model.get("knownItems", GONE), 503)
    assert (model.status()["archived"], model.status()["generations"]) == (0, [])
    event(model, "b")
    model.train()
    assert model.known(GONE) == {"b"}


@pytest.mark.parametrize(("path", "says"), [("users/" + "x" * 2000, "1,024"), ("users/", "route")])
def test_a_bad_erasure_is_refused(shop, path, says):
    assert says in shop.request("DELETE", path).text
