"""The default ranking, without the services."""

import numpy as np
import pytest

from gemsbok import Ask, BadInput, Rescorer, UnknownId
from gemsbok.app import History
from gemsbok.apps.als import queries
from gemsbok.apps.als.app import Recommender
from gemsbok.apps.als.blend import fit, graph
from gemsbok.apps.als.history import strengths_and_times
from gemsbok.apps.als.ranking import rank
from gemsbok.apps.als.rules import NOTHING, Boosts, Rules
from gemsbok.apps.als.settings import AlsSettings
from gemsbok.dataflow import Flow, in_process
from gemsbok.reading.rules import event_table
from gemsbok.selection.choose import whole
from gemsbok.testing import Sandbox
from tests.journeys import ITEMS, journeys, minute, table

LATER = 2000  # minutes


def built(events, **settings):
    """Opens copies of one generation."""
    app, rows = Recommender(AlsSettings(rank=8, **settings)), table(events)
    with in_process():
        arrays = whole(app.train(History(lambda _: Flow.of([rows]), len(rows), minute(LATER))))
    return lambda: app.load(arrays, lambda: minute(2 * LATER))


@pytest.fixture(scope="module")
def load():
    return built(journeys())


def walk(user, *items, start=LATER, **more):
    return [
        {"user": user, "item": item, "time": minute(start + step), **more}
        for step, item in enumerate(items)
    ]


def ask(route, model, *arguments, **params):
    return list(route(model, Ask(queries.UserPage(**params)), *arguments))


def ids(route, model, *arguments, **params):
    return [row[0] for row in ask(route, model, *arguments, **params)]


def test_what_follows_the_last_item_comes_first_on_every_route(load):
    model = load()
    assert model.choices["ranking"] == "blend"
    model.learn(table(walk("ann", "i90", "i91", "i20", "i21")))
    assert ids(queries.recommend, model, "ann")[0] == "i22"
    assert ids(queries.recommend_to_anonymous, model, ["i20", "i21", "i90", "i91"])[0] == "i92"
    assert ids(queries.recommend_with_context, model, "ann", ["i50", "i51"])[0] == "i52"
    assert ids(queries.related, model, "i70")[0] == "i71"
    with pytest.raises(UnknownId):
        ask(queries.related, model, "nothing")


def test_a_new_successor_and_a_new_trend_need_no_build(load):
    model = load()
    for user in range(30):
        model.learn(table(walk(f"new{user}", "i40", "i41", "sequel", start=LATER + 5 * user)))
    assert ids(queries.recommend_to_anonymous, model, ["i40", "i41"])[0] == "sequel"
    assert ids(queries.related, model, "i41")[0] == "sequel"
    model.learn(table([walk(f"fan{user}", "craze")[0] for user in range(100)]))
    item, score, note = ask(queries.recommend, model, "stranger")[0]
    assert (item, note) == ("craze", {"trending": True}) and 0 < score < 1


def test_copies_agree_however_the_events_were_cut(load, monkeypatch):
    monkeypatch.setattr(graph, "_LOT", 7)
    speed, serving, restarted = load(), load(), load()
    random = np.random.default_rng(1)
    events = [
        {"user": f"u{user}", "item": f"i{item}", "time": minute(LATER + late), "delete": late == 0}
        | {"type": "purchase" if late % 3 else "dislike"}
        for user, item, late in random.integers(
            [230, 0, 0], [270, ITEMS + 20, 20], (400, 3)
        ).tolist()
    ]
    for at in range(0, len(events), 9):
        serving.apply(speed.learn(table(events[at : at + 9])))
    restarted.apply(speed.changes())
    for user in [f"u{n}" for n in range(225, 275)]:
        expected = ask(queries.recommend, speed, user)
        assert ask(queries.recommend, serving, user) == expected
        assert ask(queries.recommend, restarted, user) == expected


def test_live_links_take_a_bounded_table(load):
    model, many = load(), 40_000
    model.learn(table(walk("crawler", *(f"n{n}" for n in range(many)))))
    assert ids(queries.related, model, f"n{many - 20}", howMany=1) == [f"n{many - 19}"]
    assert np.count_nonzero(model.blend.graph._rows) == graph._LIVE_ROWS < many


def test_pages_cover_the_catalogue_once_in_falling_order(load):
    model = load()
    for user, known in (("u3", 12), ("stranger", 0)):
        pages = [
            ask(queries.recommend, model, user, howMany=40, offset=n) for n in range(0, 160, 40)
        ]
        items, scores, *_ = zip(*[row for page in pages for row in page], strict=True)
        assert len(items) == len(set(items)) == ITEMS - known
        assert list(scores) == sorted(scores, reverse=True) and scores[-1] > 0


@pytest.mark.parametrize("kind", ["blend", "als", "trending"])
def test_masks_apply_before_the_page_is_cut_and_boosts_reach_any_item(load, kind):
    model = built(journeys(), ranking="als")() if kind == "als" else load()
    user = -1 if kind == "trending" else 3
    scorer = model.scorer(model.past(user), model.users.vectors.one(user))

    def best(count, **rules):
        return rank(scorer, Ask(None), ("recommend", [], []), count, NOTHING, Rules(**rules))[0]

    order = best(ITEMS)
    mask = np.isin(np.arange(ITEMS), order[-12:])
    assert len(page := best(10, mask=mask)) == 10 and mask[page].all()
    assert not len(best(10, mask=np.zeros(0, bool)))
    factors = np.ones(ITEMS)
    factors[order[30]], factors[order[0]] = 1e40, 1e-40
    boosts = Boosts(factors, Rules(factors > 1), 1e40)
    assert best(10, boosts=boosts)[0] == order[30] and order[0] not in best(10, boosts=boosts)


class Reversed(Rescorer):
    def rescore(self, candidates):
        return -candidates.scores if candidates.params else candidates.scores


def test_rescorers_see_the_blend_s_scores_of_all_items(load):
    model = load()
    plain = ids(queries.recommend, model, "u3", howMany=ITEMS)
    model.rescorers = [Reversed()]
    assert ids(queries.recommend, model, "u3") == plain[:10]
    assert ids(queries.recommend, model, "u3", rescorerParams=["x"]) == plain[::-1][:10]


@pytest.mark.parametrize("ranking", ["blend", "als"])
def test_an_explanation_names_the_items_that_led_to_it(load, ranking):
    model = load() if ranking == "blend" else built(journeys(), ranking="als")()
    model.learn(table(walk("ann", "i90", "i91", "i20", "i21")))
    rows = ask(queries.recommend, model, "ann", explain="true", howMany=30)
    assert [row[:2] for row in rows] == ask(queries.recommend, model, "ann", howMany=30)
    assert {item: note["because"] for item, _, note in rows}["i22"][0] in ("i20", "i21")


def test_events_in_no_order_are_ranked_by_plain_als():
    random = np.random.default_rng(0)
    events = [
        {"user": f"u{user}", "item": f"i{user % 5}-{item}", "time": minute(random.integers(LATER))}
        for user in range(300)
        for item in random.choice(30, 12, replace=False)
    ]
    model, plain = built(events)(), built(events, ranking="als")()
    assert model.choices["ranking"] == "als"
    assert ask(queries.recommend, model, "u1") == ask(queries.recommend, plain, "u1")
    assert ask(queries.recommend, model, "stranger")[0][2] == {"trending": True}
    with pytest.raises(UnknownId):
        ask(queries.recommend, plain, "stranger")


def test_where_people_buy_again_known_items_return_unless_told_otherwise(load):
    random = np.random.default_rng(0)
    staples = random.integers(ITEMS, size=(100, 3))
    events = [
        {"user": f"u{user}", "item": f"i{item}", "time": minute(100 * week + user)}
        for week in range(15)
        for user in range(100)
        for item in (random.choice(staples[user]), random.integers(ITEMS))
    ]
    model, own = built(events)(), {f"i{item}" for item in staples[0]}
    assert (load().choices["known_items"], model.choices["known_items"]) == (True, False)
    assert set(ids(queries.recommend, model, "u0", howMany=5)) >= own
    assert not own & set(ids(queries.recommend, model, "u0", considerKnownItems="false"))
    model.learn(table(walk("u0", min(own), type="dislike")))
    assert min(own) not in ids(queries.recommend, model, "u0", howMany=ITEMS)
    told = built(events, known_items=True)()
    assert "known_items" not in told.choices and not own & set(ids(queries.recommend, told, "u0"))


def test_a_large_history_is_fitted_on_a_sample_and_linked_from_its_end(monkeypatch):
    monkeypatch.setattr(fit, "_SAMPLE", 3000)
    monkeypatch.setattr(fit, "_WINDOW", 4000)
    model = built(journeys(users=600))()
    assert model.choices["ranking"] == "blend" and model.blend.graph._counts.sum() == 4000
    assert ids(queries.recommend_to_anonymous, model, ["i20", "i21"])[0] == "i22"


def test_types_weigh_alike_in_a_build_and_live():
    def strengths(live, **settings):
        kinds = ["view", "purchase", "dislike", "share", None]
        events = [{"user": "ann", "item": str(k), "type": k, "strength": 2} for k in kinds]
        box = Sandbox("als", rank=2, **settings)
        box.send([{"user": "bob", "item": "x"}] + events * (not live))
        box.train()
        box.send(events * live)
        return box.model.past(box.model.users.ids.find("ann")).strengths.tolist()

    assert strengths(True) == strengths(False) == [2, 10, -6, 2, 2]
    assert strengths(True, weights={"share": 3, "view": 0.5}) == [1, 10, -6, 6, 2]
    assert strengths(False, weights={}) == strengths(False, implicit=False) == [2] * 5


def test_anonymous_visits_feed_related_and_trending_and_are_no_users():
    box = Sandbox("als", rank=2)
    box.send([{"user": "ann", "item": item} for item in ("map", "rope")])
    box.send([{"basket": n, "item": item} for n in range(9) for item in ("tent", "pegs")])
    box.train()
    box.send([{"basket": f"b{n}", "item": i} for n in range(20) for i in ("stove", "gas")])
    assert [box.ask(f"related/{item}")[0]["id"] for item in ("tent", "stove")] == ["pegs", "gas"]
    assert {row["id"] for row in box.ask("recommend/stranger?howMany=2")} == {"stove", "gas"}
    assert box.ask("user/allIDs") == [row["id"] for row in box.ask("mostActiveUsers")] == ["ann"]
    with pytest.raises(BadInput, match="'user' is missing"):
        box.send([{"item": "tent"}])


def test_a_dislike_with_a_negative_strength_is_no_like():
    rows = event_table(["u"] * 2, ["i"] * 2, [-1, -1], [0, 0], ["dislike", "purchase"], [False] * 2)
    assert strengths_and_times(rows, {"dislike": -3, "purchase": 5})[0].tolist() == [-3, -5]
