"""Splits, searches and verdicts, on an app whose score is evident."""

import json

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gemsbok import History, dataflow, tables
from gemsbok.catalog import create_app
from gemsbok.errors import BadSettings, GemsbokError
from gemsbok.selection import choose, split
from gemsbok.selection.search import candidates
from gemsbok.settings import ModelSettings, validated


def history(times, text="10", blocks=3):
    rows = pa.table(
        {
            "text": [text] * len(times),
            "time": pa.array(times, pa.timestamp("ms", "UTC")),
            "n": np.arange(len(times)),
        }
    )
    pieces = [rows.take(some) for some in np.array_split(rows["n"], blocks) if len(some)]
    return History(
        lambda columns=None: dataflow.Flow.of(p.select(columns or p.column_names) for p in pieces),
        len(rows),
        0,
    )


def model(selection=None, **own):
    given = {"app": "tests.mean_app:Mean", "selection": selection or {}, **own}
    settings = validated(ModelSettings, given, "models", "m")
    return create_app("m", settings), settings.selection


def chosen(selection=None, before=None, rows=200, **own):
    app, selection = model(selection, **own)
    predecessor = None if before is None else model(**before)[0]
    with dataflow.in_process():
        return choose.choose(app, history(range(rows)), selection, predecessor, choose.whole)


def varied(**selection):
    return [each.varied for each in candidates(*model(selection))]


def divided(times, timed, fraction, most=10**6):
    with dataflow.in_process():
        parts = split.Survey(history(times), timed).split(fraction, most)
        return parts and (tables.concat(parts[0].read()), parts[1])


@given(st.lists(st.integers(0, 5), min_size=1, max_size=80), st.booleans(), st.floats(0.05, 0.9))
def test_a_split_has_each_row_once_and_by_time_nothing_later_in_training(times, timed, fraction):
    if (parts := divided(times, timed, fraction)) is None:
        assert len(times) * (1 - fraction) <= 1
        return
    train, test = parts
    assert sorted(train["n"].to_pylist() + test["n"].to_pylist()) == list(range(len(times)))
    assert abs(len(test) - fraction * len(times)) <= 1
    assert not timed or max(train["time"].to_pylist()) <= min(test["time"].to_pylist())


def test_rows_of_one_time_are_split_at_random_and_not_by_their_order():
    _, test = divided([7] * 1000, True, 0.1)
    assert 400 < np.mean(test["n"]) < 600


def test_a_long_history_is_sampled_from_its_end_if_timed_and_else_from_all_of_it(monkeypatch):
    train, test = divided(range(5000), True, 0.1, 1000)
    assert train["n"].to_pylist() + test["n"].to_pylist() == list(range(4000, 5000))
    monkeypatch.setattr(split, "MOST_TEST_ROWS", 50)
    train, test = divided(range(5000), False, 0.1, 1000)
    assert (len(train), 2300 < np.mean(train["n"]) < 2700, 30 < len(test) < 70) == (900, True, True)


def test_a_grid_has_every_listed_value_and_evenly_spaced_ones_of_a_range():
    assert varied(vary={"spare": [1, 2], "crash": [False]}) == [
        {"spare": 1, "crash": False},
        {"spare": 2, "crash": False},
    ]
    for span, count, values in [
        ({"min": 2, "max": 10}, 3, [2, 6, 10]),
        ({"min": 2, "max": 10}, 1, [6]),
        ({"min": 2, "max": 4}, 9, [2, 3, 4]),
        ({"min": 0.001, "max": 1.0, "log": True}, 4, [0.001, 0.01, 0.1, 1]),
    ]:
        assert [c["shift"] for c in varied(vary={"shift": span}, candidates=count)] == values
    assert len(varied(vary={"spare": list(range(20)), "shift": [0, 1]}, candidates=7)) == 7


def test_a_random_search_is_within_its_ranges_distinct_and_repeatable():
    vary = {"shift": {"min": 0.5, "max": 2.0}, "spare": {"min": 1, "max": 3}}
    found = varied(search="random", vary=vary, candidates=30)
    assert len({json.dumps(each) for each in found}) == 30
    assert all(0.5 <= each["shift"] <= 2 for each in found)
    assert {each["spare"] for each in found} == {1, 2, 3}
    assert found == varied(search="random", vary=vary, candidates=30)
    assert len(varied(search="random", vary={"spare": [1, 2]})) == 2


@pytest.mark.parametrize(
    ("selection", "says"),
    [
        ({"vary": {"shfit": [1]}}, "vary: unknown key 'shfit'; the nearest is 'shift'"),
        ({"vary": {"spare": ["many"]}}, "models.m.selection.vary.spare"),
        ({"vary": {"spare": 3}}, "give a list of values, or a range"),
        ({"vary": {"spare": {"min": 3, "max": 1}}}, "min is above max"),
        ({"vary": {"spare": {"min": 3, "mxa": 1}}}, "the nearest is 'max'"),
        ({"vary": dict.fromkeys(["spare", "shift"], [*range(40)])}, "1,600 points"),  # noqa: RUF024
        ({"threshold": 1, "test_fraction": 0}, "need a test_fraction"),
    ],
)
def test_a_mistake_in_a_search_is_refused_at_the_start(selection, says):
    with pytest.raises(BadSettings, match=says):
        model(selection)


def test_an_app_without_a_score_cannot_be_searched():
    with pytest.raises(BadSettings, match="has no score"):
        create_app("m", ModelSettings(app="wordcount", selection={"threshold": 1}))


def test_the_best_candidate_is_refitted_on_all_rows_and_a_failing_one_is_recorded():
    found = chosen({"vary": {"shift": [-3, 1, 2], "crash": [True, False]}})
    evaluation = found.verdict.evaluation
    assert (found.verdict.app.settings.shift, found.saved["sums"].tolist()) == (1, [200, 2000])
    assert (evaluation.score, evaluation.baseline, found.verdict.held) == (1, 10, None)
    assert (evaluation.train_rows, evaluation.test_rows) == (180, 20)
    assert [trial.score for trial in evaluation.trials] == [None, 3, None, 1, None, 2]
    assert "as asked" in evaluation.trials[0].failure
    assert (found.verdict.oldest, found.verdict.newest) == (0, 199)


def test_a_score_that_decides_nothing_is_taken_on_a_sample(monkeypatch):
    monkeypatch.setattr("tests.mean_app.Mean.sample_rows", 100)
    assert chosen(rows=1000).verdict.evaluation.train_rows == 90
    assert chosen({"threshold": 5}, rows=1000).verdict.evaluation.train_rows == 900
    assert chosen({"test_fraction": 0}).verdict.evaluation is None


@pytest.mark.parametrize(
    ("own", "before", "selection", "says"),
    [
        ({"shift": 5}, {}, {}, "its error is 5, and that of the settings in service is 0"),
        ({"shift": 1}, {}, {}, None),  # it keeps nine tenths of the lead over the baseline
        ({"shift": 1}, {}, {"tolerance": 0}, "its error is 1"),
        ({"shift": 0.01}, {}, {"tolerance": 0}, None),  # within chance
        ({}, {"shift": 5}, {}, None),
        ({"shift": 5}, {"shift": 5}, {}, None),
        ({"shift": 5, "measure": "another"}, {}, {}, None),
        ({"shift": 5}, {"crash": True}, {}, None),
        ({"shift": 5}, None, {"threshold": 4}, "its error is 5, and the threshold is 4"),
        ({"shift": 5}, None, {"threshold": 5}, None),
        ({"rows": 1}, None, {"threshold": 5}, "too few rows"),
        ({"rows": 1}, {"shift": 1}, {}, None),
    ],
)
def test_what_is_held_back(own, before, selection, says):
    held = chosen(selection, before, **own).verdict.held
    assert says in held if says else held is None


def test_a_build_fails_with_its_own_cause_or_if_scores_cannot_be_compared():
    with pytest.raises(ValueError, match="as asked"):
        chosen({"vary": {"spare": [1, 2]}}, crash=True)
    with pytest.raises(GemsbokError, match="changes what is scored"):
        chosen({"vary": {"measure": ["a", "b"]}})


def test_settings_that_a_generation_cannot_hold_are_refused():
    with pytest.raises(BadSettings, match="list its key in `live`"):
        model(secret="hidden")
