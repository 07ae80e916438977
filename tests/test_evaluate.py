"""`gemsbok evaluate`, and the order in which it asks and reveals."""

import json
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pytest
from typer.testing import CliRunner

from gemsbok import cli, tables
from gemsbok.apps.als.app import Recommender
from gemsbok.apps.als.evaluate import Answer, Stage, Trial, measure
from gemsbok.apps.als.replay import Replay
from gemsbok.apps.als.settings import AlsSettings
from gemsbok.errors import BadInput
from gemsbok.evaluation import Plan
from gemsbok.reading.files import Options
from gemsbok.reading.sending import read_events
from tests.journeys import ITEMS, journeys, table

APP = Recommender(AlsSettings(rank=8))


def test_a_turn_is_asked_before_its_first_event_and_revealed_after_its_last():
    rows = [("x", "old", 0, None), ("a", "a1", 1, "k"), ("b", "b1", 2, None), ("a", "a2", 3, "k")]
    rows += [("b", "b2", 2, None), ("a", "a3", 3, "l"), (None, "v", 4, "k"), ("b", "b3", 5, None)]
    keys = "user", "item", "time", "basket"
    replay, story = Replay(table([dict(zip(keys, row, strict=True)) for row in rows])), []

    def items(span):
        return " ".join(replay.rows["item"][span].to_pylist())

    for turn in replay.ask(1, np.arange(1, replay.turns), lambda span: story.append(items(span))):
        story.append(items(replay.span(turn)) + "?")
    assert story == ["b1 b2?", "a1 a2 a3?", "b1 b2 a1 a2 a3", "v?", "v", "b3?"]


def test_nothing_from_the_future_reaches_a_prediction():
    events = sorted(journeys(users=150), key=lambda each: each["time"])

    def lists(events):
        stage = Stage(table(events), Plan(events=150))
        trial = Trial(APP, stage)
        trial.run()
        return stage, [
            {name: stage.item_ids.texts(items) for name, items in each.lists.items()}
            for each in trial.recommended
        ]

    stage, before = lists(events)
    # From the 61st ask on, its own events included, other items are taken, some of them new.
    cut, random = stage.cut + 60, np.random.default_rng(0)
    changed = [each | {"item": f"i{random.integers(2 * ITEMS)}"} for each in events[cut:]]
    after = lists(events[:cut] + changed)[1]
    assert after[:61] == before[:61] and after[61:] != before[61:]


def test_the_measures():
    stage = Stage(table(journeys(users=1, steps=10)), Plan(how_many=3))
    asked = [([1, 2], [0, 1, 3]), ([4], [4, 0, 1]), ([5], [0])]
    answers = [Answer(0, False, np.array(t), {"m": np.array(shown)}) for t, shown in asked]
    found, second = measure(stage, answers, "m"), 1 / np.log2(3)
    assert (found.events, found.hit_rate, found.coverage) == (4, 0.5, 0.4)
    assert found.ndcg == pytest.approx((second / (1 + second) + 1) / 3)


def test_the_command_reports_as_text_and_json_and_draws(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = ["{user};{item};{time}".format(**each) for each in journeys(users=150)]
    (tmp_path / "events.csv").write_text("\n".join(["who;what;at", *lines]))
    (tmp_path / "gemsbok.toml").write_text("[models.shop]\nrank = 8\n")

    def run(options):
        command = f"evaluate events.csv --user who --item what --time at {options}"
        return CliRunner().invoke(cli.app, command.split(), catch_exceptions=False).stdout

    report = json.loads(run("--json --how-many 2 --plot plot.svg"))
    rates = {name: each["returning"]["hit_rate"] for name, each in report["recommend"].items()}
    assert rates["gemsbok"] > 0.9 and max(rates["batch only"], rates["most popular"]) < 0.3
    assert report["related"]["gemsbok"]["hit_rate"] > report["related"]["co-occurrence"]["hit_rate"]
    ours = report["recommend"]["gemsbok"]
    assert ours["new"]["events"] + ours["returning"]["events"] == report["replayed"] == 360
    assert len(ElementTree.parse("plot.svg").findall("{*}polyline")) == 3
    assert "/recommend, new users" in run("--events 50")


def test_events_that_all_come_at_once_are_refused():
    with pytest.raises(BadInput, match="too few events at different times"):
        Stage(table([{"user": "a", "item": str(n), "time": 5} for n in range(9)]), Plan())


@pytest.mark.parametrize(
    ("text", "users"),
    [
        ("visit;user_id;item_id\n1;NA;a\n1;;b\n2;7;c\n", [None, None, "7"]),
        ("visit,item\n1,a\n1,b\n2,c\n", [None] * 3),
    ],
)
def test_with_a_basket_a_file_s_rows_need_no_user(tmp_path, text, users):
    (path := tmp_path / "visits.csv").write_text(text)
    rows = read_events(str(path), Options({"basket": "visit"}), False, lambda done: None)[0]
    assert (rows["user"].to_pylist(), rows["basket"].to_pylist()) == (users, ["1", "1", "2"])
    with pytest.raises(BadInput, match="user"):
        read_events(str(path), Options(), False, lambda done: None)


def test_rows_with_and_without_baskets_are_taken_and_join():
    plain, visit = table([{"user": "a", "item": "x"}]), table([{"item": "y", "basket": "k"}] * 30)
    uploads = [APP.from_upload(pa.py_buffer(tables.to_bytes(rows))) for rows in (plain, visit)]
    joined = tables.concat(uploads)
    APP.check(joined)
    assert "basket" not in plain.column_names and APP.fits(plain.schema) and APP.fits(joined.schema)
    assert joined["basket"].to_pylist() == [None] + ["k"] * 30
    with pytest.raises(BadInput, match="row 32: the user id is empty"):
        APP.check(tables.concat([joined, table([{"item": "z"}])]).combine_chunks())
