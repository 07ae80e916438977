"""The replies of Oryx 2.8.0 itself, for a model with the same vectors and known items."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from gemsbok import clock, generations
from gemsbok.apps.als import topn
from gemsbok.apps.als.settings import AlsSettings
from gemsbok.apps.als.train import pack
from gemsbok.ids import Ids
from gemsbok_schemas import codec
from gemsbok_schemas.records import Built, Generation
from tests.harness import becomes

RECORDED = json.loads(Path(__file__).with_name("oryx-als-replies.json").read_text())
FOLDING = ("/recommendToAnonymous", "/recommendWithContext", "/estimateForAnonymous")
UNORDERED = ("/knownItems", "/user/allIDs", "/item/allIDs")
MENDED = {
    "/recommendToAnonymous/i1=x": 400,
    "/mostActiveUsers?howMany=-1": 400,
    "/mostPopularItems?offset=-1": 400,
    "/similarity/i0/": 200,
    "/estimate/u0/i1/": 200,
    "/recommend/u1?howMany=2": 200,
}


@pytest.fixture(scope="module")
def http(site):
    """The first model's routes are at the root, where Oryx's clients expect them."""
    given, model = RECORDED["model"], site["oryx"]
    users, items = Ids(), Ids()
    users.add(pa.array(given["users"]))
    items.add(pa.array(given["items"]))
    known = [given["known_items"][user] for user in given["users"]]
    others, lengths = (
        items.add(pa.array([i for own in known for i in own])),
        np.array([*map(len, known)]),
    )
    x, y = (np.array(list(given[side].values()), np.float32) for side in ("users", "items"))
    starts = np.cumsum([0, *lengths])
    arrays = pack(
        users=users,
        items=items,
        x=x,
        y=y,
        history_parts=(starts, others, np.ones(len(others), "f4"), np.zeros(len(others), "i8")),
        counts=(lengths, np.bincount(others, minlength=len(y))),
        index=topn.build_index(y),
        typical=1.0,
    )
    settings, stored = AlsSettings(rank=4).model_dump_json(), generations.save(model.store, arrays)
    generation = Generation(1, 1, settings, 0, len(others), clock.now(), 0, stored)
    model.produce("control", codec.encode(Built(generation, None, 0, 0, clock.now())))
    becomes(lambda: site.http.get("/ready").status_code, 200)
    return site.http


def parsed(text, kind):
    """Rows of (id or None, number or None)."""
    if kind == "application/json":
        rows = json.loads(text)
        rows = rows if isinstance(rows, list) else [rows]
        rows = [list(row.values()) if isinstance(row, dict) else [row] for row in rows]
    else:
        assert text == "" or text.endswith("\n")
        rows = [
            [c if c[0] in "ui" else json.loads(c) for c in line.split(",")]
            for line in text.splitlines()
        ]
    return [
        (row[0] if isinstance(row[0], str) else None, None if isinstance(row[-1], str) else row[-1])
        for row in rows
    ]


@pytest.mark.parametrize("asked", RECORDED["requests"], ids=lambda r: f"{r['path']} {r['accept']}")
def test_reply_is_oryxs(http, asked):
    path = asked["path"]
    request = http.build_request("GET", path, headers={"Accept": asked["accept"] or ""})
    if asked["accept"] is None:
        del request.headers["Accept"]
    response = http.send(request)
    if asked.get("defect"):
        assert response.status_code == MENDED[path]
        return
    assert response.status_code == asked["status"]
    if asked["status"] >= 400:
        assert response.text
        return
    if (kind := asked["content_type"]) is None:
        assert response.text == asked["body"] == ""
        return
    assert response.headers["content-type"].split(";")[0] == kind
    ours, theirs = parsed(response.text, kind), parsed(asked["body"], kind)
    assert [tuple(map(type, row)) for row in ours] == [tuple(map(type, row)) for row in theirs]
    if kind == "application/json" and asked["body"].startswith("[{"):
        assert response.json()[0].keys() == json.loads(asked["body"])[0].keys()
    if path.startswith(UNORDERED):
        assert sorted(ours) == sorted(theirs)
    elif path.startswith(FOLDING) and "/u0/?" not in path:
        assert [value for _, value in ours] == sorted((value for _, value in ours), reverse=True)
        assert not {name for name, _ in ours} & {
            s.split("=")[0] for s in path.split("?")[0].split("/")
        }
    else:
        values = [value for _, value in theirs]
        assert [value for _, value in ours] == pytest.approx(values, abs=1e-6)
        # Tied counts may come in any order, and a page may cut a tie anywhere.
        cut = {values[0], values[-1]} if values and isinstance(values[0], int) else set()
        names = [
            sorted(
                (row for row in rows if row[1] not in cut),
                key=lambda r: (-round(r[1], 5), r[0] or ""),
            )
            if values and values[0] is not None
            else rows
            for rows in (ours, theirs)
        ]
        assert [name for name, _ in names[0]] == [name for name, _ in names[1]]


def test_an_unknown_id_is_the_whole_body(http):
    assert http.get("/recommend/no%2Fone").text == "no/one"


def test_counts_are_those_of_the_known_items(http):
    known = RECORDED["model"]["known_items"]
    answer = http.get("/mostActiveUsers?howMany=99", headers={"Accept": "application/json"}).json()
    assert {row["id"]: row["count"] for row in answer} == {u: len(k) for u, k in known.items() if k}


def test_context_leaves_out_known_items_unless_asked(http):
    def ids(query):
        return {
            line.split(",")[0]
            for line in http.get(f"/recommendWithContext/u5/i9?{query}").text.split()
        }

    everything = set(RECORDED["model"]["items"])
    assert ids("howMany=99") == everything - {"i2", "i4", "i9"}
    assert ids("howMany=99&considerKnownItems=TRUE") == everything - {"i9"}
