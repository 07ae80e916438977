"""The routes that rank items. Each docstring is the route's summary in OpenAPI."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from gemsbok.app import Array
from gemsbok.apps.als.asking import (
    FEW_IDS,
    SHORT_FOLD,
    SHORT_HISTORY,
    context,
    listed,
    lookup,
    lookup_all,
)
from gemsbok.apps.als.catalogue.alike import Alike
from gemsbok.apps.als.ranking import About, Scorer, rank
from gemsbok.apps.als.rules import NOTHING
from gemsbok.errors import BadInput, UnknownId
from gemsbok.routes import Ask

if TYPE_CHECKING:
    from gemsbok.apps.als.history import Events
    from gemsbok.apps.als.model import AlsModel

Rows = Iterable[tuple[Any, ...]]  # an id, its score, and perhaps a dict of more about it


def _page(
    scorer: Scorer, ask: Ask, about: About, exclude: Array, past: "Events | None" = None
) -> Rows:
    """Every route's answer. With the `past` that it is based on, it can be explained."""
    model, page = scorer.model, ask.params
    explained = past is not None and page.explain
    ask.slow_if(explained)
    items, scores = model.chooser.choose(ask, partial(rank, scorer, ask, about), exclude)
    items, scores = items[page.offset :], scores[page.offset :]
    rows, ask.fallback = listed(model.items, items, scores), scorer.fallback
    if not (explained or scorer.fallback or page.fields):
        return rows
    notes = model.chooser.notes(ask, items)
    for note in notes if scorer.fallback else ():
        note[str(scorer.fallback)] = True
    if past is not None and explained:
        found = [NOTHING] * len(items) if scorer.fallback else model.reasons(past, items)
        for note, own in zip(notes, found, strict=True):
            note["because"] = model.items.ids.texts(own)
    return [(*row, note) for row, note in zip(rows, notes, strict=True)]


def _user(model: "AlsModel", ask: Ask, text: str, longest: int) -> tuple["Events", Array | None]:
    """A user's history and vector. Only the blend has an answer for one who lacks them."""
    if model.blend:
        number = model.users.ids.find(text)
        vector = model.users.vectors.one(number)
        ask.unknown |= number < 0
    else:
        number, vector = lookup(model.users, text)
    ask.slow_if(number >= 0 and model.users.journal.length(number) > longest)
    return model.past(number), vector


def _excluded(model: "AlsModel", ask: Ask, past: "Events") -> Array:
    asked = ask.params.considerKnownItems
    if asked or (asked is None and model.settings.known_items is False):
        return NOTHING
    if asked is None and not model.leaves_out_known:  # people buy again, but not what they dislike
        disliked: Array = past.others[past.strengths < 0]
        return disliked
    return past.others


def _named(model: "AlsModel", items: Array) -> Sequence[str]:
    """Only rescorers need a context's ids."""
    return model.items.ids.texts(items) if model.rescorers else []


def _says_nothing(model: "AlsModel", strengths: Array) -> bool:
    return not (strengths.any() if model.settings.implicit else len(strengths))


def recommend(model: "AlsModel", ask: Ask, user: str) -> Rows:
    """The best items for a user"""
    past, vector = _user(model, ask, user, SHORT_HISTORY)
    about: About = "recommend", [user], []
    return _page(model.scorer(past, vector), ask, about, _excluded(model, ask, past), past)


def recommend_to_many(model: "AlsModel", ask: Ask, users: list[str]) -> Rows:
    """The best items for the mean of several users"""
    ask.slow_if(len(users) > FEW_IDS)
    found = {user: _user(model, ask, user, SHORT_HISTORY // len(users)) for user in set(users)}
    vectors = [vector for user in users if (vector := found[user][1]) is not None]
    mean = np.array(vectors, np.float64).mean(axis=0).astype(np.float32) if vectors else None
    past = model.merged([found[user][0] for user in sorted(found)])
    about: About = "recommendToMany", users, []
    return _page(model.scorer(past, mean), ask, about, _excluded(model, ask, past), past)


def recommend_to_anonymous(model: "AlsModel", ask: Ask, items: list[str]) -> Rows:
    """The best items for a visitor, given `item` or `item=strength` segments, the latest last"""
    numbers, strengths = context(model, ask, items)
    if not model.blend and _says_nothing(model, strengths):
        raise BadInput(f"no known item with a strength other than 0 is among {'/'.join(items)}")
    past = model.followed(None, numbers, strengths)
    about: About = "recommendToAnonymous", [], _named(model, numbers)
    return _page(model.scorer(past, model.taste(past)), ask, about, numbers, past)


def recommend_with_context(model: "AlsModel", ask: Ask, user: str, items: list[str]) -> Rows:
    """The best items for a user, as if the `item` or `item=strength` segments were events"""
    past, vector = _user(model, ask, user, SHORT_FOLD)
    numbers, strengths = context(model, ask, items)
    exclude = np.concatenate([numbers, _excluded(model, ask, past)])
    if not _says_nothing(model, strengths):
        past = model.followed(past, numbers, strengths)
        vector = model.taste(past)
    about = "recommendWithContext", [user], _named(model, numbers)
    return _page(model.scorer(past, vector), ask, about, exclude, past)


def related(model: "AlsModel", ask: Ask, item: str) -> Rows:
    """What is bought or viewed with an item"""
    if not model.has(number := model.items.ids.find(item)):
        raise UnknownId(item)
    return _page(model.related(number), ask, ("related", [], [item]), np.array([number], np.int32))


def similarity(model: "AlsModel", ask: Ask, items: list[str]) -> Rows:
    """The items most like the given ones, by cosine"""
    numbers, vectors = lookup_all(model.items, ask, items)
    scorer = Alike(model, vectors.sum(axis=0))
    return _page(scorer, ask, ("similarity", [], items), numbers)
