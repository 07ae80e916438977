"""Builds the candidates side by side, and refits the winner on all rows."""

import json
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa

from gemsbok.app import App, Arrays, History, Score, Trained
from gemsbok.errors import GemsbokError
from gemsbok.selection.search import Candidate, candidates
from gemsbok.selection.split import Survey
from gemsbok.settings.selection import Selection
from gemsbok.tasks import cause_of
from gemsbok.wording import figure
from gemsbok_schemas.records import Evaluation, Trial

T = TypeVar("T")
# A score that decides nothing is taken on a sample, so that it adds little to the build.
SAMPLE_SHARE = 0.02


@dataclass(frozen=True)
class Verdict:
    app: App[Any]  # under the winner's settings
    oldest: int
    newest: int
    evaluation: Evaluation | None = None
    held: str | None = None


@dataclass(frozen=True)
class Chosen(Generic[T]):
    verdict: Verdict
    saved: T


def choose(
    app: App[Any],
    history: History,
    selection: Selection,
    predecessor: App[Any] | None,
    save: Callable[[Trained], T],
) -> Chosen[T]:
    """`predecessor` has the settings of the generation in service."""
    tried = candidates(app, selection)
    if predecessor and predecessor.settings.model_dump() in [
        each.app.settings.model_dump() for each in tried
    ]:
        predecessor = None
    if len(tried) > 1 or selection.threshold is not None or predecessor:
        verdict = _judge(tried, history, selection, predecessor)
        return Chosen(verdict, save(verdict.app.train(history)))
    rows = min(selection.max_rows, max(app.sample_rows, int(history.rows * SAMPLE_SHARE)))
    sampled = selection.model_copy(update={"max_rows": rows})
    with ThreadPoolExecutor(1) as beside:
        judged = beside.submit(_judge, tried, history, sampled, None)
        saved = save(tried[0].app.train(history))
        return Chosen(judged.result(), saved)


def whole(trained: Trained) -> Arrays:
    """What `train` returned, as `load` gets it."""
    arrays = {}
    for name, value in trained.items():
        joined = value if isinstance(value, np.ndarray) else np.concatenate(list(value))
        arrays[name] = np.ascontiguousarray(joined).view()
        arrays[name].flags.writeable = False
    return arrays


def _judge(
    tried: list[Candidate], history: History, selection: Selection, predecessor: App[Any] | None
) -> Verdict:
    first = tried[0].app
    survey = Survey(history, first.timed)
    verdict = Verdict(first, survey.oldest, survey.newest)
    if type(first).score is App.score or not selection.test_fraction:
        return verdict
    split = survey.split(selection.test_fraction, selection.max_rows)
    if split is None:
        return replace(verdict, held=_unscored(selection, "there are too few rows for a test"))
    apps = [each.app for each in tried] + ([predecessor] if predecessor else [])
    with ThreadPoolExecutor(selection.parallelism) as pool:
        results = list(pool.map(lambda app: _try(app, *split), apps))

    trials = [
        Trial(json.dumps(each.varied), found.value)
        if isinstance(found, Score)
        else Trial(json.dumps(each.varied), None, found)
        for each, found in zip(tried, results, strict=False)
    ]
    evaluation = Evaluation(split[0].rows, len(split[1]), trials)
    scored = [(s, c.app) for c, s in zip(tried, results, strict=False) if isinstance(s, Score)]
    if not scored:
        return replace(verdict, evaluation=evaluation, held=_unscored(selection, results[0]))
    if len(measures := sorted({score.measure for score, _ in scored})) > 1:
        raise GemsbokError(f"selection.vary changes what is scored: {' and '.join(measures)}")
    best, winner = max(scored, key=lambda pair: _merit(pair[0], pair[0].value))
    before = results[-1] if len(results) > len(tried) else None
    if not isinstance(before, Score) or before.measure != best.measure:
        before = None
    evaluation = replace(
        evaluation,
        measure=best.measure,
        lower_is_better=best.lower_is_better,
        score=best.value,
        baseline=best.baseline,
        predecessor=before.value if before else None,
        others={name: float(v) for name, v in best.others.items() if math.isfinite(v)},
    )
    return replace(verdict, app=winner, evaluation=evaluation, held=_held(best, before, selection))


def _try(app: App[Any], train: History, test: pa.Table) -> Score | str:
    """A score, or why there is none. If the fault is not the split's, the refit will raise it."""
    try:
        score = app.score(app.load(whole(app.train(train)), lambda: train.now), test)
    except Exception as error:
        return cause_of(error)[:300]
    if score is None or not math.isfinite(score.value + score.baseline):
        return "the test rows give no score"
    return replace(score, value=float(score.value), baseline=float(score.baseline))


def _merit(score: Score, value: float) -> float:
    return -value if score.lower_is_better else value


def _unscored(selection: Selection, cause: object) -> str | None:
    if selection.threshold is None:
        return None
    return f"it has no score to hold against the threshold: {cause}"


def _held(best: Score, before: Score | None, selection: Selection) -> str | None:
    """Clearly worse is beyond chance, and by a real part of what the predecessor achieves."""
    says, threshold = f"its {best.measure} is {figure(best.value)}", selection.threshold
    if threshold is not None and _merit(best, best.value - threshold) < 0:
        return f"{says}, and the threshold is {threshold:g}"
    if before:
        loss = _merit(best, before.value - best.value)
        lead = abs(before.value - before.baseline)
        if loss > max(selection.tolerance * lead, 2 * max(best.error, before.error)):
            return f"{says}, and that of the settings in service is {figure(before.value)}"
    return None
