"""Replays a recommender's later events through its own routes, beside some plain rankings."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gemsbok.app import App, Array
from gemsbok.apps.als import history, recommending
from gemsbok.apps.als.asking import TopPage, UserPage
from gemsbok.apps.als.model import AlsModel
from gemsbok.apps.als.ranking import Dot
from gemsbok.apps.als.replay import Replay, related_pair
from gemsbok.apps.als.rescore import highest
from gemsbok.apps.als.rules import NOTHING
from gemsbok.dataflow import in_process
from gemsbok.errors import BadInput, UnknownId
from gemsbok.evaluation import Measures, Plan, Report
from gemsbok.ids import Ids
from gemsbok.kernels import reads, typed
from gemsbok.routes import Ask
from gemsbok.selection.choose import whole

OURS = "gemsbok"
_RELATED_ASKS = 3000
_STRETCHES = 20


class Answer(NamedTuple):
    """Items are numbered as in `Stage.items`."""

    turn: int
    new: bool  # whether the user had no event before
    taken: Array
    lists: dict[str, Array]  # by method


class Stage:
    """A history, cut where the build ends, and the turns that are asked about."""

    def __init__(self, rows: pa.Table, plan: Plan) -> None:
        replay = Replay(rows)
        if not plan.repeats:
            replay = Replay(replay.rows.filter(replay.first_of_pair() == np.arange(len(rows))))
        self.replay, self.plan, rows = replay, plan, replay.rows
        self.first = replay.turn_at(int(len(rows) * (1 - plan.test_fraction)))
        if not 0 < self.first < replay.turns:
            raise BadInput("there are too few events at different times to train and then test")
        self.cut = int(replay.starts[self.first])
        last = replay.turn_at(min(len(rows), self.cut + plan.events) - 1)
        self.asked = np.arange(self.first, last + 1)
        self.user_ids, self.item_ids = Ids(), Ids()
        self.users = self.user_ids.add(history.visitors(rows))
        self.items = self.item_ids.add(rows["item"])


class _Plain:
    """What the rankings that need no model know, from the rows revealed so far."""

    def __init__(self, stage: Stage, liked: Array) -> None:
        rows, self._stage, self._liked = stage.replay.rows, stage, liked
        self._by_user = history.group(stage.users, len(stage.user_ids))
        self._by_item = history.group(stage.items, len(stage.item_ids))
        self._contexts = stage.users.copy()  # a basket, or else the user
        if "basket" in rows.column_names:
            codes = rows["basket"].combine_chunks().dictionary_encode().indices
            codes = codes.fill_null(-1).to_numpy()
            keys = stage.users.astype(np.int64) << 32 | (codes + 1)
            self._contexts = np.unique(keys, return_inverse=True)[1].astype(np.int32)
        self._by_context = history.group(self._contexts, int(self._contexts.max()) + 1)
        self.counts, self._revealed = np.zeros(len(stage.item_ids)), 0

    def reveal(self, span: slice) -> None:
        np.add.at(self.counts, self._stage.items[span], self._liked[span])
        self._revealed = span.stop

    def past(self, user: int) -> Array:
        starts, rows = self._by_user
        own = rows[starts[user] : starts[user + 1]]
        found: Array = self._stage.items[own[own < self._revealed]]
        return found

    def best(self, scores: Array, exclude: Array) -> Array:
        scores = scores.copy()
        scores[exclude] = 0
        return highest(scores, self._stage.plan.how_many, above=0)

    def together(self, item: int) -> Array:
        """For each item, the contexts that it shares with this one. Popularity breaks ties."""
        starts, rows = self._by_item
        own = rows[starts[item] : starts[item + 1]]
        own = np.unique(self._contexts[own[(own < self._revealed) & self._liked[own]]])
        known = self._stage.items, self._liked[: self._revealed]
        shared: Array = _count(*self._by_context, own, *known, len(self.counts))
        shared += self.counts / (1 + self.counts.max())
        return shared


@typed(reads("int64"), reads("int32"), reads("int32"), reads("int32"), reads("boolean"), "int64")
def _count(
    starts: Array, rows: Array, contexts: Array, items: Array, liked: Array, size: int
) -> Array:
    counts, last = np.zeros(size), np.full(size, -1)
    for context in contexts:
        for row in rows[starts[context] : starts[context + 1]]:
            if row < len(liked) and liked[row] and last[items[row]] != context:
                last[items[row]] = context
                counts[items[row]] += 1
    return counts


class Trial:
    """A model of the earlier part, and its answers about the rest."""

    def __init__(self, app: App[Any], stage: Stage) -> None:
        self._stage, before = stage, stage.replay.before(stage.first)
        self._now = before.now
        with in_process():
            arrays = whole(app.train(before))
        self.model, self._frozen = (AlsModel(arrays, app.settings, lambda: self._now) for _ in "ab")
        self._liked = history.strengths_and_times(stage.replay.rows, app.settings.weights)[0] > 0
        self._times = stage.replay.rows["time"].cast(pa.int64()).to_numpy()
        self._plain = _Plain(stage, self._liked)
        self._plain.reveal(slice(0, stage.cut))
        self._popular_then = self._plain.counts.copy()
        built = self._frozen.items.ids.first(len(self._frozen.items.ids))
        self._numbers = stage.item_ids.find_all(built)  # from the generation's, and back
        self._built = np.full(len(stage.item_ids), -1, np.int32)
        self._built[self._numbers] = np.arange(len(built))
        self.recommended: list[Answer] = []
        self.related: list[Answer] = []

    def run(self, progress: Callable[[float], None] = lambda done: None) -> None:
        stage, replay = self._stage, self._stage.replay
        stride = 1 + len(stage.asked) // _RELATED_ASKS
        for done, turn in enumerate(replay.ask(stage.first, stage.asked, self._reveal)):
            progress(done / len(stage.asked))
            span = replay.span(turn)
            if not len(taken := stage.items[span][self._liked[span]]):
                continue
            past = self._plain.past(stage.users[span.start])
            lists = self._recommend(stage.user_ids.texts(stage.users[span][:1])[0], past)
            self.recommended.append(Answer(turn, not len(past), taken, lists))
            pair = related_pair(taken, past[-1] if len(past) else None, turn)
            if pair and turn % stride == 0:
                self.related.append(Answer(turn, not len(past), pair[1], self._relate(pair[0])))

    def _reveal(self, span: slice) -> None:
        self._now = max(self._now, int(self._times[span].max()))
        self.model.learn(self._stage.replay.rows[span])
        self._plain.reveal(span)

    def _ask(self, route: Callable[..., Iterable[Any]], page: type[TopPage], text: str) -> Array:
        with suppress(UnknownId):
            rows = route(self.model, Ask(page(howMany=self._stage.plan.how_many, offset=0)), text)
            return np.array([self._stage.item_ids.find(row[0]) for row in rows], np.int32)
        return NOTHING

    def _recommend(self, user: str, past: Array) -> dict[str, Array]:
        plain, frozen = self._plain, self._frozen
        exclude = past if self.model.leaves_out_known else NOTHING
        if (vector := frozen.users.vectors.one(frozen.users.ids.find(user))) is None:
            batch = plain.best(self._popular_then, exclude)
        else:
            count = self._stage.plan.how_many
            batch = self._numbers[
                Dot(frozen, vector).top(Ask(None), count, self._built[exclude])[0]
            ]
        return {
            OURS: self._ask(recommending.recommend, UserPage, user),
            "batch only": batch,
            "most popular": plain.best(plain.counts, exclude),
        }

    def _relate(self, item: int) -> dict[str, Array]:
        own = np.array([item])
        return {
            OURS: self._ask(recommending.related, TopPage, self._stage.item_ids.texts(own)[0]),
            "co-occurrence": self._plain.best(self._plain.together(item), own),
        }


def evaluate(
    app: App[Any], rows: pa.Table, plan: Plan, progress: Callable[[str, float], None]
) -> Report:
    progress("training", 0)
    stage = Stage(rows, plan)
    trial = Trial(app, stage)
    trial.run(lambda done: progress("replaying", done))
    if not (answers := trial.recommended):
        raise BadInput("no event of the test part has a strength above 0")
    groups = {
        "all": answers,
        "new": [each for each in answers if each.new],
        "returning": [each for each in answers if not each.new],
    }
    stretches = defaultdict(list)
    for at, each in enumerate(answers):
        stretches[at * _STRETCHES // len(answers)].append(each)
    methods = list(answers[0].lists)
    return Report(
        how_many=plan.how_many,
        trained_on=stage.cut,
        replayed=sum(len(each.taken) for each in answers),
        asks=len(answers),
        items=len(stage.item_ids),
        choices=trial.model.choices,
        recommend={m: {k: measure(stage, v, m) for k, v in groups.items()} for m in methods},
        related={m: measure(stage, trial.related, m) for m in (OURS, "co-occurrence")},
        course={
            m: [measure(stage, v, m).hit_rate or 0 for v in stretches.values()] for m in methods
        },
    )


def measure(stage: Stage, answers: list[Answer], method: str) -> Measures:
    if not answers:
        return Measures(0, None, None, 0)
    discounts = 1 / np.log2(2 + np.arange(stage.plan.how_many))
    events = hits = 0
    gains, shown = 0.0, np.zeros(len(stage.item_ids), bool)
    for each in answers:
        found = each.lists[method][:, None] == each.taken
        events, hits = events + len(each.taken), hits + int(found.sum())
        gains += (
            discounts[: len(found)] @ found.any(axis=1) / discounts[: len(set(each.taken))].sum()
        )
        shown[each.lists[method]] = True
    return Measures(events, hits / events, float(gains / len(answers)), float(shown.mean()))
