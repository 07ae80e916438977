"""`/status`: a fold of the control topics and the heartbeats."""

import asyncio
import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from gemsbok import archive, clock
from gemsbok.control import lineup
from gemsbok.errors import Unavailable
from gemsbok.routes import ERASURES
from gemsbok.service import Context, ModelContext
from gemsbok_schemas.records import ControlState, Generation, Progress

SERVICES = ("ingest", "batch", "speed", "serving")


async def status(context: Context, names: Iterable[str]) -> dict[str, Any]:
    models = [context.models[name] for name in names]
    await _started(context, models)
    waiting = await asyncio.gather(*map(_unarchived, models))
    services: dict[str, list[dict[str, Any]]] = {name: [] for name in SERVICES}
    for beat in context.heartbeats.live():
        copy = {"instance": beat.instance, "host": beat.host, "pid": beat.pid}
        services.setdefault(beat.service, []).append(copy)
    return {
        "kafka": {"connected": context.bus.problem is None, "problem": context.bus.problem},
        "services": services,
        "models": {m.name: of_model(m, lag) for m, lag in zip(models, waiting, strict=True)},
    }


async def _started(context: Context, models: list[ModelContext]) -> None:
    """A process that has read nothing yet must not report that there is nothing."""
    for _ in range(30):
        if context.heartbeats.current and all(
            m.control.state.control_log or m.control.problem for m in models
        ):
            return
        await asyncio.sleep(0.1)
    raise Unavailable(context.bus.problem or "the service is starting")


async def _unarchived(model: ModelContext) -> int | None:
    with suppress(Unavailable, TimeoutError):
        async with asyncio.timeout(1):
            state = await model.control.sync()
            return max(0, state.base + await model.bus.end(model.events) - state.position)
    return None


def of_model(model: ModelContext, unarchived: int | None = None) -> dict[str, Any]:
    state = model.control.state
    copies: dict[str, list[Progress]] = {name: [] for name in SERVICES}
    for beat in model.context.heartbeats.live():
        if progress := beat.models.get(model.name):
            copies.setdefault(beat.service, []).append(progress)
    lag = {name: max((p.lag for p in each), default=None) for name, each in copies.items()}
    problems = {f"{name}: {p.problem}" for name, each in copies.items() for p in each if p.problem}
    if model.control.problem:
        problems.add(f"control: {model.control.problem}")
    serving = _serving(model)
    return {
        "app": model.settings.app,
        "speed": model.settings.speed,
        "archived": sum(file.rows for file in archive.files_of(state.files)),
        "erasing": sum(file.rows for file in archive.files_of(state.files, ERASURES)),
        "dead_letters": state.dead_letters,
        "generation": serving,
        "wanted": (wanted := lineup.wanted(state)) and wanted.number,
        "pinned": state.pinned,
        "held": _hold(state, state.last_number),
        "generations": [_of_generation(state, each, serving) for each in state.generations],
        "deferred": max((p.deferred for p in copies["speed"]), default=0),
        "lag": lag if unarchived is None else lag | {"batch": unarchived},
        "activity": sorted({p.activity for each in copies.values() for p in each if p.activity}),
        "failure": state.failed and state.failed.failure,
        "problems": sorted(problems),
        "notices": [{"time": clock.iso(n.time), "text": n.text} for n in state.notices],
        "commands": _of_commands(state),
    }


def _serving(model: ModelContext) -> int | None:
    """The wanted generation only when every copy of serving has it, so that all answers do."""
    beats = model.context.heartbeats.live("serving")
    held = {p.generation or 0 for beat in beats if (p := beat.models.get(model.name))}
    wanted = lineup.wanted(model.control.state)
    return min(held - {wanted.number if wanted else 0} or held, default=0) or None


def _hold(state: ControlState, number: int) -> str | None:
    return next((hold.cause for hold in state.holds if hold.generation == number), None)


def _of_generation(
    state: ControlState, generation: Generation, serving: int | None
) -> dict[str, Any]:
    evaluation = generation.evaluation
    return {
        "number": generation.number,
        "serving": generation.number == serving,
        "pinned": generation.number == state.pinned,
        "held": _hold(state, generation.number),
        "time": clock.iso(generation.time),
        "events": generation.events,
        "start": generation.start,
        "position": generation.position,
        "oldest": None if generation.oldest is None else clock.iso(generation.oldest),
        "newest": None if generation.newest is None else clock.iso(generation.newest),
        "seconds": round(generation.seconds, 3),
        "settings": json.loads(generation.settings),
        "choices": json.loads(generation.choices or "{}"),
        "evaluation": evaluation and {k: v for k, v in vars(evaluation).items() if k != "trials"},
    }


def in_full(model: ModelContext, generation: Generation) -> dict[str, Any]:
    trials = generation.evaluation.trials if generation.evaluation else []
    return _of_generation(model.control.state, generation, _serving(model)) | {
        "trials": [vars(trial) | {"settings": json.loads(trial.settings)} for trial in trials]
    }


def _of_commands(state: ControlState) -> dict[str, Any]:
    ended = {
        outcome.command: {
            "state": "failed" if outcome.failure else "done",
            "generation": outcome.generation,
            "failure": outcome.failure,
        }
        for outcome in state.outcomes
    }
    return ended | {command.id: {"state": "waiting"} for command in state.commands}


def observe(context: Context) -> None:
    """Offer the whole deployment's figures as metrics, whichever services this process runs."""

    def gauge(name: str, description: str, key: str) -> None:
        context.telemetry.observe(
            name,
            description,
            lambda: [(of_model(m)[key] or 0, {"model": n}) for n, m in context.models.items()],
        )

    def lags() -> Iterable[tuple[float, dict[str, str]]]:
        for name, model in context.models.items():
            for service, lag in of_model(model)["lag"].items():
                if lag is not None:
                    yield lag, {"model": name, "service": service}

    def ages() -> Iterable[tuple[float, dict[str, str]]]:
        for name, model in context.models.items():
            serving = of_model(model)["generation"]
            for generation in model.control.state.generations:
                if generation.number == serving:
                    yield (clock.now() - generation.time) / 1000, {"model": name}

    def copies() -> Iterable[tuple[float, dict[str, str]]]:
        return [(len(context.heartbeats.live(name)), {"service": name}) for name in SERVICES]

    gauge("archived_events", "Events in the archive", "archived")
    gauge("dead_letters", "Records that could not be used", "dead_letters")
    gauge("deferred_events", "Events left to the next build", "deferred")
    gauge("generation", "The generation that is serving", "generation")
    context.telemetry.observe("lag_records", "Records that wait for a service", lags)
    context.telemetry.observe("model_age_seconds", "The age of the serving generation", ages)
    context.telemetry.observe("service_copies", "Live copies of a service", copies)
