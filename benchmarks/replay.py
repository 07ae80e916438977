"""Hit rate at 10 on five replayed streams, with default settings, beside the usual rankings.

Each pair's first event is kept, with strength 1. The first 80% by time are trained on. The next
15,000 are asked about and then revealed, a user's events with the same time together. Ours goes
through the code of `gemsbok evaluate`, and the peers are asked the same turns.
"""

import numpy as np
import pyarrow as pa
import scipy.sparse

from benchmarks import gain, note
from benchmarks.datasets import streams
from gemsbok.apps.als.app import Recommender
from gemsbok.apps.als.evaluate import OURS, Stage, Trial, measure
from gemsbok.apps.als.settings import AlsSettings
from gemsbok.evaluation import Plan
from gemsbok.reading.rules import event_table

ORYX = "ALS with Oryx's fold-in"
NEIGHBOURS = 100


def run(data):
    if data is None:
        raise SystemExit("this benchmark needs --data, a folder that holds the five data sets")
    ours, theirs = [], []
    for name, events, items in streams(data):
        first = events.sort_values("time", kind="stable").drop_duplicates(["user", "item"])
        rates, related = replayed(first, items, {ORYX: FoldIn, "item neighbours": Neighbours})
        ours.append(rates[OURS])
        theirs.append(rates[ORYX])
        for peer in (ORYX, "most popular", "item neighbours"):
            yield gain(name, peer, rates[OURS], rates[peer], "hit rate", 1)
        yield gain(f"{name}, /related", "co-occurrence", *related, "hit rate", 1)
        if name == "Complete Journey":
            peer = "the user's most bought"
            rates, _ = replayed(events, items, {peer: MostBought})
            yield gain(f"{name}, with repeats", peer, rates[OURS], rates[peer], "hit rate", 1)
    means = (float(np.exp(np.log(rates).mean())) for rates in (ours, theirs))
    yield gain("geometric mean", ORYX, *means, "hit rate", 2)


def replayed(events, items, peers):
    """The hit rates of `/recommend` by method, and those of `/related` and of co-occurrence."""
    if items:
        events = events[events["item"].isin(events["item"].value_counts().index[:items])]
    count = len(events)
    ids = (pa.array(events[side].to_numpy()).cast(pa.string()) for side in ("user", "item"))
    times, none = 1000 * events["time"].to_numpy(), pa.nulls(count, pa.string())
    stage = Stage(
        event_table(*ids, np.ones(count, "f4"), times, none, np.zeros(count, bool)), Plan()
    )
    trial = Trial(Recommender(AlsSettings()), stage)
    trial.run()
    note(f"{count:,} events: {trial.model.choices}")
    for name, peer in peers.items():
        ask_all(stage, trial.recommended, name, peer(stage))
    methods = trial.recommended[0].lists
    rates = {name: measure(stage, trial.recommended, name).hit_rate for name in methods}
    return rates, [measure(stage, trial.related, name).hit_rate for name in (OURS, "co-occurrence")]


def ask_all(stage, answers, name, peer):
    """Popularity breaks ties, and so serves a user of whom the peer knows nothing."""
    counts = pairs(stage).toarray()
    popularity = counts.sum(axis=0, dtype=np.float64)
    for answer in answers:
        user = stage.users[stage.replay.starts[answer.turn]]
        scores = peer.scores(user, counts[user]) + 1e-12 * popularity
        if not peer.repeats:
            scores[counts[user] > 0] = -np.inf
        answer.lists[name] = np.argpartition(-scores, range(10))[:10]
        peer.learn(user, answer.taken)
        np.add.at(counts[user], answer.taken, 1)
        np.add.at(popularity, answer.taken, 1)


def pairs(stage):
    trained = stage.users[: stage.cut], stage.items[: stage.cut]
    shape = len(stage.user_ids), len(stage.item_ids)
    return scipy.sparse.csr_matrix((np.ones(stage.cut, np.float32), trained), shape)


class MostBought:
    repeats = True

    def __init__(self, stage):
        pass

    def scores(self, user, counts):
        return counts

    def learn(self, user, items):
        pass


class Neighbours(MostBought):
    """The sum of cosines to the user's items, each of which keeps its nearest."""

    repeats = False

    def __init__(self, stage):
        known = pairs(stage)
        cosines = (known.T @ known).toarray()
        scale = (cosines.diagonal() + 1) ** -0.5
        np.fill_diagonal(cosines, 0)
        cosines *= scale * scale[:, None]
        for row in cosines:
            row[np.argpartition(-row, NEIGHBOURS)[NEIGHBOURS:]] = 0
        self._cosines = scipy.sparse.csr_matrix(cosines.T)

    def scores(self, user, counts):
        return self._cosines @ counts


class FoldIn:
    """Our own factors, with Oryx's update for each event. Unlike Oryx, it loses none of them.

    It moves users only, so it cannot offer an item that first appears in the replay.
    """

    repeats = False

    def __init__(self, stage):
        model = Trial(Recommender(AlsSettings(ranking="als")), stage).model
        self._x, self._y = (
            side.vectors.take(side.ids.find_all(ids.take(np.arange(len(ids)))))
            for side, ids in ((model.users, stage.user_ids), (model.items, stage.item_ids))
        )
        self._steps = self._y @ np.linalg.inv(self._y.T @ self._y)

    def scores(self, user, counts):
        return self._y @ self._x[user]

    def learn(self, user, items):
        x = self._x[user]
        for item in items:
            score = x @ self._y[item]
            now = score if x.any() else 0.5
            if now < 1:
                x += (now + (1 - max(now, 0)) / 2 - score) * self._steps[item]
