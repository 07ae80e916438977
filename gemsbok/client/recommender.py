"""Calls to a recommender."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypedDict, TypeVar, Unpack

import orjson

from gemsbok.client.calls import Calls, call
from gemsbok.errors import BadInput, unknown

Id = str | int
Ids = Id | Iterable[Id]
Tastes = Ids | Mapping[Id, float]  # items, or items with their strengths
Scores = list[tuple[str, float]]
Counts = list[tuple[str, int]]
N = TypeVar("N", int, float)

_PARAMETERS = {
    "how_many": "howMany",
    "offset": "offset",
    "rescorer_params": "rescorerParams",
    "consider_known_items": "considerKnownItems",
    "filter": "filter",
    "exclude": "exclude",
    "candidates": "candidates",
    "boosts": "boost",
    "caps": "cap",
    "fields": "fields",
}
_POSTED = {"exclude", "candidates", "boost", "cap"}  # as JSON, where they may be long or empty


class Page(TypedDict, total=False):
    model: str | None
    how_many: int  # 10
    offset: int


class Rescored(Page, total=False):
    rescorer_params: str | Sequence[str]


class Ranking(Rescored, total=False):
    filter: str | Sequence[str] | None
    exclude: Ids | None
    candidates: Ids | None
    boosts: Mapping[str, float] | None  # by filter
    caps: Mapping[str, int] | None  # by field
    fields: str | Sequence[str] | None


class UserRanking(Ranking, total=False):
    consider_known_items: bool


def id_text(given: object) -> str:
    """A whole number is its digits, also where a DataFrame has made a float of it."""
    if given is None or given != given:
        raise BadInput(f"an id is {given}")
    return str(int(given) if isinstance(given, float) and given.is_integer() else given)


def _ids(given: Ids, least: int = 1) -> list[str]:
    each = [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    if len(each) < least:
        raise BadInput("give at least one id")
    return list(map(id_text, each))


def _tastes(given: Tastes, least: int = 1) -> list[str]:
    """Always with a strength, so that an id that holds `=` stays whole."""
    items = _ids(given, least)
    strengths = given.values() if isinstance(given, Mapping) else [1] * len(items)
    return [f"{item}={float(value)}" for item, value in zip(items, strengths, strict=True)]


class Scored(tuple[str, N]):
    """An id and its score. It also has the `fields` that were asked for."""

    fields: Mapping[str, Any] = {}

    def __repr__(self: Any) -> str:
        return tuple.__repr__(self) + (f" with {self.fields}" if self.fields else "")


Ranked = list[Scored[float]]


def _scored(found: Mapping[str, Any], by: str) -> Scored[Any]:
    row: Scored[Any] = Scored((found["id"], found[by]))
    if "fields" in found:
        row.fields = found["fields"]
    return row


class RecommenderCalls(Calls):
    async def _ask(self, model: str | None, *segments: str) -> Any:
        return await self._link.get(self._link.path(model, *segments))

    async def _ranked(self, options: Page, *segments: str, by: str = "value") -> list[Any]:
        return [_scored(each, by) for each in await self._found(options, segments)]

    async def _found(self, options: Page, segments: Sequence[str], **params: Any) -> Any:
        for name, value in options.items():
            if name not in (*_PARAMETERS, "model"):
                raise TypeError(unknown("option", name, ["model", *_PARAMETERS]))
            if name != "model" and value is not None:
                params[_PARAMETERS[name]] = value
        path = self._link.path(options.get("model"), *segments)
        if not (body := {name: params.pop(name) for name in _POSTED & params.keys()}):
            return await self._link.get(path, params)
        for name in body.keys() & {"exclude", "candidates"}:
            body[name] = _ids(body[name], least=0)
        content = orjson.dumps(body, dict, orjson.OPT_SERIALIZE_NUMPY)
        answer = await self._link.request("POST", path, params=params, content=content)
        return orjson.loads(answer.content)

    @call
    async def recommend(self, user: Id, **options: Unpack[UserRanking]) -> Ranked:
        """The best items for a user, and their scores."""
        return await self._ranked(options, "recommend", id_text(user))

    @call
    async def recommend_to_many(self, users: Ids, **options: Unpack[UserRanking]) -> Ranked:
        """The best items for a group."""
        return await self._ranked(options, "recommendToMany", *_ids(users))

    @call
    async def recommend_to_anonymous(self, items: Tastes, **options: Unpack[Ranking]) -> Ranked:
        """The best other items for someone with just these items, or `{item: strength}`."""
        return await self._ranked(options, "recommendToAnonymous", *_tastes(items))

    @call
    async def recommend_with_context(
        self, user: Id, items: Tastes, **options: Unpack[UserRanking]
    ) -> Ranked:
        """The best other items for a user, as if these events had happened too."""
        if context := _tastes(items, least=0):
            return await self._ranked(options, "recommendWithContext", id_text(user), *context)
        return await self._ranked(options, "recommend", id_text(user))

    @call
    async def similar_items(self, items: Ids, **options: Unpack[Ranking]) -> Ranked:
        """The items that are most like this one, or like these together."""
        return await self._ranked(options, "similarity", *_ids(items))

    @call
    async def similarity_to_item(
        self, to: Id, items: Ids, *, model: str | None = None
    ) -> list[float]:
        """Each item's cosine to the item `to`."""
        return list(await self._ask(model, "similarityToItem", id_text(to), *_ids(items)))

    @call
    async def estimate(self, user: Id, items: Ids, *, model: str | None = None) -> list[float]:
        """The user's score for each item."""
        return list(await self._ask(model, "estimate", id_text(user), *_ids(items)))

    @call
    async def estimate_for_anonymous(
        self, to: Id, items: Tastes, *, model: str | None = None
    ) -> float:
        """The score of the item `to` for someone with just these items."""
        return float(await self._ask(model, "estimateForAnonymous", id_text(to), *_tastes(items)))

    @call
    async def related(self, item: Id, **options: Unpack[Ranking]) -> Ranked:
        """What is bought or viewed with an item."""
        return await self._ranked(options, "related", id_text(item))

    @call
    async def explain(self, user: Id, **options: Unpack[UserRanking]) -> list[tuple[Any, ...]]:
        """Each id and score, the user's items that contributed most to it, and any `fields`."""
        found = await self._found(options, ["recommend", id_text(user)], explain=True)
        keys = "id", "value", "because", "fields"
        return [tuple(each[key] for key in keys if key in each) for each in found]

    @call
    async def because(self, user: Id, item: Id, **options: Unpack[Page]) -> Scores:
        """The user's known items that are most like this one."""
        return await self._ranked(options, "because", id_text(user), id_text(item))

    @call
    async def most_surprising(self, user: Id, **options: Unpack[Page]) -> Scores:
        """The user's known items, lowest score first."""
        return await self._ranked(options, "mostSurprising", id_text(user))

    @call
    async def most_popular_items(self, **options: Unpack[Ranking]) -> list[Scored[int]]:
        """Items, and how many users know each."""
        return await self._ranked(options, "mostPopularItems", by="count")

    @call
    async def most_active_users(self, **options: Unpack[Rescored]) -> Counts:
        """Users, and how many items each knows."""
        return await self._ranked(options, "mostActiveUsers", by="count")

    @call
    async def representative_items(self, *, model: str | None = None) -> list[str]:
        """For each dimension, the item with the largest value in it."""
        return list(await self._ask(model, "popularRepresentativeItems"))

    @call
    async def known_items(self, user: Id, *, model: str | None = None) -> list[str]:
        """The items that a user has events with."""
        return list(await self._ask(model, "knownItems", id_text(user)))

    @call
    async def users(self, *, model: str | None = None) -> list[str]:
        """Every user who has a vector."""
        return list(await self._ask(model, "user", "allIDs"))

    @call
    async def items(self, *, model: str | None = None) -> list[str]:
        """Every item that has a vector."""
        return list(await self._ask(model, "item", "allIDs"))
