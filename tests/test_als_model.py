"""The recommender without the services: batch, speed and serving must agree."""

import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gemsbok import generations
from gemsbok.app import History
from gemsbok.apps.als import history, journal, queries, train
from gemsbok.apps.als.settings import AlsSettings
from gemsbok.catalog import create_app
from gemsbok.clock import DAY
from gemsbok.dataflow import Flow
from gemsbok.errors import GemsbokError
from gemsbok.reading.rules import event_table
from gemsbok.routes import Ask, Slow
from gemsbok.settings import ModelSettings
from tests.harness import taste_groups

NOW = 10 * DAY
events = st.lists(
    st.tuples(
        st.sampled_from(["u0", "u1", "new-a", "new-b"]),
        st.sampled_from(["g0-0", "g0-1", "g1-1", "new-x", "new-y"]),
        st.sampled_from([1.0, 3.0, 0.25, -2.0, 0.0, None]),
        st.sampled_from([DAY, 2 * DAY, 9 * DAY, 11 * DAY]),
    ),
    max_size=25,
)


def table(rows):
    users, items, strengths, times = zip(*rows, strict=True) if rows else [()] * 4
    deletes = [strength is None for strength in strengths]
    return event_table(
        users, items, [s or 0 for s in strengths], times, [None] * len(rows), deletes
    )


def groups(**shape):
    return [(*line.split(","), 1.0, 0) for line in taste_groups(**shape).split()]


def trained(rows, **options):
    app = create_app("test", ModelSettings(**{"rank": 4, "ranking": "als"} | options))
    halves = [table(rows[: len(rows) // 2]), table(rows[len(rows) // 2 :])]
    found = app.train(History(lambda columns: Flow.of(halves), len(rows), NOW))
    arrays = {
        k: v if isinstance(v, np.ndarray) else np.concatenate(list(v)) for k, v in found.items()
    }
    return lambda: app.load(arrays, lambda: NOW)


@pytest.fixture(scope="module")
def load(joined):
    return trained(groups())


def oryx(rows, options):
    """The reference's steps 1 to 3, one event at a time."""
    pairs = {}
    for user, item, strength, time in sorted(rows, key=lambda row: row[3]):
        if strength is None:
            pairs.pop((user, item), None)
            continue
        value = strength * options.decay ** max(0, (NOW - time) / DAY)
        if not options.zero_threshold or abs(value) > options.zero_threshold:
            pairs[user, item] = value + (pairs.get((user, item), 0) if options.implicit else 0)
    return pairs


def pairs_of(model):
    users = np.arange(len(model.users.ids), dtype=np.int32)
    starts, items, values = model.pairs(model.users.journal.gather(users))
    names = model.users.ids.texts(np.repeat(users, np.diff(starts)))
    return dict(
        zip(zip(names, model.items.ids.texts(items), strict=True), values.tolist(), strict=True)
    )


def ask(query, model, *arguments, params=queries.UserPage, **given):
    return list(query(model, Ask(params(**given)), *arguments))


def answers(model):
    users = sorted(ask(queries.all_users, model))
    return {user: dict(ask(queries.recommend, model, user, howMany=99)) for user in users}


@settings(max_examples=25)
@given(events, st.booleans(), st.sampled_from([1, 0.8]), st.sampled_from([0, 0.3]))
def test_a_build_aggregates_as_oryx_does(joined, rows, implicit, decay, threshold):
    rows = [("kept", "kept", 5.0, NOW), *rows]
    model = trained(rows, implicit=implicit, decay=decay, zero_threshold=threshold, iterations=1)()
    expected = oryx(rows, model.settings)
    assert pairs_of(model) == pytest.approx(expected, abs=1e-5)
    known = oryx(rows, AlsSettings())  # however faint
    assert set(ask(queries.all_users, model)) == {user for user, _ in known}
    counts = ask(queries.most_popular_items, model, params=queries.CountPage)
    assert dict(counts) == Counter(item for _, item in known)
    assert set(ask(queries.known_items, model, "u0")) == {i for user, i in known if user == "u0"}


@given(st.lists(events, max_size=4))
def test_speed_aggregates_so_too_and_every_copy_answers_alike(load, batches):
    def sent(changes):
        return generations.decode_changes(generations.encode_changes(changes))

    speed, serving, restored, seen = load(), load(), load(), groups()
    for batch in filter(None, batches):
        serving.apply(sent(speed.learn(table(batch))))
        seen += batch
        expected = oryx(seen, speed.settings)
        for query, side in ((queries.most_active_users, 0), (queries.most_popular_items, 1)):
            counts = ask(query, serving, params=queries.CountPage, howMany=99)
            assert dict(counts) == Counter(pair[side] for pair in expected)
    restored.apply(sent(speed.changes()))
    assert pairs_of(speed) == pairs_of(restored) == pytest.approx(oryx(seen, speed.settings))
    assert answers(speed) == answers(serving) == answers(restored)
    for user, scores in answers(speed).items():
        # Exact: every item with a vector that the user does not know, by its dot product.
        items = sorted(
            set(ask(queries.all_items, speed)) - set(ask(queries.known_items, speed, user))
        )
        assert scores == pytest.approx(
            dict(zip(items, ask(queries.estimate, speed, user, items), strict=True))
        )


def test_a_new_user_and_a_new_item_are_placed_once_they_meet_a_known_one(load):
    model = load()
    model.learn(table([("first", "novel", 1.0, NOW)]))
    assert ("first" in answers(model), ask(queries.known_items, model, "first")) == (
        False,
        ["novel"],
    )
    model.learn(table([("first", "g2-0", 1.0, NOW)]))
    assert ask(queries.similarity, model, ["novel"], howMany=1)[0][0].startswith("g2-")
    model.learn(table([("second", "novel", 1.0, NOW)]))
    assert ask(queries.recommend, model, "second", howMany=1)[0][0].startswith("g2-")


def test_solving_a_user_again_gives_what_the_build_gave(load):
    model = load()
    before = dict(ask(queries.recommend, model, "u0", howMany=99))
    model.learn(table([("u0", "never-had", None, NOW)]))
    assert dict(ask(queries.recommend, model, "u0", howMany=99)) == pytest.approx(before, abs=1e-2)


def test_a_hurried_query_declines_long_work(load):
    model = load()
    model.learn(table([("busy", "g0-0", 1.0, NOW)] * 6000))
    with pytest.raises(Slow):
        queries.recommend(model, Ask(queries.UserPage(), hurried=True), "busy")
    assert ask(queries.recommend, model, "busy")[0][0].startswith("g0-")


def test_the_model_does_not_depend_on_the_number_of_blocks(joined, monkeypatch):
    one = answers(trained(groups())())
    monkeypatch.setattr(train, "_ONE_BLOCK", 0)
    monkeypatch.setattr(train, "_BLOCK", 15)  # so many that some are empty
    many = answers(trained(groups())())
    for user, scores in one.items():
        assert many[user] == pytest.approx(scores, abs=1e-3)


def test_explicit_ratings_are_predicted(joined):
    def rating(user, item):
        return 5.0 if user % 2 == item % 2 else 1.0

    rows = [
        (f"u{u}", f"i{i}", rating(u, i), 0)
        for u in range(40)
        for i in range(40)
        if u // 2 != i // 2
    ]
    model = trained(rows, implicit=False)()
    assert ask(queries.estimate, model, "u0", ["i0", "i1"]) == pytest.approx([5, 1], abs=0.5)


@pytest.mark.parametrize(("second", "options"), [(None, {}), (-2.0, {}), (1.0, {"decay": 1e-9})])
def test_a_build_with_nothing_to_learn_from_says_so(joined, second, options):
    with pytest.raises(GemsbokError, match="nothing is left to train on"):
        trained([("u", "i", 1.0, 0), ("u", "i", second, 0)], **options)


def test_a_user_who_waits_on_a_new_item_gets_a_vector_with_it(load):
    speed, serving = load(), load()
    for user in ("stranger", "u2"):
        serving.apply(speed.learn(table([(user, "novel", 1.0, NOW)])))
    assert ask(queries.recommend, serving, "stranger", howMany=1)[0][0].startswith("g2-")


def test_long_histories_are_solved_and_counted_in_lots(load, monkeypatch):
    rows, whole, cut = table([(f"u{n}", "g0-0", 1.0, NOW) for n in range(9)]), load(), load()
    whole.learn(rows)
    counts = ask(queries.most_popular_items, whole)
    monkeypatch.setattr(journal, "_LOT", 7)
    cut.learn(rows)
    assert (answers(cut), ask(queries.most_popular_items, cut)) == (answers(whole), counts)


def test_log_strength_is_oryxs_and_by_default_scaled_to_the_median():
    values = np.array([-8, 0, 2, 8, 8, 8, 3e38], np.float32)
    typical = history.median(history.sizes(values))
    assert history.damp(values, AlsSettings(), typical)[:4] == pytest.approx(
        [-1, 0, math.log2(1.25), 1]
    )
    damped = history.damp(values, AlsSettings(epsilon=1e-5), typical)
    assert (damped[2], np.isfinite(damped).all()) == (pytest.approx(math.log(1 + 2e5)), True)
