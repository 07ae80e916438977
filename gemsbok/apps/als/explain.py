"""Which of a user's items a recommendation owes most to: those without which it would fall most."""

from typing import TYPE_CHECKING

import numpy as np

from gemsbok.app import Array
from gemsbok.apps.als import history
from gemsbok.apps.als.history import Events

if TYPE_CHECKING:
    from gemsbok.apps.als.model import AlsModel

_NAMED, _LATEST, _ALIKE, _TRIED = 3, 10, 3, 40


def reasons(model: "AlsModel", past: Events, items: Array) -> list[Array]:
    """For each of `items`, up to three of those that the user likes, the strongest first."""
    liked = past.others[past.strengths > 0][::-1]
    own = liked[np.sort(np.unique(liked, return_index=True)[1])]  # the latest first
    if len(own) < 2 or not len(items):
        return [own] * len(items)
    suspects = _suspects(model, own, items)
    # Against a spread of other items, since only differences between a user's scores mean anything.
    scored = np.concatenate([items, model.yardstick])

    def lead(events: Events) -> Array:
        taste = model.taste(events)
        taste = np.zeros(model.settings.rank, np.float32) if taste is None else taste
        scores = model.scorer(events, taste).merits(scored).astype(np.float64)
        found: Array = scores[: len(items)] - scores[len(items) :].mean()
        return found

    falls = lead(past) - [lead(history.only(past, past.others != item)) for item in suspects]
    ranked = np.argsort(-falls, axis=0, kind="stable")[:_NAMED].T
    return [suspects[first[fall[first] > 0]] for first, fall in zip(ranked, falls.T, strict=True)]


def _suspects(model: "AlsModel", own: Array, items: Array) -> Array:
    """In a long history: the latest items, and those most like each of `items` in turn."""
    if len(own) <= _TRIED:
        return own
    vectors = model.items.vectors.take(own)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-20
    likeness = vectors @ model.items.vectors.take(items).T
    alike = np.argpartition(-likeness, range(_ALIKE), axis=0)[:_ALIKE]
    places = list(dict.fromkeys([*range(_LATEST), *alike.reshape(-1).tolist()]))
    return own[places[: max(_TRIED, _LATEST + len(items))]]
