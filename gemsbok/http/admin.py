"""The routes that describe a model, and those that give it commands."""

import asyncio
import re
import uuid
from contextlib import suppress
from functools import partial

import orjson
import xxhash

from gemsbok import clock, generations, status
from gemsbok.bus.feeds import feeds, forwarded
from gemsbok.control import lineup
from gemsbok.control.fold import fold
from gemsbok.errors import BadInput, Damaged, NotFound, Unavailable
from gemsbok.http.endpoints import JSON, Call, Endpoint, Response
from gemsbok.http.guard import require
from gemsbok.service import ModelContext
from gemsbok_schemas.records import Command, Generation

_INPUT_PATIENCE = 20
_COMMANDS = {
    "train": "Build a generation from all that was acknowledged so far",
    "reset": "Forget the model's events and generations",
    "pin/{generation}": "Serve this generation, whatever is built later",
    "unpin": "Serve the newest generation that is not held back",
    "rollback": "Serve the generation before the one in service, until the next build",
    "rollback/{generation}": "Serve this generation until the next build",
}
_ACCEPTED = {"202": {"description": "Asked. `/status` shows the outcome under `commands`."}}


def model_endpoints(model: ModelContext) -> list[Endpoint]:
    reads = {"model": _describe, "generations": _generations, "generations/{generation}": _one}
    return [
        Endpoint(
            model.name,
            "GET",
            path,
            None if path == "model" else "inspect",
            partial(handle, model),
            {"summary": handle.__doc__},
        )
        for path, handle in reads.items()
    ] + [
        Endpoint(
            model.name,
            "POST",
            f"admin/{path}",
            "admin",
            partial(_command, model, path.partition("/")[0]),
            {"summary": summary, "responses": _ACCEPTED},
        )
        for path, summary in _COMMANDS.items()
    ]


async def _describe(model: ModelContext, call: Call) -> Response:
    """The model's name and app, and what its app tells of it, such as its columns"""
    require(call.key, None, model.name)
    if model.control.state.inferred is None and model.app.reads == "rows":
        await model.control.sync()
    app = model.app
    about = {"name": model.name, "app": model.settings.app, "reads": app.reads}
    return 200, JSON, orjson.dumps(about | {"exports": list(app.exports)} | app.about())


async def _generations(model: ModelContext, call: Call) -> Response:
    """The generations that are kept, with their settings and scores"""
    await model.control.sync()
    return 200, JSON, orjson.dumps(status.of_model(model)["generations"])


async def _one(model: ModelContext, call: Call) -> Response:
    """One generation, with each candidate's score"""
    generation = await kept_generation(model, call.arguments[0])
    return 200, JSON, orjson.dumps(status.in_full(model, generation))


async def kept_generation(model: ModelContext, number: str) -> Generation:
    kept = (await model.control.sync()).generations
    for generation in kept:
        if generation.number == _number(number):
            return generation
    there = ", ".join(str(generation.number) for generation in kept) or "none"
    raise NotFound(f"there is no generation {_number(number)}; those kept are: {there}")


def _number(text: str) -> int:
    if not re.fullmatch("[0-9]{1,15}", text):
        raise BadInput("a generation is named by its number")
    return int(text)


async def _command(model: ModelContext, action: str, call: Call) -> Response:
    key = call.header(b"idempotency-key") or uuid.uuid4().hex
    name = f"{action}-{xxhash.xxh3_64_hexdigest(key.encode())}"
    number = (await kept_generation(model, call.arguments[0])).number if call.arguments else None
    if action == "train":
        await _input_forwarded(model, _INPUT_PATIENCE)
    elif action == "reset":
        with suppress(Unavailable):  # a reset may be just what the waiting records need
            await _input_forwarded(model, _INPUT_PATIENCE / 4)
    command = Command(name, action, await model.control.events_end(), clock.now(), number)
    if action in lineup.ACTIONS:
        _check_loads(model, command)
    state = await model.control.append(command)
    for outcome in state.outcomes:
        if outcome.command == name and outcome.failure and action != "train":
            raise BadInput(outcome.failure)
    return 202, JSON, orjson.dumps({"command": name})


def _check_loads(model: ModelContext, command: Command) -> None:
    if chosen := lineup.wanted(fold(model.control.state, command)):
        try:
            generations.trained_as(model.app, chosen)
        except Damaged as error:
            raise BadInput(str(error)) from error


async def _input_forwarded(model: ModelContext, seconds: float) -> None:
    """What Kafka acknowledged to outside producers belongs to a command too."""
    each = feeds(model.context.settings, model.name)
    await asyncio.gather(*(forwarded(model.bus, feed, seconds) for feed in each))
