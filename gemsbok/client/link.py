"""A connection to a deployment, with retries that are safe to repeat.

All of the client is written as coroutines over a `Link`. `AsyncLink` suspends where it waits.
`BlockingLink` blocks there instead, so its coroutines end in one step and need no event loop.
"""

import asyncio
import random
import re
import secrets
import ssl
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Mapping
from typing import Any, TypeVar
from urllib.parse import quote, unquote, urlencode

import httpx
import orjson

from gemsbok import errors
from gemsbok.client.address import Address
from gemsbok.errors import BadInput, BadSettings, GemsbokError, Unavailable

T = TypeVar("T")

_PASSING = (429, 502, 503, 504)  # all but 503 come from proxies
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2
_ABOUT_SECONDS = 10
_WRITE = 1 << 20
_ERRORS = {404: errors.NotFound, 413: errors.TooLarge, 415: errors.WrongType}


def model_path(model: str | None, *segments: str) -> str:
    """A route under a model. Dots are escaped too, since clients resolve `.` and `..`."""
    parts = segments if model is None else ("models", model, *segments)
    if "" in parts:
        raise BadInput("an id or a name is empty")
    return "".join(["/" + quote(part, safe="").replace(".", "%2E") for part in parts])


class Link(ABC):
    def __init__(
        self, address: Address, model: str | None, patience: float, timeout: float
    ) -> None:
        self.address, self.model, self.patience, self.timeout = address, model, patience, timeout
        self._reached = False
        self._about: dict[str | None, tuple[float, dict[str, Any]]] = {}
        self._open(
            auth=address.auth,
            verify=address.verify,
            trust_env=not address.local,
            limits=httpx.Limits(max_keepalive_connections=None, keepalive_expiry=60),
        )

    @abstractmethod
    def _open(self, **options: Any) -> None: ...

    @abstractmethod
    async def _send(self, request: httpx.Request) -> httpx.Response: ...

    @abstractmethod
    async def sleep(self, seconds: float) -> None: ...

    @abstractmethod
    async def work(self, job: Callable[[], T]) -> T:
        """Do what would hold up an event loop."""

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    def run(self, call: Coroutine[Any, Any, Any]) -> Any:
        """What the user's call returns."""

    def path(self, model: str | None, *segments: str) -> str:
        return model_path(self.model if model is None else model, *segments)

    async def get(self, path: str, params: Mapping[str, Any] | None = None) -> Any:
        return orjson.loads((await self.request("GET", path, params=params)).content)

    async def about(self, model: str | None, fresh: bool = False) -> dict[str, Any]:
        """`GET /model`, remembered briefly, so that a call for one row is one request."""
        until, about = self._about.get(model, (0, {}))
        if fresh or time.monotonic() > until:
            about = await self.get(self.path(model, "model"))
            self._about[model] = time.monotonic() + _ABOUT_SECONDS, about
        return about

    def forget(self) -> None:
        self._about = {}

    async def request(
        self, method: str, path: str, patience: float | None = None, **options: Any
    ) -> httpx.Response:
        """Send one request, with one `Idempotency-Key` for all of its attempts."""
        request = self._built(method, path, **options)
        patience = self.patience if patience is None else patience
        pause, deadline = _FIRST_PAUSE, None
        while True:
            wait, pause = random.uniform(pause / 2, pause), min(2 * pause, _LONGEST_PAUSE)
            try:
                response = await self._send(request)
            except httpx.RequestError as error:
                cause = self._passing(error)
            else:
                self._reached = True
                if response.is_success:
                    return response
                if response.status_code not in _PASSING:
                    raise _refusal(response, path)
                cause = response.text or f"the server answered {response.status_code}"
                asked = response.headers.get("retry-after", "")
                wait = max(wait, int(asked) if asked.isdecimal() else 0)
            deadline = deadline or time.monotonic() + patience
            if time.monotonic() + wait > deadline:
                raise Unavailable(cause)
            await self.sleep(wait)

    def _built(
        self,
        method: str,
        path: str,
        params: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        content: bytes | str | memoryview | None = None,
        timeout: float | None = None,
        **body: Any,
    ) -> httpx.Request:
        """By hand, since httpx's merging of addresses and cookies adds a quarter to a call."""
        url = f"{self.address.url}/{path.removeprefix('/')}"
        if given := {name: value for name, value in (params or {}).items() if value is not None}:
            url += "?&"["?" in path] + urlencode(given, doseq=True)
        own = dict(self.address.headers)
        if method != "GET":
            own["Idempotency-Key"] = secrets.token_hex(16)
        stream = None
        if isinstance(content, memoryview):
            own["Content-Length"], stream, content = str(len(content)), _Pieces(content), None
        own |= {name.title(): value for name, value in (headers or {}).items()}
        seconds = timeout or self.timeout
        waits = {"connect": min(5, seconds), "read": seconds, "write": seconds, "pool": seconds}
        try:
            request = httpx.Request(
                method, url, headers=own, content=content, extensions={"timeout": waits}, **body
            )
        except httpx.InvalidURL as error:
            raise BadInput(f"the request cannot be sent: {error}") from error
        request.read()  # or a generator's bytes would be gone at the second attempt
        request.stream = stream or request.stream
        return request

    def _passing(self, error: httpx.RequestError) -> str:
        """The cause of a fault that may pass. Any other is raised."""
        url, root = self.address.url, _root(error)
        if isinstance(root, ssl.SSLCertVerificationError):
            raise BadSettings(
                f"the certificate of {url} is not trusted ({root.verify_message}); "
                "it must be for that host name, and signed by one that GEMSBOK_CA or `ca` names"
            ) from error
        if isinstance(error, httpx.LocalProtocolError):
            raise BadInput(f"the request cannot be sent: {error}") from error
        cause = f"nothing answers at {url} ({str(error) or type(error).__name__})"
        if not self._reached and isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
            raise Unavailable(f"{cause}; run `gemsbok up`, or set GEMSBOK_URL") from error
        if not self._reached and url.startswith("http:"):
            cause += "; if it has a certificate, write https"
        return cause


class BlockingLink(Link):
    def _open(self, **options: Any) -> None:
        self._http = httpx.Client(**options)

    async def _send(self, request: httpx.Request) -> httpx.Response:
        return self._http.send(request)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def work(self, job: Callable[[], T]) -> T:
        return job()

    async def close(self) -> None:
        self._http.close()

    def run(self, call: Coroutine[Any, Any, Any]) -> Any:
        try:
            call.send(None)
        except StopIteration as end:
            return end.value
        raise AssertionError("the client may wait only through its link")


class AsyncLink(Link):
    def _open(self, **options: Any) -> None:
        self._http = httpx.AsyncClient(**options)
        # httpx walks all waiting requests and all connections whenever one request starts or ends.
        self._turns = asyncio.Semaphore(16)

    async def _send(self, request: httpx.Request) -> httpx.Response:
        async with self._turns:
            return await self._http.send(request)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def work(self, job: Callable[[], T]) -> T:
        return await asyncio.to_thread(job)

    async def close(self) -> None:
        await self._http.aclose()

    def run(self, call: Coroutine[Any, Any, Any]) -> Any:
        return call


class _Pieces(httpx.SyncByteStream, httpx.AsyncByteStream):
    """A large body, because each copy of the whole would take fresh pages from the system."""

    def __init__(self, body: memoryview) -> None:
        self._body = body

    def __iter__(self) -> Iterator[bytes]:
        return (bytes(self._body[at : at + _WRITE]) for at in range(0, len(self._body), _WRITE))

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for piece in self:
            yield piece


def _root(error: BaseException) -> BaseException:
    cause = error.__cause__ or error.__context__
    return error if cause is None or isinstance(error, ssl.SSLError) else _root(cause)


def _refusal(response: httpx.Response, path: str) -> GemsbokError:
    status = response.status_code
    text = response.text or f"the server answered {status}"
    if status in (401, 403):
        return errors.Refused(text, status)
    if status == 404 and text in map(unquote, path.split("/")):
        return errors.UnknownId(text)
    if status == 400 and (row := re.fullmatch(r"row ([0-9]+): (.*)", text, re.DOTALL)):
        return errors.BadRow(int(row[1]), row[2])
    return _ERRORS.get(status, BadInput if response.is_client_error else GemsbokError)(text)
