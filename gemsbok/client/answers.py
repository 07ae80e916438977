"""Calls to forests, clusterings, word counters and users' own apps."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import orjson

from gemsbok.client.calls import Calls, call, row_call
from gemsbok.client.recommender import Id, id_text
from gemsbok.client.rows import Row, Rows, batch_of, is_one, posted
from gemsbok.errors import BadInput, TooLarge

T = TypeVar("T")


class AnswerCalls(Calls):
    async def _each(
        self, model: str | None, route: str, rows: Row | Rows, read: Callable[[bytes], list[T]]
    ) -> T | list[T]:
        batch, answers = await batch_of(self._link, model, rows), []
        async for _, response in posted(self._link, self._link.path(model, route), batch):
            answers += read(response.content)
        if len(answers) != len(batch.rows):
            raise BadInput(
                f"{len(batch.rows):,} rows got {len(answers):,} answers; "
                "a line must not be blank, or hold several rows"
            )
        return answers[0] if is_one(rows) else answers

    @row_call
    async def predict(self, rows: Row | Rows, *, model: str | None = None) -> Any:
        """A forest's answer for a row, or a list for many: labels as text, or numbers."""
        task = (await self._link.about(model)).get("task")
        if task is None:  # it may have had its first rows since
            task = (await self._link.about(model, fresh=True)).get("task")
        read = _numbers if task == "regression" else orjson.loads
        return await self._each(model, "predict", rows, read)

    @row_call
    async def probabilities(
        self, rows: Row | Rows, *, model: str | None = None
    ) -> dict[str, float] | list[dict[str, float]]:
        """Each label's probability for a row, or a list of those for many."""
        return await self._each(model, "classificationDistribution", rows, orjson.loads)

    @call
    async def importances(self, *, model: str | None = None) -> dict[str, float]:
        """How much a forest relies on each column."""
        scores = await self._link.get(self._link.path(model, "importances"))
        return {each["id"]: each["value"] for each in scores}

    @row_call
    async def assign(self, rows: Row | Rows, *, model: str | None = None) -> int | list[int]:
        """The cluster that is nearest to a row, or a list for many."""
        return await self._each(model, "assign", rows, _numbers)

    @row_call
    async def distance_to_nearest(
        self, rows: Row | Rows, *, model: str | None = None
    ) -> float | list[float]:
        """The distance from a row to the nearest centre, or a list for many."""
        return await self._each(model, "distanceToNearest", rows, orjson.loads)

    @call
    async def clusters(self, *, model: str | None = None) -> list[dict[str, Any]]:
        """Each cluster, with its size and its centre."""
        return list(await self._link.get(self._link.path(model, "clusters")))

    @call
    async def count(self, word: str, *, model: str | None = None) -> int:
        """How often a word has occurred."""
        return int(await self._link.get(self._link.path(model, "count", word)))

    @call
    async def counts(self, *, model: str | None = None) -> dict[str, int]:
        """How often each word has occurred."""
        return dict(await self._link.get(self._link.path(model, "count")))

    @call
    async def distinct(self, word: str, *, model: str | None = None) -> int:
        """How many different words have shared a line with this one."""
        return int(await self._link.get(self._link.path(model, "distinct", word)))

    @call
    async def distinct_counts(self, *, model: str | None = None) -> dict[str, int]:
        """For each word, how many different words have shared a line with it."""
        return dict(await self._link.get(self._link.path(model, "distinct")))

    @call
    async def query(
        self,
        /,
        route: str,
        *segments: Id,
        rows: Row | Rows | None = None,
        model: str | None = None,
        **params: Any,
    ) -> Any:
        """Any app's answer to `GET route/segment/…?params`, or with `rows` to a POST of them."""
        path = self._link.path(model, *route.strip("/").split("/"), *map(id_text, segments))
        if rows is None:
            return _decoded((await self._link.request("GET", path, params=params)).content)
        pieces = posted(self._link, path, await batch_of(self._link, model, rows), params=params)
        answers = [_decoded(response.content) async for _, response in pieces]
        if all(isinstance(answer, list) for answer in answers):
            return [each for answer in answers for each in answer]
        if len(answers) > 1:
            raise TooLarge("the rows need several requests, and only lists can be joined")
        return answers[0]


def _numbers(content: bytes) -> Any:
    """Oryx quotes them. Dropping the quotes first spares a string for each row."""
    try:
        return orjson.loads(content.replace(b'"', b""))
    except orjson.JSONDecodeError:  # labels: the generation is from before the target changed
        return orjson.loads(content)


def _decoded(content: bytes) -> Any:
    with suppress(orjson.JSONDecodeError):
        return orjson.loads(content)
    return content.decode()  # Oryx's raw answers are unquoted even as JSON
