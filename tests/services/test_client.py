"""The client against all four apps."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from gemsbok import AsyncClient, BadInput, BadRow, Client, UnknownId
from tests.harness import becomes

MODELS = {
    "py-shop": {"rank": 4},
    "py-events": {"rank": 4},
    "py-words": {"app": "wordcount"},
    "py-kinds": {"app": "forest", "target": "kind", "trees": 5},
    "py-prices": {"app": "forest", "target": "price", "trees": 5},
    "py-groups": {"app": "kmeans", "k": 2},
}
ODD_IDS = ["a/b", ".", "..", "a=b", "a=2", "a=", " a b ", "ü☃", "%2F", "?#&+;"]


def homes(count=400):
    """Large ones are dear, and of the kind 1. The index is not the rows' numbers."""
    random = np.random.default_rng(0)
    size = random.choice([30, 200], count) + random.normal(0, 3, count)
    town = pd.Categorical(np.where(size > 100, "Ely", "Ayr"))
    frame = pd.DataFrame({"size": size, "town": town, "price": size * 10, "kind": 1 * (size > 100)})
    return frame.set_axis(pd.Index([f"h{n}" for n in range(count)], name="home"))


def test_every_recommender_call_gives_its_routes_answer(site, shop):
    client, tastes = Client(site.url, model="shop"), {"g0-0": 2, "g1-0": 0.5}
    context = "g0-0=2", "g1-0=0.5"

    def pairs(*segments, **params):
        return [tuple(each.values()) for each in shop.get(*segments, **params)]

    assert client.recommend("u0", how_many=3, offset=1, consider_known_items=True) == pairs(
        "recommend", "u0", howMany=3, offset=1, considerKnownItems="true"
    )
    assert client.recommend_to_many(["u0", "u1"]) == pairs("recommendToMany", "u0", "u1")
    assert client.recommend_to_anonymous(tastes) == pairs("recommendToAnonymous", *context)
    assert client.recommend_with_context("u2", tastes) == pairs(
        "recommendWithContext", "u2", *context
    )
    assert client.recommend_with_context("u2", []) == pairs("recommend", "u2")
    assert client.similar_items("g0-0") == pairs("similarity", "g0-0")
    assert client.because("u0", "g0-0") == pairs("because", "u0", "g0-0")
    assert client.most_surprising("u0") == pairs("mostSurprising", "u0")
    assert client.most_popular_items() == pairs("mostPopularItems")
    assert client.most_active_users() == pairs("mostActiveUsers")
    assert client.similarity_to_item("g0-1", [*tastes]) == shop.get(
        "similarityToItem", "g0-1", *tastes
    )
    assert client.estimate("u0", [*tastes]) == shop.get("estimate", "u0", *tastes)
    assert client.estimate_for_anonymous("g0-1", tastes) == shop.get(
        "estimateForAnonymous", "g0-1", *context
    )
    assert client.representative_items() == shop.get("popularRepresentativeItems")
    assert (client.users(), client.items()) == (
        shop.get("user", "allIDs"),
        shop.get("item", "allIDs"),
    )
    assert client.query("recommend", "u0", howMany=2) == shop.get("recommend", "u0", howMany=2)


def test_odd_ids_stay_whole(site):
    client = Client(directory=site.settings.dir, model="py-shop")
    client.send([{"user": "all", "item": item} for item in ["a", *ODD_IDS]])
    for each in ODD_IDS:
        client.prefer(each, each)
    assert not client.ready()
    client.train()
    for each in ODD_IDS:
        assert client.known_items(each) == [each]
        others = dict(client.recommend_to_anonymous([each], how_many=99))
        assert others.keys() == {"a", *ODD_IDS} - {each}
    client.forget("a/b", "a/b")
    becomes(lambda: client.known_items("a/b"), [])
    with pytest.raises(UnknownId, match="no/body"):
        client.most_surprising("no/body")
    with pytest.raises(BadInput, match="empty"):
        client.recommend_to_many(["all", ""])
    client.reset("py-shop")


def test_events_are_read_alike_from_any_holder(site, tmp_path):
    client, when = Client(site.url, model="py-events"), datetime(2024, 5, 1, 12, tzinfo=UTC)
    frame = pd.DataFrame({"userId": [7], "movie_id": [12.0], "rating": [2], "timestamp": [when]})
    frame.to_csv(tmp_path / "events.csv", index=False)
    client.send(frame.set_axis(pd.Index(["x"], name="user")))
    client.send(frame.to_dict("records"))
    client.send(pl.from_pandas(frame).with_columns(pl.col("userId").cast(str).cast(pl.Categorical)))
    client.send(
        pa.Table.from_pandas(frame).rename_columns([*"abcd"]),
        user="a",
        item=2,
        strength="c",
        time="d",
    )
    client.send({"user": np.int64(7), "item": "12", "strength": 2, "time": pd.Timestamp(when)})
    client.send(f"7,12,2,{when.timestamp() * 1000:.0f}")
    client.send(frame[:0])
    client.send([])
    assert [client.ingest(tmp_path / "events.csv").had for _ in range(2)] == [0, 1]
    with pytest.raises(BadRow, match="row 2: the user id is empty"):
        client.send(pd.DataFrame({"user": [1, None, "c"], "item": "i"}))
    with pytest.raises(BadInput, match="give user= and item="):
        client.send(pd.DataFrame({"a": [1], "b": [2]}))
    rows = site["py-events"].archived(7)
    assert {(r["user"], r["item"], r["strength"], r["time"]) for r in rows} == {
        ("7", "12", 2, when)
    }


def test_threads_and_tasks_may_share_a_client(site, tmp_path):
    client = Client(directory=site.settings.dir, model="py-words")
    (tmp_path / "lines.txt").write_text("a d\n")

    async def together():
        async with AsyncClient(directory=site.settings.dir, model="py-words") as client:
            lines = [client.send(pd.DataFrame({"text": ["a c"]})) for _ in range(50)]
            await asyncio.gather(client.ingest(tmp_path / "lines.txt"), *lines)
            return await client.train()

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(client.send, ["a b"] * 50))
    assert asyncio.run(together())["serving"]
    assert client.counts() == {"a": 101, "b": 50, "c": 50, "d": 1}
    assert (client.count("b"), client.distinct("a"), client.distinct_counts()["b"]) == (50, 3, 1)


def test_labels_are_text_from_any_holder_even_where_they_look_like_numbers(site):
    client, frame = Client(directory=site.settings.dir, model="py-kinds"), homes()
    client.send(frame)
    client.train()
    asked, labels = frame[["town", "price", "size"]], list(map(str, frame["kind"]))
    for rows in (
        asked,
        asked.to_dict("records"),
        asked.set_index(["price", "size"]),
        [row for _, row in asked.iterrows()],
        pl.from_pandas(asked),
        pa.Table.from_pandas(asked, preserve_index=False),
    ):
        assert client.predict(rows) == labels
    one = {"size": 200, "town": "Ely", "price": 2000}
    assert client.predict(one) == client.predict("200,Ely,2000,") == "1"
    assert client.predict(asked.iloc[3]) == labels[3]
    assert client.predict(asked[:0]) == client.predict([]) == []
    assert client.probabilities(one)["1"] > 0.9
    assert [max(each, key=each.get) for each in client.probabilities(asked)] == labels
    assert sum(client.importances().values()) == pytest.approx(1)
    with pytest.raises(BadInput, match="'size'"):
        client.predict({"sise": 1})


def test_a_regression_gives_numbers(site, tmp_path):
    client, frame = Client(directory=site.settings.dir, model="py-prices"), homes()
    frame.to_csv(tmp_path / "homes.csv", index=False)
    assert client.ingest(tmp_path / "homes.csv").rows == len(frame)
    client.train()
    assert client.predict(frame) == pytest.approx(list(frame["price"]), abs=100)
    assert type(client.predict({"size": 30, "town": pd.NA})) is float


def test_clusters_are_whole_numbers(site):
    client, frame = Client(directory=site.settings.dir, model="py-groups"), homes()
    client.send(frame.to_dict("records"))
    client.train()
    found = client.assign(frame)
    assert set(found) == {0, 1} and len(set(zip(found, frame["kind"], strict=True))) == 2
    assert client.assign(frame.iloc[0].to_dict()) == found[0]
    assert max(client.distance_to_nearest(frame)) < 1
    assert sum(cluster["size"] for cluster in client.clusters()) == len(frame)


def test_the_examples_in_the_docs_run(site, request, monkeypatch, tmp_path):
    page = (request.config.rootpath / "docs/client.md").read_text()
    code = "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    for name in ("shop", "prices", "groups"):
        site.client.reset(f"py-{name}")
        code = code.replace(f'"{name}"', f'"py-{name}"')
    monkeypatch.setenv("GEMSBOK_DIR", str(site.settings.dir))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "orders.csv").write_text("user,item\ncat,tent\ncat,lamp\n")
    names = {}
    exec(code, names)
    assert names["best"][0][0] == "lamp" and 250 < names["price"] < 350
