"""Makes one coroutine a plain method of `Client` and an awaitable one of `AsyncClient`."""

from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar, cast, overload

from gemsbok.client.link import AsyncLink, BlockingLink, Link
from gemsbok.client.rows import Row, Rows

P = ParamSpec("P")
T = TypeVar("T")
One = TypeVar("One", covariant=True)
Many = TypeVar("Many", covariant=True)
Later = Coroutine[Any, Any, T]


class Calls:
    _link: Link


class Blocking(Calls):
    _link: BlockingLink


class Awaiting(Calls):
    _link: AsyncLink


class Call(Protocol[P, One]):
    @overload
    def __get__(self, client: Blocking, owner: type, /) -> Callable[P, One]: ...
    @overload
    def __get__(self, client: Awaiting, owner: type, /) -> Callable[P, Later[One]]: ...


class ByRow(Protocol[One, Many]):
    @overload
    def __call__(self, rows: Row, *, model: str | None = None) -> One: ...
    @overload
    def __call__(self, rows: Rows, *, model: str | None = None) -> Many: ...


class RowCall(Protocol[T]):
    @overload
    def __get__(self, client: Blocking, owner: type, /) -> ByRow[T, list[T]]: ...
    @overload
    def __get__(self, client: Awaiting, owner: type, /) -> ByRow[Later[T], Later[list[T]]]: ...


def call(body: Callable[Concatenate[Any, P], Later[T]]) -> Call[P, T]:
    @wraps(body)
    def method(self: Calls, /, *arguments: P.args, **options: P.kwargs) -> Any:
        return self._link.run(body(self, *arguments, **options))

    return cast(Call[P, T], method)


def row_call(body: Callable[..., Later[T | list[T]]]) -> RowCall[T]:
    """A `call` that gives one answer for one row, and a list for many."""
    return cast(RowCall[T], call(body))
