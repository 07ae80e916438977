"""The Python client. `Client` and `AsyncClient` have the same methods, each written once."""

import os
from typing import TYPE_CHECKING, Any, ClassVar, Self, Unpack

import httpx

from gemsbok.client.address import File, locate
from gemsbok.client.admin import AdminCalls
from gemsbok.client.admin import HeldBack as HeldBack
from gemsbok.client.answers import AnswerCalls
from gemsbok.client.calls import Awaiting, Blocking, call
from gemsbok.client.catalogue import CatalogueCalls
from gemsbok.client.link import AsyncLink, BlockingLink, Link
from gemsbok.client.link import model_path as model_path
from gemsbok.client.recommender import RecommenderCalls
from gemsbok.client.rows import ARROW as ARROW
from gemsbok.client.writing import Reading, WritingCalls, options_of
from gemsbok.errors import BadInput

if TYPE_CHECKING:
    from gemsbok.reading.sending import Outcome


class _Client(WritingCalls, CatalogueCalls, RecommenderCalls, AnswerCalls, AdminCalls):
    _Link: ClassVar[type[Link]]

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        directory: File | None = None,
        patience: float = 60,
        *,
        model: str | None = None,
        user: str | None = None,
        password: str | None = None,
        ca: File | None = None,
        timeout: float = 120,
    ) -> None:
        """`url`, `key`, `user`, `password` and `ca` default to `GEMSBOK_URL` and so on, and then
        to what the data folder `directory` holds. `model` is for calls that name none; by default
        it is the deployment's first.

        A request that meets a 503, a lost connection or `timeout` seconds of silence is tried
        again, until `patience` seconds after its first attempt.
        """
        address = locate(url, key, directory, user, password, ca)
        self.url = address.url
        self._link = self._Link(address, model, patience, timeout)

    @call
    async def ingest(
        self,
        path: File,
        *,
        model: str | None = None,
        skip_bad: bool = False,
        again: bool = False,
        items: bool = False,
        **reading: Unpack[Reading],
    ) -> "Outcome":
        """Send a file as `gemsbok ingest` does: each of its rows counts once, however often.

        With `items`, the file is a recommender's catalogue.
        """
        link, about = self._link, await self._link.about(model, fresh=True)

        def send() -> "Outcome":
            from gemsbok.client.frames import in_python
            from gemsbok.reading.sending import send_file, send_items

            # Reading a file blocks, so it has a client that does too.
            client = Client.__new__(Client)
            client._link = BlockingLink(link.address, None, link.patience, link.timeout)
            file, options = os.fspath(path), options_of(reading)
            try:
                with client:
                    if items:
                        return send_items(client, about["name"], file, options, skip_bad)
                    return send_file(
                        client, about["name"], file, about["reads"], options, skip_bad, again
                    )
            except BadInput as error:
                raise in_python(error) from None

        return await link.work(send)

    @call
    async def request(self, /, method: str, path: str, **options: Any) -> httpx.Response:
        """Any request, retried safely. Takes `params`, `headers`, `content`, `json` and `files`."""
        return await self._link.request(method.upper(), path, **options)

    @call
    async def get(self, /, path: str, **params: Any) -> Any:
        """The JSON answer at a path, which is used as it is."""
        return await self._link.get(path, params)

    @call
    async def close(self) -> None:
        """Close its connections."""
        await self._link.close()


class Client(_Client, Blocking):
    """Talks to a deployment. Threads may share one."""

    _Link = BlockingLink

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_Client, Awaiting):
    """`Client` for asyncio: each method is awaited. The tasks of one event loop may share one."""

    _Link = AsyncLink

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
