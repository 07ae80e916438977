"""A recommender's routes, most of them Oryx's. Each docstring is the summary in OpenAPI."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from gemsbok.app import Array
from gemsbok.apps.als.asking import (
    FEW_IDS,
    SHORT_FOLD,
    ActivePage,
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
    Rows,
    recommend,
    recommend_to_anonymous,
    recommend_to_many,
    recommend_with_context,
    related,
    similarity,
)
from gemsbok.apps.als.rescore import Ranking, highest
from gemsbok.apps.als.rules import NOTHING, Ranked, Rules
from gemsbok.replies import COUNTS, NUMBER, NUMBERS, SCORES, STRINGS
from gemsbok.routes import Ask, Query, also_posted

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


def _unless_dropped(model: "AlsModel", ask: Ask, route: str, name: str) -> Array | None:
    """A mask of what the rescorers keep, if any of them answers."""
    if not model.rescorers:
        return None
    counted = partial(model.counts.first, name)
    ranking = Ranking(route, [], [], ask.params.rescorerParams, getattr(model, name), counted)
    scores = ranking.rescored(model.rescorers)
    return None if scores is None else scores > -np.inf


def most_active_users(model: "AlsModel", ask: Ask) -> Scores:
    """The users who know the most items"""
    only = _unless_dropped(model, ask, "mostActiveUsers", "users")
    if not (named := model.users.named(len(model.users.ids))).all():
        only = named if only is None else only & named[: len(only)]
    numbers, counts = model.counts.largest("users", ask.params.end, only)
    return listed(model.users, numbers[ask.params.offset :], counts[ask.params.offset :])


def most_popular_items(model: "AlsModel", ask: Ask) -> Rows:
    """The items that the most users know"""
    only = _unless_dropped(model, ask, "mostPopularItems", "items")

    def ranker(count: int, exclude: Array, rules: Rules) -> Ranked:
        rules = rules if only is None else rules.besides(only)
        if rules.boosts is None:
            items, counts = model.counts.largest("items", count + len(exclude), rules.mask)
            kept = np.flatnonzero(~np.isin(items, exclude))[:count]
            return items[kept], counts[kept]
        items = np.setdiff1d(rules.eligible, exclude, assume_unique=True)
        scores = rules.boosted(items, model.counts.of("items", items))
        best = highest(scores, count, above=0)
        return items[best], scores[best]

    items = model.chooser.choose(ask, ranker, NOTHING)[0][ask.params.offset :]
    rows = listed(model.items, items, model.counts.of("items", items))
    if not ask.params.fields:
        return rows
    return [(*row, note) for row, note in zip(rows, model.chooser.notes(ask, items), strict=True)]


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


_RANKINGS = (
    Query("recommend/{user}", recommend, SCORES, UserPage, quick=True),
    Query("recommendToMany/{users+}", recommend_to_many, SCORES, UserPage, quick=True),
    Query(
        "recommendToAnonymous/{items+}",
        recommend_to_anonymous,
        SCORES,
        ExplainedPage,
        quick=True,
    ),
    Query(
        "recommendWithContext/{user}/{items*}",
        recommend_with_context,
        SCORES,
        UserPage,
        quick=True,
    ),
    Query("related/{item}", related, SCORES, TopPage, quick=True),
    Query("similarity/{items+}", similarity, SCORES, TopPage, quick=True),
    Query("mostPopularItems", most_popular_items, COUNTS, CountPage),
)
QUERIES = (
    *_RANKINGS,
    *map(also_posted, _RANKINGS),
    Query("similarityToItem/{to}/{items+}", similarity_to_item, NUMBERS, quick=True),
    Query("estimate/{user}/{items+}", estimate, NUMBERS, quick=True),
    Query("estimateForAnonymous/{to}/{items+}", estimate_for_anonymous, NUMBER, quick=True),
    Query("because/{user}/{item}", because, SCORES, Page, quick=True),
    Query("popularRepresentativeItems", representative_items, STRINGS),
    Query("mostSurprising/{user}", most_surprising, SCORES, Page, "inspect", quick=True),
    Query("mostActiveUsers", most_active_users, COUNTS, ActivePage, "inspect"),
    Query("knownItems/{user}", known_items, STRINGS, scope="inspect", quick=True),
    Query("user/allIDs", all_users, STRINGS, scope="inspect"),
    Query("item/allIDs", all_items, STRINGS, scope="inspect"),
)
