"""Talks to a deployment over HTTP, with retries that are safe to repeat."""

import os
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlsplit

import httpx

from gemsbok import folder
from gemsbok.errors import BadInput, BadSettings, GemsbokError, NotFound, Refused, Unavailable

if TYPE_CHECKING:
    import pyarrow as pa

ARROW = "application/vnd.apache.arrow.stream"
DEFAULT_URL = "http://127.0.0.1:8080"
_PIECE = 1 << 20


class Client:
    """`url` and `key` default to `GEMSBOK_URL` and `GEMSBOK_KEY`, then to the data folder's.

    A deployment that answers 503, or that goes away, is tried again for `patience` seconds.
    """

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        directory: Path | None = None,
        patience: float = 60,
    ) -> None:
        directory = directory or Path(os.environ.get("GEMSBOK_DIR") or folder.DEFAULT_DIR)
        self.url = (
            url
            or os.environ.get("GEMSBOK_URL")
            or folder.read(directory, folder.URL)
            or DEFAULT_URL
        )
        parts = urlsplit(self.url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise BadSettings(f"{self.url!r} is no address; write it like {DEFAULT_URL}")
        local = folder.is_loopback(parts.hostname)
        key = key or os.environ.get("GEMSBOK_KEY")
        if not key and local:  # the folder's key never leaves this machine
            key = folder.read(directory, folder.ADMIN_KEY)
        self._patience = patience
        self._reached = False
        self._http = httpx.Client(
            base_url=self.url,
            headers={"Accept": "application/json"}
            | ({"Authorization": f"Bearer {key}"} if key else {}),
            timeout=httpx.Timeout(120, connect=5),
            trust_env=not local,
            verify=parts.scheme == "https",  # loading certificates costs more than most commands
        )

    def request(self, method: str, path: str, **options: Any) -> httpx.Response:
        """Send one request, with one `Idempotency-Key` for all of its attempts."""
        headers = options.pop("headers", {})
        if method != "GET":
            headers = {"Idempotency-Key": uuid.uuid4().hex} | headers
        deadline = time.monotonic() + self._patience
        while True:
            try:
                response = self._http.request(method, path, headers=headers, **options)
            except httpx.TransportError as error:
                cause = f"nothing answers at {self.url} ({error})"
                if not self._reached:
                    raise Unavailable(f"{cause}; run `gemsbok up`, or set GEMSBOK_URL") from error
            else:
                self._reached = True
                if response.status_code != 503:
                    return _checked(response)
                cause = response.text
            if time.monotonic() > deadline:
                raise Unavailable(cause)
            time.sleep(0.25)

    def get(self, path: str, **params: Any) -> Any:
        return self.request("GET", path, params=params or None).json()

    def status(self) -> dict[str, Any]:
        return dict(self.get("/status"))

    def model(self, name: str | None = None) -> dict[str, Any]:
        """A model's `name`, `app` and what it `reads` from files. By default, the first model."""
        return dict(self.get("/model" if name is None else model_path(name, "model")))

    def send_rows(
        self, model: str, rows: "pa.Table", source: str | None = None, start: int = 0
    ) -> None:
        """Write rows as one request. They are rows `start` onward of `source`, if one is named."""
        from gemsbok.tables import to_buffer

        body = memoryview(to_buffer(rows))
        self.request(
            "POST",
            model_path(model, "rows"),
            params={"source": source, "start": start} if source else None,
            # In pieces, because each copy of the whole would take fresh pages from the system.
            content=[body[at : at + _PIECE] for at in range(0, len(body), _PIECE)],
            headers={"Content-Type": ARROW, "Content-Length": str(len(body))},
        )

    def source_rows(self, model: str, source: str) -> int:
        """How many of a source's rows the model has."""
        return int(self.get(model_path(model, "sources", source))["rows"])

    def train(self, model: str) -> dict[str, Any]:
        """Build from all that was acknowledged so far. Returns the generation once it serves."""
        command = self._command(model, "train")
        outcome: dict[str, Any] = {}

        def built(found: dict[str, Any]) -> bool:
            outcome.update(found["commands"].get(command, {}))
            return outcome.get("state") in ("done", "failed")

        self._wait(model, built, "batch")
        if outcome.get("state") != "done":
            raise GemsbokError(f"the build failed: {outcome.get('failure')}")
        number = outcome["generation"]

        def serving(found: dict[str, Any]) -> bool:
            for notice in found["notices"]:
                if notice["text"].startswith(f"generation {number} is unusable"):
                    raise GemsbokError(notice["text"])
            if not found["generations"]:
                raise GemsbokError("the model was reset meanwhile")
            return bool((found["generation"] or 0) >= number)

        found = self._wait(model, serving, "speed", "serving")
        return dict(next(g for g in found["generations"] if g["number"] >= number))

    def reset(self, model: str) -> None:
        """Forget a model's events and generations."""
        self._command(model, "reset")
        self._wait(model, lambda found: not found["generation"] or found["generations"])

    def _command(self, model: str, action: str) -> str:
        return str(self.request("POST", model_path(model, "admin", action)).json()["command"])

    def _wait(
        self, model: str, done: Callable[[dict[str, Any]], object], *needed: str
    ) -> dict[str, Any]:
        """Poll a model's status for as long as the services that it depends on are at work."""
        began = healthy = time.monotonic()
        while True:
            status = self.status()
            found = dict(status["models"][model])
            if done(found):
                return found
            idle = [
                name
                for name in needed
                if found["lag"][name] is None or not status["services"][name]
            ]
            causes = [
                f"{name} is not at work on it" for name in idle if name != "speed" or found["speed"]
            ]
            causes += [problem for problem in found["problems"] if problem.startswith(needed)]
            if not causes:
                healthy = time.monotonic()
            elif time.monotonic() - healthy > self._patience / 2:
                cause = status["kafka"]["problem"] or "; ".join(causes)
                raise Unavailable(f"{cause}. The command stands, and `gemsbok status` will show it")
            time.sleep(min(0.25, 0.02 + (time.monotonic() - began) / 50))

    def close(self) -> None:
        self._http.close()


def model_path(model: str, *segments: str) -> str:
    """A route under a model. Dots are escaped too, since clients resolve `.` and `..`."""
    parts = (quote(part, safe="").replace(".", "%2E") for part in (model, *segments))
    return "/models/" + "/".join(parts)


def _checked(response: httpx.Response) -> httpx.Response:
    status = response.status_code
    if status < 400:
        return response
    if status in (401, 403):
        raise Refused(response.text, status)
    kind = NotFound if status == 404 else BadInput if status < 500 else GemsbokError
    raise kind(response.text or f"the server answered {status}")
