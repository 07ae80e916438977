"""`gemsbok models`: searches, holding back, pins, rollbacks and exports."""

import json

import pytest

from gemsbok.ledger import BULK
from tests.harness import becomes

WORDS, FOREST = {"app": "wordcount"}, {"app": "forest", "target": "side", "trees": 5}
MODELS = {
    "rolled": WORDS,
    "pinned": WORDS,
    "searched": FOREST | {"selection": {"vary": {"max_depth": [1, 6]}}},
    "strict": FOREST | {"max_depth": 1, "selection": {"threshold": 0.95}},
}
CHECKERS = "x,y,side\n" + "".join(
    f"{n % 20 / 2},{n // 20 / 2},{'ab'[(n % 20 < 8) ^ (n // 20 < 8)]}\n" for n in range(400)
)


def models(model, *arguments, **options):
    return model.site.command("models", *arguments, "--model", model.name, **options)


def test_a_rollback_loses_no_event_not_even_of_a_backfill(site):
    model = site["rolled"]
    model.post("add/first")
    model.train()
    assert "no earlier generation" in models(model, "rollback", check=False).stderr
    model.post("add", "bulk\n" * (BULK + 1))
    model.post("add/first")
    model.train()
    model.post("add/live")
    assert "Generation 1 of rolled is serving" in models(model, "rollback").stdout
    expected = {"first": 2, "bulk": BULK + 1, "live": 1}
    assert (model.status()["generation"], model.get("count")) == (1, expected)
    assert "generation 2: it was rolled back to 1" in site.command("status").stdout
    model.post("add/live")
    becomes(lambda: model.get("count", "live"), 2)
    assert (model.train()["number"], model.get("count")) == (3, expected | {"live": 2})


def test_a_pinned_generation_serves_through_builds_and_goes_on_learning(site):
    model = site["pinned"]
    model.post("add/first")
    model.train()
    models(model, "pin", 1)
    model.post("add", "bulk\n" * (BULK + 1))
    assert "another is pinned" in site.command("train", "--model", model.name).stdout
    becomes(lambda: model.get("count"), {"first": 1, "bulk": BULK + 1})
    listed = json.loads(models(model, "list", "--json").stdout)[model.name]
    assert [(g["serving"], g["pinned"]) for g in listed] == [(True, True), (False, False)]
    assert "Generation 2 of pinned is serving" in models(model, "unpin").stdout
    assert "there is no generation 9" in models(model, "pin", 9, check=False).stderr
    assert model.request("POST", "admin/pin/1").status_code == 401
    assert "say which model" in site.command("models", "rollback", check=False).stderr


def test_a_search_serves_its_winner_and_records_every_candidate(site, tmp_path):
    model = site["searched"]
    model.post("train", CHECKERS)
    model.train()
    shown = json.loads(models(model, "show", "--json").stdout)
    evaluation = shown["evaluation"]
    assert (shown["settings"]["max_depth"], shown["events"]) == (6, 400)
    assert [trial["settings"] for trial in shown["trials"]] == [{"max_depth": 1}, {"max_depth": 6}]
    assert evaluation["score"] > 0.9 > evaluation["baseline"]
    assert evaluation["train_rows"] + evaluation["test_rows"] == 400
    assert shown["oldest"] <= shown["newest"] <= shown["time"]
    assert "max_depth = 1: 0." in models(model, "show").stdout
    assert "accuracy of side" in site.command("models").stdout

    models(model, "export", tmp_path)
    written = (tmp_path / "searched-model.pmml").read_text()
    assert "MiningModel" in written
    assert "--force" in models(model, "export", tmp_path, check=False).stderr
    assert "MiningModel" in models(model, "export", "-", "--generation", 1).stdout


def test_a_generation_under_the_threshold_is_held_back_until_it_is_pinned(site):
    model = site["strict"]
    model.post("train", CHECKERS)
    refusal = site.command("train", "--model", model.name, check=False)
    assert refusal.returncode and "the threshold is 0.95" in refusal.stderr
    assert "the threshold is 0.95" in model.status()["held"]
    becomes(lambda: "held back" in model.request("GET", "ready").text, True)
    assert model.get("predict", "1,1,") == 503
    models(model, "pin", 1)
    assert model.request("GET", "predict/1,1,").text in ("a", "b")


@pytest.mark.parametrize(("path", "status"), [("generations/x", 400), ("generations/99", 404)])
def test_a_generation_that_is_not_there(shop, path, status):
    assert shop.request("GET", path).status_code == status
