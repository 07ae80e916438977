"""The exported contract finds each fault that would otherwise show only in a deployment."""

import random
import threading
from collections import Counter
from unittest import SkipTest

import numpy as np
import pyarrow as pa
import pytest
from pydantic import SecretStr

import gemsbok
from gemsbok.testing import Contract, Sandbox


class Sums(gemsbok.Model):
    """The mean of the numbers sent."""

    def __init__(self, sums):
        self.built, self.live = sums, np.zeros(2)

    def mean(self):
        total, count = self.built + self.live
        return float(total / count)

    def learn(self, rows):
        changes = {"sums": pa.table({"sum": sums_of(rows)})}
        Sums.apply(self, changes)
        return changes

    def apply(self, changes):
        self.live += changes["sums"]["sum"].to_numpy()

    def changes(self):
        return {"sums": pa.table({"sum": self.live})}


def numbers(rows):
    return rows["text"].cast(pa.float64()).to_numpy()


def sums_of(rows):
    return np.array([numbers(rows).sum(), len(rows)])


def asking(answer, shape=gemsbok.NUMBER, path="mean"):
    return (gemsbok.Query(path, answer, shape, quick=True),)


class Mean(gemsbok.LineApp):
    model = Sums
    queries = asking(lambda model, ask: model.mean())
    exports = {"mean.json": lambda model: b"%f" % model.mean()}

    def check(self, rows):
        for row, text in enumerate(rows["text"].to_pylist(), 1):
            if not text.isdecimal():
                raise gemsbok.BadRow(row, "not a number")

    def train(self, history):
        return {"sums": sum(history.read(["text"]).map(sums_of))}

    def load(self, arrays, clock):
        return self.model(arrays["sums"])

    def score(self, model, test):
        ours, trivial = (np.abs(numbers(test) - guess).mean() for guess in (model.mean(), 0))
        return gemsbok.Score("error", ours, trivial, lower_is_better=True)


def failures(**faults):
    """The contract's tests that fail for `Mean` with these members, or its model's, replaced."""
    model = {key.removeprefix("model_"): faults.pop(key) for key in [*faults] if "model_" in key}

    class Broken(Contract):
        app = type("Faulty", (Mean,), faults | {"model": type("Faulty", (Sums,), model)})
        rows = [str(1000 + n * n) for n in range(24)]
        queries = ["mean"]
        bad_rows = ["ten"]

    failed = []
    for name in [name for name in dir(Broken) if name.startswith("test_")]:
        try:
            getattr(Broken(), name)()
        except SkipTest:
            raise
        except Exception:
            failed.append(name)
    return " ".join(failed)


def training(sums):
    return {"train": lambda self, history: {"sums": sums(history.read(["text"]))}}


def doubling(block):
    block *= 2
    return block / 2


def sharing(live):
    def start(self, sums):
        self.built, self.live = sums, live

    return start


def draining(self):
    live, self.live = self.live, np.zeros(2)
    return {"sums": pa.table({"sum": live})}


def twice(self, changes):
    Sums.apply(self, changes)
    Sums.apply(self, changes)


def forgetting(self, changes):
    self.built = self.built + changes["sums"]["sum"].to_numpy()


def caching(self):
    return self.__dict__.setdefault("cached", Sums.mean(self))


def remembering(self, history):
    self.sums = Mean.train(self, history)["sums"]
    return {"sums": self.sums}


def counting(model, ask):
    model.live[1] += 1
    return model.mean()


class Secret(gemsbok.Section):
    key: SecretStr = SecretStr("hunter2")


FAULTS = {
    "a setting that JSON loses": ("survive_json", {"Settings": Secret}),
    "a live setting that is none": ("survive_json", {"live": frozenset({"speed"})}),
    "an array of objects": ("saved_generation", training(lambda _: np.array([Counter(), 1]))),
    "a write to the generation": (
        "saved_generation",
        {"load": lambda self, arrays, clock: Sums(doubling(arrays["sums"]))},
    ),
    "state left on the app": (
        "saved_generation",
        {"train": remembering, "load": lambda self, arrays, clock: Sums(self.sums)},
    ),
    "a step that cannot be pickled": (
        "saved_generation",
        training(lambda rows: sum(rows.map(lambda block, _: sums_of(block), threading.Lock()))),
    ),
    "a step that writes to its input": (
        "saved_generation",
        training(lambda rows: sum(rows.map(sums_of).run().map(doubling))),
    ),
    "a NaN for an answer": ("text_and_json", {"queries": asking(lambda model, ask: np.nan)}),
    "an answer of another shape": ("text_and_json", {"queries": asking(lambda model, ask: [1])}),
    "a query that changes the model": ("change_nothing", {"queries": asking(counting)}),
    "another answer in a hurry": (
        "hurry",
        {"queries": asking(lambda model, ask: model.mean() + ask.hurried)},
    ),
    "a crash on a strange segment": (
        "odd_queries",
        {"queries": Mean.queries + asking(lambda model, ask, by: int(by), path="times/{by}")},
    ),
    "unseeded training": ("repeatable", training(lambda _: np.array([random.random(), 1]))),
    "a mean of the blocks' means": (
        "blocks",
        training(lambda rows: sum(s / s[1] for s in rows.map(sums_of))),
    ),
    "learning that no query shows": ("learning_changes", {"model_mean": lambda self: 1000.0}),
    "state that copies share": ("share_no_state", {"model___init__": sharing(np.zeros(2))}),
    "an update applied twice": ("applies_changes", {"model_apply": twice}),
    "a cache that goes stale": ("applies_changes", {"model_mean": caching}),
    "changes that are no tables": ("restore", {"model_changes": lambda self: {"sums": self.live}}),
    "a restore that the next checkpoint lacks": ("restore", {"model_apply": forgetting}),
    "changes that are given once": ("do_not_disturb", {"model_changes": draining}),
    "no check": ("bad_rows", {"check": lambda self, rows: None}),
    "a check that crashes": ("bad_rows", {"check": lambda self, rows: numbers(rows)}),
    "a score that is upside down": (
        "score",
        {"score": lambda self, model, test: gemsbok.Score("error", 10, 1000)},
    ),
    "an export that is not its kind": ("exports", {"exports": {"a.parquet": lambda model: b"a"}}),
}


def test_a_sound_app_passes():
    assert failures() == ""


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_fails_the_test_that_is_meant_for_it(fault):
    test, members = FAULTS[fault]
    assert test in failures(**members)


def test_pieces_that_other_threads_read_need_no_ray():
    class Lazy(Mean):
        def train(self, history):
            return {"sums": iter(history.read(["text"]).map(sums_of))}

    box = Sandbox(Lazy)
    box.send(["1", "2"])
    box.train()
    assert (box.ask("mean"), box.text("mean")) == (1.5, "1.5\n")


def test_a_sandbox_refuses_as_a_deployment_does():
    with pytest.raises(gemsbok.BadSettings, match="the nearest is 'rank'"):
        Sandbox("als", rnak=2)
    box = Sandbox(Mean)
    with pytest.raises(gemsbok.Unavailable):
        box.ask("mean")
    with pytest.raises(gemsbok.BadRow, match="row 2"):
        box.send(["1", "two"])
    box.send(path="add/5")
    box.train()
    assert box.ask("/mean") == 5
    with pytest.raises(gemsbok.NotFound, match="the nearest is 'mean'"):
        box.ask("man")
