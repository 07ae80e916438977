"""Rescorers, and what else a recommender takes from its live settings."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gemsbok import Ask, BadInput, BadSettings, GemsbokError, Rescorer, generations
from gemsbok.apps.als import queries
from gemsbok.apps.als.rescore import highest
from gemsbok.routes import Slow
from gemsbok.settings.selection import Selection
from gemsbok.testing import Sandbox
from gemsbok_schemas.records import Generation
from tests.harness import taste_groups

RANKINGS = {
    "recommend/u0": (["u0"], []),
    "recommendToMany/u0/fresh": (["u0", "fresh"], []),
    "recommendToAnonymous/g1-1=2/nothing": ([], ["g1-1"]),
    "recommendWithContext/u0/g2-2": (["u0"], ["g2-2"]),
    "similarity/g3-0/novel": ([], ["g3-0", "novel"]),
}
COUNTS = {"mostPopularItems": ([], []), "mostActiveUsers": ([], [])}


class Given(Rescorer):
    """Does as a test tells it."""

    rule = staticmethod(lambda candidates: None)

    def rescore(self, candidates):
        return self.rule(candidates)


class Second(Given):
    rule = staticmethod(lambda candidates: None)


class Unbuildable(Given):
    def __init__(self):
        raise OSError("no stock list")


def shop(**settings):
    box = Sandbox("als", rank=4, **settings)
    box.send(taste_groups())
    box.train()
    box.send("fresh,g1-1\nfresh,novel\nhermit,unplaced")
    return box


@pytest.fixture(scope="module")
def box():
    return shop(rescorers=[f"{__name__}:Given", f"{__name__}:Second"])


@pytest.fixture
def ask(box, monkeypatch):
    def ask(path, rule=Given.rule, second=Given.rule):
        monkeypatch.setattr(Given, "rule", staticmethod(rule))
        monkeypatch.setattr(Second, "rule", staticmethod(second))
        return [tuple(each.values()) for each in box.ask(path)]

    return ask


def only(name, score):
    return lambda candidates: np.where(pc.equal(candidates.ids, name), score, candidates.scores)


@pytest.mark.parametrize("path", RANKINGS | COUNTS)
def test_scores_that_are_left_alone_give_the_usual_answer(ask, path):
    for page in ("howMany=99", "howMany=3&offset=2"):
        usual, rescored = ask(f"{path}?{page}"), ask(f"{path}?{page}", lambda c: c.scores)
        assert list(dict(rescored)) == list(dict(usual)) != []
        assert dict(rescored) == pytest.approx(dict(usual), abs=1e-12)


@pytest.mark.parametrize("path", RANKINGS | COUNTS)
def test_it_is_told_the_request(ask, path):
    seen = []
    ask(f"{path}?rescorerParams=a%2Cb&rescorerParams=c", seen.append)
    told = [(c.route, list(c.users), list(c.items), c.params) for c in seen]
    assert told == [(path.split("/")[0], *(RANKINGS | COUNTS)[path], ("a,b", "c"))]


@pytest.mark.parametrize("path", RANKINGS)
def test_the_last_item_can_be_lifted_to_the_top(ask, path):
    last, _ = ask(f"{path}?howMany=99")[-1]
    assert ask(f"{path}?howMany=1", only(last, 7.5)) == [(last, 7.5)]
    assert ask(f"{path}?howMany=1", only(last, np.inf)) == [(last, np.finfo(float).max)]


@pytest.mark.parametrize("path", RANKINGS | COUNTS)
@pytest.mark.parametrize("mark", [np.nan, -np.inf])
def test_a_dropped_id_makes_room_for_the_next(ask, path, mark):
    first, *rest = dict(ask(f"{path}?howMany=4"))
    assert list(dict(ask(f"{path}?howMany=3", only(first, mark)))) == rest
    assert ask(path, lambda c: c.scores * np.nan) == []


@pytest.mark.parametrize("path", COUNTS)
def test_counts_are_only_filtered(ask, path):
    assert ask(path, lambda c: -c.scores) == ask(path)


def test_known_items_and_those_without_a_vector_cannot_be_lifted(ask):
    lifted = ask("recommend/u0?howMany=99", lambda c: np.ones(len(c.ids), int))
    assert dict(lifted) == dict.fromkeys(dict(ask("recommend/u0?howMany=99")), 1)
    assert "novel" in dict(lifted) and not {"unplaced", "g0-1"} & dict(lifted).keys()


def test_rescorers_chain_in_order_and_what_one_drops_stays_dropped(ask):
    usual = dict(ask("recommend/u0?howMany=99"))
    del usual["g0-0"]
    top = max(usual.values()) + 1

    def drop_and_shift(candidates):
        return only("g0-0", np.nan)(candidates) + 1

    found = ask("recommend/u0?howMany=99", drop_and_shift, lambda c: c.scores * 2)
    assert dict(found) == pytest.approx({item: 2 * (score + 1) for item, score in usual.items()})
    found = ask("recommend/u0", drop_and_shift, lambda c: c.scores + top - c.scores.max())
    assert len(found) == 10


def test_positions_finds_old_and_new_ids_and_passes_over_others(ask):
    seen = []
    ask("recommend/u0", seen.append)
    [candidates] = seen
    for wanted in (["novel", "none", "g1-1"], pa.array(["novel", "none", "g1-1"])):
        assert candidates.ids.take(candidates.positions(wanted)).to_pylist() == ["novel", "g1-1"]
    assert len(candidates.positions([])) == 0


def test_an_array_that_the_rescorer_keeps_is_not_changed(ask, box):
    kept = np.arange(len(box.model.items.ids), dtype=float)
    ask("recommend/u0", lambda c: kept)
    assert kept.tolist() == list(range(len(kept)))


@pytest.mark.parametrize("wrong", [lambda c: c.scores[1:], lambda c: c.scores > 0, lambda c: c.ids])
def test_an_answer_of_the_wrong_kind_is_explained(ask, wrong):
    with pytest.raises(GemsbokError, match=r"Given\.rescore must return .* 26 ids") as failure:
        ask("recommend/u0", wrong)
    assert not isinstance(failure.value, BadInput)


def test_a_declined_request_scores_nothing(ask, box, monkeypatch):
    monkeypatch.setattr(
        "gemsbok.apps.als.exhaustive.scores", lambda *_: pytest.fail("every item was scored")
    )
    assert ask("recommend/u0")[0][0] == "g0-0"


def test_only_a_model_with_rescorers_leaves_the_event_loop(box):
    hurried = Ask(queries.UserPage(rescorerParams=["ignored"]), hurried=True)
    assert next(queries.recommend(shop().model, hurried, "u0"))[0] == "g0-0"
    with pytest.raises(Slow):
        queries.recommend(box.model, hurried, "u0")


@pytest.mark.parametrize(
    ("name", "says"),
    [
        ("com.example.Provider", "package.module:Class"),
        ("no_such_module:Rules", "beside the settings file"),
        (f"{__name__}:Givn", "the nearest is 'Given'"),
        ("gemsbok:Model", "no subclass of gemsbok.Rescorer"),
        ("gemsbok:Rescorer", "lacks rescore"),
        (f"{__name__}:Unbuildable", "OSError: no stock list"),
    ],
)
def test_a_faulty_rescorer_is_refused_at_the_start(name, says):
    with pytest.raises(BadSettings, match=f"models.test: rescorers: .*{says}"):
        Sandbox("als", rescorers=[name])


def test_live_settings_ask_for_no_build_and_never_come_from_a_generation(box):
    plain = Sandbox("als", rank=4, known_items=False).app
    settings, asked = box.app.settings.model_dump_json(), generations.asked(box.app, Selection())
    generation = Generation(1, plain.format, settings, 0, 0, 0, 0, [], asked)
    assert generations.is_as_asked(plain, Selection(), generation)
    assert generations.trained_as(plain, generation).settings == plain.settings


def test_without_known_items_nothing_is_left_out():
    box = shop(known_items=False)
    for path in ("recommend/u0", "recommendToMany/u0/u1"):
        assert len(box.ask(f"{path}?howMany=99")) == 25


@given(st.integers(0, 5000), st.integers(0, 12), st.sampled_from([2, 50, 10**6]))
def test_highest_agrees_with_a_sort(size, count, spread):
    values = np.random.default_rng(size).integers(-spread, spread, size)
    expected = [at for at in np.argsort(-values, kind="stable") if values[at] > 0][:count]
    assert highest(values, count, above=0).tolist() == expected
