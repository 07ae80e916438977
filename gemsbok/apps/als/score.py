"""Judges a recommender on held-out events, by Oryx's measures."""

import numpy as np
import pyarrow as pa

from gemsbok.app import Array, Score
from gemsbok.apps.als import history
from gemsbok.apps.als.history import Events, Pairs
from gemsbok.apps.als.model import AlsModel
from gemsbok.apps.als.settings import AlsSettings

_COMPARISONS = 40_000  # aimed at, in all
_PAIRS_AT_ONCE = 2048  # their vectors stay in the processor's cache


def score(model: AlsModel, test: pa.Table) -> Score | None:
    """Events on items that the generation lacks are passed over."""
    test = test.set_column(test.schema.get_field_index("user"), "user", history.visitors(test))
    test = test.filter(model.items.ids.find_all(test["item"]) >= 0).sort_by("time")
    test = _meet_newcomers(model, test)
    users = model.users.ids.find_all(test["user"])
    test, users = test.filter(users >= 0), users[users >= 0]
    if not len(test):
        return None
    users, rows = np.unique(users, return_inverse=True)
    starts, order = history.group(rows.astype(np.int32), len(users))
    columns = (
        model.items.ids.find_all(test["item"]),
        *history.strengths_and_times(test, model.settings.weights),
    )
    events = history.settle(Events(starts, *(column[order] for column in columns)))
    # No decay or threshold, so that every candidate faces the same pairs.
    pairs = history.aggregate(events, AlsSettings(implicit=model.settings.implicit), 0)
    return (_auc if model.settings.implicit else _rmse)(model, users, pairs)


def _meet_newcomers(model: AlsModel, test: pa.Table) -> pa.Table:
    """Learn the earlier half of each new user's events, as speed would, and return the rest.

    After a split by time, most users may be new.
    """
    new = np.flatnonzero(model.users.ids.find_all(test["user"]) < 0)
    names = test["user"].take(new).combine_chunks().dictionary_encode()
    starts, order = history.group(names.indices.to_numpy(), len(names.dictionary))
    middles = np.repeat((starts[:-1] + starts[1:]) // 2, np.diff(starts))
    early = np.zeros(len(test), bool)
    early[new[order]] = np.arange(len(new)) < middles
    if early.any():
        model.learn(test.filter(early))
    return test.filter(~early)


def _auc(model: AlsModel, users: Array, pairs: Pairs) -> Score | None:
    """For each user, the chance that an item of theirs outranks another of the test's items."""
    rows, past = _rows(pairs.starts), history.settle(model.users.journal.gather(users))
    known, tested = _keys(_rows(past.starts), past.others), _keys(rows, pairs.others)
    liked = pairs.values > 0
    if model.settings.known_items is not False:  # they would never be recommended
        liked &= ~_among(tested, known)
    if not liked.any():
        return None
    rows, items = rows[liked, None], pairs.others[liked, None]
    shape = len(items), np.clip(_COMPARISONS // len(items), 2, 32)
    rivals = np.random.default_rng(0).choice(np.unique(pairs.others), shape)
    fair = ~_among(_keys(rows, rivals), np.concatenate([known, tested[liked]]))
    compared = np.bincount(rows[:, 0], fair.sum(axis=1))
    if not compared.any():
        return None

    def by_user(scores: Array) -> Array:
        wins = (np.sign(scores[:, :1] - scores[:, 1:]) + 1) / 2 * fair
        return np.bincount(rows[:, 0], wins.sum(axis=1))[compared > 0] / compared[compared > 0]

    both = np.hstack([items, rivals])
    ours = by_user(_estimates(model, users[rows[:, 0]], both))
    popular = by_user(model.counts.stored["items"][both])
    # Of a single user nothing is known, and 0.5 is the most that a share can deviate.
    spread = ours.std(ddof=1) if len(ours) > 1 else 0.5
    return Score("AUC", float(ours.mean()), float(popular.mean()), float(spread / len(ours) ** 0.5))


def _rmse(model: AlsModel, users: Array, pairs: Pairs) -> Score | None:
    if not len(pairs.values):
        return None
    rows, ratings = _rows(pairs.starts), pairs.values.astype(np.float64)
    squares = (_estimates(model, users[rows], pairs.others[:, None])[:, 0] - ratings) ** 2
    value = float(np.sqrt(squares.mean()))
    mean = model.users.journal.stored.strengths.mean(dtype=np.float64)
    baseline = float(np.sqrt(np.mean((ratings - mean) ** 2)))
    # The delta method, with users as the independent draws: one user's errors go together.
    spread = float(np.linalg.norm(np.bincount(rows, squares - value**2))) / len(rows)
    return Score("RMSE", value, baseline, value and spread / (2 * value), lower_is_better=True)


def _estimates(model: AlsModel, users: Array, items: Array) -> Array:
    """x·y of each user with a row of items."""
    found, step = np.empty(items.shape), _PAIRS_AT_ONCE // items.shape[1]
    for at in range(0, len(users), step):
        x = model.users.vectors.take(users[at : at + step])
        y = model.items.vectors.stored.take(items[at : at + step], axis=0)
        found[at : at + step] = np.einsum("ur,uir->ui", x, y)
    return found


def _rows(starts: Array) -> Array:
    return np.repeat(np.arange(len(starts) - 1), np.diff(starts))


def _keys(rows: Array, items: Array) -> Array:
    keys: Array = rows << 32 | items
    return keys


def _among(keys: Array, others: Array) -> Array:
    """`np.isin`, several times faster."""
    others = np.sort(np.append(others, -1))
    found: Array = others.take(np.searchsorted(others, keys), mode="clip") == keys
    return found
