"""Oryx's ALS queries. Each docstring is the route's summary in OpenAPI."""

import math
from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, BeforeValidator, Field, model_validator

from gemsbok.apps.als.rescore import Ranking, highest
from gemsbok.errors import BadInput, UnknownId
from gemsbok.replies import COUNTS, NUMBER, NUMBERS, SCORES, STRINGS
from gemsbok.routes import Ask, Query, Slow

if TYPE_CHECKING:
    from gemsbok.apps.als.model import AlsModel, Side

Array = NDArray[Any]
Scores = Iterable[tuple[str, float]]
About = tuple[str, Sequence[str], Sequence[str]]  # for rescorers: the route, its users and items
MOST = 100_000
_NOTHING = np.zeros(0, np.int32)
# What a hurried query takes on:
_FEW_IDS, _FEW_RESULTS, _SHORT_HISTORY, _SHORT_FOLD = 20, 100, 5000, 500


class Page(BaseModel, frozen=True):
    howMany: int = Field(10, ge=1)
    offset: int = Field(0, ge=0)

    @property
    def end(self) -> int:
        return min(self.offset + self.howMany, 2**31)


class RescoredPage(Page, frozen=True):
    rescorerParams: tuple[str, ...] = ()


class CountPage(RescoredPage, frozen=True):
    howMany: int = Field(10, ge=0)


class TopPage(RescoredPage, frozen=True):
    @model_validator(mode="after")
    def _not_too_far(self) -> Self:
        if self.end > MOST:
            raise ValueError(f"howMany + offset must not exceed {MOST}")
        return self


class UserPage(TopPage, frozen=True):
    considerKnownItems: Annotated[bool, BeforeValidator(lambda v: v.lower() == "true")] = False


def _lookup(side: "Side", text: str) -> tuple[int, Array]:
    number = side.ids.find(text)
    if (vector := side.vectors.one(number)) is None:
        raise UnknownId(text)
    return number, vector


def _lookup_all(side: "Side", ask: Ask, texts: Sequence[str]) -> tuple[Array, Array]:
    ask.slow_if(len(texts) > _FEW_IDS)
    numbers, vectors = zip(*[_lookup(side, text) for text in texts], strict=True)
    return np.array(numbers, np.int32), np.array(vectors, np.float64)


def _vectors_or_zeros(model: "AlsModel", ask: Ask, items: Sequence[str]) -> Array:
    ask.slow_if(len(items) > 5 * _FEW_IDS)
    numbers = np.array([model.items.ids.find(item) for item in items], np.int32)
    ask.unknown = not model.items.vectors.present(numbers).all()
    return model.items.vectors.take(numbers).astype(np.float64)


def _known(model: "AlsModel", ask: Ask, user: int) -> Array:
    ask.slow_if(model.users.journal.length(user) > _SHORT_HISTORY)
    return model.known(user)


def _excluded(model: "AlsModel", ask: Ask, user: int) -> Array:
    left_in = ask.params.considerKnownItems or not model.settings.known_items
    return _NOTHING if left_in else _known(model, ask, user)


def _rescored(model: "AlsModel", ask: Ask, about: About, side: "Side", score: Any) -> Array | None:
    ask.slow_if(True)  # users' code may take any time
    return Ranking(*about, ask.params.rescorerParams, side, score).rescored(model.rescorers)


def _top(
    model: "AlsModel", ask: Ask, about: About, query: Array, exclude: Array, cosine: bool = False
) -> Scores:
    page, items = ask.params, model.items
    count = page.offset + page.howMany
    if model.rescorers:
        scores = _rescored(model, ask, about, items, partial(model.scores, query, cosine))
        if scores is not None:
            new = np.arange(items.ids.stored, len(scores))
            scores[new[~items.vectors.present(new)]] = -np.inf
            scores[exclude[exclude < len(scores)]] = -np.inf
            best = highest(scores, count, above=-np.inf)[page.offset :]
            return _listed(items, best, np.nan_to_num(scores[best]))  # JSON has no infinity
    ask.slow_if(count > _FEW_RESULTS)
    budget = model.quick_budget if ask.hurried else None
    found = model.index.top(
        query, count, exclude, live=items.vectors.live, cosine=cosine, budget=budget
    )
    if found is None:
        raise Slow
    return _listed(items, found[0][page.offset :], found[1][page.offset :])


def _listed(side: "Side", numbers: Array, values: Array) -> Scores:
    return zip(side.ids.texts(numbers), values.tolist(), strict=True)


def _cosines(vectors: Array, to: Array) -> Array:
    lengths = np.linalg.norm(vectors, axis=1) * np.linalg.norm(to)
    cosines: Array = vectors @ to / np.where(lengths > 0, lengths, 1)
    return cosines


def _context(model: "AlsModel", ask: Ask, segments: Sequence[str]) -> tuple[Array, Array]:
    """The known items among `item` and `item=strength` segments, and their strengths."""
    ask.slow_if(len(segments) > _FEW_IDS)
    items, strengths = [], []
    for segment in segments:
        item, strength = model.items.ids.find(segment), 1.0
        if item < 0 and "=" in segment.rstrip("="):  # an id may itself hold or end in "="
            text, _, value = segment.rpartition("=")
            try:
                strength = float(value)
            except ValueError:
                strength = math.nan
            if not abs(strength) < 3e38:
                raise BadInput(f"the strength in {segment!r} is not a finite number")
            item = model.items.ids.find(text)
        if model.items.vectors.one(item) is None:
            ask.unknown = True
        else:
            items.append(item)
            strengths.append(strength)
    return np.array(items, np.int32), np.array(strengths, np.float32)


def _named(model: "AlsModel", items: Array) -> list[str]:
    """Only rescorers need a context's ids."""
    return model.items.ids.texts(items) if model.rescorers else []


def recommend(model: "AlsModel", ask: Ask, user: str) -> Scores:
    """The best items for a user"""
    number, vector = _lookup(model.users, user)
    return _top(model, ask, ("recommend", [user], []), vector, _excluded(model, ask, number))


def recommend_to_many(model: "AlsModel", ask: Ask, users: list[str]) -> Scores:
    """The best items for the mean of several users"""
    numbers, vectors = _lookup_all(model.users, ask, users)
    known = [_excluded(model, ask, user) for user in set(numbers.tolist())]
    about: About = "recommendToMany", users, []
    return _top(model, ask, about, vectors.mean(axis=0), np.concatenate(known))


def recommend_to_anonymous(model: "AlsModel", ask: Ask, items: list[str]) -> Scores:
    """The best items for a visitor, given `item` or `item=strength` segments"""
    numbers, strengths = _context(model, ask, items)
    if (vector := model.vector_with(None, numbers, strengths)) is None:
        raise BadInput(f"no known item with a strength other than 0 is among {'/'.join(items)}")
    about: About = "recommendToAnonymous", [], _named(model, numbers)
    return _top(model, ask, about, vector, numbers)


def recommend_with_context(model: "AlsModel", ask: Ask, user: str, items: list[str]) -> Scores:
    """The best items for a user, as if the `item` or `item=strength` segments were events"""
    number, vector = _lookup(model.users, user)
    numbers, strengths = _context(model, ask, items)
    ask.slow_if(model.users.journal.length(number) > _SHORT_FOLD)
    if (moved := model.vector_with(number, numbers, strengths)) is not None:
        vector = moved
    about = "recommendWithContext", [user], _named(model, numbers)
    return _top(model, ask, about, vector, np.concatenate([numbers, _excluded(model, ask, number)]))


def similarity(model: "AlsModel", ask: Ask, items: list[str]) -> Scores:
    """The items most like the given ones, by cosine"""
    numbers, vectors = _lookup_all(model.items, ask, items)
    return _top(model, ask, ("similarity", [], items), vectors.sum(axis=0), numbers, cosine=True)


def similarity_to_item(model: "AlsModel", ask: Ask, to: str, items: list[str]) -> Any:
    """The cosine of each item to the first"""
    vector = _lookup(model.items, to)[1].astype(np.float64)
    return _cosines(_vectors_or_zeros(model, ask, items), vector).tolist()


def estimate(model: "AlsModel", ask: Ask, user: str, items: list[str]) -> Any:
    """A user's score for each item"""
    vector = _lookup(model.users, user)[1]
    return (_vectors_or_zeros(model, ask, items) @ vector + 0.0).tolist()


def estimate_for_anonymous(model: "AlsModel", ask: Ask, to: str, items: list[str]) -> float:
    """A visitor's score for one item, given `item` or `item=strength` segments"""
    target = _lookup(model.items, to)[1].astype(np.float64)
    vector = model.vector_with(None, *_context(model, ask, items))
    return 0.0 if vector is None else float(target @ vector)


def _rank_known(model: "AlsModel", ask: Ask, user: int, score: Any, sign: int) -> Scores:
    ask.slow_if(model.users.journal.length(user) > _SHORT_FOLD)
    items = np.unique(model.known(user))
    items = items[model.items.vectors.present(items)]
    scores = score(model.items.vectors.take(items).astype(np.float64))
    order = np.argsort(sign * scores, kind="stable")[ask.params.offset : ask.params.end]
    return _listed(model.items, items[order], scores[order])


def because(model: "AlsModel", ask: Ask, user: str, item: str) -> Scores:
    """The user's known items that are most like an item"""
    vector = _lookup(model.items, item)[1].astype(np.float64)
    if (number := model.users.ids.find(user)) < 0:
        ask.unknown = True
        return []
    return _rank_known(model, ask, number, lambda known: _cosines(known, vector), -1)


def most_surprising(model: "AlsModel", ask: Ask, user: str) -> Scores:
    """The user's known items, lowest score first"""
    number, vector = _lookup(model.users, user)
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
        scores = _rescored(model, ask, (route, [], []), side, partial(model.counts.first, name))
        only = None if scores is None else scores > -np.inf
    numbers, counts = model.counts.largest(name, ask.params.end, only)
    return _listed(side, numbers[ask.params.offset :], counts[ask.params.offset :])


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
    ask.slow_if(model.users.journal.length(number) > _SHORT_FOLD)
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
    Query("recommend/{user}", recommend, SCORES, UserPage, quick=True),
    Query("recommendToMany/{users+}", recommend_to_many, SCORES, UserPage, quick=True),
    Query("recommendToAnonymous/{items+}", recommend_to_anonymous, SCORES, TopPage, quick=True),
    Query(
        "recommendWithContext/{user}/{items*}", recommend_with_context, SCORES, UserPage, quick=True
    ),
    Query("similarity/{items+}", similarity, SCORES, TopPage, quick=True),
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
