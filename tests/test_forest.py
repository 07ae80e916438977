"""The forest as an app: what it learns, in a build and live, and how it answers."""

import threading

import numpy as np
import pytest

from gemsbok.apps.forest import queries, train
from gemsbok.errors import BadInput, BadSettings, NotFound
from gemsbok.replies import number_text
from gemsbok.testing import Sandbox, services


def trained(rows, **settings):
    """The last of the columns is the target. Each has the type of its first value."""
    types = {k: "category" if isinstance(v, str) else "number" for k, v in rows[0].items()}
    settings = {"trees": 12, "columns": list(types), "types": types, "target": "y"} | settings
    if types["y"] == "number":
        settings.setdefault("task", "regression")
    box = Sandbox("forest", **settings)
    box.send(rows)
    box.train()
    return box


def records(**columns):
    lists = [np.asarray(column).tolist() for column in columns.values()]
    return [dict(zip(columns, row, strict=True)) for row in zip(*lists, strict=True)]


def shares(box, row):
    return {each["id"]: each["value"] for each in box.ask(f"classificationDistribution/{row}")}


def steps(low="low", high="high"):
    return [{"x": n % 2, "y": high if n % 2 else low} for n in range(100)]


def test_it_learns_an_interaction_and_credits_its_columns():
    random = np.random.default_rng(0)
    x, noise = random.normal(size=(2, 3000))
    colour = random.choice(["red", "green", "blue"], 3000)
    y = np.where((x > 0) != (colour == "green"), "yes", "no")
    rows = records(code=range(3000), noise=noise, x=x, colour=colour, y=y)
    box = trained(rows, types={"code": "ignore"})
    assert box.ask("predict", ["0,0,1,red,", "0,0,1,green,", "0,0,-1,green,"]) == [
        "yes",
        "no",
        "yes",
    ]
    score = box.score(0.2)
    assert score.measure == "accuracy of y" and score.value > 0.97 and 0.4 < score.baseline < 0.6
    found = box.ask("feature/importance")
    assert found[0] == found[4] == 0 and found[1] < 0.1 and sum(found) == pytest.approx(1)
    assert box.ask("feature/importance/2") == found[2]
    assert box.ask("importances")[-1] == {"id": "noise", "value": found[1]}
    for n, error in (("5", BadInput), ("-1", BadInput), ("x", NotFound)):
        with pytest.raises(error):
            box.ask(f"feature/importance/{n}")


def test_many_meaningless_categories_do_not_hide_a_number():
    random = np.random.default_rng(1)
    x, codes = random.normal(size=4000), random.integers(300, size=(3, 4000)).astype(str)
    y = np.where(x + random.normal(0, 0.3, 4000) > 0, "a", "b")
    assert trained(records(a=codes[0], b=codes[1], c=codes[2], x=x, y=y)).score(0.3).value > 0.87


def test_hundreds_of_classes_follow_from_as_many_categories():
    codes = np.arange(6000) % 300
    box = trained(records(x=np.char.add("c", codes.astype(str)), y=(codes * 7).astype(str)))
    assert box.ask("predict", [f"c{n}," for n in range(300)]) == [str(7 * n) for n in range(300)]


def test_missing_and_rare_values_are_learned_apart(monkeypatch):
    monkeypatch.setattr(train, "MOST_CATEGORIES", 1)
    rows = [{"c": "usual", "x": 1, "y": "a"}] * 50 + [{"c": "usual", "x": None, "y": "b"}] * 20
    rows += [{"c": f"once{n}", "x": 1, "y": "c"} for n in range(20)]
    rows += [{"c": None, "x": 1, "y": "d"}] * 20
    found = trained(rows).ask("predict", ["usual,7,", "usual,,", "never,1,", ",1,"])
    assert found == ["a", "b", "c", "d"]


def test_a_noisy_target_gets_larger_leaves_unless_the_settings_say_otherwise():
    random = np.random.default_rng(2)
    x = random.random(3000)
    noisy = records(x=x, y=x + random.normal(size=3000))
    assert trained(noisy).model.trees.weights.min() > 1
    assert trained(noisy, min_leaf=1).model.trees.weights.min() == 1
    assert trained(records(x=x, y=x)).model.trees.weights.min() == 1


@pytest.mark.parametrize(("offset", "unit"), [(0, 1e-300), (0, 1e300), (1e15, 1), (0, -0.25)])
def test_any_magnitude_is_learned(offset, unit):
    values = offset + unit * (np.arange(600) % 6)
    box = trained(records(x=values, y=values))
    found = box.ask("predict", [{"x": value} for value in values[:6].tolist()])
    assert list(map(float, found)) == values[:6].tolist()
    score = box.score()
    assert score.lower_is_better and score.value == 0
    assert score.baseline == pytest.approx(1.7 * abs(unit), rel=0.2, abs=0)


@pytest.mark.parametrize("count", [1, 400])
@pytest.mark.parametrize("y", ["only", 0.1])
def test_constant_columns_and_one_target_give_that_target(count, y):
    box = trained([{"x": 1, "c": "a", "y": y}] * count)
    assert box.ask("predict", ["2,b,", ",,"]) == [str(y)] * 2
    assert box.ask("feature/importance") == [0, 0, 0]


def test_the_seed_alone_decides_the_trees(monkeypatch):
    monkeypatch.setattr(train, "_EDGE_ROWS", 200)
    monkeypatch.setattr(train, "_MOST_ROWS", 700)
    x, y = np.random.default_rng(3).normal(size=(2, 1000))
    box = trained(records(x=x, y=y))
    assert 600 < box.model.trees.weights.sum() / 12 < 800
    monkeypatch.setattr(train, "workers", lambda: 2)
    app, rows = services.ingest(box.app, records(x=x, y=y), 0)
    again = services.Built(app, rows, 0, blocks=3).load()
    assert all(map(np.array_equal, again.trees, box.model.trees))
    assert not np.array_equal(
        trained(records(x=x, y=y), seed=1).model.trees.means, again.trees.means
    )


def test_live_rows_add_to_the_counts_of_their_leaf():
    box = trained(steps(), trees=1)
    built = float(box.model.trees.weights[0])
    box.send(["0,high"] * 3)
    box.send(["0,low"])
    assert shares(box, "0,") == pytest.approx({"high": 3 / (built + 4), "low": 1 - 3 / (built + 4)})
    assert shares(box, "1,") == {"high": 1, "low": 0}


def test_live_rows_merge_into_the_mean_of_their_leaf():
    box = trained(steps(1.5, 10), trees=1)
    built = float(box.model.trees.weights[0])
    box.send(["0,100", "0,-7"])
    assert box.ask("predict/1,") == "10.0"
    assert float(box.ask("predict/0,")) == pytest.approx((1.5 * built + 93) / (built + 2))
    with pytest.raises(BadInput, match="no classes"):
        shares(box, "0,")


def test_a_class_first_seen_live_is_one_class_however_spelt_and_survives_a_restore():
    box = trained(steps("1", "2"))
    box.send(["0,3"] * 50 + ["1,x", "0,3.0"])
    box.send(["0,03"] * 50)
    assert list(shares(box, "0,")) == ["1", "2", "3", "x"]
    assert box.ask("predict", ["0,", "1,"]) == ["3", "2"]
    copy = trained(steps("1", "2"))
    copy.model.apply(services.sent(box.model.changes()))
    assert shares(copy, "0,") == shares(box, "0,") and shares(copy, "1,")["x"] > 0


def test_queries_get_whole_distributions_while_another_thread_applies():
    x = np.random.default_rng(4).random((2500, 1))
    box = trained(records(x=x[:, 0], y=np.where(x[:, 0] > 0.5, "a", "b")))

    def write():
        for number in range(60):
            box.send([f"{value},new{number}" for value in x[: 10 * number + 1, 0]])

    writer = threading.Thread(target=write)
    writer.start()
    while writer.is_alive():
        assert np.allclose(box.model.answers(x).sum(axis=1), 1)
    assert box.model.answers(x).shape == (2500, 62)


def test_many_rows_are_answered_as_each_alone():
    x, y = np.random.default_rng(5).random((2, 500))
    box = trained(records(x=x, y=np.where(y > 0.5, "a,b", "c")))
    lines = [f"{n / 5000}," for n in range(5000)]
    labels, many = box.ask("predict", lines), box.ask("classificationDistribution", lines)
    head, *text = box.text("classificationDistribution", lines).splitlines()
    assert sorted(head.split(",", 1) if head[0] == "c" else head.rsplit(",", 1)) == ['"a,b"', "c"]
    for at in range(0, 5000, 97):
        assert labels[at] == box.ask(f"predict/{lines[at]}")
        assert many[at] == shares(box, lines[at])
        assert text[at] == ",".join(map(number_text, many[at].values()))


def test_numbers_are_written_as_in_other_replies():
    numbers = np.append(np.random.default_rng(6).normal(size=30) * np.logspace(-12, 17, 30), [0, 3])
    assert queries._texts(numbers) == list(map(number_text, numbers.tolist()))


def test_an_impurity_for_the_other_task_is_refused():
    with pytest.raises(BadSettings, match="'entropy' is not for a regression"):
        trained(steps(1, 2), impurity="entropy")


def test_a_column_with_no_value_and_a_lot_with_no_row_do_no_harm():
    types = {"x": "number", "empty": "number", "y": "category"}
    box = trained([{"x": row["x"], "empty": None, "y": row["y"]} for row in steps()], types=types)
    _, rows = services.ingest(box.app, ["0,,low"], 0)
    box.model.apply(services.sent(box.model.learn(rows[:0])))
    assert box.ask("predict", ["0,5,", "1,,"]) == ["low", "high"]
