"""The clustering app, from rows to answers."""

import math

import numpy as np
import pytest
from sklearn.metrics import silhouette_score

from gemsbok.apps.kmeans import train
from gemsbok.errors import BadInput, BadSettings, GemsbokError
from gemsbok.testing import Sandbox, services

CORNERS = np.array([[0, 0], [10, 0], [0, 10], [10, 10.0]])


def lines(matrix):
    return [",".join(map(repr, row)) for row in np.asarray(matrix, float).tolist()]


def around(centres, each, spread=1, seed=0):
    random = np.random.default_rng(seed)
    rows = np.repeat(centres, each, 0)
    return random.permutation(rows + random.normal(0, spread, rows.shape))


def filled(matrix, **settings):
    names = list("xyz"[: np.shape(matrix)[1]])
    box = Sandbox("kmeans", columns=names, types=dict.fromkeys(names, "number"), **settings)
    box.send(lines(matrix))
    return box


def trained(matrix, **settings):
    box = filled(matrix, **settings)
    box.train()
    return box


def centres_of(box):
    return np.array([list(each["centre"].values()) for each in box.ask("clusters")])


def sizes_of(box):
    return [each["size"] for each in box.ask("clusters")]


def stored(box, matrix):
    return services.ingest(box.app, lines(matrix), 0, None)[1]


def test_centres_are_the_means_of_their_rows_in_the_users_units():
    rows = around(CORNERS, 100, 3) * [1, 1000] + [0, 5e4]
    box = trained(rows, k=4)
    labels = np.array(box.ask("assign", lines(rows)), int)
    assert sizes_of(box) == np.bincount(labels).tolist()
    assert np.allclose(centres_of(box), [rows[labels == n].mean(0) for n in range(4)])
    expected = np.linalg.norm((rows - centres_of(box)[labels]) / rows.std(0), axis=1)
    assert np.allclose(box.ask("distanceToNearest", lines(rows)), expected)


def test_without_scaling_the_widest_column_decides_and_distances_are_plain():
    rows = [[x, y] for x in (0, 1) for y in (0, 100, 200, 300)]
    assert centres_of(trained(rows, k=2)).tolist() == [[0, 150], [1, 150]]
    box = trained(rows, k=2, scale=False)
    assert centres_of(box).tolist() == [[0.5, 50], [0.5, 250]]
    assert (box.text("assign/0,240"), box.text("distanceToNearest/3.5,54")) == ("1", "5.0")
    assert box.text("assign", "0,0\n0,300\n") == "0\n1\n"


def test_ids_do_not_depend_on_the_seed_or_on_which_cluster_is_largest():
    for seed in range(4):
        rows = around(CORNERS, np.roll([50, 60, 70, 80], seed), seed=seed)
        box = trained(rows, k=4, seed=seed)
        assert box.ask("assign", lines(CORNERS)) == ["0", "2", "1", "3"]


def test_categories_are_one_hot_and_gaps_and_strangers_get_an_answer():
    box = Sandbox("kmeans", k=2, scale=False, columns=["n", "c"], types={"n": "number"})
    box.send(["0,a", "0,a", "0,b", "0,", "10,z", "10,z", "10,z", "10,z"])
    box.train()
    assert box.ask("clusters") == [
        {"id": "0", "size": 4, "centre": {"n": 0, "c": {"a": 0.5, "b": 0.25}}},
        {"id": "1", "size": 4, "centre": {"n": 10, "c": {"z": 1}}},
    ]
    found = box.ask("distanceToNearest", ["10,z", "10,a", "10,new", "0,", ",z"])
    assert np.square(found) == pytest.approx([0, 2, 2, 0.875, 25])


def test_categories_beyond_the_commonest_share_a_slot():
    box = Sandbox("kmeans", k=2, columns=["c"], types={"c": "category"})
    box.send(["usual"] * 1000 + [f"rare{n}" for n in range(1000)])
    box.train()
    assert max(len(each["centre"]["c"]) for each in box.ask("clusters")) < 250
    usual, rare, unseen = box.ask("assign", ["usual", "rare999", "unseen"])
    assert usual != rare == unseen


@pytest.mark.parametrize("scale", [True, False])
@pytest.mark.parametrize(
    "odd",
    [
        lambda rows: rows + 1.7e12,
        lambda rows: rows * 1e90,
        lambda rows: rows * 1e-90,
        lambda rows: np.column_stack([rows, np.full(len(rows), 1.7000000000000123e18)]),
        lambda rows: np.column_stack([rows, np.full(len(rows), 0.1)]),
        lambda rows: np.column_stack([rows, np.full(len(rows), np.nan)]),
    ],
)
def test_offsets_magnitudes_and_columns_that_say_nothing_do_no_harm(odd, scale):
    box = trained(odd(around(CORNERS, 50)), k=4, scale=scale)
    assert sizes_of(box) == [50] * 4
    assert box.ask("assign", lines(odd(CORNERS))) == ["0", "2", "1", "3"]


def test_one_huge_value_takes_a_cluster_and_leaves_the_others_sharp():
    box = trained([*around(CORNERS, 50), [1e30, 0]], k=5, scale=False)
    assert sizes_of(box) == [50, 50, 50, 50, 1]


def test_numbers_too_large_to_square_need_scaling():
    rows = around(CORNERS, 50) * [1, 1e300]
    assert sizes_of(trained(rows, k=4)) == [50] * 4
    with pytest.raises(GemsbokError, match=r"column 'y' spans .* set scale = true"):
        trained(rows, k=4, scale=False)


def test_a_huge_live_row_leaves_every_answer_finite():
    box = trained(around(CORNERS, 50), k=4)
    box.send(["1e308,-1e308"])
    assert np.isfinite(
        [*box.ask("distanceToNearest", ["1e308,0", "0,0"]), *centres_of(box).flat]
    ).all()


@pytest.mark.parametrize("distinct", [1, 3])
def test_fewer_distinct_rows_than_k_give_a_cluster_each(distinct):
    box = trained(np.repeat(CORNERS[:distinct] + 0.1, 7, 0), k=10)
    assert sizes_of(box) == [7] * distinct
    assert box.ask("distanceToNearest", ["0.1,0.1"]) == pytest.approx([0])


def test_what_does_not_fit_is_refused():
    box = trained(CORNERS, k=2)
    for route in ("assign", "distanceToNearest"):
        for row in ("1", "1,2,3", "1,far"):
            with pytest.raises(BadInput):
                box.ask(f"{route}/{row}")
    with pytest.raises(BadSettings, match="k"):
        Sandbox("kmeans", k=1)


@pytest.mark.parametrize("blocks", [1, 7])
def test_a_build_over_blocks_finds_clusters_that_its_first_sample_missed(monkeypatch, blocks):
    monkeypatch.setattr(train, "_ONE_TASK", 0 if blocks > 1 else 10**6)
    monkeypatch.setattr(train, "_SAMPLE", (0, 0))
    sizes = [3, 3, 10_000, 10_000, 10_000, 10_000]
    box = filled(around([[4, 5], [6, 5], *CORNERS], sizes, 0.001), k=6)
    first, again = (services.Built(box.app, box._sent(), 0, blocks=blocks).load() for _ in range(2))
    assert sorted(first.clusters.sizes) == sizes
    assert np.array_equal(first.clusters.centres, again.clusters.centres)


def test_steps_over_blocks_reach_the_cost_of_one_task(monkeypatch):
    rows = np.random.default_rng(0).normal(size=(30_000, 3))
    box = trained(rows, k=8)
    monkeypatch.setattr(train, "_ONE_TASK", 0)
    monkeypatch.setattr(train, "_SAMPLE", (0, 0))
    spread = services.Built(box.app, box._sent(), 0, blocks=5).load()
    assert spread.clusters.sizes.sum() == len(rows)
    assert spread.nearest(rows.T)[1].sum() < 1.01 * box.model.nearest(rows.T)[1].sum()


def test_a_live_row_moves_its_centre_by_its_share():
    box = trained([[0, 0], [0, 2], [0, 4], [100, 0]], k=2, scale=False)
    before = box.model.clusters
    box.send(["8,6"])
    assert centres_of(box).tolist() == [[2, 3], [100, 0]] and sizes_of(box) == [4, 1]
    assert before.sizes.tolist() == [3, 1] and before.centres[0].tolist() == [0, 2]
    assert box.model.changes()["clusters"].to_pylist() == [{"id": 0, "size": 4, "centre": [2, 3]}]


def test_live_centres_hardly_depend_on_how_rows_were_batched():
    drifted = around(CORNERS * 0.5 + 4, 500, 2, seed=1)
    at_once, singly = (trained(around(CORNERS, 50), k=4) for _ in range(2))
    at_once.send(lines(drifted))
    rows = stored(singly, drifted)
    for at in range(len(rows)):
        singly.model.learn(rows[at : at + 1])
    assert sum(sizes_of(at_once)) == sum(sizes_of(singly)) == 2200
    assert np.abs(centres_of(at_once) - centres_of(singly)).max() < 0.05


def test_the_four_measures_follow_their_definitions():
    rows, test = around(CORNERS, 100, 3), around(CORNERS, 60, 3, seed=1)
    scores = {}
    for measure in ("silhouette", "dunn", "davies_bouldin", "sse"):
        box = trained(rows, k=4, scale=False, measure=measure)
        scores[measure] = box.app.score(box.model, stored(box, test))
    centres = centres_of(box)
    apart = np.linalg.norm(test - centres[:, None], axis=2)
    labels, gaps = apart.argmin(0), np.linalg.norm(centres - centres[:, None], axis=2)
    np.fill_diagonal(gaps, np.inf)
    spreads = np.array([apart[n, labels == n].mean() for n in range(4)])
    expected = {
        "silhouette": silhouette_score(test, labels),
        "dunn": gaps.min() / spreads.max(),
        "davies_bouldin": ((spreads + spreads[:, None]) / gaps).max(1).mean(),
        "sse": (apart.min(0) ** 2).sum(),
    }
    for measure, score in scores.items():
        assert {measure: score.value, **score.others} == pytest.approx(expected)
        assert score.lower_is_better == (measure in ("davies_bouldin", "sse"))
        assert (score.value < score.baseline) == score.lower_is_better
    assert scores["sse"].baseline == pytest.approx(((test - rows.mean(0)) ** 2).sum())
    assert scores["sse"].error == pytest.approx((apart.min(0) ** 2).std() * math.sqrt(240))


def test_a_sampled_silhouette_is_within_its_error():
    box, test = trained(around(CORNERS, 100, 3), k=4, scale=False), around(CORNERS, 1200, 3, 1)
    score = box.app.score(box.model, stored(box, test))
    exact = silhouette_score(test, box.ask("assign", lines(test)))
    assert abs(score.value - exact) < 3 * score.error < 0.03


def test_scores_in_different_spaces_have_different_names():
    def name(**settings):
        box = Sandbox("kmeans", columns=["x", "y"], **{"k": 4} | settings)
        box.send(lines(around(CORNERS, 30).round(1)))
        return box.score().measure

    others = [{"x": "ignore"}, {"y": "ignore"}, {"y": "category"}]
    assert name() == name(k=3, seed=1)
    assert name().startswith("silhouette over 2 scaled columns")
    assert len({name(), name(scale=False), *(name(types=types) for types in others)}) == 5
