"""A build with the blend: what validation decides, and the weights that it fits.

A sample of the users is split by time. A model of the earlier part is asked about the later part,
and learns it, through the code that the services run. The sample and the number of asks are
bounded, so this costs much the same however large the history is.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from gemsbok.app import CHOICES, Array, Arrays, History, Score, Trained, packed
from gemsbok.apps.als import history
from gemsbok.apps.als.blend import features, network, signals
from gemsbok.apps.als.blend.network import Course, Lesson
from gemsbok.apps.als.blend.scorers import Blended
from gemsbok.apps.als.blend.trend import HALF_LIVES, SCALES, SHORTEST
from gemsbok.apps.als.history import Events
from gemsbok.apps.als.model import AlsModel
from gemsbok.apps.als.replay import Replay, related_pair
from gemsbok.apps.als.rules import NO_RULES, NOTHING
from gemsbok.apps.als.score import score
from gemsbok.apps.als.settings import AlsSettings
from gemsbok.apps.als.train import Build
from gemsbok.dataflow import Flow, Shared, in_process
from gemsbok.errors import GemsbokError
from gemsbok.routes import Ask
from gemsbok.selection.choose import whole
from gemsbok.tables import concat

_SAMPLE, _WINDOW = 600_000, 2_000_000  # events to validate on, and to build the signals from
# The part that is replayed is the smaller share, or up to the larger until it has enough turns.
_HELD_OUT, _MOST_HELD_OUT, _MOST_EVENTS = 0.2, 0.35, 60_000
_ASKS, _RELATED_ASKS, _LEAST_ASKS = 4000, 3000, 100
_STEPS = 500
_LEAST_EFFORT = 1 / 3
_PLACINGS = 100  # how often new items get vectors during the replay
_RETURNING = 0.02  # what a known user's hit counts for in choosing the trend for unknown ones
_REPEATS = 0.1  # the share of events from which repeats are worth a try
_ORDERLESS = np.zeros(features.WIDTH, bool)
_ORDERLESS[[features.ONE, features.LENGTH, features.NORM, features.TRENDS]] = True
_ORDERLESS[[features.TASTE, features.LOG_TASTE, features.TASTE_ANGLE]] = True
# Until there are enough asks to fit them.
_UNFITTED = np.zeros(features.WIDTH)
_UNFITTED[[features.LIKENESS, features.TRENDS, features.LINKS, features.LINKS + 1]] = 1, 0.5, 1, 0.5


@dataclass
class _Fitted:
    why: str = "too few events come after others of the same user to fit a blend"
    users: Array | None = None
    related: Array = field(default_factory=lambda: network.linear(_UNFITTED))
    scale: int = 1
    repeats: bool = False

    def arrays(self, share: float) -> dict[str, Array]:
        return ({} if self.users is None else {"blend.users": self.users}) | {
            "blend.related": self.related,
            "blend.modes": np.array([self.scale, self.repeats], np.int64),
            "blend.share": np.array([share]),
        }


def train(data: History, settings: AlsSettings) -> Trained:
    share = min(1, _SAMPLE / max(1, data.rows))
    effort = min(1, max(_LEAST_EFFORT, 4 * share))  # a large build has no idle core to spare
    share *= effort
    build = Build(data, settings, share)
    window = min(1, _WINDOW / data.rows)
    built = Flow.of([build.latest(window)]).map(_signals, len(build.items), build.typical).run()

    split = Flow.of([Shared.of(concat(build.sample))]).map(_split).run()
    dampings = [settings.log_strength]
    if settings.log_strength is None:
        dampings = [True, False] if build.varied else [True]
    trials = [settings.model_copy(update={"log_strength": each}) for each in dampings]
    drafts, scores = (
        split.only([0] * len(trials)).map(_draft, Flow.of(trials), window, len(trials) > 1).unzip(2)
    )
    winner = int(len(trials) > 1 and _clearly_better(*scores))
    fitting = split.map(_fit, drafts.only([winner]), trials[winner], effort).run()
    del drafts, split
    trained = build.finish(trials[winner])

    [fitted], [arrays] = fitting, built
    choices: dict[str, Any] = {"ranking": "als" if fitted.users is None else "blend"}
    if settings.log_strength is None:
        choices["log_strength"] = dampings[winner]
    if settings.known_items is None:
        choices["known_items"] = not fitted.repeats
    events = round(HALF_LIVES[fitted.scale] * window * data.rows)
    choices["why"] = f"{fitted.why}; trending has a half-life of {max(events, SHORTEST):,} events"
    return {**trained, **arrays, **fitted.arrays(share), CHOICES: packed(choices)}


def _signals(blocks: list[Events], count: int, typical: float) -> dict[str, Array]:
    return signals.build(history.joined(blocks), count, typical)


def _split(rows: pa.Table) -> tuple[Replay, int] | None:
    """The replay and its first turn to validate on, or None if there are too few."""
    if len(rows) < _LEAST_ASKS / _MOST_HELD_OUT:
        return None
    replay = Replay(rows)
    latest, earliest = (
        replay.turn_at(len(rows) - min(_MOST_EVENTS, int(len(rows) * share)))
        for share in (_HELD_OUT, _MOST_HELD_OUT)
    )
    first = max(earliest, min(latest, replay.turns - _ASKS))
    return (replay, first) if first and replay.turns - first >= _LEAST_ASKS else None


def _draft(
    split: tuple[Replay, int] | None, settings: AlsSettings, window: float, scored: bool
) -> tuple[Arrays | None, Score | None]:
    """A generation of the earlier part, and its factors' score on the later."""
    if split is None:
        return None, None
    replay, first = split
    before = replay.before(first)
    with in_process():
        try:
            build = Build(before, settings)
        except GemsbokError:  # nothing in it is liked
            return None, None
        latest = _signals(build.latest(window), len(build.items), build.typical)
        plain = whole(build.finish(settings))
    later = replay.rows[replay.starts[first] :]
    found = score(AlsModel(plain, settings, lambda: before.now), later) if scored else None
    return {**plain, **latest}, found


def _clearly_better(usual: Score | None, other: Score | None) -> bool:
    if usual is None or other is None:
        return False
    return (other.value - usual.value) * (-1 if usual.lower_is_better else 1) > usual.error


def _fit(
    split: tuple[Replay, int] | None, draft: Arrays | None, settings: AlsSettings, effort: float
) -> _Fitted:
    if split is None or draft is None:
        return _Fitted()
    repeats = settings.known_items is False
    if settings.known_items is None:
        repeats = _repeated_share(*split) >= _REPEATS
    unfitted = _Fitted(users=network.linear(_UNFITTED), repeats=repeats).arrays(1)
    model = AlsModel({**draft, **unfitted}, settings, lambda: 2**62)
    lessons, related, asked, trending = _lessons(model, *split, repeats, effort)
    steps = min(round(_STEPS * effort**0.5), 100 + max(len(lessons), len(related)) // 2)

    fitted = _Fitted(scale=_best_scale(trending))
    if len(related) >= _LEAST_ASKS:
        fitted.related = Course(related).fit(steps // 2)
    if len(lessons) < _LEAST_ASKS:
        return fitted
    course, cut = Course(lessons), len(lessons) * 3 // 4
    tried, orderless = course.fit(steps // 4, cut), course.fit(steps // 4, cut, _ORDERLESS)
    gains = np.array([one.loss(orderless) - one.loss(tried) for one in lessons[cut:]])
    if gains.mean() <= gains.std() / len(gains) ** 0.5:
        fitted.why = f"the order of events predicted nothing in {asked:,} asks"
        return fitted
    fitted.users, fitted.why = course.fit(steps), f"fitted on {asked:,} asks"
    if repeats:
        scored = [(one, network.logits(tried, one.features)) for one in lessons[cut:]]
        gain = sum(
            one.hits(all) - one.hits(all - 1e4 * one.features[:, features.OWN])
            for one, all in scored
        )
        fitted.repeats = gain > 0 or settings.known_items is False
    return fitted


def _best_scale(hits: Array) -> int:
    """The longest half-life hardly moves, so it has to be better by more than chance."""
    shorter = 1 + int(hits[1:].argmax())
    return 0 if hits[0] - hits[shorter] > hits[shorter] ** 0.5 else shorter


def _repeated_share(replay: Replay, first: int) -> float:
    """Of the later part's events, those with an item that their user had in an earlier turn."""
    earliest = replay.starts[np.searchsorted(replay.starts, replay.first_of_pair(), "right")]
    rows = np.arange(replay.starts[first], len(replay.rows))
    return float(np.mean(earliest[rows] <= rows))


def _lessons(
    model: AlsModel, replay: Replay, first: int, repeats: bool, effort: float
) -> tuple[list[Lesson], list[Lesson], int, Array]:
    """Those for users and for related items, how many turns were asked, and each trend's hits."""
    turns = np.random.default_rng(0).permutation(np.arange(first, replay.turns))[
        : int(_ASKS * effort)
    ]
    with_related = set(turns[: int(_RELATED_ASKS * effort**2)].tolist())
    later, cut = replay.rows[replay.starts[first] :], replay.starts[first]
    # A number alone tells a model nothing: an item is no candidate until its first event.
    users, items = model.number(later["user"], later["item"])
    strengths, times = history.strengths_and_times(later, {})
    placed, trending = 0, np.zeros(SCALES)
    assert model.blend
    leaders = model.blend.trend.leaders[:, :10, None]
    lessons: list[Lesson] = []
    related: list[Lesson] = []

    def note(book: list[Lesson], scorer: object, exclude: Array, taken: Array) -> None:
        if isinstance(scorer, Blended):
            candidates = scorer.candidates(Ask(None), exclude, NO_RULES)
            counts = (candidates[:, None] == taken).sum(axis=1)
            if counts.any():
                book.append(Lesson(scorer.profile.describe(candidates, scorer.repeats), counts))

    def reveal(span: slice) -> None:
        nonlocal placed
        start, stop = span.start - cut, span.stop - cut
        model.extend(*(column[start:stop] for column in (users, items, strengths, times)))
        if stop - placed > len(later) // _PLACINGS:
            own = placed + np.flatnonzero(items[placed:stop] >= model.items.trained)
            placed = stop
            if len(own):
                model.place(users[own], items[own])

    for turn in replay.ask(first, turns, reveal):
        start, stop = replay.starts[turn : turn + 2] - cut
        if not len(taken := items[start:stop][strengths[start:stop] > 0]):
            continue
        past = model.past(users[start])
        trending += (leaders == taken).sum(axis=(1, 2)) * (_RETURNING if len(past.others) else 1)
        if len(past.others):
            scorer = model.scorer(past, model.taste(past))
            note(lessons, scorer, NOTHING if repeats else past.others, taken)
        previous = past.others[-1] if len(past.others) else None
        if turn in with_related and (pair := related_pair(taken, previous, turn)):
            note(related, model.related(pair[0]), np.array(pair[:1], np.int32), pair[1])
    return lessons, related, len(turns), trending
