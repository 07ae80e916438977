"""How an app declares its HTTP routes. It sees no socket, header or status code."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Literal, get_origin
from urllib.parse import parse_qs

import orjson
import pyarrow as pa
from pydantic import BaseModel, ValidationError

from gemsbok.errors import BadInput, NotFound, unknown
from gemsbok.replies import Shape
from gemsbok.settings import Scope

EVENTS, ERASURES = "events", "erasures"  # the kinds of rows that services know


class Slow(Exception):
    """Raised by a hurried query that would take long. It is then asked again, in a thread."""


class NoParams(BaseModel, frozen=True):
    pass


@dataclass(slots=True)
class Ask:
    """One query. While `hurried` it runs on the event loop, where it may take about 0.2 ms."""

    params: Any
    hurried: bool = False
    parts: Sequence[bytes] = ()  # of a POST's body, unpacked
    unknown: bool = False  # set it when the answer passes over an id that the model lacks
    fallback: str | None = (
        None  # what the answer holds instead of one for those ids; sent as a header
    )

    def slow_if(self, condition: bool) -> None:
        if condition and self.hurried:
            raise Slow


@dataclass(frozen=True)
class Query:
    """A route that reads: `answer(model, ask, *segments)`, whose docstring describes it in OpenAPI.

    In `path`, `{name}` is one segment and `{name+}` is all the rest, as a list. `{name*}` also
    takes a lone trailing slash. `params` are checked before the model is needed; a field that is
    a tuple takes a parameter that is repeated.
    """

    path: str
    answer: Callable[..., Any]
    shape: Shape
    params: type[BaseModel] = NoParams
    scope: Scope = "query"
    quick: bool = False  # try it hurried first
    method: Literal["GET", "POST"] = "GET"


@dataclass(frozen=True)
class Write:
    """A route that turns a request into rows: `parse(app, parts of the body, *segments)`."""

    method: str
    path: str
    parse: Callable[..., pa.Table]
    body: str | None = "text/plain"  # the media type shown in OpenAPI
    kind: str = EVENTS  # or one of the app's `extras`


@lru_cache(1024)
def read_params(kind: type[BaseModel], query: bytes) -> BaseModel:
    """A route's `params`, from what follows the `?`."""
    given: dict[str, Any] = {}
    for name, values in parse_qs(query.decode(errors="replace")).items():
        field = kind.model_fields.get(name)
        given[name] = values if field and get_origin(field.annotation) is tuple else values[0]
    return _validated(kind, given, in_url=True)


def also_posted(query: Query) -> Query:
    """The same route for POST, where a JSON object in the body may hold any of its parameters."""

    def answer(model: Any, ask: Ask, *segments: Any) -> Any:
        try:
            given = orjson.loads(b"".join(ask.parts) or b"{}")
        except orjson.JSONDecodeError as error:
            raise BadInput(f"the body is not valid JSON ({error})") from None
        if not isinstance(given, dict):
            raise BadInput("the body is a JSON object of this route's parameters")
        for name in given.keys() - query.params.model_fields.keys():
            raise BadInput(unknown("parameter", name, query.params.model_fields))
        asked = {name: getattr(ask.params, name) for name in ask.params.model_fields_set}
        asked |= {name: value for name, value in given.items() if value is not None}
        ask.params = _validated(query.params, asked, in_url=False)
        return query.answer(model, ask, *segments)

    answer.__doc__ = f"{query.answer.__doc__}; the body may hold the parameters, as JSON"
    return replace(query, answer=answer, method="POST")


def _validated(kind: type[BaseModel], given: dict[str, Any], in_url: bool) -> BaseModel:
    try:
        return kind.model_validate(given)
    except ValidationError as error:
        fault = error.errors()[0]
        text = ": ".join([*map(str, fault["loc"][:1]), fault["msg"].removeprefix("Value error, ")])
        # Oryx answers 404 to a number that is no integer, and its clients may rely on that.
        missing = in_url and fault["type"] == "int_parsing" and len(fault["loc"]) == 1
        raise (NotFound if missing else BadInput)(text) from None
