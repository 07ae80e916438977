"""The default ranking, through the services."""

from tests.harness import becomes
from tests.journeys import journeys

MODELS = {"journeys": {"rank": 8}}


def test_a_build_fits_the_blend_and_visits_move_it(site):
    model = site["journeys"]
    model.post("events", json=journeys())
    model.post("events", json=[{"basket": "early", "item": item} for item in ("i1", "i2")])
    assert model.train()["choices"]["ranking"] == "blend"
    assert 'ranking = "blend"' in site.command("status", "--model", "journeys").stdout
    assert model.ids("recommendToAnonymous", "i20", "i21", howMany=1) == ["i22"]
    explained = model.request("GET", "recommendToAnonymous/i21?explain=true&howMany=1")
    assert explained.text.strip().split(",")[::2] == ["i22", "i21"]
    assert "gemsbok-fallback" not in explained.headers

    model.post(
        "events", json=[{"basket": n, "item": i} for n in range(99) for i in ("new", "newer")]
    )
    becomes(lambda: set(model.ids("recommend", "stranger", howMany=2)), {"new", "newer"})
    assert model.request("GET", "recommend/stranger").headers["gemsbok-fallback"] == "trending"
    assert model.ids("related", "new", howMany=1) == ["newer"]
