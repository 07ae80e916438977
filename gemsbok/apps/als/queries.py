"""A recommender's routes, most of them Oryx's. Each docstring is the summary in OpenAPI."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from gemsbok.app import Array
from gemsbok.apps.als.asking import (
    FEW_IDS,
    SHORT_FOLD,
    CountPage,
    ExplainedPage,
    Page,
    Scores,
    TopPage,
    UserPage,
    context,
    listed,
    lookup,
)
from gemsbok.apps.als.recommending import (
    recommend,
    recommend_to_anonymous,
    recommend_to_many,
    recommend_with_context,
    related,
    similarity,
)
from gemsbok.apps.als.rescore import Ranking
from gemsbok.replies import ANNOTATED, COUNTS, NUMBER, NUMBERS, SCORES, STRINGS
from gemsbok.routes import Ask, Query

if TYPE_CHECKING:
    from gemsbok.apps.als.model import AlsModel, Side


def _vectors_or_zeros(model: "AlsModel", ask: Ask, items: Sequence[str]) -> Array:
    ask.slow_if(len(items) > 5 * FEW_IDS)
    numbers = np.array([model.items.ids.find(item) for item in items], np.int32)
    ask.unknown = not model.items.vectors.present(numbers).all()
    return model.items.vectors.take(numbers).astype(np.float64)


def _cosines(vectors: Array, to: Array) -> Array:
    lengths = np.linalg.norm(vectors, axis=1) * np.linalg.norm(to)
    cosines: Array = vectors @ to / np.where(lengths > 0, lengths, 1)
    return cosines


def similarity_to_item(model: "AlsModel", ask: Ask, to: str, items: list[str]) -> Any:
    """The cosine of each item to the first"""
    vector = lookup(model.items, to)[1].astype(np.float64)
    return _cosines(_vectors_or_zeros(model, ask, items), vector).tolist()


def estimate(model: "AlsModel", ask: Ask, user: str, items: list[str]) -> Any:
    """A user's score for each item"""
    vector = lookup(model.users, user)[1]
    return (_vectors_or_zeros(model, ask, items) @ vector + 0.0).tolist()


def estimate_for_anonymous(model: "AlsModel", ask: Ask, to: str, items: list[str]) -> float:
    """A visitor's score for one item, given `item` or `item=strength` segments"""
    target = lookup(model.items, to)[1].astype(np.float64)
    vector = model.taste(model.followed(None, *context(model, ask, items)))
    return 0.0 if vector is None else float(target @ vector)


def _rank_known(model: "AlsModel", ask: Ask, user: int, score: Any, sign: int) -> Scores:
    ask.slow_if(model.users.journal.length(user) > SHORT_FOLD)
    items = np.unique(model.known(user))
    items = items[model.items.vectors.present(items)]
    scores = score(model.items.vectors.take(items).astype(np.float64))
    order = np.argsort(sign * scores, kind="stable")[ask.params.offset : ask.params.end]
    return listed(model.items, items[order], scores[order])


def because(model: "AlsModel", ask: Ask, user: str, item: str) -> Scores:
    """The user's known items that are most like an item"""
    vector = lookup(model.items, item)[1].astype(np.float64)
    if (number := model.users.ids.find(user)) < 0:
        ask.unknown = True
        return []
    return _rank_known(model, ask, number, lambda known: _cosines(known, vector), -1)


def most_surprising(model: "AlsModel", ask: Ask, user: str) -> Scores:
    """The user's known items, lowest score first"""
    number, vector = lookup(model.users, user)
    return _rank_known(model, ask, number, lambda known: known @ vector, 1)


def representative_items(model: "AlsModel", ask: Ask) -> list[str]:
    """For each dimension, the item with the largest value in it"""
    vectors = model.items.vectors
    new = vectors.changed()
    candidates = np.concatenate([model.representatives, new[vectors.present(new)]])
    return model.items.ids.texts(candidates[vectors.take(candidates).argmax(axis=0)])


def _most(model: "AlsModel", ask: Ask, route: str, name: str) -> Scores:
    side, only = getattr(model, name), None
    if model.rescorers:
        counted = partial(model.counts.first, name)
        ranking = Ranking(route, [], [], ask.params.rescorerParams, side, counted)
        if (scores := ranking.rescored(model.rescorers)) is not None:
            only = scores > -np.inf
    if side is model.users and not (named := side.named(len(side.ids))).all():
        only = named if only is None else only & named[: len(only)]
    numbers, counts = model.counts.largest(name, ask.params.end, only)
    return listed(side, numbers[ask.params.offset :], counts[ask.params.offset :])


def most_active_users(model: "AlsModel", ask: Ask) -> Scores:
    """The users who know the most items"""
    return _most(model, ask, "mostActiveUsers", "users")


def most_popular_items(model: "AlsModel", ask: Ask) -> Scores:
    """The items that the most users know"""
    return _most(model, ask, "mostPopularItems", "items")


def known_items(model: "AlsModel", ask: Ask, user: str) -> list[str]:
    """The items that a user knows"""
    if (number := model.users.ids.find(user)) < 0:
        ask.unknown = True
        return []
    ask.slow_if(model.users.journal.length(number) > SHORT_FOLD)
    return model.items.ids.texts(np.unique(model.known(number)))


def _all_ids(side: "Side") -> Iterable[str]:
    for piece in side.with_vectors(10_000):
        yield from side.ids.texts(piece)


def all_users(model: "AlsModel", ask: Ask) -> Iterable[str]:
    """Every user who has a vector"""
    return _all_ids(model.users)


def all_items(model: "AlsModel", ask: Ask) -> Iterable[str]:
    """Every item that has a vector"""
    return _all_ids(model.items)


QUERIES = (
    Query("recommend/{user}", recommend, ANNOTATED, UserPage, quick=True),
    Query("recommendToMany/{users+}", recommend_to_many, ANNOTATED, UserPage, quick=True),
    Query(
        "recommendToAnonymous/{items+}",
        recommend_to_anonymous,
        ANNOTATED,
        ExplainedPage,
        quick=True,
    ),
    Query(
        "recommendWithContext/{user}/{items*}",
        recommend_with_context,
        ANNOTATED,
        UserPage,
        quick=True,
    ),
    Query("related/{item}", related, ANNOTATED, TopPage, quick=True),
    Query("similarity/{items+}", similarity, ANNOTATED, TopPage, quick=True),
    Query("similarityToItem/{to}/{items+}", similarity_to_item, NUMBERS, quick=True),
    Query("estimate/{user}/{items+}", estimate, NUMBERS, quick=True),
    Query("estimateForAnonymous/{to}/{items+}", estimate_for_anonymous, NUMBER, quick=True),
    Query("because/{user}/{item}", because, SCORES, Page, quick=True),
    Query("popularRepresentativeItems", representative_items, STRINGS),
    Query("mostPopularItems", most_popular_items, COUNTS, CountPage),
    Query("mostSurprising/{user}", most_surprising, SCORES, Page, "inspect", quick=True),
    Query("mostActiveUsers", most_active_users, COUNTS, CountPage, "inspect"),
    Query("knownItems/{user}", known_items, STRINGS, scope="inspect", quick=True),
    Query("user/allIDs", all_users, STRINGS, scope="inspect"),
    Query("item/allIDs", all_items, STRINGS, scope="inspect"),
)
