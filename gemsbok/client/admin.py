"""Calls that look at a deployment, or give it commands and wait for their outcome."""

import time
from collections.abc import Callable
from typing import Any

from gemsbok.client.calls import Calls, call
from gemsbok.errors import GemsbokError, Unavailable

Json = dict[str, Any]


class HeldBack(GemsbokError):
    """A generation was built, and does not serve. `generation` has its scores."""

    def __init__(self, message: str, generation: Json) -> None:
        super().__init__(message, generation)
        self.generation = generation

    def __str__(self) -> str:
        return str(self.args[0])


class AdminCalls(Calls):
    @call
    async def status(self) -> Json:
        """Services, lag, and each model's archive and generations."""
        return dict(await self._link.get("/status"))

    @call
    async def model(self, name: str | None = None) -> Json:
        """A model's `name` and `app`, what it `reads`, its `exports`, and a table's columns."""
        return dict(await self._link.about(name, fresh=True))

    @call
    async def ready(self, model: str | None = None) -> bool:
        """Whether the model answers now. This alone does not wait."""
        try:
            await self._link.request("GET", self._link.path(model, "ready"), patience=0)
        except Unavailable:
            return False
        return True

    @call
    async def generations(self, model: str | None = None) -> list[Json]:
        """The generations that are kept, oldest first, with their settings and scores."""
        return list(await self._link.get(self._link.path(model, "generations")))

    @call
    async def generation(self, model: str | None, number: int) -> Json:
        """One generation, with each candidate's score."""
        return dict(await self._link.get(self._link.path(model, "generations", str(number))))

    @call
    async def export(self, model: str | None, file: str, generation: int | None = None) -> bytes:
        """One of the model's `exports`: as it answers now, or as a generation was built."""
        path, params = self._link.path(model, "export", file), {"generation": generation}
        return (await self._link.request("GET", path, params=params)).content

    @call
    async def train(self, model: str | None = None) -> Json:
        """Build from all that was acknowledged so far. Returns the generation once it serves.

        While another is pinned, it is returned with `serving` false. `HeldBack` is raised for one
        that scored too badly to serve.
        """
        name, outcome = await self._command(model, "train", needed=("batch",))
        if outcome["state"] != "done":
            raise GemsbokError(f"the build failed: {outcome['failure']}")

        def settled(found: Json) -> Json | None:
            built = _from(found, outcome["generation"])
            if built["held"]:
                raise HeldBack(_held(name, found, built), built)
            waits = found["pinned"] not in (None, built["number"])
            return built if waits or (found["generation"] or 0) >= built["number"] else None

        return await self._wait(name, settled, ("speed", "serving"))

    @call
    async def pin(self, model: str | None, number: int) -> Json:
        """Serve this generation, whatever is built later. Returns it once it serves."""
        return await self._switch(model, "pin", str(number))

    @call
    async def unpin(self, model: str | None = None) -> Json:
        """Serve the newest generation that is not held back. Returns it, or `{}` for none."""
        return await self._switch(model, "unpin")

    @call
    async def rollback(self, model: str | None = None, number: int | None = None) -> Json:
        """Serve the previous generation, or this one, until the next build. Returns it."""
        return await self._switch(model, "rollback", *([] if number is None else [str(number)]))

    @call
    async def reset(self, model: str) -> None:
        """Forget a model's events and generations."""
        await self._command(model, "reset")
        await self._wait(
            model, lambda found: found if not found["generation"] or found["generations"] else None
        )

    async def _switch(self, model: str | None, *action: str) -> Json:
        name, outcome = await self._command(model, *action)
        if outcome["generation"] is None:
            return {}

        def serving(found: Json) -> Json | None:
            # A build or another command may have overtaken this one.
            chosen = _from(found, found["wanted"] or outcome["generation"])
            return chosen if chosen["serving"] else None

        return await self._wait(name, serving, ("speed", "serving"))

    async def _command(
        self, model: str | None, *action: str, needed: tuple[str, ...] = ()
    ) -> tuple[str, Json]:
        """The model's name and the command's outcome."""
        name = model or (await self._link.about(model))["name"]
        response = await self._link.request("POST", self._link.path(name, "admin", *action))
        command = response.json()["command"]

        def ended(found: Json) -> Json | None:
            outcome: Json = found["commands"].get(command, {})
            return outcome if outcome.get("state") in ("done", "failed") else None

        outcome = await self._wait(name, ended, needed)
        self._link.forget()
        return name, outcome

    async def _wait(
        self, model: str, result: Callable[[Json], Json | None], needed: tuple[str, ...] = ()
    ) -> Json:
        """Poll a model's status for as long as the services that it depends on are at work."""
        began = healthy = time.monotonic()
        while True:
            status = await self._link.get("/status")
            found = status["models"][model]
            if (done := result(found)) is not None:
                return done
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
            elif time.monotonic() - healthy > self._link.patience / 2:
                cause = status["kafka"]["problem"] or "; ".join(causes)
                raise Unavailable(f"{cause}. The command stands, and `gemsbok status` will show it")
            await self._link.sleep(min(0.25, 0.02 + (time.monotonic() - began) / 50))


def _from(found: Json, number: int) -> Json:
    """That generation, or the next if it has been retired already."""
    for notice in found["notices"]:
        if notice["text"].startswith(f"generation {number} is unusable"):
            raise GemsbokError(notice["text"])
    for generation in found["generations"]:
        if generation["number"] >= number:
            return dict(generation)
    raise GemsbokError("the model was reset meanwhile")


def _held(model: str, found: Json, built: Json) -> str:
    number, wanted = built["number"], found["wanted"]
    stays = f"Generation {wanted} keeps serving" if wanted else "None is serving"
    return (
        f"generation {number} of {model} is held back: {built['held']}. {stays}; "
        f"`gemsbok models pin {number} --model {model}` serves it anyway"
    )
