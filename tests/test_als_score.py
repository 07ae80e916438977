"""A recommender's score and exports."""

import io

import numpy as np
import pyarrow.parquet as pq
import pytest

from gemsbok.reading.events import from_csv
from gemsbok.testing import Sandbox
from tests.harness import taste_groups

RATINGS = [f"u{u},i{i},{5 if u % 2 == i % 2 else 1}" for u in range(20) for i in range(10)]


def trained(rows, **settings):
    box = Sandbox("als", **{"rank": 4} | settings)
    box.send(rows)
    box.train()
    return box


def scored(box, *lines):
    """Of `user,item,strength` lines, which happen in this order."""
    timed = "\n".join(f"{line},{10**12 + at}" for at, line in enumerate(lines))
    return box.app.score(box.model, from_csv([timed.encode()]))


def test_auc_is_the_mean_over_users_and_the_baseline_is_popularity():
    box = trained(taste_groups() + "".join(f"fan{n},g1-0\n" for n in range(3)))
    # Each of two users lacks one item of their own group, and the other's item is the rival.
    right = scored(box, "u0,g0-0,1", "u1,g1-0,1")
    assert (right.measure, right.value, right.baseline, right.error) == ("AUC", 1, 0.5, 0)
    mixed = scored(box, "u0,g0-0,1", "u1,g1-0,1", "u1,g1-0,1", "u2,g0-0,1", "u2,g2-0,0")
    assert 2 / 3 <= mixed.value < 1 and mixed.error > 0
    assert scored(box, "u0,g1-0,1", "u1,g0-0,1").value == 0


@pytest.mark.parametrize(
    "lines",
    [
        ["u0,unseen,1", "u1,unheard,1"],
        ["stranger,g0-0,1", "visitor,g1-0,1"],
        ["u0,g0-0,1", "u1,g1-0,1", "u0,g0-0,", "u1,g1-0,"],
        ["u0,g0-0,-1", "u1,g1-0,0"],
        ["u0,g0-1,1", "u1,g1-1,1"],
        ["u0,g0-0,1"],
    ],
    ids=["unknown items", "unknown users", "deleted", "disliked", "known", "no rival"],
)
def test_events_that_say_nothing_give_no_score(lines):
    assert scored(trained(taste_groups()), *lines) is None


def test_repeats_count_where_known_items_are_recommended():
    assert scored(trained(taste_groups(), known_items=False), "u0,g0-1,1", "u1,g1-1,1").value == 1


def test_new_users_are_judged_on_the_later_half_of_their_events():
    loyal = [f"new{group},g{group}-{item},1" for item in range(4) for group in (0, 1)]
    fickle = [
        f"new{user},g{(user + item // 2) % 2}-{item},1" for item in range(4) for user in (0, 1)
    ]
    assert scored(trained(taste_groups()), *loyal).value == 1
    assert scored(trained(taste_groups()), *fickle).value == 0


def test_rmse_is_of_each_pairs_last_rating_and_the_baseline_is_the_mean():
    box = trained(RATINGS, implicit=False)
    score = scored(box, "u0,i0,1", "u0,i0,4", "u1,i0,2", "u2,i2,1", "u2,i2,", "u3,new,1")
    errors = [box.ask("estimate/u0/i0")[0] - 4, box.ask("estimate/u1/i0")[0] - 2]
    assert score.value == pytest.approx(np.sqrt(np.mean(np.square(errors))), abs=1e-5)
    assert (score.measure, score.baseline, score.lower_is_better) == ("RMSE", 1, True)
    assert scored(box, "u0,i0,") is None


@pytest.mark.parametrize("bad", [{"rank": 1}, {"regularization": 1000}])
@pytest.mark.parametrize(
    ("rows", "implicit"), [(taste_groups(80, size=10), True), (RATINGS, False)], ids=["auc", "rmse"]
)
def test_bad_settings_score_clearly_worse(rows, implicit, bad):
    good, poor = (trained(rows, implicit=implicit, **own).score(0.2) for own in ({}, bad))
    lead = (good.value - poor.value) * (1 if implicit else -1)
    assert lead > 2 * max(good.error, poor.error)


def test_exported_factors_multiply_to_the_live_estimates():
    box = trained(taste_groups())
    box.send("u0,g1-1,9\nfresh,g2-1\nfresh,novel\nhermit,unplaced")
    users, items = (
        pq.read_table(io.BytesIO(box.export(f"{s}.parquet"))) for s in ("users", "items")
    )
    assert users["id"].to_pylist() == box.ask("user/allIDs")
    assert items["id"].to_pylist() == box.ask("item/allIDs")
    assert (len(users), len(items)) == (41, 25)
    every = "/".join(items["id"].to_pylist())
    estimates = [box.ask(f"estimate/{user}/{every}") for user in users["id"].to_pylist()]
    x, y = (np.array(side["factors"].to_pylist()) for side in (users, items))
    assert x @ y.T == pytest.approx(np.array(estimates), abs=1e-9)
